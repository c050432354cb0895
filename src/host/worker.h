#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <list>
#include <thread>

#include "host/call_timer.h"
#include "host/transfers.h"

namespace weft::host {

/// Runs work on the CPU in the background, on a thread of its own that starts with the first. Work runs in order,
/// except that work with nothing but transfers joins those that are running. So separate requests to send and to
/// receive cannot block each other.
class Worker {
 public:
  /// `run_collectives` does all of some work but its transfers with other ranks.
  Worker(std::function<void(backend::Submission&)> run_collectives, Transfers& transfers, transport::Links& links,
         const observe::Recorder& recorder)
      : run_collectives_{std::move(run_collectives)}, transfers_{transfers}, links_{links}, recorder_{recorder} {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// The result holds what the work throws. A `task` runs first, and counts as a collective.
  std::shared_future<void> submit(backend::Submission work, std::function<void()> task = {});

  [[nodiscard]] bool is_idle() const { return unfinished_.load(std::memory_order_acquire) == 0; }
  /// Waits for all work so far.
  void drain() {
    if (!is_idle()) [[unlikely]]
      await_idle();
  }

 private:
  struct Job {
    backend::Submission work;
    std::function<void()> task;
    std::promise<void> done;
    Transfers::Batch transfers;
    std::optional<CallTimer> timer;  ///< of its transfers
  };

  void run();
  void start_last();
  void step(bool starts_last);
  void await_idle();
  [[nodiscard]] bool next_can_join() const {
    return !jobs_.empty() && jobs_.front().work.collectives.empty() && !jobs_.front().task;
  }

  std::function<void(backend::Submission&)> run_collectives_;
  Transfers& transfers_;
  transport::Links& links_;
  const observe::Recorder& recorder_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Job> jobs_;  ///< that have not started
  // Only the thread uses these two.
  std::list<Job> running_;
  std::list<Job> ended_;
  std::atomic<std::size_t> unfinished_{0};
  std::atomic<bool> interrupt_{false};
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace weft::host
