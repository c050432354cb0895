#pragma once

#include <vector>

namespace weft::plan {

/// Each node's parent, with -1 at the root.
using Parents = std::vector<int>;

struct Arc {
  int from;
  int to;
  double cost;
};

/// Grows a tree from `root`, always by the arc with the least cost plus `reach_weight` times the cost of reaching its
/// start plus `depth_cost` for each level. With weights 0 that is Prim's algorithm, and with a reach weight of 1,
/// Dijkstra's. The arcs must be sorted by their start, and reach every node.
Parents grow_tree(int nodes, const std::vector<Arc>& arcs, int root, double reach_weight, double depth_cost);

/// The cheapest tree of arcs that point away from `root`, by the algorithm of Chu, Liu and Edmonds.
Parents cheapest_arborescence(int nodes, const std::vector<Arc>& arcs, int root);

std::vector<int> depths(const Parents& parents);
int height(const Parents& parents);

/// The same edges, hung from the node that makes the tree lowest.
Parents centred(const Parents& parents);

}  // namespace weft::plan
