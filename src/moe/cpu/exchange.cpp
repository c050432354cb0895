#include "moe/cpu/exchange.h"

#include "diag/fail.h"

namespace weft::moe {

std::unique_ptr<Exchange> make_cpu_exchange(const SetUp& /*set_up*/, host::HostBackend& /*backend*/) {
  fail(ErrorCode::invalid_usage, "a Moe cannot run on the CPU yet.");
}

}  // namespace weft::moe
