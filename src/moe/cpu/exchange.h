#pragma once

#include "host/backend.h"
#include "moe/exchange.h"

namespace weft::moe {

/// The back end must outlive it.
std::unique_ptr<Exchange> make_cpu_exchange(const SetUp& set_up, host::HostBackend& backend);

}  // namespace weft::moe
