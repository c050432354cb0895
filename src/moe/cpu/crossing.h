#pragma once

#include "host/backend.h"
#include "moe/cpu/parcel.h"

namespace weft::moe::cpu {

/// Takes boxes between hosts, on the queues of the collectives: first a label, and then as many tokens as that says.
class Crossing {
 public:
  /// A box that goes to a peer, or that takes what comes from it.
  struct End {
    int peer;
    Box box;
  };

  Crossing(const Routes& routes, transport::Health& health, host::HostBackend& backend);

  [[nodiscard]] std::size_t memory_bytes() const { return memory_ ? memory_->size() : 0; }

  /// One for each other host. It holds this rank's parcel in a dispatch, and the host's answers in a combine.
  [[nodiscard]] std::span<const End> gateways() const { return gateways_; }
  [[nodiscard]] Box box_for_host(int host) const { return gateways_[host - (host > routes_.host ? 1 : 0)].box; }
  /// For the answers to each guest.
  [[nodiscard]] std::span<const End> guests() const { return guests_; }

  /// Returns when all has left and arrived. `call` is the label of this rank's own tokens, which the others must match.
  /// It uses the back end's links and counters.
  void trade(std::span<const End> outgoing, std::span<const End> incoming, const Label& call, std::size_t token_bytes);

 private:
  const Routes& routes_;
  transport::Health& health_;
  host::Transfers transfers_;
  std::optional<os::MemoryMap> memory_;
  std::vector<End> gateways_;
  std::vector<End> guests_;
  std::vector<plan::PeerTransfer> listed_;
};

}  // namespace weft::moe::cpu
