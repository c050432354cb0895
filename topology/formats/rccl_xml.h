#pragma once

#include <string>

#include "topology/formats/source_text.h"
#include "topology/topology.h"

namespace weft::topology {

/// The format of `NCCL_TOPO_FILE` and `NCCL_TOPO_DUMP_FILE`.
bool looks_like_rccl_xml(const SourceText& source);
Topology read_rccl_xml(const SourceText& source);
std::string to_rccl_xml(const Topology& topology);

}  // namespace weft::topology
