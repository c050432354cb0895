#pragma once

#include "gpu/backend.h"
#include "moe/exchange.h"

namespace weft::moe {

/// The back end must outlive it. `most_blocks` limits its launches, unless it is 0.
std::unique_ptr<Exchange> make_gpu_exchange(const SetUp& set_up, gpu::GpuBackend& backend, int most_blocks);

}  // namespace weft::moe
