#include "transport/shm.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <utility>

#include "transport/listener.h"

namespace weft::transport {
namespace {

/// Two cache lines, since processors prefetch them in pairs.
constexpr std::size_t apart = 128;
constexpr std::size_t page_bytes = 4096;

/// A slot's first cache line. A small payload travels in it, so that it costs one transfer between cores.
struct alignas(64) SlotHead {
  std::atomic<std::uint32_t> sequence;  ///< of the message in the slot, counted from 1
  std::uint32_t signature;
  std::uint32_t released;  ///< the sender's count for the opposite queue, which spares the receiver a look at it
  alignas(16) std::array<std::byte, 48> payload;

  [[nodiscard]] std::byte* data(std::size_t bytes) {
    return bytes <= payload.size() ? payload.data() : reinterpret_cast<std::byte*>(this + 1);
  }
};

/// One direction between two seats: the receiver's count of released messages, then the slots.
class Window {
 public:
  Window(std::byte* start, WindowShape shape)
      : start_{start}, mask_{shape.slots - 1}, stride_{shape.slot_bytes + apart} {}

  static std::size_t bytes(WindowShape shape) {
    return (apart + shape.slots * (shape.slot_bytes + apart) + page_bytes - 1) / page_bytes * page_bytes;
  }

  [[nodiscard]] std::atomic<std::uint32_t>& released() const {
    return *reinterpret_cast<std::atomic<std::uint32_t>*>(start_);
  }
  [[nodiscard]] SlotHead& slot(std::uint32_t message) const {
    return *reinterpret_cast<SlotHead*>(start_ + apart + (message & mask_) * stride_);
  }
  [[nodiscard]] std::uint32_t slots() const { return mask_ + 1; }

 private:
  std::byte* start_;
  std::uint32_t mask_;
  std::size_t stride_;
};

void futex(std::atomic<std::uint32_t>& word, int operation, std::uint32_t value, const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

}  // namespace

struct alignas(apart) SharedHost::Header {
  enum : std::uint8_t { healthy, being_written, failed };
  std::atomic<std::uint32_t> state;
  ErrorCode code;
  std::array<char, 1024> message;
  std::array<std::atomic<std::uint64_t>, CPU_SETSIZE / 64> cpus;
};

struct SharedHost::Seat {
  alignas(apart) std::atomic<std::uint32_t> asleep;
  std::atomic<std::uint32_t> gone;
  alignas(apart) pthread_mutex_t presence;
  pid_t pid;
  std::uintptr_t cookie_address;
  std::uint64_t cookie;

  /// There is no fence between a message's flag and this look, so a peer that is just falling asleep can be missed.
  /// Its first nap is short for that reason, and the fast path saves the fence.
  void wake() {
    if (asleep.load(std::memory_order_relaxed) != 0 && asleep.exchange(0, std::memory_order_relaxed) != 0)
      futex(asleep, FUTEX_WAKE, INT32_MAX);
  }
};

class SharedHost::ShmChannel final : public Channel {
 public:
  ShmChannel(Window out, Window in, Seat& self, Seat& peer) : out_{out}, in_{in}, self_{self}, peer_{peer} {}

  std::byte* try_claim(std::size_t bytes) override {
    if (posted_ - known_released_ == out_.slots()) {
      // Acquire: the peer's reads of the slot come before the writes that follow here.
      known_released_ = out_.released().load(std::memory_order_acquire);
      if (posted_ - known_released_ == out_.slots()) return nullptr;
    }
    return out_.slot(posted_).data(bytes);
  }

  void post(std::size_t /*bytes*/, std::uint32_t signature) override {
    SlotHead& head = out_.slot(posted_);
    head.signature = signature;
    head.released = released_;
    head.sequence.store(++posted_, std::memory_order_release);
    peer_.wake();
  }

  Message try_receive(std::size_t bytes) override {
    SlotHead& head = in_.slot(released_);
    if (head.sequence.load(std::memory_order_acquire) != released_ + 1) return {nullptr, 0};
    if (static_cast<std::int32_t>(head.released - known_released_) > 0) known_released_ = head.released;
    return {head.data(bytes), head.signature};
  }

  void release() override {
    in_.released().store(++released_, std::memory_order_release);
    peer_.wake();
  }

  /// Announcing sleep counts as one sleep, so that the caller looks once more before the real one.
  void sleep(std::chrono::microseconds longest) override {
    constexpr std::chrono::microseconds first_nap{200};
    if (self_.asleep.exchange(1) == 0) {
      napped_ = false;
      return;
    }
    const auto nanoseconds =
        std::chrono::nanoseconds{std::exchange(napped_, true) ? longest : std::min(longest, first_nap)}.count();
    const timespec timeout{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    futex(self_.asleep, FUTEX_WAIT, 1, &timeout);
  }

  [[nodiscard]] bool peer_is_gone() const override { return peer_.gone.load(std::memory_order_acquire) != 0; }

 private:
  Window out_;
  Window in_;
  Seat& self_;
  Seat& peer_;
  std::uint32_t posted_ = 0;
  std::uint32_t known_released_ = 0;
  std::uint32_t released_ = 0;
  bool napped_ = false;
};

namespace {

template <typename Header, typename Seat>
std::size_t windows_start(int seats) {
  return (sizeof(Header) + seats * sizeof(Seat) + page_bytes - 1) / page_bytes * page_bytes;
}

}  // namespace

os::Descriptor SharedHost::create(int seats, WindowShape shape) {
  // Pages are only allocated when touched, so windows that no plan uses cost nothing.
  return os::create_shared_memory("weft", windows_start<Header, Seat>(seats) + Window::bytes(shape) * seats * seats);
}

SharedHost::SharedHost(const os::Descriptor& memory, int seat, int seats, WindowShape shape)
    : memory_{memory}, seat_{seat}, seats_{seats}, cookie_{random_secret()[0]} {
  const auto window = [&](int from, int to) {
    return Window{memory_.data() + windows_start<Header, Seat>(seats) + Window::bytes(shape) * (to * seats + from),
                  shape};
  };
  Seat& self = state_of(seat);
  for (int peer = 0; peer < seats; ++peer)
    channels_.push_back(std::make_unique<ShmChannel>(window(seat, peer), window(peer, seat), self, state_of(peer)));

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
SharedHost::Seat& SharedHost::state_of(int seat) const {
  return reinterpret_cast<Seat*>(memory_.data() + sizeof(Header))[seat];
}

void SharedHost::arrive() { pthread_mutex_lock(&state_of(seat_).presence); }

void SharedHost::leave() {
  withdraw();
  pthread_mutex_unlock(&state_of(seat_).presence);
}

void SharedHost::withdraw() {
  state_of(seat_).gone.store(1, std::memory_order_release);
  for (int seat = 0; seat < seats_; ++seat) state_of(seat).wake();
}

void SharedHost::look_for_departures() {
  for (int seat = 0; seat < seats_; ++seat) {
    if (seat == seat_ || is_gone(seat)) continue;
    const int status = pthread_mutex_trylock(&state_of(seat).presence);
    if (status != 0 && status != EOWNERDEAD) continue;
    state_of(seat).gone.store(1, std::memory_order_release);
    pthread_mutex_unlock(&state_of(seat).presence);
  }
}

bool SharedHost::is_gone(int seat) const { return channels_[seat]->peer_is_gone(); }

bool SharedHost::is_crowded() const {
  int cpus = 0;
  for (const auto& word : header().cpus) cpus += std::popcount(word.load());
  return seats_ > cpus;
}

void SharedHost::publish(const Error& error) {
  Header& shared = header();
  std::uint32_t expected = Header::healthy;
  if (!shared.state.compare_exchange_strong(expected, Header::being_written)) return;
  shared.code = error.code();
  std::string_view{error.what()}.copy(shared.message.data(), shared.message.size() - 1);
  shared.state.store(Header::failed, std::memory_order_release);
  for (int seat = 0; seat < seats_; ++seat) state_of(seat).wake();
}

std::optional<Error> SharedHost::published_failure() const {
  const Header& shared = header();
  if (shared.state.load(std::memory_order_acquire) != Header::failed) return std::nullopt;
  return Error{shared.code == ErrorCode::invalid_usage ? shared.code : ErrorCode::remote, shared.message.data()};
}

bool SharedHost::can_read_memory_of(int seat) const {
  std::uint64_t cookie = 0;
  return read_memory_of(seat, state_of(seat).cookie_address, reinterpret_cast<std::byte*>(&cookie), sizeof cookie) &&
         cookie == state_of(seat).cookie;
}

bool SharedHost::read_memory_of(int seat, std::uintptr_t from, std::byte* to, std::size_t bytes) const {
  // One call moves at most 2 GiB.
  for (std::size_t done = 0; done < bytes;) {
    const iovec local{to + done, bytes - done};
    const iovec remote{reinterpret_cast<void*>(from + done), bytes - done};  // NOLINT(performance-no-int-to-ptr)
    const ssize_t count = process_vm_readv(state_of(seat).pid, &local, 1, &remote, 1, 0);
    if (count <= 0) return false;
    done += static_cast<std::size_t>(count);
  }
  return true;
}

}  // namespace weft::transport
