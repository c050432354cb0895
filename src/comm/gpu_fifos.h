#pragma once

// How the ranks of each host come to share their GPUs' FIFOs. All ranks take part, with their devices current.

#include "bootstrap/bootstrap.h"
#include "gpu/fifos.h"
#include "plan/rank_graph.h"

namespace weft::comm {

using bootstrap::AllGather;

/// Gives the handles of `host_ranks`, each from that rank's `allocate`. A rank allocates again for as long as a peer
/// still maps other memory at its address, so it must keep what it allocated before.
std::vector<gpu::FifoHandle> exchange_handles(const std::function<gpu::FifoHandle()>& allocate, int rank,
                                              const std::vector<int>& host_ranks, const AllGather& all_gather);

/// Allocates the FIFOs and maps those of `host_ranks`. Returns for each rank why it cannot map them, or nothing.
bootstrap::Strings connect_fifos(gpu::Fifos& fifos, int rank, const std::vector<int>& host_ranks,
                                 const AllGather& all_gather);

/// The same at start-up, with host memory in place of GPU memory that cannot be shared.
void set_up_fifos(gpu::Fifos& fifos, bootstrap::Bootstrap& bootstrap, const plan::RankGraph& graph,
                  const Settings& settings);

}  // namespace weft::comm
