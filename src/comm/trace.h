#pragma once

#include <algorithm>
#include <cstdio>
#include <deque>
#include <mutex>

#include "comm/roster.h"
#include "gpu/kernels/launch.h"

namespace weft::comm {

/// One rank's calls, in Chrome's trace format. The file is an array that stays open until the end, which readers allow,
/// so that it serves after a crash too. Thread-safe.
class Trace {
 public:
  using Clock = std::chrono::system_clock;
  struct Event {
    std::string_view name;
    std::uint64_t number;  ///< 0 for transfers
    std::string_view algorithm;
    std::uint64_t bytes;
  };

  /// `communicator` is the same on all its ranks.
  Trace(const std::string& folder, std::uint32_t communicator, int rank, int ranks,
        const std::optional<Device>& device);

  /// A call that has just ended on the CPU.
  void add(const Event& event, Clock::time_point start, std::chrono::nanoseconds waited);
  /// Where a kernel is to leave a call's timing. Null while too many are outstanding.
  gpu::Timing* expect(const Event& event);
  /// Writes out the calls that have ended.
  void flush();
  /// The same, and closes the array.
  void finish();

 private:
  struct Expected {
    Event event;
    Clock::time_point enqueued;
    gpu::Timing* timing;
  };

  void write(const Event& event, int thread, std::chrono::nanoseconds start, std::chrono::nanoseconds length,
             std::chrono::nanoseconds waited);

  int rank_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  hip::Memory timings_;
  double ns_per_tick_ = 0;
  std::mutex mutex_;
  bool finished_ = false;
  std::deque<Expected> expected_;
  std::uint64_t ever_expected_ = 0;
  /// What to add to the GPU's clock. No kernel starts before it is enqueued, so this is the largest difference seen.
  std::chrono::nanoseconds gpu_epoch_ = std::chrono::nanoseconds::min();
};

}  // namespace weft::comm
