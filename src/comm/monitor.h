#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "transport/shm.h"

namespace weft::comm {

/// A thread that stands for its rank in the host's shared memory, and runs a patrol a few times a second, so that
/// failures are noticed while the application is busy elsewhere.
class Monitor {
 public:
  /// Returns once the rank counts as present.
  explicit Monitor(transport::SharedHost& host);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  void start_patrol(std::function<void()> patrol);

 private:
  void run(transport::SharedHost& host);

  std::mutex mutex_;
  std::condition_variable changed_;
  bool present_ = false;
  bool stopping_ = false;
  std::function<void()> patrol_;
  std::thread thread_;
};

}  // namespace weft::comm
