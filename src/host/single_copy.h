#pragma once

// A fast path for schedules that only hand whole blocks straight to their receivers: each rank has the kernel copy
// them out of the senders' inputs, instead of through the windows.

#include <span>

#include "plan/call.h"
#include "plan/schedule.h"
#include "transport/links.h"

namespace weft::host {

/// Whether the call has that shape, and a size at which one copy wins. The same on all ranks.
bool suits_single_copy(const transport::Links& links, const plan::Schedule& schedule, const plan::Call& call);

/// Returns false on all ranks, with nothing written, if any rank's output would overwrite its input.
bool run_single_copy(transport::Links& links, const plan::Schedule& schedule, const plan::Call& call, bool streaming,
                     std::span<std::uint64_t> bytes_sent);

}  // namespace weft::host
