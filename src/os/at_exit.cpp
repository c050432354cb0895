#include "os/at_exit.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <vector>

namespace weft::os {
namespace {

std::mutex mutex;
/// Never destroyed, since objects may outlive static destructors.
std::vector<AtExit*>* living = nullptr;

}  // namespace

AtExit::AtExit(std::function<void()> work) : work_{std::move(work)}, process_{getpid()} {
  static std::once_flag once;
  std::call_once(once, [] {
    living = new std::vector<AtExit*>;
    std::atexit(run_all);
    const auto unlock = [] { mutex.unlock(); };
    pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  });
  const std::scoped_lock lock{mutex};
  living->push_back(this);
}

AtExit::~AtExit() {
  const std::scoped_lock lock{mutex};
  std::erase(*living, this);
}

void AtExit::run_all() {
  const std::scoped_lock lock{mutex};
  for (auto entry = living->rbegin(); entry != living->rend(); ++entry) {
    if ((*entry)->process_ == getpid()) (*entry)->work_();
  }
}

}  // namespace weft::os
