#pragma once

#include <atomic>
#include <memory>

#include "comm/calls.h"
#include "comm/graphs.h"
#include "comm/monitor.h"
#include "comm/roster.h"
#include "comm/worker.h"
#include "gpu/executor.h"
#include "host/executor.h"
#include "plan/planner.h"

namespace weft::comm {

/// One rank of a communicator: it wires planners, executors and transports together, and sends each call to the CPU or
/// the GPU.
class Rank {
 public:
  Rank(const UniqueId& id, int rank, int size, int device_option, const Settings& settings);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const std::optional<Device>& device() const { return device_; }

  /// Checks and runs one collective.
  void run(const Arguments& arguments);

  /// Check a call, and add it to the side of the batch on which it runs.
  void add(Batch& batch, const Arguments& arguments) const;
  void add(Batch& batch, const TransferArguments& arguments) const;
  void add_barrier(Batch& batch);

  void launch_on_gpu(const Batch::Side& side);
  void run_on_cpu(const Batch::Side& side);
  /// The same on this rank's worker thread.
  std::shared_future<void> start_on_cpu(Batch::Side side);
  [[nodiscard]] double simulated_us(const Batch& batch);

  /// A rank's place in its part of a split.
  struct Share {
    UniqueId id;
    int rank;
    int size;
  };
  std::optional<Share> agree_on_split(int colour, int key, const Settings& settings);

  void finish();
  void check();
  void abort();
  void register_buffer(const void* data, std::size_t bytes);
  void deregister_buffer(const void* data, std::size_t bytes);

  /// The bytes that finished calls have sent to each rank, padding included.
  [[nodiscard]] std::vector<std::uint64_t> bytes_sent();

 private:
  void share_memory(Bootstrap& bootstrap, const Roster& roster, const plan::Engine& engine);
  void start_cpu(Bootstrap& bootstrap, const Roster& roster, const Settings& settings, const plan::Engine& engine);
  void start_gpu(Bootstrap& bootstrap, const Settings& settings, const GpuGraph& machine);
  void patrol();

  [[nodiscard]] bool uses_network() const;
  /// The address under which the GPU reaches `pointer`, or null if it does not.
  [[nodiscard]] std::byte* gpu_address_of(const void* pointer) const;
  /// Also turns the call's pointers into those that the GPU knows.
  [[nodiscard]] bool runs_on_gpu(plan::Call& call) const;
  template <typename Byte>
  bool move_to_gpu(Byte*& pointer) const;
  void run_on_cpu(const plan::Call& call);
  void launch_on_gpu(const plan::Call& call);
  void run_side(const Batch::Side& side);
  template <typename Plain>
  std::vector<Plain> gather_on_cpu(const Plain& own);
  const plan::Plan& plan_for(plan::Planner& planner, const plan::Call& call);

  int rank_;
  int size_;
  std::optional<Device> device_;
  std::vector<int> neighbours_;  ///< the ranks of this host, by seat
  std::vector<int> seat_of_;     ///< of each rank that is reached through memory, and -1 for the others
  std::string why_no_gpu_;
  std::byte barrier_token_{};
  std::atomic<bool> in_call_{false};

  // Later members use earlier ones.
  std::unique_ptr<transport::Health> health_;
  std::unique_ptr<transport::SharedHost> shared_;
  std::unique_ptr<transport::Links> links_;
  std::unique_ptr<plan::Planner> cpu_planner_;
  std::unique_ptr<plan::Planner> gpu_planner_;
  std::unique_ptr<host::Executor> cpu_;
  std::unique_ptr<gpu::Executor> gpu_;
  std::unique_ptr<Monitor> monitor_;
  Worker worker_;
};

}  // namespace weft::comm
