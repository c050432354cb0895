#pragma once

#include <optional>
#include <string>

#include "plan/engine.h"
#include "plan/rank_graph.h"

namespace weft::plan {

/// A time that no schedule can beat on the graph's links.
struct Bound {
  double ns_per_block_byte;
  std::string reason;
};

/// Nothing where no link limits the collective, as among one GPU's partitions.
std::optional<Bound> bound_of(const RankGraph& graph, Request request);

/// A time that no schedule can beat on the engine's lanes, which must read each input, write each output, and write and
/// read a window for every block that passes between two ranks. Small partitions reach this limit before their links'.
Bound lane_bound_of(int ranks, Collective collective, const Engine& engine);

}  // namespace weft::plan
