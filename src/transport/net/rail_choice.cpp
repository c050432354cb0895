#include "transport/net/rail_choice.h"

#include <bit>

namespace weft::transport {
namespace {

using Sender = ChosenRail::Sender;

constexpr std::size_t max_paths = 16;

}  // namespace

std::uint32_t relayed_rails(const ConnectHandle& sender, const ConnectHandle& receiver) {
  const std::uint32_t wanted = sender.rails_shared_with(receiver) & receiver.near_rails;
  return (wanted & sender.near_rails) != 0 ? 0 : wanted & sender.relay_rails;
}

std::vector<ChosenRail> choose_rails(const ConnectHandle& lower, const ConnectHandle& higher) {
  const std::uint32_t usable = lower.rails_shared_with(higher);
  std::uint32_t direct = 0;
  for (const std::uint32_t near : {lower.near_rails & higher.near_rails, lower.near_rails, higher.near_rails, usable}) {
    if (direct == 0) direct = near & usable;
  }
  const auto or_direct = [&](std::uint32_t relayed) { return relayed != 0 ? relayed : direct; };
  const std::uint32_t from_lower = or_direct(relayed_rails(lower, higher));
  const std::uint32_t from_higher = or_direct(relayed_rails(higher, lower));
  const std::uint32_t chosen = from_lower | from_higher;
  std::vector<ChosenRail> rails;
  for (std::uint32_t left = chosen; left != 0 && rails.size() < max_paths; left &= left - 1) {
    const int number = std::countr_zero(left);
    const bool lower_sends = (from_lower >> number & 1) != 0;
    const bool higher_sends = (from_higher >> number & 1) != 0;
    rails.push_back({number, false,
                     lower_sends == higher_sends ? Sender::both
                     : lower_sends               ? Sender::lower
                                                 : Sender::higher});
  }
  if (const std::uint32_t others = usable & ~chosen; rails.size() == 1 && others != 0) {
    const int own = rails.front().number;
    rails.push_back({(own + std::countr_zero(std::rotr(others, own))) % max_rails, true});
  }
  return rails;
}

}  // namespace weft::transport
