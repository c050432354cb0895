#pragma once

#include <optional>
#include <string>

#include "plan/rank_graph.h"

namespace weft::plan {

/// A time that no schedule can beat on the graph's links.
struct Bound {
  double ns_per_block_byte;
  std::string reason;
};

/// Nothing where no link limits the collective, as among one GPU's partitions.
std::optional<Bound> bound_of(const RankGraph& graph, Request request);

}  // namespace weft::plan
