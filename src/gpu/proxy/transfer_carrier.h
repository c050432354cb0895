#pragma once

#include <functional>
#include <span>

#include "gpu/proxy/proxied_fifo.h"

namespace weft::gpu {

/// Carries the network messages of one channel's sends and receives. The kernel rings a bell when it starts one. The
/// peer then borrows two slots from a pool, until the last message has left them.
///
/// The channel's own pools have room for all of a launch's peers. A send prefers the pool of its peer's relay, which is
/// smaller, so it never waits there for a call that may not have been made.
class TransferCarrier {
 public:
  /// The free pairs of slots, each by its first.
  using Pool = std::vector<std::byte*>;
  struct Peer {
    ProxiedFifo* fifo;
    Pool* relay;  ///< on the GPU near the rail to the peer; null if there is none
  };
  struct Options {
    std::uint32_t number;    ///< among the channels for transfers
    std::uint32_t channels;  ///< of those
    std::uint32_t chunk_bytes;
    std::byte* in;
    std::byte* out;
    std::uint32_t senders;  ///< that the pool can serve at once
    std::uint32_t receivers;
  };

  /// `find_peer` says how this channel reaches a rank.
  TransferCarrier(const Options& options, std::span<TransferBell> bells, std::function<Peer(int)> find_peer);

  [[nodiscard]] static Pool make_pool(std::byte* first, std::uint32_t peers, std::uint32_t chunk_bytes);

  [[nodiscard]] const Options& options() const { return options_; }
  /// Returns whether anything moved.
  bool carry();

 private:
  /// A transfer that the NIC reads from the caller's buffer, or writes into it.
  struct InPlace {
    std::byte* data;
    std::uint64_t bytes;
    std::uint64_t offset;  ///< of the next chunk to be posted or granted
    std::uint32_t signature;
    bool has_begun = false;
    std::uint32_t granted = 0;  ///< chunks that have not arrived
  };
  /// What passes to or from one peer.
  struct Stream {
    ProxiedFifo* fifo;
    bool sends;
    Pool* relay;           ///< only for sends
    Pool* pool = nullptr;  ///< that it has slots from
    std::byte* slots = nullptr;
    std::optional<InPlace> in_place;
  };

  bool answer(TransferBell& bell);
  /// Null while the stream's relay is about to have room.
  [[nodiscard]] Pool* pool_for(const Stream& stream);
  /// Whether a new send would get slots on another GPU than those that the stream has.
  [[nodiscard]] static bool is_misplaced(const Stream& stream);
  bool lend_slots(Stream& stream);
  bool carry(Stream& stream);
  bool send(InPlace& transfer, ProxiedFifo& fifo) const;
  bool receive(InPlace& transfer, ProxiedFifo& fifo) const;
  [[nodiscard]] std::span<std::byte> take_chunk(InPlace& transfer) const;

  Options options_;
  std::span<TransferBell> bells_;
  std::function<Peer(int)> find_peer_;
  std::vector<Stream> streams_;
  Pool free_in_;
  Pool free_out_;
};

}  // namespace weft::gpu
