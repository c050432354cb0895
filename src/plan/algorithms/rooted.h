#pragma once

#include <functional>

#include "plan/algorithms/algorithm.h"
#include "plan/tree_shapes.h"

namespace weft::plan {

/// Takes this rank's place in one tree, and the slice that the tree carries.
using TreeVisitor = std::function<void(const Place&, Slice)>;

/// Spanning trees for any root, whose slices together cover `grains`.
struct TreeFamily {
  std::uint32_t grains;
  std::function<void(Rank root, const TreeVisitor&)> for_each_tree;
};

/// Every collective that is no exchange is a matter of trees. Broadcast and Reduce use the root's. In AllGather and
/// ReduceScatter each rank is the root for its block, and in AllReduce for its share of the only block.
Schedule along_trees(const Problem& problem, Rank rank, const TreeFamily& family);

/// The place of a shape's node when position p is `ranks[p]`.
Place place_among(const ShapeNode& node, const std::vector<Rank>& ranks);

inline constexpr std::string_view not_for_this_collective = "it does not do this collective";

}  // namespace weft::plan
