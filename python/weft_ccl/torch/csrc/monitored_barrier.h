#pragma once

#include <c10/util/ScopeExit.h>

#include "group.h"

// Rank 0 hears from every other rank, and then answers them all. The errors have the words by which programs and
// PyTorch's tests know Gloo's.

namespace weft::pytorch {

/// Returns why some ranks have not reported in time, or nothing.
inline std::string call_the_roll(Group& group, Milliseconds timeout, bool names_all) {
  const Clock::time_point deadline = Clock::now() + timeout;
  if (timeout == kNoTimeout) return "Rank 0 timed out in monitoredBarrier after 0 ms.";
  std::vector<c10::intrusive_ptr<TransferWork>> reports;
  for (int peer = 1; peer < group.size; ++peer) {
    reports.push_back(group.transfers.run(own_message(false, peer, monitored_barrier_tag), 0));
  }
  std::vector<int> missing;
  std::string cause;
  for (int peer = 1; peer < group.size && (names_all || missing.empty()); ++peer) {
    TransferWork& report = *reports[peer - 1];
    group.status->run([&] { poll_until(deadline, [&] { return report.is_done(); }); });
    const bool has_ended = report.is_done();
    if (has_ended) report.settle();
    if (has_ended && report.isSuccess()) continue;
    missing.push_back(peer);
    if (report.exception()) cause = " " + message_of(report.exception());
  }
  if (missing.empty()) return "";
  return c10::str(names_all ? "Ranks " : "Rank ", c10::Join(", ", missing), " failed to pass monitoredBarrier in ",
                  timeout.count(), " ms.", cause);
}

/// If it fails, rank 0 aborts the group, which is how the other ranks learn of that.
inline void monitored_barrier(Group& group, Milliseconds timeout, bool names_all) {
  if (group.size == 1) return;
  const auto allow = [&](Milliseconds wait) {
    if (const auto communicator = group.transfers.communicator()) communicator->set_timeout(in_seconds(wait));
  };
  allow(std::max<Milliseconds>(group.status->timeout, timeout + grace));
  const auto restore = c10::make_scope_exit([&] { allow(group.status->timeout); });

  Job job = own_message(true, group.rank == 0 ? 1 : 0, monitored_barrier_tag);
  if (group.rank != 0) {
    job.append(own_message(false, 0, monitored_barrier_tag));
  } else if (const std::string failure = call_the_roll(group, timeout, names_all); !failure.empty()) {
    group.status->note_failure();
    group.abort();
    raise(backend_error(failure));
  }
  for (int peer = 2; group.rank == 0 && peer < group.size; ++peer)
    job.append(own_message(true, peer, monitored_barrier_tag));
  const auto work = group.transfers.run(std::move(job), 0);
  work->settle();
  if (work->isSuccess()) return;
  raise(backend_error("Rank ", group.rank, " successfully reached monitoredBarrier, but received errors while waiting ",
                      "for send/recv from rank 0. ", message_of(work->exception())));
}

}  // namespace weft::pytorch
