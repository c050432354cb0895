#pragma once

#include "transport/plugin/handshake.h"
#include "transport/plugin/packets.h"
#include "transport/plugin/payloads.h"

namespace weft::transport::plugin {

/// Turns a plug-in's sends and receives into the writes of an `Endpoint`. Frames travel in packets, each with the place
/// of its payload. The receiver checks that place, and posts a receive there. A small payload for a FIFO in host memory
/// travels in the packet instead.
///
/// Not thread-safe. A failure throws.
class Traffic {
 public:
  /// What one end of a link tells the other about itself.
  struct Limits {
    std::uint64_t message_bytes;
    bool fifo_is_on_gpu;
  };

  Traffic(Handshake::Comms comms, const Registry& registry, const Limits& own, const Limits& peer);

  /// Registers the memory in which payloads land by default.
  void use_fifo(const Memory& fifo);
  [[nodiscard]] bool has_fifo() const { return fifo_ != nullptr; }

  /// Registers memory that would otherwise be registered when a payload first needs it.
  void prepare(const Memory& memory) { (memory.writable ? in_ : out_).comm().registration_of(memory); }

  /// Frames that are still to be sent.
  using Backlog = std::deque<std::pair<Frame, Endpoint::Payload>>;
  /// Takes as many frames from the front as there is room for. Returns whether anything moved.
  bool write(Backlog& backlog);
  bool poll(std::vector<Frame>& arrived);
  void start_flush() { in_.start_flush(); }
  void flush() { in_.flush(); }
  [[nodiscard]] bool is_idle() const;

  /// Notes which requests for payloads have ended, and posts none. It throws nothing.
  void reap(std::vector<Frame>& arrived);
  /// The same, but it also sends what the peer has been told of. Returns whether anything is left to wait for.
  bool settle(std::vector<Frame>& arrived);
  /// Whether the plug-in may still write to memory that is not the link's own.
  [[nodiscard]] bool may_write() const { return in_.comm().in_flight() > 0; }
  /// Whether it may still read or write there.
  [[nodiscard]] bool holds_memory() const { return may_write() || out_.comm().in_flight() > 0; }

  [[nodiscard]] bool uses(const Memory& memory) const { return in_.uses(memory) || out_.uses(memory); }
  void forget(const Memory& memory);
  void forget_all();

  /// To be called until it returns true, when the comms can close with no request in flight.
  bool part();

 private:
  /// Adds a frame to a packet, and returns how many bytes that took. 0 if there is no room.
  std::size_t pack(const Frame& frame, const Endpoint::Payload& payload, std::span<std::byte> room);
  void unpack(std::span<const std::byte> packet, std::vector<Frame>& arrived);
  /// How many of the peer's frames have landed, with none missing before them.
  [[nodiscard]] std::uint64_t landed() const;
  [[nodiscard]] bool owes_confirmation() const {
    return reported_ < asked_to_confirm_ && landed() >= asked_to_confirm_;
  }
  bool write_packets(Backlog& backlog);

  const Registry& registry_;
  Limits own_;
  Limits peer_;
  const Memory* fifo_ = nullptr;
  PacketStream packets_;
  PayloadQueue out_;
  PayloadQueue in_;
  // These count frames.
  std::uint64_t sent_ = 0;
  std::uint64_t must_confirm_ = 0;
  std::uint64_t confirmed_ = 0;
  std::uint64_t seen_ = 0;
  std::uint64_t asked_to_confirm_ = 0;
  std::uint64_t reported_ = 0;
};

}  // namespace weft::transport::plugin
