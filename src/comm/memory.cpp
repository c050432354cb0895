#include "weft/memory.h"

#include <map>
#include <mutex>

#include "comm/allocations.h"
#include "comm/roster.h"

namespace weft {
namespace {

struct GpuAllocations {
  std::mutex mutex;
  std::map<void*, hip::Memory> by_address;
};

/// Never destroyed, since HIP may be gone by the time that static objects are.
GpuAllocations& allocations() {
  static auto* instance = new GpuAllocations;
  return *instance;
}

std::optional<comm::Device> find_device() {
  return comm::Device::find(CommunicatorOptions::current_device, comm::Settings::from_environment());
}

}  // namespace

int current_device() {
  const auto device = find_device();
  return device ? device->number : CommunicatorOptions::no_device;
}

void* allocate(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const auto device = find_device();
  if (!device) return comm::HostAllocations::allocate(bytes);
  hip::Memory memory = hip::allocate(*device->runtime, bytes, hip::malloc_default);
  void* address = memory.get();
  const std::scoped_lock lock{allocations().mutex};
  allocations().by_address[address] = std::move(memory);
  return address;
}

void deallocate(void* memory) {
  if (memory == nullptr || comm::HostAllocations::deallocate(memory)) return;
  std::unique_lock lock{allocations().mutex};
  const auto freed = allocations().by_address.extract(memory);
  lock.unlock();  // freeing GPU memory waits for the GPU
  if (!freed) {
    fail(ErrorCode::invalid_argument, "the memory to free was not allocated by Weft, or has been freed already.");
  }
}

}  // namespace weft
