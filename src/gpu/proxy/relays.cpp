#include "gpu/proxy/relays.h"

#include <algorithm>

#include "diag/log.h"

namespace weft::gpu {

void Relays::hold(std::shared_ptr<std::byte> slots, std::size_t bytes) {
  held_ = std::move(slots);
  held_bytes_ = bytes;
}

std::uint32_t Relays::rails() const {
  std::uint32_t all = 0;
  for (const Relay& relay : relays_) all |= relay.rails;
  return all;
}

Staging::RelaySlots Relays::slots_for(plan::Rank peer, transport::Network& network) {
  const std::uint32_t rails = network.relayed_rails_to(peer);
  const auto relay = std::ranges::find_if(relays_, [&](const Relay& each) { return (each.rails & rails) != 0; });
  if (relay == relays_.end()) return {};
  try {
    if (!relay->is_registered) network.register_buffer(relay->slots, false);
  } catch (const Error& error) {
    warn_once("relay registration", text("sends to other hosts are not relayed over xGMI: {}", error.what()));
    relays_.erase(relay);
    return {};
  }
  relay->is_registered = true;
  return {relay->slots.data, relay->peers};
}

}  // namespace weft::gpu
