#pragma once

#include <span>

#include "plan/call.h"
#include "transport/links.h"

namespace weft::host {

/// Runs sends and receives with other ranks all at once, in order for each pair, so that no pattern of them can
/// deadlock. They have queues of their own, and so may overtake collectives. `bytes_sent` is indexed by rank.
void run_transfers(transport::Links& links, std::span<const plan::PeerTransfer> transfers,
                   std::span<std::uint64_t> bytes_sent);

}  // namespace weft::host
