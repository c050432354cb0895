#include "plan/zero_copy.h"

namespace weft::plan {

Schedule zero_copy_schedule(Collective collective, Rank rank, int ranks) {
  const bool sliced = collective == Collective::all_reduce;
  Schedule schedule{.rank = rank, .grains = sliced ? static_cast<std::uint32_t>(ranks) : 1};
  for (Rank other = 0; other < ranks; ++other) {
    if (other != rank) schedule.peers.push_back(other);
  }
  const auto at = [&](Rank owner, int block) {
    return Operand{owner == rank ? Operand::local : owner - (owner > rank ? 1 : 0), static_cast<std::uint32_t>(block),
                   1};
  };
  const auto add = [&](const std::vector<Operand>& sources, const std::vector<Operand>& destinations) {
    const auto count = static_cast<std::uint16_t>(sources.size());
    schedule.steps.push_back({0, sliced ? static_cast<std::uint32_t>(rank) : 0, 1,
                              static_cast<std::uint32_t>(schedule.operands.size()), count,
                              static_cast<std::uint16_t>(destinations.size()), count});
    for (const auto* operands : {&sources, &destinations}) {
      schedule.operands.insert(schedule.operands.end(), operands->begin(), operands->end());
    }
  };

  if (reduces(collective)) {
    std::vector<Operand> sources;
    std::vector<Operand> destinations;
    for (Rank other = 0; other < ranks; ++other) {
      sources.push_back(at(other, sliced ? 0 : rank));
      if (sliced && other != rank) destinations.push_back(at(other, 0));
    }
    destinations.push_back(at(rank, 0));
    add(sources, destinations);
  } else {
    // Each rank starts with another peer, and ends with itself.
    for (int distance = 1; distance <= ranks; ++distance) {
      const Rank other = (rank + distance) % ranks;
      add({at(other, collective == Collective::all_to_all ? rank : 0)}, {at(rank, other)});
    }
  }
  return schedule;
}

}  // namespace weft::plan
