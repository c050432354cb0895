#pragma once

#include "threads.h"
#include "work.h"

namespace weft::pytorch {

/// The library's own thread runs it. Whoever first sees it end does the copies that follow.
class TransferWork : public HostWork {
 public:
  TransferWork(Job job, int rank, std::uint64_t number, std::shared_ptr<Status> status)
      : HostWork{job, rank, number}, job_{std::move(job)}, status_{std::move(status)} {}

  void start(Communicator& communicator) { job_->start(communicator, nullptr, &request_); }
  [[nodiscard]] bool is_done() const { return request_.is_done(); }

  /// Waits for the library, unless another thread does.
  void settle() {
    if (is_settled_.exchange(true)) return;
    const std::exception_ptr error = status_->attempt([this] {
      request_.wait();
      job_->finish();
    });
    job_.reset();
    end(error);
  }

  bool wait(Milliseconds timeout) override {
    bool is_in_time = true;
    if (timeout != kNoTimeout) {
      status_->run([&] { is_in_time = poll_until(Clock::now() + timeout, [this] { return is_done(); }); });
    }
    if (!is_in_time) time_out(timeout);
    settle();
    return HostWork::wait(kNoTimeout);
  }

  bool isCompleted() override {
    if (is_done()) settle();
    return HostWork::isCompleted();
  }

  Future getFuture() override {
    Future future = HostWork::getFuture();
    if (is_done()) {
      settle();
    } else if (!has_thread_.exchange(true)) {
      start_thread([self = c10::intrusive_ptr<TransferWork>::reclaim_copy(this)] { self->settle(); });
    }
    return future;
  }

 private:
  std::optional<Job> job_;
  Request request_;  ///< after the job, since its destructor waits until the tensors are no longer in use
  std::shared_ptr<Status> status_;
  std::atomic<bool> is_settled_{false};
  std::atomic<bool> has_thread_{false};
};

/// Runs a group's sends and receives on the CPU. They have a communicator of their own, so that one that waits holds no
/// collective up.
class CpuTransfers {
 public:
  CpuTransfers(Communicator communicator, std::shared_ptr<Status> status)
      : communicator_{std::make_shared<Communicator>(std::move(communicator))},
        rank_{communicator_->rank()},
        status_{std::move(status)} {}

  c10::intrusive_ptr<TransferWork> run(Job job, std::uint64_t number) {
    auto work = c10::make_intrusive<TransferWork>(std::move(job), rank_, number, status_);
    Works done;
    status_->run([&] {
      const std::scoped_lock lock{mutex_};
      if (!communicator_) std::rethrow_exception(group_is_destroyed());
      work->start(*communicator_);
      done = take_done();
      running_.push_back(work);
    });
    for (const auto& each : done) each->settle();
    return work;
  }

  /// Null once it is closed.
  std::shared_ptr<Communicator> communicator() {
    const std::scoped_lock lock{mutex_};
    return communicator_;
  }

  /// Transfers that have not ended by the deadline fail.
  void close(Clock::time_point deadline) {
    std::unique_lock lock{mutex_};
    const std::shared_ptr<Communicator> last = std::exchange(communicator_, nullptr);
    const Works left = std::exchange(running_, {});
    lock.unlock();
    if (!poll_until(deadline, [&] { return std::ranges::all_of(left, is_done); })) last->abort();
    for (const auto& work : left) work->settle();
  }

 private:
  using Works = std::vector<c10::intrusive_ptr<TransferWork>>;

  static bool is_done(const Works::value_type& work) { return work->is_done(); }

  /// A long list is searched only when it has doubled.
  Works take_done() {
    if (running_.size() > 8 && running_.size() < 2 * left_by_last_search_) return {};
    const auto first_done = std::partition(running_.begin(), running_.end(), std::not_fn(is_done));
    Works done{first_done, running_.end()};
    running_.erase(first_done, running_.end());
    left_by_last_search_ = running_.size();
    return done;
  }

  std::mutex mutex_;
  std::shared_ptr<Communicator> communicator_;
  int rank_;
  std::shared_ptr<Status> status_;
  Works running_;  ///< keeps their tensors alive, whatever the caller does with the work
  std::size_t left_by_last_search_ = 0;
};

/// The backend's own messages, which users' tags cannot meet.
enum OwnTag : int { monitored_barrier_tag = -1, unique_id_tag = -2 };

/// A job for one of those. Its caller must wait for it, unless it is empty.
inline Job own_message(bool sends, int peer, OwnTag tag, std::span<char> bytes = {}) {
  Job job{sends ? c10d::OpType::SEND : c10d::OpType::RECV, nullptr, {}, {}, at::kCPU};
  job.calls.emplace_back([=](Communicator& rank, const CallOptions&) {
    sends ? rank.send_tagged(bytes.data(), bytes.size(), DataType::uint8, peer, tag)
          : rank.receive_tagged(bytes.data(), bytes.size(), DataType::uint8, peer, tag);
  });
  return job;
}

}  // namespace weft::pytorch
