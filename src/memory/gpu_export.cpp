#include "memory/gpu_export.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "hip/background.h"
#include "transport/listener.h"

namespace weft::memory {
namespace {

std::mutex mutex;

/// Of this process's exports, by address. Never destroyed, since communicators may outlive static destructors.
auto& owners() {
  static auto* instance = new std::map<std::byte*, std::weak_ptr<std::byte>>;
  return *instance;
}

struct Mapping {
  std::uint64_t id;
  int device;
  void* address;
  int users = 0;
  bool is_closing = false;
};
/// By the exporter's process and address.
using Mappings = std::multimap<std::pair<std::uint64_t, std::byte*>, Mapping>;

Mappings& mappings() {
  static auto* instance = new Mappings;
  return *instance;
}

// These two need the mutex.
auto mappings_of(const GpuExport& exported) {
  const auto [first, last] = mappings().equal_range({exported.process, exported.address});
  return std::ranges::subrange{first, last};
}

bool is_taken(const GpuExport& exported) {
  return std::ranges::any_of(mappings_of(exported), [&](const auto& entry) {
    return entry.second.id != exported.id || entry.second.is_closing;
  });
}

/// HIP's close waits for the GPU and cannot be called off. Waiting for the GPU before it keeps the mapping open for a
/// new import in the meantime.
void release(const hip::Runtime& runtime, Mappings::iterator entry) {
  static_cast<void>(runtime.tolerate(hip::wait_for_device(runtime)));
  std::unique_lock lock{mutex};
  if (--entry->second.users > 0) return;
  entry->second.is_closing = true;
  lock.unlock();
  static_cast<void>(runtime.tolerate(runtime.ipc_close_mem_handle(entry->second.address)));
  lock.lock();
  mappings().erase(entry);
}

std::shared_ptr<std::byte> open(const hip::Runtime& runtime, const GpuExport& exported) {
  const int device = runtime.current_device();
  if (is_address_taken(exported)) hip::await_background(runtime, device);
  const std::scoped_lock lock{mutex};
  if (is_taken(exported)) {
    fail(ErrorCode::device,
         "cannot map a peer's GPU memory while the GPU is too busy to unmap what was at that address before.");
  }
  const auto known = mappings_of(exported);
  auto entry = std::ranges::find(known, device, [](const auto& other) { return other.second.device; });
  if (entry == known.end()) {
    void* address = nullptr;
    runtime.check(runtime.ipc_open_mem_handle(&address, exported.ipc, hip::ipc_lazy_enable_peer_access),
                  "map a peer's GPU memory");
    entry = mappings().insert({{exported.process, exported.address}, {exported.id, device, address}});
  }
  ++entry->second.users;
  return {static_cast<std::byte*>(entry->second.address), [&runtime, device, entry](std::byte*) {
            hip::in_background(runtime, device, [&runtime, entry] { release(runtime, entry); });
          }};
}

std::uint64_t this_process() {
  static const std::uint64_t token = transport::random_secret()[0];
  return token + getpid();  // a forked child has the token too
}

}  // namespace

GpuExport export_gpu_memory(const hip::Device& device, const std::shared_ptr<std::byte>& allocation) {
  GpuExport made{.process = this_process(), .address = allocation.get(), .device = device.number};
  made.id = hip::buffer_id(*device.runtime, made.address);
  made.exported = made.id == 0 ? hip::error_invalid_value : device.runtime->ipc_get_mem_handle(&made.ipc, made.address);
  static_cast<void>(device.runtime->tolerate(made.exported));
  const std::scoped_lock lock{mutex};
  std::erase_if(owners(), [](const auto& entry) { return entry.second.expired(); });
  owners().emplace(made.address, allocation);
  return made;
}

bool is_address_taken(const GpuExport& exported) {
  const std::scoped_lock lock{mutex};
  return is_taken(exported);
}

std::optional<int> local_device_of(const GpuExport& exported) {
  return exported.process == this_process() ? std::optional{exported.device} : std::nullopt;
}

std::shared_ptr<std::byte> import_gpu_memory(const hip::Runtime& runtime, const GpuExport& exported) {
  if (exported.process != this_process()) {
    runtime.check(exported.exported, "export GPU memory with hipIpcGetMemHandle");
    return open(runtime, exported);
  }
  hip::enable_peer_access(runtime, exported.device);
  const std::scoped_lock lock{mutex};
  return {owners()[exported.address].lock(), exported.address};
}

}  // namespace weft::memory
