#include "plan/algorithms/rooted.h"

namespace weft::plan {

Schedule along_trees(const Problem& problem, Rank rank, const TreeFamily& family) {
  const int ranks = problem.graph.size();
  const bool one_root = has_root(problem.request.collective);
  ScheduleBuilder plan{rank, problem.is(Collective::all_reduce) ? family.grains * ranks : family.grains};
  const Rank first = one_root ? problem.request.root : 0;
  for (Rank root = first; root < (one_root ? first + 1 : ranks); ++root) {
    family.for_each_tree(root, [&](const Place& place, Slice slice) {
      if (problem.is(Collective::all_reduce)) {
        plan.all_reduce(place, {root * family.grains + slice.first, slice.grains});
      } else if (problem.is(Collective::reduce) || problem.is(Collective::reduce_scatter)) {
        plan.reduce(place, slice, root - first);
      } else {
        plan.broadcast(place, slice, root - first);
      }
    });
  }
  return std::move(plan).finish();
}

Place place_among(const ShapeNode& node, const std::vector<Rank>& ranks) {
  Place place{.parent = node.parent < 0 ? -1 : ranks[node.parent], .depth = node.depth, .height = node.height};
  for (const ShapeNode::Child& child : node.children) place.children.push_back({ranks[child.position], child.count});
  return place;
}

}  // namespace weft::plan
