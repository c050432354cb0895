#pragma once

#include "plan/algorithms/algorithm.h"

namespace weft::plan {

/// AllToAll, Gather and Scatter. Within a host, a block follows the branches of its sender's forest. A block for
/// another host first goes that way to the local rank on its receiver's rail, and crosses from there.
Schedule exchange(const Problem& problem, Rank rank, Effort effort);

/// The ranks that a block passes under `Effort::shallow`, both ends included.
std::vector<Rank> shortest_path(const Problem& problem, Rank sender, Rank receiver);

}  // namespace weft::plan
