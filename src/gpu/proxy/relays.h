#pragma once

#include "gpu/proxy/staging.h"
#include "os/descriptor.h"
#include "transport/net/network.h"

namespace weft::gpu {

/// A send to another host goes on the rail near its receiver. If that is near another GPU of this host, the *relay*,
/// the kernel writes it over xGMI into slots there, and this rank's proxy has the NIC read them. The relay's rank only
/// allocates the slots.
class Relays {
 public:
  struct Relay {
    std::uint32_t rails;  ///< a bit for each that is near it
    std::uint32_t peers;  ///< that this rank can send to through it at once
    transport::Region slots;
    std::shared_ptr<std::byte> mapping;  ///< keeps them allocated, even after the relay's rank has gone
    os::Descriptor dmabuf;
    std::optional<int> local_device;  ///< its GPU, if its rank is in this process
    bool is_registered = false;
  };

  /// Keeps the slots that this GPU has for other ranks.
  void hold(std::shared_ptr<std::byte> slots, std::size_t bytes);
  [[nodiscard]] std::size_t held_bytes() const { return held_bytes_; }

  void add(Relay relay) { relays_.push_back(std::move(relay)); }
  [[nodiscard]] std::span<const Relay> all() const { return relays_; }
  /// Those near any of this rank's relays.
  [[nodiscard]] std::uint32_t rails() const;

  /// Registers them the first time, for as long as the network lasts. There are none if the peer has no relay, or the
  /// NICs refuse it.
  Staging::RelaySlots slots_for(plan::Rank peer, transport::Network& network);

 private:
  std::shared_ptr<std::byte> held_;
  std::size_t held_bytes_ = 0;
  std::vector<Relay> relays_;
};

}  // namespace weft::gpu
