#pragma once

#include <optional>
#include <vector>

#include "topology/topology.h"

namespace weft::topology {

/// A split of a hive's physical GPUs in two.
struct Cut {
  std::vector<int> side;  ///< the smaller part
  double gb_per_s = 0;    ///< peak across it, in one direction
};

/// The split of a hive that the least bandwidth crosses. One-way links count for nothing.
Cut narrowest_cut(const Topology& topology, int hive);

/// The same among splits into equal halves. Nothing for hives too large to search.
std::optional<Cut> narrowest_bisection(const Topology& topology, int hive);

struct Selection {
  std::vector<int> gpus;
  double gb_per_s = 0;  ///< summed over the connections between them, in one direction
  bool exhaustive = true;
};

/// The `count` GPUs with the most bandwidth between them, preferring sets that xGMI connects.
Selection best_gpus(const Topology& topology, int count);

}  // namespace weft::topology
