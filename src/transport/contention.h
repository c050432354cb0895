#pragma once

#include <sched.h>

#include <chrono>

namespace weft::transport {

/// Learns whether a rank's CPU is shared with a task that keeps it for whole time slices, such as a data loader.
///
/// A yield costs nothing on an idle CPU, and is the quickest way to take turns with another rank that waits too. To a
/// busy task it gives away a time slice, where a rank that sleeps keeps its share and runs soon after it is woken. Only
/// a yield shows which is the case, so the verdict lapses, and lasts twice as long each time that it is confirmed.
class Contention {
 public:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool is_contended(Clock::time_point now) const { return now < until_; }
  /// Records a wait that yielded until `now`, and the longest time that one of its yields took.
  void note_wait(Clock::duration longest_yield, Clock::time_point now);

 private:
  Clock::time_point until_;
  Clock::duration next_hold_{};
  int cheap_waits_ = 0;  ///< since the last that lost a time slice
};

/// Moves the calling thread to one of its allowed CPUs that is not `taken`, and leaves it free to run on all of them.
/// Returns false if there is none.
bool move_away_from(const cpu_set_t& taken);

}  // namespace weft::transport
