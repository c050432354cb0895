#pragma once

#include "host/simd.h"
#include "plan/call.h"
#include "plan/planner.h"
#include "transport/links.h"

namespace weft::host {

/// Runs a call that is one message to and from each peer in shared memory. Small calls are, and their time is that of
/// the instructions, so this leaves the pipeline out. Its messages are those that the pipeline would send.
class Exchange {
 public:
  Exchange(transport::Links& links, int ranks, std::span<std::uint64_t> bytes_sent);

  [[nodiscard]] bool applies(const plan::Plan& plan, const plan::Call& call) const {
    return plan.schedule->is_one_trip && links_.network() == nullptr &&
           call.block_bytes <= plan.choice.max_grain_bytes && !call.factor.applies && !call.request.is_compressed();
  }

  void run(const plan::Schedule& schedule, const plan::Call& call, Reducer reducer);

 private:
  transport::Links& links_;
  std::span<std::uint64_t> bytes_sent_;
  std::vector<Job::Source> sources_;
};

}  // namespace weft::host
