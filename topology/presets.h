#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topology/topology.h"

namespace weft::topology {

/// Every preset's name, partition modes included.
std::vector<std::string> preset_names();

/// A healthy, typical machine of that name, if there is one.
std::optional<Topology> preset(std::string_view name);

}  // namespace weft::topology
