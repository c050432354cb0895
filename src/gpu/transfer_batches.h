#pragma once

#include <span>
#include <vector>

#include "plan/call.h"

namespace weft::gpu {

/// Splits a group's transfers into launches of at most `most`, which run one after the other.
///
/// Transfers are ordered by their number among those of their pair, then by the distance from sender to receiver. Both
/// ends of a transfer give it the same place in that order, so the first unfinished one is always running at both.
std::vector<std::vector<plan::PeerTransfer>> batch_transfers(std::span<const plan::PeerTransfer> transfers, int rank,
                                                             int ranks, std::size_t most);

}  // namespace weft::gpu
