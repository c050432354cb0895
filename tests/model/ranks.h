#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "comm/dispatcher.h"
#include "model/scenario.h"
#include "wave/timing/model.h"

namespace weft::model {

/// One call's launches on the timing model.
struct Timing {
  wave::timing::Result result;  ///< of the warm-up too
  double begin_us = 0;          ///< when the last rank ended its warm-up
  double modelled_us = 0;       ///< on the slowest rank
  std::uint64_t instructions = 0;
  std::uint32_t cold_trips_to_first_put = 0;
  std::vector<wave::Dispatch> dispatches;  ///< rank 0's
};

/// The ranks of communicators on libhipsim.so, whose launches are recorded and then run on the timing model. A process
/// can have one such object at a time, and all of them must be for the same machine.
class Ranks {
 public:
  explicit Ranks(const Scenario& scenario);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  /// Of all groups, which are numbered in turn.
  [[nodiscard]] int size() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] comm::Dispatcher& operator[](int rank) const { return *ranks_[rank]; }
  [[nodiscard]] const wave::timing::Machine& machine() const { return machine_; }

  /// Each on a thread of its own, with its GPU selected.
  void on_each(const std::function<void(int rank)>& body) const;
  /// On the thread's GPU. Null for no bytes.
  [[nodiscard]] hip::Memory allocate(std::size_t bytes) const;
  /// The memory as the CPU sees it. The rank must have launched a kernel.
  [[nodiscard]] std::span<std::byte> backing_of(int rank, const void* memory, std::size_t bytes) const;

  /// Those that have been recorded, and not yet run.
  [[nodiscard]] std::vector<wave::Dispatch>& launches(int rank) { return streams_[rank].dispatches; }
  [[nodiscard]] std::vector<std::size_t> launch_counts() const;
  /// Runs them all, and times each rank's from the index in `firsts` on. Throws if a rank has failed.
  Timing run(const std::vector<std::size_t>& firsts, wave::timing::Options options);

 private:
  static void record(const wave::Dispatch& dispatch, wave::AddressSpace& space, void* ranks);

  std::vector<int> gpus_;
  wave::timing::Machine machine_;
  const hip::Runtime& runtime_;
  std::vector<std::unique_ptr<comm::Dispatcher>> ranks_;
  std::mutex recording_;
  std::vector<wave::timing::Stream> streams_;
};

}  // namespace weft::model
