#pragma once

#include "job.h"
#include "threads.h"

namespace weft::pytorch {

using Future = c10::intrusive_ptr<c10::ivalue::Future>;

inline Future future_of_tensors(std::vector<at::Device> devices = {}) {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices));
}

/// An *outcome* is a future of a `c10d::WorkResult`. The flight recorder learns from it when work has ended.
inline Future future_of_outcome() { return c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get()); }
inline void tell_outcome(const Future& outcome, bool has_failed) { outcome->markCompleted(has_failed ? 2 : 0); }

/// What every operation returns. The base class starts the profiler's event, and `finish` ends it.
class Work : public c10d::Work {
 public:
  Work(const Job& job, int rank, std::uint64_t number)
      : c10d::Work{rank, job.type, job.title, job.inputs}, result_{job.result}, number_{number}, sender_{job.sender} {}

  [[nodiscard]] std::uint64_t getSequencenumber() const override { return number_; }
  [[nodiscard]] int sourceRank() const override { return sender_ ? *sender_ : c10d::Work::sourceRank(); }
  Tensors result() override {
    const WithoutGil unlocked;
    wait(kNoTimeout);
    return result_;
  }
  [[nodiscard]] virtual bool hasFutureResult() const { return true; }

 protected:
  [[noreturn]] static void time_out(Milliseconds timeout) {
    raise(backend_error("the operation has not ended within the timeout of ", in_seconds(timeout), " s."));
  }

  Tensors result_;

 private:
  std::uint64_t number_;
  std::shared_ptr<int> sender_;
};

/// Work that one of the host's threads ends.
class HostWork : public Work {
 public:
  using Work::Work;

  /// The future is complete before `wait` returns, and `wait` returns before the future's callbacks have run.
  void end(const std::exception_ptr& error) {
    std::unique_lock lock{mutex_};
    has_ended_ = true;
    error_ = error;
    const Future future = future_;
    const Future outcome = outcome_;
    lock.unlock();
    if (outcome) tell_outcome(outcome, error != nullptr);
    future ? fulfil(future) : finish(error);
  }

  bool wait(Milliseconds timeout) override {
    std::unique_lock lock{mutex_};
    const auto is_completed = [this] { return completed_; };
    if (timeout == kNoTimeout) cv_.wait(lock, is_completed);
    const bool is_in_time = completed_ || cv_.wait_for(lock, timeout, is_completed);
    lock.unlock();
    if (!is_in_time) time_out(timeout);
    if (error_) raise(error_);
    synchronize();
    return true;
  }

  /// As `wait` does, it raises the work's error. A loop that only polls would otherwise go on with wrong data.
  bool isCompleted() override {
    if (!Work::isCompleted()) return false;
    if (error_) raise(error_);
    return true;
  }

  [[nodiscard]] bool has_future() const {
    const std::scoped_lock lock{mutex_};
    return future_ != nullptr;
  }

  Future getFuture() override {
    const std::scoped_lock lock{mutex_};
    if (future_) return future_;
    future_ = future_of_tensors();
    if (has_ended_) {
      fulfil(future_);
    } else {
      future_->addCallback([this](c10::ivalue::Future&) { finish(error_); }, false);
    }
    return future_;
  }

  virtual Future getFutureResult() {
    const std::scoped_lock lock{mutex_};
    if (outcome_) return outcome_;
    outcome_ = future_of_outcome();
    if (has_ended_) tell_outcome(outcome_, error_ != nullptr);
    return outcome_;
  }

 private:
  void fulfil(const Future& future) { error_ ? future->setError(error_) : future->markCompleted(result_); }

  bool has_ended_ = false;
  std::exception_ptr error_;
  Future future_;
  Future outcome_;
};

}  // namespace weft::pytorch
