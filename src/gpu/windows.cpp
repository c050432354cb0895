#include "gpu/windows.h"

#include <map>
#include <mutex>

#include "transport/listener.h"

namespace weft::gpu {
namespace {

/// The windows of this process, by their random id.
class Registry {
 public:
  void add(std::uint64_t id, const std::shared_ptr<std::byte>& memory) {
    const std::scoped_lock lock{mutex_};
    std::erase_if(windows_, [](const auto& entry) { return entry.second.expired(); });
    windows_[id] = memory;
  }

  std::shared_ptr<std::byte> find(std::uint64_t id) {
    const std::scoped_lock lock{mutex_};
    const auto found = windows_.find(id);
    return found == windows_.end() ? nullptr : found->second.lock();
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<std::byte>> windows_;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

hip::Memory allocate_coherent(const hip::Runtime& runtime, std::size_t bytes) {
  try {
    return hip::allocate(runtime, bytes, hip::malloc_uncached);
  } catch (const Error&) {
    return hip::allocate(runtime, bytes, hip::malloc_fine_grained);
  }
}

Windows::Windows(const hip::Runtime& runtime, int device, const plan::Engine& engine, int seat, int seats,
                 hip::Stream stream)
    : runtime_{runtime},
      seat_{seat},
      mailbox_bytes_{engine.all_lanes() * sizeof(Mailbox)},
      window_bytes_{mailbox_bytes_ + std::size_t{engine.all_lanes()} * window_slots * engine.slot_bytes},
      memory_(seats) {
  if (seats == 1) return;
  memory_[seat] = allocate_coherent(runtime, window_bytes_ * (seats - 1));
  for (int peer = 0; peer < seats; ++peer) {
    if (peer != seat) {
      runtime.check(runtime.memset_async(from(peer).mailboxes, 0, mailbox_bytes_, stream), "clear a window");
    }
  }
  runtime.check(runtime.stream_synchronize(stream), "clear the windows");
  handle_.has_ipc = runtime.tolerate(runtime.ipc_get_mem_handle(&handle_.ipc, memory_[seat].get()));
  handle_.id = transport::random_secret()[0];
  handle_.device = device;
  registry().add(handle_.id, memory_[seat]);
}

void Windows::connect(int seat, const WindowHandle& handle) {
  if (seat == seat_) return;
  memory_[seat] = registry().find(handle.id);
  if (!memory_[seat]) {
    if (!handle.has_ipc) {
      fail(ErrorCode::device,
           "a peer cannot export its GPU memory: hipIpcGetMemHandle failed. In a container, try "
           "HSA_ENABLE_IPC_MODE_LEGACY=0 or --ipc=host.");
    }
    memory_[seat] = hip::open_ipc(runtime_, handle.ipc);
  } else if (handle.device != handle_.device) {
    const hip::Status status = runtime_.device_enable_peer_access(handle.device, 0);
    if (!runtime_.tolerate(status) && status != hip::error_peer_access_already_enabled) {
      runtime_.check(status, "enable access to a peer GPU");
    }
  }
}

}  // namespace weft::gpu
