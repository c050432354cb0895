#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

namespace weft::comm {

/// Runs jobs in order on a thread of its own, which starts with the first.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// The result holds what the job throws.
  std::shared_future<void> submit(std::function<void()> job);

  /// Waits for all jobs so far.
  void drain() {
    if (unfinished_.load(std::memory_order_acquire) != 0) submit([] {}).wait();
  }

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::atomic<int> unfinished_{0};
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace weft::comm
