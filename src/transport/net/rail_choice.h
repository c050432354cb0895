#pragma once

#include "transport/net/context.h"

namespace weft::transport {

struct ChosenRail {
  enum class Sender : std::uint8_t { both, lower, higher };

  bool operator==(const ChosenRail&) const = default;

  int number;
  bool is_standby;
  Sender sender = Sender::both;  ///< of the data that it carries while all rails work
};

/// The rails near the receiver that the sender has a relay for. None if a rail is near both ranks.
std::uint32_t relayed_rails(const ConnectHandle& sender, const ConnectHandle& receiver);

/// The rails between two ranks: those near both, or else near the lower rank, or else near the higher, or else all
/// that they share. A rank with `relayed_rails` sends on those instead. A lone rail gets the next as its standby. Both
/// ranks get the same answer.
std::vector<ChosenRail> choose_rails(const ConnectHandle& lower, const ConnectHandle& higher);

}  // namespace weft::transport
