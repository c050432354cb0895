#pragma once

#include <cstddef>
#include <memory>

#include "os/descriptor.h"

namespace weft::os {

/// Zeroed memory with no name in any file system. Only holders of the descriptor can map it, it does not count against
/// /dev/shm, and it vanishes with its last user.
Descriptor create_shared_memory(const char* label, std::size_t bytes);

/// Owns a shared, writable mapping of a whole file. A forked child does not inherit it.
class MemoryMap {
 public:
  explicit MemoryMap(const Descriptor& file);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return data_.get_deleter().bytes; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_;
};

}  // namespace weft::os
