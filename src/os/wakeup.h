#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "diag/fail.h"
#include "os/descriptor.h"

namespace weft::os {

/// Ends another thread's `poll`.
class Wakeup {
 public:
  Wakeup() : fd_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {
    if (!fd_) fail_system(errno, "create an eventfd");
  }

  void ring() const { eventfd_write(fd_.get(), 1); }
  /// Whether it has rung since the last time.
  [[nodiscard]] bool has_rung() const {
    eventfd_t count = 0;
    return eventfd_read(fd_.get(), &count) == 0;
  }
  [[nodiscard]] pollfd watch() const { return {fd_.get(), POLLIN, 0}; }

 private:
  Descriptor fd_;
};

}  // namespace weft::os
