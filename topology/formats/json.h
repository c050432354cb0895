#pragma once

#include <string>

#include "topology/formats/source_text.h"
#include "topology/topology.h"

namespace weft::topology {

/// The version of the JSON format. Readers keep accepting every earlier one.
inline constexpr int json_version = 1;

bool looks_like_json(const SourceText& source);
Topology read_json(const SourceText& source);

/// JSON that `read_json` turns back into an equal Topology.
std::string to_json(const Topology& topology);

}  // namespace weft::topology
