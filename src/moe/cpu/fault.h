#pragma once

#include <algorithm>

#include "plan/moe.h"
#include "transport/health.h"

namespace weft::moe::cpu {

using Fault = plan::MoeFault::Kind;

/// Fails the communicator on all ranks, and throws its first failure. The arguments are those of a `plan::MoeFault`.
[[noreturn]] inline void report(transport::Health& health, Fault kind, int rank, std::size_t token = 0,
                                std::int64_t value = 0) {
  const plan::MoeFault fault{kind, static_cast<std::uint64_t>(rank), token,
                             std::clamp<std::int64_t>(value, INT32_MIN, INT32_MAX)};
  health.report(fault.explain(health.rank()));
  throw health.failure().value();
}

}  // namespace weft::moe::cpu
