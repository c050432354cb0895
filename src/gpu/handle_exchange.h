#pragma once

#include "bootstrap/wire.h"
#include "gpu/fifos.h"

namespace weft::gpu {

/// Gives the handles of `host_ranks`, each from that rank's `allocate`. A rank allocates again for as long as a peer
/// still maps other memory at its address, so it must keep what it allocated before.
std::vector<FifoHandle> exchange_handles(const std::function<FifoHandle()>& allocate, int rank,
                                         const std::vector<int>& host_ranks, const bootstrap::AllGather& all_gather);

}  // namespace weft::gpu
