#include "transport/shm/shared_host.h"

#include <pthread.h>
#include <sched.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>

#include "os/cpu_quota.h"
#include "transport/listener.h"
#include "transport/shm/shm_fifo.h"

namespace weft::transport {
namespace {

constexpr std::size_t page_bytes = 4096;

}  // namespace

struct alignas(apart) SharedHost::Header {
  enum : std::uint8_t { healthy, being_written, failed };
  std::atomic<std::uint32_t> state;
  ErrorCode code;
  int lost_rank;
  std::array<char, 1024> message;
  std::array<std::atomic<std::uint64_t>, CPU_SETSIZE / 64> cpus;
};

struct SharedHost::LocalRank {
  alignas(apart) Doorbell doorbell;
  alignas(apart) std::atomic<int> cpu;  ///< counted from 1, since the memory starts as zeros
  alignas(apart) pthread_mutex_t presence;
  std::atomic<bool> has_died;
  pid_t pid;
  std::uintptr_t cookie_address;
  std::uint64_t cookie;
};

namespace {

template <typename Header, typename LocalRank>
std::size_t fifos_start(int local_ranks) {
  return (sizeof(Header) + local_ranks * sizeof(LocalRank) + page_bytes - 1) / page_bytes * page_bytes;
}

/// Slots shrink as ranks are added. A rank's two outboxes take no more than one of its FIFOs, and fit a core's cache.
std::size_t outbox_bytes_for(std::uint32_t slot_bytes) {
  return std::min<std::size_t>(std::size_t{slot_bytes} * fifo_slots / 2, 256 << 10);
}

std::size_t fifos_bytes(int local_ranks, std::uint32_t slot_bytes) {
  return ShmFifo::bytes(slot_bytes) * queue_count * local_ranks * (local_ranks - 1) / 2;
}

}  // namespace

os::Descriptor SharedHost::create(int local_ranks, std::uint32_t slot_bytes) {
  // Pages are only allocated when touched, so FIFOs that no plan uses cost nothing.
  const std::size_t outboxes_bytes = std::size_t{2} * local_ranks * outbox_bytes_for(slot_bytes);
  return os::create_shared_memory(
      "weft", fifos_start<Header, LocalRank>(local_ranks) + fifos_bytes(local_ranks, slot_bytes) + outboxes_bytes);
}

SharedHost::SharedHost(const os::Descriptor& memory, int local_rank, int local_ranks, std::uint32_t slot_bytes)
    : memory_{memory},
      local_rank_{local_rank},
      local_ranks_{local_ranks},
      outbox_bytes_{outbox_bytes_for(slot_bytes)},
      outboxes_{memory_.data() + fifos_start<Header, LocalRank>(local_ranks) + fifos_bytes(local_ranks, slot_bytes)},
      cookie_{random_secret()[0]},
      fifos_(static_cast<std::size_t>(local_ranks) * queue_count) {
  LocalRank& self = state_of(local_rank);
  for (int index = 0; index < local_ranks * queue_count; ++index) {
    const int peer = index / queue_count;
    if (peer == local_rank) continue;
    const auto [low, high] = std::minmax(local_rank, peer);
    std::byte* pair = memory_.data() + fifos_start<Header, LocalRank>(local_ranks) +
                      ShmFifo::bytes(slot_bytes) * ((high * (high - 1) / 2 + low) * queue_count + index % queue_count);
    fifos_[index] =
        std::make_unique<ShmFifo>(pair, slot_bytes, local_rank < peer, self.doorbell, state_of(peer).doorbell);
  }

  self.pid = getpid();
  self.cookie_address = reinterpret_cast<std::uintptr_t>(&cookie_);
  self.cookie = cookie_;
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&self.presence, &attributes);
  pthread_mutexattr_destroy(&attributes);

  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!known || CPU_ISSET(cpu, &allowed)) header().cpus[cpu / 64].fetch_or(std::uint64_t{1} << cpu % 64);
  }
}

SharedHost::~SharedHost() = default;

SharedHost::Header& SharedHost::header() const { return *reinterpret_cast<Header*>(memory_.data()); }
SharedHost::LocalRank& SharedHost::state_of(int local_rank) const {
  return reinterpret_cast<LocalRank*>(memory_.data() + sizeof(Header))[local_rank];
}

void SharedHost::arrive() { pthread_mutex_lock(&state_of(local_rank_).presence); }

void SharedHost::leave() {
  withdraw();
  pthread_mutex_unlock(&state_of(local_rank_).presence);
}

void SharedHost::withdraw() {
  state_of(local_rank_).doorbell.gone.store(1, std::memory_order_release);
  for (int local_rank = 0; local_rank < local_ranks_; ++local_rank) state_of(local_rank).doorbell.ring();
}

void SharedHost::wake() { state_of(local_rank_).doorbell.ring(); }

void SharedHost::look_for_departures() {
  for (int local_rank = 0; local_rank < local_ranks_; ++local_rank) {
    if (local_rank == local_rank_ || is_gone(local_rank)) continue;
    const int status = pthread_mutex_trylock(&state_of(local_rank).presence);
    if (status != 0 && status != EOWNERDEAD) continue;
    if (status == EOWNERDEAD) state_of(local_rank).has_died = true;
    state_of(local_rank).doorbell.gone.store(1, std::memory_order_release);
    pthread_mutex_unlock(&state_of(local_rank).presence);
  }
}

bool SharedHost::is_gone(int local_rank) const {
  return state_of(local_rank).doorbell.gone.load(std::memory_order_acquire) != 0;
}

bool SharedHost::has_died(int local_rank) const { return state_of(local_rank).has_died; }

bool SharedHost::is_crowded() const {
  int cpus = 0;
  for (const auto& word : header().cpus) cpus += std::popcount(word.load());
  return local_ranks_ > std::min<double>(cpus, os::cpu_quota().value_or(cpus));
}

void SharedHost::note_cpu(int cpu) {
  if (cpu_of(local_rank_) != cpu) state_of(local_rank_).cpu.store(cpu + 1, std::memory_order_relaxed);
}

int SharedHost::cpu_of(int local_rank) const { return state_of(local_rank).cpu.load(std::memory_order_relaxed) - 1; }

cpu_set_t SharedHost::cpus_of_others() const {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (int local_rank = 0; local_rank < local_ranks_; ++local_rank) {
    if (const int cpu = cpu_of(local_rank); cpu >= 0 && local_rank != local_rank_) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

void SharedHost::publish(const Error& error) {
  Header& shared = header();
  std::uint32_t expected = Header::healthy;
  if (!shared.state.compare_exchange_strong(expected, Header::being_written)) return;
  shared.code = error.code();
  shared.lost_rank = error.lost_rank();
  std::string_view{error.what()}.copy(shared.message.data(), shared.message.size() - 1);
  shared.state.store(Header::failed, std::memory_order_release);
  for (int local_rank = 0; local_rank < local_ranks_; ++local_rank) state_of(local_rank).doorbell.ring();
}

std::optional<Error> SharedHost::published_failure() const {
  const Header& shared = header();
  if (shared.state.load(std::memory_order_acquire) != Header::failed) return std::nullopt;
  return as_seen_by_peers(shared.code, shared.message.data(), shared.lost_rank);
}

bool SharedHost::can_read_memory_of(int local_rank) const {
  std::uint64_t cookie = 0;
  return read_memory_of(local_rank, state_of(local_rank).cookie_address, reinterpret_cast<std::byte*>(&cookie),
                        sizeof cookie) &&
         cookie == state_of(local_rank).cookie;
}

bool SharedHost::read_memory_of(int local_rank, std::uintptr_t from, std::byte* to, std::size_t bytes) const {
  // One call moves at most 2 GiB.
  for (std::size_t done = 0; done < bytes;) {
    const iovec local{to + done, bytes - done};
    const iovec remote{reinterpret_cast<void*>(from + done), bytes - done};  // NOLINT(performance-no-int-to-ptr)
    const ssize_t count = process_vm_readv(state_of(local_rank).pid, &local, 1, &remote, 1, 0);
    if (count <= 0) return false;
    done += static_cast<std::size_t>(count);
  }
  return true;
}

}  // namespace weft::transport
