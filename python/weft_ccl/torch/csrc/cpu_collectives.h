#pragma once

#include <condition_variable>
#include <ctime>
#include <deque>
#include <set>

#include "threads.h"
#include "work.h"

namespace weft::pytorch {

/// Runs a group's collectives on the CPU, one at a time and in order.
///
/// The thread whose *turn* it is runs a job, and then its future's callbacks. That is the caller's own thread if it
/// would only wait, and otherwise one in the background. A job that a callback makes runs at once. It thus comes right
/// after the job whose callback it is, on every rank, however far ahead the callers are.
class CpuCollectives : public std::enable_shared_from_this<CpuCollectives> {
 public:
  CpuCollectives(Communicator communicator, std::shared_ptr<Status> status)
      : communicator_{std::make_shared<Communicator>(std::move(communicator))},
        rank_{communicator_->rank()},
        status_{std::move(status)} {}

  c10::intrusive_ptr<c10d::Work> run(Job job, std::uint64_t number, bool is_async) {
    auto work = c10::make_intrusive<QueuedWork>(job, rank_, number, shared_from_this());
    std::unique_lock lock{mutex_};
    if (!communicator_) std::rethrow_exception(group_is_destroyed());
    if (overtaken_.contains(std::this_thread::get_id())) refuse_out_of_order(lock);
    if (turn_ == std::this_thread::get_id() || (!is_async && is_idle())) {
      take_turn(Entry{std::move(job), work}, lock);
    } else {
      waiting_.push_back({std::move(job), work});
      call_a_thread();
    }
    lock.unlock();
    if (!is_async) work->wait(kNoTimeout);
    return work;
  }

  /// Null once it is closed.
  std::shared_ptr<Communicator> communicator() {
    const std::scoped_lock lock{mutex_};
    return communicator_;
  }

  /// Jobs that have not ended by the deadline fail.
  void close(Clock::time_point deadline) {
    poll_until(deadline, [this] {
      const std::scoped_lock lock{mutex_};
      return is_idle() || (waiting_.empty() && turn_ == std::this_thread::get_id());
    });
    std::unique_lock lock{mutex_};
    const std::shared_ptr<Communicator> last = std::exchange(communicator_, nullptr);
    const bool is_in_a_job = !is_free() && !callbacks_clock_;
    lock.unlock();
    changed_.notify_all();
    if (last && is_in_a_job) last->abort();
  }

 private:
  class QueuedWork : public HostWork {
   public:
    QueuedWork(const Job& job, int rank, std::uint64_t number, std::shared_ptr<CpuCollectives> queue)
        : HostWork{job, rank, number}, queue_{std::move(queue)} {}

    bool wait(Milliseconds timeout) override {
      if (!has_started) queue_->run_up_to(*this, timeout == kNoTimeout);
      return HostWork::wait(timeout);
    }
    bool isCompleted() override {
      if (!has_started) queue_->run_up_to(*this, false);
      return HostWork::isCompleted();
    }

    std::atomic<bool> has_started{false};

   private:
    std::shared_ptr<CpuCollectives> queue_;
  };

  struct Entry {
    Job job;
    c10::intrusive_ptr<QueuedWork> work;
  };

  [[nodiscard]] bool is_free() const { return turn_ == std::thread::id{}; }
  [[nodiscard]] bool is_idle() const { return is_free() && waiting_.empty(); }

  /// A callback always runs the jobs, since no other thread can. Another waiter leaves those with a future alone: it
  /// may hold a lock that their callbacks need.
  void run_up_to(const QueuedWork& work, bool may_block) {
    std::unique_lock lock{mutex_};
    const auto may_run_next = [&] {
      return turn_ == std::this_thread::get_id() || (may_block && is_free() && !waiting_.front().work->has_future());
    };
    while (!work.has_started && may_run_next()) take_next(lock);
  }

  [[noreturn]] void refuse_out_of_order(std::unique_lock<std::mutex>& lock) {
    const std::shared_ptr<Communicator> communicator = communicator_;
    lock.unlock();
    communicator->abort();
    raise(backend_error("a future's callback on rank ", rank_,
                        " has slept for over a second, so later collectives "
                        "have gone ahead. Its own collective would now come in another order than on other ranks. Make "
                        "it before the callback sleeps, or on another group."));
  }

  void take_next(std::unique_lock<std::mutex>& lock) {
    Entry next = std::move(waiting_.front());
    waiting_.pop_front();
    if (!waiting_.empty()) call_a_thread();
    take_turn(std::move(next), lock);
  }

  /// Tensors and communicators are let go without the lock, since that may need the GIL or wait.
  void take_turn(std::optional<Entry> entry, std::unique_lock<std::mutex>& lock) {
    const std::thread::id own = std::this_thread::get_id();
    const bool is_nested = std::exchange(turn_, own) == own;
    std::shared_ptr<Communicator> communicator = communicator_;
    entry->work->has_started = true;
    callbacks_clock_.reset();
    lock.unlock();
    const std::exception_ptr error = communicator ? attempt(entry->job, *communicator) : group_is_destroyed();
    communicator.reset();

    lock.lock();
    pthread_getcpuclockid(pthread_self(), &callbacks_clock_.emplace());
    lock.unlock();
    entry->work->end(error);
    entry.reset();

    lock.lock();
    if (!is_nested) overtaken_.erase(own);
    if (is_nested || turn_ != own) return;
    turn_ = {};
    callbacks_clock_.reset();
    if (!waiting_.empty()) changed_.notify_one();
  }

  std::exception_ptr attempt(const Job& job, Communicator& communicator) {
    if (job.timeout) communicator.set_timeout(in_seconds(*job.timeout));
    std::exception_ptr error = status_->attempt([&] {
      job.start(communicator, nullptr);
      job.finish();
    });
    if (job.timeout) communicator.set_timeout(in_seconds(status_->timeout));
    return error;
  }

  /// While jobs wait, one thread stands by.
  void call_a_thread() {
    if (threads_standing_by_ > 0) return changed_.notify_one();
    start_thread([self = shared_from_this()] { self->serve(); });
    ++threads_standing_by_;
  }

  /// The processor time of the thread whose turn it is, if it is in callbacks.
  [[nodiscard]] std::optional<std::pair<time_t, long>> callbacks_time() const {
    timespec time{};
    if (!callbacks_clock_ || clock_gettime(*callbacks_clock_, &time) != 0) return std::nullopt;
    return std::pair{time.tv_sec, time.tv_nsec};
  }

  /// A callback that sleeps for a whole second loses its turn, since it may be waiting for a later job.
  bool await_turn(std::unique_lock<std::mutex>& lock) {
    const auto time_before = callbacks_time();
    const bool has_changed =
        changed_.wait_for(lock, std::chrono::seconds{1}, [this] { return is_free() || waiting_.empty(); });
    return !waiting_.empty() && (has_changed || (time_before && time_before == callbacks_time()));
  }

  void serve() {
    std::unique_lock lock{mutex_};
    while (true) {
      changed_.wait(lock, [this] { return !waiting_.empty() || !communicator_; });
      if (waiting_.empty()) break;
      if (!await_turn(lock)) continue;
      if (!is_free()) overtaken_.insert(turn_);
      --threads_standing_by_;
      take_next(lock);
      ++threads_standing_by_;
    }
    --threads_standing_by_;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Communicator> communicator_;
  int rank_;
  std::shared_ptr<Status> status_;
  std::deque<Entry> waiting_;
  std::thread::id turn_;
  std::optional<clockid_t> callbacks_clock_;  ///< of the thread whose turn it is, while that is in callbacks
  std::set<std::thread::id> overtaken_;       ///< those that have lost their turn, until their callbacks return
  int threads_standing_by_ = 0;
};

}  // namespace weft::pytorch
