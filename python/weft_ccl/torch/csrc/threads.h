#pragma once

#include <pthread.h>

#include <atomic>
#include <thread>

#include "status.h"

namespace weft::pytorch {

/// How long work that nobody has waited for may go on once its group is destroyed.
inline constexpr std::chrono::seconds grace{2};

/// Returns whether `is_over()` has come true in time.
template <typename Condition>
bool poll_until(Clock::time_point deadline, const Condition& is_over) {
  while (!is_over()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds{200});
  }
  return true;
}

/// Not all of PyTorch's bindings release the GIL, and the callbacks of earlier work may need it.
class WithoutGil {
 public:
  WithoutGil() {
    if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released_.emplace();
  }

 private:
  std::optional<pybind11::gil_scoped_release> released_;
};

/// The backend's threads run the callbacks of futures, and a callback may destroy the group. So no object owns them.
/// They must end before the interpreter does, since freeing a tensor can take the GIL.
inline std::atomic<int> running_threads{0};

template <typename Body>
void start_thread(Body body) {
  std::thread thread{[body = std::optional{std::move(body)}]() mutable {
    pthread_setname_np(pthread_self(), "weft-torch");
    (*body)();
    body.reset();
    --running_threads;
  }};
  ++running_threads;
  thread.detach();
}

}  // namespace weft::pytorch
