#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "transport/fifo.h"

namespace weft::transport {

/// Two cache lines, since processors prefetch them in pairs.
inline constexpr std::size_t apart = 128;

/// In shared memory: how others wake a rank, and learn that it has left.
struct Doorbell {
  std::atomic<std::uint32_t> asleep;
  std::atomic<std::uint32_t> gone;

  /// There is no fence between a message's flag and this look, so a peer that is just falling asleep can be missed. Its
  /// first nap is short for that reason, and the fast path saves the fence.
  void ring() {
    if (asleep.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      wake();
    }
  }
  void wake();
};

/// A FIFO through memory that two ranks share.
///
/// A small message travels in its flag's cache line. A larger one is in one of the pair's buffers, and those change
/// hands: a rank keeps each buffer that it has read, for its own next messages, and gives the sender another. Its
/// cache then already owns the lines that it writes, so they cross between cores once for each message, not twice.
class ShmFifo final : public Fifo {
 public:
  /// The zeroed memory that a pair needs, in whole pages.
  static std::size_t bytes(std::uint32_t slot_bytes);

  /// One of the two ranks is the `first`.
  ShmFifo(std::byte* memory, std::uint32_t slot_bytes, bool first, Doorbell& own, Doorbell& peers);

  std::byte* try_claim(std::size_t bytes) override;
  void post(std::size_t bytes, std::uint32_t signature) override;
  Message try_receive(std::size_t bytes) override;
  void release() override;
  void sleep(std::chrono::microseconds longest) override;
  [[nodiscard]] bool peer_is_gone() const override { return peers_.gone.load(std::memory_order_acquire) != 0; }

  /// A notice is an empty message beside the queue, so it neither waits for room nor stands in a later message's way.
  /// Returns its number. One thread may give notices while another uses the queue.
  std::uint64_t give_notice();
  /// Whether the peer has given the notice of this number. If so, all that it wrote before can be read.
  [[nodiscard]] bool has_notice(std::uint64_t number) const;

  static constexpr std::size_t inline_bytes = 48;
  /// A message of up to this size is fetched while its flag is awaited, which saves a trip between the cores.
  static constexpr std::size_t most_expected_bytes = 1024;
  /// Sends the claimed message straight from `data`, if it has at most `inline_bytes`.
  void post_inline(const std::byte* data, std::size_t bytes, std::uint32_t signature);
  /// Makes the claimed message an answer of the received one's length, to be written over that. Returns where to write.
  /// The received message must then be released before it is looked for again.
  std::byte* turn_round();
  /// Copies at most `inline_bytes` without a call. The two may be the same.
  static void copy_inline(std::byte* to, const std::byte* from, std::size_t bytes) {
    for (; bytes >= 8; bytes -= 8, to += 8, from += 8) std::memmove(to, from, 8);
    if ((bytes & 4) != 0) std::memmove(to, from, 4);
    if ((bytes & 2) != 0) std::memmove(to + (bytes & 4), from + (bytes & 4), 2);
    if ((bytes & 1) != 0) to[bytes - 1] = from[bytes - 1];
  }

 private:
  /// A receiver's progress. Counts wrap round.
  struct alignas(8) Receipt {
    std::uint32_t buffers;  ///< four bits for each slot: the buffer that was handed back with it
    std::uint32_t released;
  };
  struct Head;
  struct Queue;

  static constexpr int shift_of(std::uint32_t message) { return static_cast<int>(message % fifo_slots * 4); }
  static constexpr std::uint32_t entry(std::uint32_t table, std::uint32_t message) {
    return table >> shift_of(message) & 0xf;
  }
  static constexpr void set_entry(std::uint32_t& table, std::uint32_t message, std::uint32_t buffer) {
    table = (table & ~(0xfU << shift_of(message))) | buffer << shift_of(message);
  }

  [[nodiscard]] bool has_room() const { return posted_ - known_released_ < fifo_slots; }
  [[nodiscard]] std::byte* buffer(std::uint32_t number) const { return buffers_ + number * stride_; }
  void learn(Receipt receipt);
  void publish(const std::byte* payload, std::size_t bytes, std::uint32_t signature);
  static void fetch_for_writing(const Head& head);

  Queue& out_;
  Queue& in_;
  std::byte* buffers_;
  std::size_t stride_;
  Doorbell& own_;
  Doorbell& peers_;
  std::uint32_t out_buffers_;  ///< four bits for each outgoing slot
  std::uint32_t posted_ = 0;
  std::uint32_t known_released_ = 0;
  std::uint32_t kept_ = 0;  ///< how many of the next outgoing slots have a buffer that this rank has read
  Receipt receipt_{};
  /// A small message is put together here. Written piecemeal, its cache line would go back and forth to the polling
  /// peer.
  std::array<std::byte, inline_bytes> draft_{};
  std::uint32_t carrier_ = 0;  ///< the buffer that came with the oldest incoming message
  /// In an exchange, the peer sends in the buffer that it was sent the time before. Polling that too saves a trip.
  const std::byte* last_sent_ = nullptr;
  const std::byte* expected_ = nullptr;
  bool read_a_buffer_ = false;
  bool napped_ = false;
};

struct alignas(apart) ShmFifo::Head {
  std::atomic<std::uint8_t> sequence;  ///< of the message in the slot, counted from 1
  std::uint8_t carrier;                ///< the buffer that comes with it
  std::uint32_t signature;
  Receipt receipt;  ///< the sender's for the opposite queue, which spares the receiver a look at that
  std::array<std::byte, inline_bytes> payload;
};

struct ShmFifo::Queue {
  alignas(apart) std::atomic<Receipt> receipt;
  std::array<Head, fifo_slots> heads;
  alignas(apart) std::atomic<std::uint64_t> notices;
};

inline std::uint64_t ShmFifo::give_notice() {
  const std::uint64_t number = out_.notices.fetch_add(1, std::memory_order_release) + 1;
  peers_.ring();
  return number;
}

inline bool ShmFifo::has_notice(std::uint64_t number) const {
  return in_.notices.load(std::memory_order_acquire) >= number;
}

inline void ShmFifo::fetch_for_writing(const Head& head) {
#ifdef __x86_64__
  // The built-in fetches for reading, unless all CPUs are known to have this.
  asm volatile("prefetchw %0" : : "m"(head));
#else
  __builtin_prefetch(&head, 1);
#endif
}

inline void ShmFifo::learn(Receipt receipt) {
  const auto news = static_cast<std::int32_t>(receipt.released - known_released_);
  if (news <= 0) return;
  const auto slots =
      std::rotl(static_cast<std::uint32_t>((std::uint64_t{1} << 4 * news) - 1), shift_of(known_released_));
  out_buffers_ = (out_buffers_ & ~slots) | (receipt.buffers & slots);
  known_released_ = receipt.released;
}

inline std::byte* ShmFifo::try_claim(std::size_t bytes) {
  // Acquire: the peer's reads of the slot and of the buffer come before the writes that follow here.
  if (!has_room()) learn(out_.receipt.load(std::memory_order_acquire));
  if (!has_room()) return nullptr;
  return bytes <= inline_bytes ? draft_.data() : buffer(entry(out_buffers_, posted_));
}

inline void ShmFifo::post(std::size_t bytes, std::uint32_t signature) {
  if (bytes <= inline_bytes) return post_inline(draft_.data(), bytes, signature);
  expected_ = std::exchange(last_sent_, buffer(entry(out_buffers_, posted_)));
  if (kept_ > 0) --kept_;
  publish(nullptr, 0, signature);
}

inline void ShmFifo::post_inline(const std::byte* data, std::size_t bytes, std::uint32_t signature) {
  // A small message does not use its buffer. So it passes on a buffer that is not in this cache, if there is one, and
  // leaves the cached one for the next large message.
  if (kept_ > 0) {
    if (const std::uint32_t next_cold = posted_ + kept_; next_cold - known_released_ < fifo_slots) {
      const std::uint32_t warm = entry(out_buffers_, posted_);
      set_entry(out_buffers_, posted_, entry(out_buffers_, next_cold));
      set_entry(out_buffers_, next_cold, warm);
    } else {
      --kept_;
    }
  }
  publish(data, bytes, signature);
}

/// The line is written in one burst, so that the polling peer does not take it away halfway.
inline void ShmFifo::publish(const std::byte* payload, std::size_t bytes, std::uint32_t signature) {
  Head& head = out_.heads[posted_ % fifo_slots];
  const auto carrier = static_cast<std::uint8_t>(entry(out_buffers_, posted_));
  const auto sequence = static_cast<std::uint8_t>(++posted_);
  const Receipt receipt = receipt_;
  copy_inline(head.payload.data(), payload, bytes);
  head.signature = signature;
  head.carrier = carrier;
  head.receipt = receipt;
  head.sequence.store(sequence, std::memory_order_release);
  peers_.ring();
}

inline Fifo::Message ShmFifo::try_receive(std::size_t bytes) {
  const Head& head = in_.heads[receipt_.released % fifo_slots];
  if (bytes > inline_bytes && bytes <= most_expected_bytes && expected_ != nullptr) {
    for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(expected_ + at);
  }
  if (head.sequence.load(std::memory_order_acquire) != static_cast<std::uint8_t>(receipt_.released + 1)) {
    return {nullptr, 0};
  }
  learn(head.receipt);
  carrier_ = head.carrier;
  read_a_buffer_ = bytes > inline_bytes;
  return {read_a_buffer_ ? buffer(carrier_) : head.payload.data(), head.signature};
}

inline std::byte* ShmFifo::turn_round() {
  if (!std::exchange(read_a_buffer_, false)) return draft_.data();
  const std::uint32_t received = std::exchange(carrier_, entry(out_buffers_, posted_));
  set_entry(out_buffers_, posted_, received);
  return buffer(received);
}

inline void ShmFifo::release() {
  expected_ = nullptr;
  std::uint32_t handed_back = carrier_;
  if (const std::uint32_t next_cold = posted_ + kept_; read_a_buffer_ && next_cold - known_released_ < fifo_slots) {
    handed_back = entry(out_buffers_, next_cold);
    set_entry(out_buffers_, next_cold, carrier_);
    ++kept_;
  }
  set_entry(receipt_.buffers, receipt_.released++, handed_back);
  in_.receipt.store(receipt_, std::memory_order_release);
  // The next post then need not wait for its line, unless the peer is polling that already.
  fetch_for_writing(out_.heads[posted_ % fifo_slots]);
  peers_.ring();
}

}  // namespace weft::transport
