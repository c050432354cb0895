#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>

#include "errors.h"

namespace weft::pytorch {

using Clock = std::chrono::steady_clock;
using WallClock = std::chrono::system_clock;
using Milliseconds = std::chrono::milliseconds;

/// A timeout as the library takes it.
inline double in_seconds(Milliseconds timeout) {
  return std::clamp(std::chrono::duration<double>{timeout}.count(), 0.0, 1e8);
}

/// What all parts of one group share: its timeout, whether a thread is blocked in it, and whether it has failed.
class Status {
 public:
  explicit Status(Milliseconds limit) : timeout{limit} {}

  /// Runs calls of the library, and returns their error as PyTorch would have it.
  template <typename Calls>
  std::exception_ptr error_of(const Calls& calls) noexcept {
    try {
      calls();
      return nullptr;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) note_failure();
      return backend_error(error.what());
    } catch (...) {
      return std::current_exception();
    }
  }

  /// The same, for calls that may block.
  template <typename Calls>
  std::exception_ptr attempt(const Calls& calls) noexcept {
    last_call_began_ = WallClock::now();
    ++calls_under_way_;
    std::exception_ptr error = error_of(calls);
    --calls_under_way_;
    return error;
  }

  /// The same, but it raises the error.
  template <typename Calls>
  void run(const Calls& calls) {
    if (const std::exception_ptr error = attempt(calls)) raise(error);
  }

  [[nodiscard]] bool is_in_a_call() const { return calls_under_way_ > 0; }
  [[nodiscard]] WallClock::time_point last_call_began() const { return last_call_began_; }
  [[nodiscard]] bool has_failed() const { return has_failed_; }

  /// Hooks run once, before the first failure is raised. An empty one takes the hook with that id away.
  void set_failure_hook(std::int64_t id, std::function<void()> hook) {
    const std::scoped_lock lock{mutex_};
    hooks_[id] = std::move(hook);
  }
  /// For a group that is given up on purpose.
  void drop_failure_hooks() { take_hooks(); }

  void note_failure() noexcept {
    has_failed_ = true;
    for (const auto& [id, hook] : take_hooks()) {
      try {
        if (hook) hook();
      } catch (const std::exception& error) {
        TORCH_WARN("weft: an abort hook has failed: ", error.what());
      }
    }
  }

  std::atomic<Milliseconds> timeout;

 private:
  using Hooks = std::map<std::int64_t, std::function<void()>>;

  Hooks take_hooks() {
    const std::scoped_lock lock{mutex_};
    return std::exchange(hooks_, {});
  }

  std::atomic<int> calls_under_way_{0};
  std::atomic<WallClock::time_point> last_call_began_;
  std::atomic<bool> has_failed_{false};
  std::mutex mutex_;
  Hooks hooks_;
};

}  // namespace weft::pytorch
