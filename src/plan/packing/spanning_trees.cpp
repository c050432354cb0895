#include "plan/packing/spanning_trees.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace weft::plan {
namespace {

/// Returns the index of the arc that enters each node.
// NOLINTNEXTLINE(misc-no-recursion): each level has fewer nodes
std::vector<int> entering_arcs(int nodes, const std::vector<Arc>& arcs, int root) {
  std::vector<int> entering(nodes, -1);
  for (int index = 0; index < std::ssize(arcs); ++index) {
    int& best = entering[arcs[index].to];
    if (arcs[index].to != root && (best < 0 || arcs[index].cost < arcs[best].cost)) best = index;
  }
  // Where the cheapest arcs form cycles, each cycle becomes one node.
  std::vector<int> group(nodes, -1);
  std::vector<int> visited_from(nodes, -1);
  int groups = 0;
  for (int start = 0; start < nodes; ++start) {
    int node = start;
    for (; node != root && visited_from[node] < 0; node = arcs[entering[node]].from) visited_from[node] = start;
    if (node == root || visited_from[node] != start) continue;
    for (; group[node] < 0; node = arcs[entering[node]].from) group[node] = groups;
    ++groups;
  }
  if (groups == 0) return entering;
  for (int& number : group) {
    if (number < 0) number = groups++;
  }
  std::vector<Arc> contracted;
  std::vector<int> original;
  for (int index = 0; index < std::ssize(arcs); ++index) {
    const Arc& arc = arcs[index];
    if (group[arc.from] == group[arc.to] || arc.to == root) continue;
    contracted.push_back({group[arc.from], group[arc.to], arc.cost - arcs[entering[arc.to]].cost});
    original.push_back(index);
  }
  for (const int index : entering_arcs(groups, contracted, group[root])) {
    if (index >= 0) entering[arcs[original[index]].to] = original[index];
  }
  return entering;
}

Parents rehung(Parents parents, int root) {
  for (int node = root, child = -1; node >= 0;) child = std::exchange(node, std::exchange(parents[node], child));
  return parents;
}

int deepest(const std::vector<int>& levels) {
  return static_cast<int>(std::ranges::max_element(levels) - levels.begin());
}

}  // namespace

Parents grow_tree(int nodes, const std::vector<Arc>& arcs, int root, double reach_weight, double depth_cost) {
  constexpr double unreached = std::numeric_limits<double>::max();
  Parents parents(nodes, -1);
  std::vector<double> key(nodes, unreached);
  std::vector<bool> joined(nodes);
  std::vector<double> surcharge(nodes);
  for (int next = root; next >= 0;) {
    joined[next] = true;
    for (const Arc& arc : std::ranges::equal_range(arcs, next, {}, &Arc::from)) {
      if (joined[arc.to] || arc.cost + surcharge[next] >= key[arc.to]) continue;
      key[arc.to] = arc.cost + surcharge[next];
      surcharge[arc.to] = surcharge[next] + reach_weight * arc.cost + depth_cost;
      parents[arc.to] = next;
    }
    next = -1;
    for (int node = 0; node < nodes; ++node) {
      if (!joined[node] && (next < 0 || key[node] < key[next])) next = node;
    }
  }
  return parents;
}

Parents cheapest_arborescence(int nodes, const std::vector<Arc>& arcs, int root) {
  Parents parents = entering_arcs(nodes, arcs, root);
  for (int& parent : parents) parent = parent < 0 ? -1 : arcs[parent].from;
  return parents;
}

std::vector<int> depths(const Parents& parents) {
  std::vector<int> levels(parents.size());
  for (std::size_t node = 0; node < parents.size(); ++node) {
    for (int above = parents[node]; above >= 0; above = parents[above]) ++levels[node];
  }
  return levels;
}

int height(const Parents& parents) { return std::ranges::max(depths(parents)); }

// The deepest node is one end of a longest path, and the centre lies halfway along it.
Parents centred(const Parents& parents) {
  const Parents from_one_end = rehung(parents, deepest(depths(parents)));
  const std::vector<int> levels = depths(from_one_end);
  int centre = deepest(levels);
  for (int steps = levels[centre] / 2; steps > 0; --steps) centre = from_one_end[centre];
  return rehung(from_one_end, centre);
}

}  // namespace weft::plan
