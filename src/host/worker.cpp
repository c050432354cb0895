#include "host/worker.h"

#include <utility>

#include "os/thread.h"

namespace weft::host {

Worker::~Worker() {
  {
    const std::scoped_lock lock{mutex_};
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

std::shared_future<void> Worker::submit(backend::Submission work, std::function<void()> task) {
  const std::scoped_lock lock{mutex_};
  if (!thread_.joinable()) thread_ = os::start_thread("weft-worker", [this] { run(); });
  ++unfinished_;
  std::shared_future<void> done = jobs_.emplace_back(Job{std::move(work), std::move(task)}).done.get_future().share();
  interrupt_ = next_can_join();
  links_.interrupt();
  changed_.notify_all();
  return done;
}

void Worker::await_idle() {
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [&] { return unfinished_ == 0; });
}

/// A job takes itself out of the running ones, so that no step has to search them.
void Worker::start_last() {
  const auto job = std::prev(running_.end());
  if (job->task) std::exchange(job->task, {})();
  run_collectives_(job->work);
  job->timer.emplace(recorder_, links_);
  job->transfers.on_end = [this, job] {
    job->timer.value().report(job->work.transfers);
    job->done.set_value();
    ended_.splice(ended_.end(), running_, job);
  };
  transfers_.add(job->work.transfers, job->transfers);
  if (job->work.transfers.empty()) job->transfers.on_end();
}

void Worker::step(bool starts_last) {
  try {
    starts_last ? start_last() : transfers_.advance(&interrupt_);
  } catch (...) {
    const auto first_failed = starts_last ? std::prev(running_.end()) : running_.begin();
    for (auto job = first_failed; job != running_.end(); ++job) job->done.set_exception(std::current_exception());
    running_.erase(first_failed, running_.end());
  }
  ended_.clear();
}

void Worker::run() {
  std::unique_lock lock{mutex_};
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || unfinished_ > 0; });
    if (unfinished_ == 0) return;
    const bool starts = running_.empty() || next_can_join();
    if (starts) running_.splice(running_.end(), jobs_, jobs_.begin());
    interrupt_ = next_can_join();
    lock.unlock();
    step(starts);
    lock.lock();
    unfinished_ = running_.size() + jobs_.size();
    if (unfinished_ == 0) changed_.notify_all();
  }
}

}  // namespace weft::host
