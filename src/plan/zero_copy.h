#pragma once

#include "plan/schedule.h"

namespace weft::plan {

/// What a rank does for a collective without a root when it can reach all ranks' buffers. There is one stage, and an
/// operand at a peer names a block of that peer's input or output rather than a piece of a message. No two ranks write
/// the same bytes, nor does one write what another reads, except in an AllToAll in place.
Schedule zero_copy_schedule(Collective collective, Rank rank, int ranks);

}  // namespace weft::plan
