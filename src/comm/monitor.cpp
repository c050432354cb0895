#include "comm/monitor.h"

#include "os/thread.h"

namespace weft::comm {

Monitor::Monitor(transport::SharedHost& host)
    : thread_{os::start_thread("weft-monitor", [this, &host] { run(host); })} {
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [&] { return present_; });
}

Monitor::~Monitor() {
  {
    const std::scoped_lock lock{mutex_};
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Monitor::start_patrol(std::function<void()> patrol) {
  const std::scoped_lock lock{mutex_};
  patrol_ = std::move(patrol);
}

void Monitor::run(transport::SharedHost& host) {
  host.arrive();
  std::unique_lock lock{mutex_};
  present_ = true;
  changed_.notify_all();
  while (!changed_.wait_for(lock, std::chrono::milliseconds{100}, [&] { return stopping_; })) {
    if (patrol_) patrol_();
  }
  host.leave();
}

}  // namespace weft::comm
