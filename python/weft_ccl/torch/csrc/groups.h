#pragma once

#include "group.h"

namespace weft::pytorch {

/// All of the process's groups, for what concerns them together: Ctrl-C, and the interpreter's exit.
class Groups {
 public:
  /// It is never destroyed, since PyTorch may hold a group until after this module's statics have gone.
  static Groups& all() {
    static auto* const groups = new Groups;
    return *groups;
  }

  std::shared_ptr<Group> add(Communicator communicator, Milliseconds timeout) {
    const std::shared_ptr<Group> group{new Group{std::move(communicator), timeout}, destroy};
    const std::scoped_lock lock{mutex_};
    std::erase_if(groups_, [](const auto& each) { return each.expired(); });
    groups_.push_back(group);
    return group;
  }

  /// Aborts the groups that were in a call at that time, and are still in it a moment from now. So a program that
  /// catches KeyboardInterrupt between calls keeps its groups.
  void abort_blocked_since(WallClock::time_point time) {
    std::this_thread::sleep_for(std::chrono::milliseconds{500});
    for (const auto& group : alive()) {
      if (group->status->last_call_began() < time && group->is_busy()) group->abort();
    }
  }

  /// A kernel may wait for a peer that waits for this rank, so the GPU's work gets only so long.
  void close(Milliseconds time_for_gpu) {
    const Clock::time_point start = Clock::now();
    const auto groups = alive();
    for (const auto& group : groups) {
      group->status->error_of([&] {
        if (!poll_until(start + time_for_gpu, [&] { return !group->gpu.is_busy(); })) group->abort();
      });
      group->close(start + grace);
    }
    // A callback may take long, as when it writes a checkpoint.
    while (getpid() == process_ && !poll_until(Clock::now() + grace / 10, [] { return running_threads == 0; })) {
      raise_signals();
    }
  }

 private:
  /// Python may drop the last reference, and the group's threads may need its GIL to end.
  static void destroy(Group* group) {
    if (group->is_inherited()) return;
    const WithoutGil unlocked;
    group->close(Clock::now() + grace);
    delete group;
  }

  std::vector<std::shared_ptr<Group>> alive() {
    std::vector<std::shared_ptr<Group>> found;
    const std::scoped_lock lock{mutex_};
    for (const auto& each : groups_) found.push_back(each.lock());
    std::erase_if(found, [](const auto& group) { return !group || group->is_inherited(); });
    return found;
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::vector<std::weak_ptr<Group>> groups_;
};

}  // namespace weft::pytorch
