#pragma once

#include <map>

#include "gpu/proxy/collective_carrier.h"
#include "gpu/proxy/transfer_carrier.h"

namespace weft::gpu {

/// The slots through which all of a communicator's network messages pass, and the FIFOs that take turns in them. It
/// knows neither HIP nor threads.
class Staging {
 public:
  /// How much memory it takes. Past a few peers, it does not grow.
  struct Sizes {
    /// A GPU that `is_relay` for other ranks keeps no slots to spare for its own sends.
    Sizes(const plan::BufferLayout& layout, std::uint32_t remote_peers, bool is_relay = false);

    std::uint32_t senders;  ///< the peers whose transfers can have slots at once
    std::uint32_t receivers;
    std::size_t collective_bytes;  ///< in each direction. The slots for transfers follow.
    std::size_t in_bytes;
    std::size_t out_bytes;
  };
  /// Slots on another GPU of the host, for transfers to `peers` at once.
  struct RelaySlots {
    /// What they take for each peer.
    [[nodiscard]] static std::size_t bytes_for_each(const plan::BufferLayout& layout);
    /// How many peers' slots a GPU can hold in all, beside its staging and `fifo_bytes` of the host's FIFOs.
    [[nodiscard]] static std::uint32_t room(const plan::BufferLayout& layout, std::size_t fifo_bytes);

    std::byte* first = nullptr;
    std::uint32_t peers = 0;
  };
  /// Gives memory that kernels and the CPU can both reach, and that lasts as long as this object.
  using AllocatePinned = std::function<std::byte*(std::size_t bytes)>;

  Staging(const plan::BufferLayout& layout, const Sizes& sizes, std::byte* in, std::byte* out,
          AllocatePinned allocate_pinned);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() = default;

  /// A peer's links for each channel, which are made the first time. `gone` and `rank` are left to the caller. The
  /// connection has a queue for each channel that speaks the Simple protocol.
  std::vector<Link> collective_links(plan::Rank peer, transport::Connection& connection, plan::NetworkSlots slots);
  std::vector<Link> transfer_links(plan::Rank peer, transport::Connection& connection, RelaySlots relay);

  /// Makes a schedule known to the carriers. Each remote peer must have links with those slots.
  ProgramBell add_program(const plan::Schedule& schedule, std::span<const plan::NetworkSlots> slots);

  /// Returns whether anything moved.
  bool carry();

 private:
  /// By channel.
  struct TransferPeer {
    std::vector<ProxiedFifo> fifos;
    std::span<TransferCarrier::Pool> relay;  ///< empty if it has none
  };

  std::span<TransferCarrier::Pool> pools_in(RelaySlots relay);
  template <typename T>
  std::span<T> make_pinned(std::size_t count);
  /// Adds a FIFO for each of some queues, and returns the kernel's ends.
  std::vector<Link> add_fifos(std::vector<ProxiedFifo>& fifos, transport::Connection& connection,
                              std::uint32_t first_queue, std::uint32_t queues, std::uint32_t slot_bytes);

  plan::BufferLayout layout_;
  std::byte* in_;
  std::byte* out_;
  AllocatePinned allocate_pinned_;
  std::span<CollectiveBell> collective_bells_;
  std::span<TransferBell> transfer_bells_;
  std::map<std::pair<plan::Rank, plan::NetworkSlots>, std::vector<ProxiedFifo>> collective_fifos_;
  std::map<plan::Rank, TransferPeer> transfer_peers_;
  std::map<std::byte*, std::vector<TransferCarrier::Pool>> relay_pools_;
  std::deque<ProxiedProgram> programs_;
  std::vector<CollectiveCarrier> collective_carriers_;
  std::vector<TransferCarrier> transfer_carriers_;
};

}  // namespace weft::gpu
