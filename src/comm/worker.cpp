#include "comm/worker.h"

#include "os/thread.h"

namespace weft::comm {

Worker::~Worker() {
  {
    const std::scoped_lock lock{mutex_};
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

std::shared_future<void> Worker::submit(std::function<void()> job) {
  const std::scoped_lock lock{mutex_};
  if (!thread_.joinable()) thread_ = os::start_thread("weft-worker", [this] { run(); });
  ++unfinished_;
  changed_.notify_one();
  return jobs_.emplace_back(std::move(job)).get_future().share();
}

void Worker::run() {
  std::unique_lock lock{mutex_};
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    std::packaged_task<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    --unfinished_;
    lock.lock();
  }
}

}  // namespace weft::comm
