#include "transport/shm_channel.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace weft::transport {
namespace {

constexpr std::size_t page_bytes = 4096;

static_assert(channel_slots == 8, "eight slots' buffers, of sixteen, are named in one word");

constexpr int shift_of(std::uint32_t message) { return static_cast<int>(message % channel_slots * 4); }
constexpr std::uint32_t entry(std::uint32_t table, std::uint32_t message) { return table >> shift_of(message) & 0xf; }
constexpr void set_entry(std::uint32_t& table, std::uint32_t message, std::uint32_t buffer) {
  table = (table & ~(0xfU << shift_of(message))) | buffer << shift_of(message);
}

void futex(std::atomic<std::uint32_t>& word, int operation, std::uint32_t value, const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

}  // namespace

// There is no fence between a message's flag and this look, so a peer that is just falling asleep can be missed. Its
// first nap is short for that reason, and the fast path saves the fence.
void Doorbell::ring() {
  if (asleep.load(std::memory_order_relaxed) != 0 && asleep.exchange(0, std::memory_order_relaxed) != 0) {
    futex(asleep, FUTEX_WAKE, INT32_MAX);
  }
}

struct alignas(apart) ShmChannel::Head {
  std::atomic<std::uint8_t> sequence;  ///< of the message in the slot, counted from 1
  std::uint8_t carrier;                ///< the buffer that comes with it
  std::uint32_t signature;
  Receipt receipt;  ///< the sender's for the opposite queue, which spares the receiver a look at that
  std::array<std::byte, inline_bytes> payload;
};

struct ShmChannel::Queue {
  alignas(apart) std::atomic<Receipt> receipt;
  std::array<Head, channel_slots> heads;
};

std::size_t ShmChannel::bytes(std::uint32_t slot_bytes) {
  static_assert(2 * sizeof(Queue) <= page_bytes && std::atomic<Receipt>::is_always_lock_free);
  return page_bytes + (std::size_t{2} * channel_slots * slot_bytes + page_bytes - 1) / page_bytes * page_bytes;
}

ShmChannel::ShmChannel(std::byte* memory, std::uint32_t slot_bytes, bool first, Doorbell& own, Doorbell& peers)
    : out_{reinterpret_cast<Queue*>(memory)[first ? 0 : 1]},
      in_{reinterpret_cast<Queue*>(memory)[first ? 1 : 0]},
      buffers_{memory + page_bytes},
      stride_{slot_bytes},
      own_{own},
      peers_{peers},
      out_buffers_{first ? 0x7654'3210U : 0xfedc'ba98U} {}

void ShmChannel::learn(Receipt receipt) {
  const auto news = static_cast<std::int32_t>(receipt.released - known_released_);
  if (news <= 0) return;
  const auto slots =
      std::rotl(static_cast<std::uint32_t>((std::uint64_t{1} << 4 * news) - 1), shift_of(known_released_));
  out_buffers_ = (out_buffers_ & ~slots) | (receipt.buffers & slots);
  known_released_ = receipt.released;
}

std::byte* ShmChannel::try_claim(std::size_t bytes) {
  // Acquire: the peer's reads of the slot and of the buffer come before the writes that follow here.
  if (!has_room()) learn(out_.receipt.load(std::memory_order_acquire));
  if (!has_room()) return nullptr;
  return bytes <= inline_bytes ? draft_.data() : buffer(entry(out_buffers_, posted_));
}

void ShmChannel::post(std::size_t bytes, std::uint32_t signature) {
  Head& head = out_.heads[posted_ % channel_slots];
  if (bytes <= inline_bytes) head.payload = draft_;
  head.signature = signature;
  head.carrier = static_cast<std::uint8_t>(entry(out_buffers_, posted_));
  head.receipt = receipt_;
  head.sequence.store(static_cast<std::uint8_t>(++posted_), std::memory_order_release);
  peers_.ring();
}

Channel::Message ShmChannel::try_receive(std::size_t bytes) {
  const Head& head = in_.heads[receipt_.released % channel_slots];
  if (head.sequence.load(std::memory_order_acquire) != static_cast<std::uint8_t>(receipt_.released + 1)) {
    return {nullptr, 0};
  }
  learn(head.receipt);
  carrier_ = head.carrier;
  read_a_buffer_ = bytes > inline_bytes;
  return {read_a_buffer_ ? buffer(carrier_) : head.payload.data(), head.signature};
}

void ShmChannel::release() {
  std::uint32_t handed_back = carrier_;
  if (read_a_buffer_ && has_room()) {
    handed_back = entry(out_buffers_, posted_);
    set_entry(out_buffers_, posted_, carrier_);
  }
  set_entry(receipt_.buffers, receipt_.released++, handed_back);
  in_.receipt.store(receipt_, std::memory_order_release);
  peers_.ring();
}

// Announcing sleep counts as one sleep, so that the caller looks once more before the real one.
void ShmChannel::sleep(std::chrono::microseconds longest) {
  constexpr std::chrono::microseconds first_nap{200};
  if (own_.asleep.exchange(1) == 0) {
    napped_ = false;
    return;
  }
  const auto nanoseconds =
      std::chrono::nanoseconds{std::exchange(napped_, true) ? longest : std::min(longest, first_nap)}.count();
  const timespec timeout{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  futex(own_.asleep, FUTEX_WAIT, 1, &timeout);
}

}  // namespace weft::transport
