#include "transport/contention.h"

#include <algorithm>

namespace weft::transport {
namespace {

using namespace std::chrono_literals;

/// Linux's shortest default slice is 700 us.
constexpr auto least_slice = 500us;
/// Asking again costs a slice of up to 4 ms, which is under 2% of the longest hold.
constexpr auto first_hold = 16ms;
constexpr auto longest_hold = 256ms;
/// Slices that are lost this many waits apart are interruptions, or other ranks' work between their calls.
constexpr int cheap_waits_to_acquit = 16;

}  // namespace

void Contention::note_wait(Clock::duration longest_yield, Clock::time_point now) {
  if (longest_yield < least_slice) {
    cheap_waits_ = std::min(cheap_waits_ + 1, cheap_waits_to_acquit);
    if (cheap_waits_ == cheap_waits_to_acquit) next_hold_ = {};
    return;
  }
  cheap_waits_ = 0;
  until_ = now + next_hold_;
  next_hold_ = std::clamp<Clock::duration>(2 * next_hold_, first_hold, longest_hold);
}

bool move_away_from(const cpu_set_t& taken) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return false;
  cpu_set_t others;
  CPU_AND(&others, &allowed, &taken);
  CPU_XOR(&others, &others, &allowed);
  if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof others, &others) != 0) return false;
  // The thread may have waited a time slice for its new CPU, and someone else may have pinned it meanwhile.
  cpu_set_t present;
  if (sched_getaffinity(0, sizeof present, &present) != 0 || CPU_EQUAL(&present, &others)) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
  return true;
}

}  // namespace weft::transport
