#pragma once

#include <string>
#include <vector>

namespace weft::perf {

/// The usable GB/s that this host's graph gives the route between each pair of its ranks, by sender and then receiver.
/// The graph is WEFT_TOPO's, on which rank r is GPU r, or else the host's, in which `bus_ids` are looked up. Empty if
/// there is no such graph.
std::vector<double> expected_rates(const std::vector<std::string>& bus_ids);

}  // namespace weft::perf
