#pragma once

#include <vector>

#include "gpu/code_object.h"
#include "gpu/program.h"
#include "gpu/proxy.h"
#include "gpu/windows.h"
#include "plan/call.h"
#include "transport/health.h"

namespace weft::gpu {

/// Runs schedules on one GPU, in stream order. It knows no algorithm.
class Executor {
 public:
  /// `seat_of` gives the seat of each rank on this host, and -1 for the others.
  Executor(const hip::Runtime& runtime, int device, const plan::Engine& engine, std::vector<int> seat_of,
           transport::Health& health);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  [[nodiscard]] const WindowHandle& handle() const { return windows_->handle(); }
  /// Maps the windows of another rank of this host.
  void connect(plan::Rank rank, const WindowHandle& handle);

  /// Reaches the ranks that have no seat here through a proxy.
  void connect(std::unique_ptr<transport::Network> network, std::vector<transport::Card> cards, Proxy::Options options);

  /// Enqueues the call and returns. Calls run in the order in which they were made, whatever their streams.
  void launch(const plan::Schedule& schedule, const plan::Pipeline& pipeline, const plan::Call& call);
  /// Enqueues transfers with other ranks, which run at once. They follow, and hold up, all of their streams.
  void launch(std::span<const plan::PeerTransfer> transfers);
  /// The same for a transfer of this rank to itself.
  void copy(const plan::PeerTransfer& receive, const plan::PeerTransfer& send);
  /// Waits for all that was launched.
  void drain();

  /// The bytes sent to each rank by the kernels that have finished.
  [[nodiscard]] std::vector<std::uint64_t> bytes_sent();

  // Any thread may call these.
  void stop_kernels();
  void mark_gone(plan::Rank rank);
  /// Passes what a kernel has reported on to the communicator's health.
  void collect_fault();

 private:
  [[nodiscard]] Status& status() const { return *reinterpret_cast<Status*>(pinned_.get()); }
  [[nodiscard]] std::uint32_t& gone(plan::Rank rank) const {
    return reinterpret_cast<std::uint32_t*>(pinned_.get() + sizeof(Status))[rank];
  }
  [[nodiscard]] Counters* counters_for(plan::Rank rank) const;
  [[nodiscard]] std::uint32_t* next_lane() const { return reinterpret_cast<std::uint32_t*>(state_.get()); }
  void follow_last(void* stream);
  void become_last(void* stream);
  void launch_kernel(hip::Function kernel, std::uint32_t blocks, void* argument, void* stream);
  void launch_batch(std::span<const plan::PeerTransfer> batch, void* stream);
  template <typename Enqueue>
  void across_streams(std::span<const plan::PeerTransfer> transfers, const Enqueue& enqueue);
  Connection connection_to(plan::Rank rank);

  const hip::Runtime& runtime_;
  int device_;
  plan::Engine engine_;
  std::vector<int> seat_of_;
  transport::Health& health_;
  Kernels kernels_;
  hip::Owned<hip::OpaqueStream> own_stream_;
  hip::Owned<hip::OpaqueEvent> last_launch_;
  hip::Memory pinned_;  ///< the Status, then a flag for each rank that has left
  hip::Memory state_;   ///< the next lane to take, then each rank's Counters
  std::unique_ptr<Windows> windows_;
  std::unique_ptr<ProgramStore> programs_;
  std::unique_ptr<Proxy> proxy_;
  bool launched_ = false;
};

}  // namespace weft::gpu
