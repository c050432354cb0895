#pragma once

#include <unistd.h>

#include <utility>

namespace weft::os {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_{fd} {}
  Descriptor(Descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  /// A forked child lets go of the file at once. A data loader's workers would otherwise keep a dead rank's sockets
  /// open.
  void keep_from_children() const;

 private:
  int fd_ = -1;
};

}  // namespace weft::os
