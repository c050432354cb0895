#pragma once

#include "topology/formats/source_text.h"
#include "topology/topology.h"

namespace weft::topology {

/// The text of `rocm-smi --showtopo`, of `--shownodesbw`, or of both.
bool looks_like_rocm_smi(const SourceText& source);
Topology read_rocm_smi(const SourceText& source);

}  // namespace weft::topology
