#pragma once

#include "bootstrap/bootstrap.h"
#include "transport/net/network.h"

namespace weft::bootstrap {

/// Makes a rank's network together with the other ranks, and keeps only the rails that carry traffic and, where others
/// can, register the GPU's memory. A rail's number then means the same on all ranks. Faults give one warning for each
/// cause. If no rail of a transport is left on any rank, the next transport is tried. `host` is the same for the ranks
/// of one host.
std::unique_ptr<transport::Network> make_vetted_network(
    Bootstrap& bootstrap, const std::string& host, const std::function<std::unique_ptr<transport::Network>()>& make);

}  // namespace weft::bootstrap
