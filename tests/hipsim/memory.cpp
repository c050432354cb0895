#include "hipsim/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "diag/fail.h"
#include "os/memory_map.h"

namespace hipsim {
namespace {

constexpr std::size_t largest_allocation = std::size_t{64} << 30;
constexpr std::size_t guard_bytes = 4096;

struct Allocation {
  Allocation(weft::os::Descriptor memory, Kind kind, int device, bool imported, bool hidden = true)
      : file{std::move(memory)}, map{std::in_place, file} {
    void* address = map->data();
    hidden = hidden && kind == Kind::device;
    if (hidden) {
      address = mmap(nullptr, map->size() + guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    require(address != MAP_FAILED, out_of_memory);
    region = {reinterpret_cast<std::uintptr_t>(address),
              map->size(),
              map->data(),
              kind,
              device,
              imported,
              physical_gpu(device)};
    visible = address;
  }
  Allocation(void* address, std::size_t bytes, int device)
      : region{reinterpret_cast<std::uintptr_t>(address), bytes, static_cast<std::byte*>(address), Kind::pinned,
               device},
        visible{address} {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() {
    if (map && visible != map->data()) munmap(visible, region.bytes + guard_bytes);
  }

  weft::os::Descriptor file;
  std::optional<weft::os::MemoryMap> map;
  Region region;
  void* visible;
};

struct Export {
  pid_t pid;
  int fd;
  ino_t inode;
  int home;
};

struct Memory {
  std::mutex mutex;
  std::map<std::uintptr_t, std::unique_ptr<Allocation>> allocations;
  std::set<std::pair<int, int>> peers;

  void* add(std::unique_ptr<Allocation> allocation) {
    const std::scoped_lock lock{mutex};
    const std::uintptr_t begin = allocation->region.begin;
    return (allocations[begin] = std::move(allocation))->visible;
  }

  /// The caller holds the mutex.
  const Allocation* find(const void* address) {
    const auto after = allocations.upper_bound(reinterpret_cast<std::uintptr_t>(address));
    const Allocation* before = after == allocations.begin() ? nullptr : std::prev(after)->second.get();
    return before != nullptr && before->region.holds(address, 1) ? before : nullptr;
  }
};

Memory& memory() {
  static auto* instance = new Memory;
  return *instance;
}

ino_t inode_of(const weft::os::Descriptor& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

void* allocate(std::size_t bytes, Kind kind, int device, bool hidden) {
  if (bytes == 0) return nullptr;
  require(bytes <= largest_allocation, out_of_memory);
  auto allocation =
      std::make_unique<Allocation>(weft::os::create_shared_memory("hipsim", bytes), kind, device, false, hidden);
  // New memory is not zero. Only its start is spoilt, so that large windows stay untouched and cost nothing.
  std::memset(allocation->map->data(), 0xa5, std::min<std::size_t>(bytes, 256 << 10));
  return memory().add(std::move(allocation));
}

void pin(void* address, std::size_t bytes, int device) {
  memory().add(std::make_unique<Allocation>(address, bytes, device));
}

void release(void* address) {
  const std::scoped_lock lock{memory().mutex};
  require(memory().allocations.erase(reinterpret_cast<std::uintptr_t>(address)) == 1);
}

std::optional<Region> region_of(const void* address) {
  const std::scoped_lock lock{memory().mutex};
  const Allocation* allocation = memory().find(address);
  return allocation != nullptr ? std::optional{allocation->region} : std::nullopt;
}

IpcHandle export_region(const void* address) {
  const std::scoped_lock lock{memory().mutex};
  const Allocation* allocation = memory().find(address);
  require(allocation != nullptr && allocation->region.kind == Kind::device && !allocation->region.imported);
  require(setting("HIPSIM_NO_IPC", 0) == 0);
  const Export exported{getpid(), allocation->file.get(), inode_of(allocation->file), allocation->region.home};
  IpcHandle handle{};
  std::memcpy(handle.data(), &exported, sizeof exported);
  return handle;
}

void* import_region(const IpcHandle& handle, int device) {
  Export exported{};
  std::memcpy(&exported, handle.data(), sizeof exported);
  require(exported.pid != getpid(), invalid_context);
  weft::os::Descriptor file{open(weft::text("/proc/{}/fd/{}", exported.pid, exported.fd).c_str(), O_RDWR | O_CLOEXEC)};
  require(file && inode_of(file) == exported.inode);
  auto allocation = std::make_unique<Allocation>(std::move(file), Kind::device, device, true);
  allocation->region.home = exported.home;
  return memory().add(std::move(allocation));
}

bool enable_peer_access(int device, int peer) {
  const std::scoped_lock lock{memory().mutex};
  return memory().peers.emplace(device, peer).second;
}

Region region_for_kernel(const void* address, std::size_t bytes, int device) {
  const std::scoped_lock lock{memory().mutex};
  const Allocation* allocation = memory().find(address);
  const char* fault = nullptr;
  if (allocation == nullptr || !allocation->region.holds(address, bytes)) {
    fault = "no allocation holds it";
  } else if (const Region& region = allocation->region; region.kind == Kind::device && region.device != device &&
                                                        !memory().peers.contains({device, region.device})) {
    fault = "it is another GPU's, and peer access is not enabled";
  } else if (const char* dead = std::getenv("HIPSIM_DEAD_LINK");
             dead != nullptr && region.kind == Kind::device &&
             dead == weft::text("{}-{}", std::min(region.home, physical_gpu(device)),
                                std::max(region.home, physical_gpu(device)))) {
    fault = "the link to its GPU is dead";
  } else {
    return region;
  }
  std::fprintf(stderr, "hipsim: memory access fault by GPU %d on %zu bytes at %p: %s.\n", device, bytes, address,
               fault);
  std::abort();
}

}  // namespace hipsim
