#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "os/memory_map.h"

namespace weft::comm {

/// Host memory from `weft::allocate`, which other ranks of the host can map.
struct HostAllocation {
  explicit HostAllocation(std::size_t bytes) : file{os::create_shared_memory("weft-buffer", bytes)}, map{file} {}

  os::Descriptor file;
  os::MemoryMap map;
};

/// Those of this process. Thread-safe.
class HostAllocations {
 public:
  static std::byte* allocate(std::size_t bytes);
  /// The pages go at once, even if other ranks have yet to unmap them. Returns false for other memory.
  static bool deallocate(const void* memory);

  /// Changes whenever `all` does.
  static std::uint64_t generation() { return changes.load(std::memory_order_acquire); }
  /// By address.
  static std::vector<std::shared_ptr<HostAllocation>> all();

 private:
  static inline std::atomic<std::uint64_t> changes{0};
};

}  // namespace weft::comm
