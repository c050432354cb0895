#pragma once

// How the ranks of each host come to share their GPUs' FIFOs. All ranks take part, with their devices current.

#include "bootstrap/bootstrap.h"
#include "gpu/handle_exchange.h"
#include "plan/rank_graph.h"

namespace weft::comm {

using bootstrap::AllGather;

/// Allocates the FIFOs and maps those of `host_ranks`. Returns for each rank why it cannot map them, or nothing.
bootstrap::Strings connect_fifos(gpu::Fifos& fifos, int rank, const std::vector<int>& host_ranks,
                                 const AllGather& all_gather);

/// The same at start-up, with host memory in place of GPU memory that cannot be shared.
void set_up_fifos(gpu::Fifos& fifos, bootstrap::Bootstrap& bootstrap, const plan::RankGraph& graph,
                  const Settings& settings);

}  // namespace weft::comm
