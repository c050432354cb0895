#include <thread>
#include <utility>
#include <vector>

#include "boundary.h"

namespace weft::rccl {
namespace {

/// Start-ups in a group run side by side, so that one thread can be several ranks.
struct Starting {
  bool blocking;
  std::shared_future<void> work;
};

thread_local int depth = 0;
thread_local std::vector<Starting> starting;

/// Returns what the group had started, if it was the outermost.
std::vector<Starting> leave_group() {
  if (depth > 0) --depth;
  return depth == 0 ? std::exchange(starting, {}) : std::vector<Starting>{};
}

}  // namespace

std::shared_future<void> start(bool blocking, std::function<void()> work) {
  // The work lets go of what it holds when it is done, since its future outlives it.
  std::packaged_task<void()> task{[work = std::move(work)]() mutable { std::exchange(work, nullptr)(); }};
  std::shared_future<void> done = task.get_future().share();
  if (depth > 0) starting.push_back({blocking, done});
  if (blocking && depth == 0) {
    task();
  } else {
    std::thread{std::move(task)}.detach();
  }
  return done;
}

ncclResult_t result_of_start(bool blocking, const std::shared_future<void>& work) {
  if (depth > 0) return ncclSuccess;
  if (!blocking) return ncclInProgress;
  work.get();
  return ncclSuccess;
}

}  // namespace weft::rccl

using namespace weft::rccl;

ncclResult_t ncclGroupStart() {
  return guarded(__func__, [] {
    weft::group_start();
    ++depth;
  });
}

ncclResult_t ncclGroupEnd() {
  return guarded(__func__, [] {
    const std::vector<Starting> started = leave_group();
    weft::group_end();
    ncclResult_t result = ncclSuccess;
    for (const auto& [blocking, work] : started) {
      if (result_of_start(blocking, work) == ncclInProgress) result = ncclInProgress;
    }
    return result;
  });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo) {
  return guarded(__func__, [&] {
    const ncclSimInfo_t fresh = NCCL_SIM_INFO_INITIALIZER;
    if (required(simInfo, "simInfo").magic != fresh.magic || simInfo->size < sizeof fresh) {
      refuse("simInfo was not set to NCCL_SIM_INFO_INITIALIZER.");
    }
    leave_group();
    simInfo->estimatedTime = static_cast<float>(weft::group_simulate_end());
  });
}
