#pragma once

#include <array>
#include <atomic>

#include "transport/channel.h"

namespace weft::transport {

/// Two cache lines, since processors prefetch them in pairs.
inline constexpr std::size_t apart = 128;

/// In shared memory: how others wake a rank, and learn that it has left.
struct Doorbell {
  std::atomic<std::uint32_t> asleep;
  std::atomic<std::uint32_t> gone;

  void ring();
};

/// A channel through memory that two ranks share.
///
/// A small message travels in its flag's cache line. A larger one is in one of the pair's buffers, and those change
/// hands: a rank keeps the buffer that it has just read, for its own next message, and gives the sender another. Its
/// cache then already owns the lines that it writes, so they cross between cores once for each message, not twice.
class ShmChannel final : public Channel {
 public:
  /// The zeroed memory that a pair needs, in whole pages.
  static std::size_t bytes(std::uint32_t slot_bytes);

  /// One of the two ranks is the `first`.
  ShmChannel(std::byte* memory, std::uint32_t slot_bytes, bool first, Doorbell& own, Doorbell& peers);

  std::byte* try_claim(std::size_t bytes) override;
  void post(std::size_t bytes, std::uint32_t signature) override;
  Message try_receive(std::size_t bytes) override;
  void release() override;
  void sleep(std::chrono::microseconds longest) override;
  [[nodiscard]] bool peer_is_gone() const override { return peers_.gone.load(std::memory_order_acquire) != 0; }

 private:
  static constexpr std::size_t inline_bytes = 48;

  /// A receiver's progress. Counts wrap round.
  struct alignas(8) Receipt {
    std::uint32_t buffers;  ///< four bits for each slot: the buffer that was handed back with it
    std::uint32_t released;
  };
  struct Head;
  struct Queue;

  [[nodiscard]] bool has_room() const { return posted_ - known_released_ < channel_slots; }
  [[nodiscard]] std::byte* buffer(std::uint32_t number) const { return buffers_ + number * stride_; }
  void learn(Receipt receipt);

  Queue& out_;
  Queue& in_;
  std::byte* buffers_;
  std::size_t stride_;
  Doorbell& own_;
  Doorbell& peers_;
  std::uint32_t out_buffers_;  ///< four bits for each outgoing slot
  std::uint32_t posted_ = 0;
  std::uint32_t known_released_ = 0;
  Receipt receipt_{};
  /// A small message is put together here. Written piecemeal, its cache line would go back and forth to the polling
  /// peer.
  std::array<std::byte, inline_bytes> draft_{};
  std::uint32_t carrier_ = 0;  ///< the buffer that came with the oldest incoming message
  bool read_a_buffer_ = false;
  bool napped_ = false;
};

}  // namespace weft::transport
