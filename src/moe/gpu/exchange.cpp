#include "moe/gpu/exchange.h"

#include "diag/fail.h"

namespace weft::moe {

std::unique_ptr<Exchange> make_gpu_exchange(const SetUp& /*set_up*/, gpu::GpuBackend& /*backend*/,
                                            int /*most_blocks*/) {
  fail(ErrorCode::invalid_usage, "a Moe cannot run on the GPU yet.");
}

}  // namespace weft::moe
