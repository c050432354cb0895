#pragma once

#include "topology/discovery/kfd_nodes.h"
#include "topology/topology.h"

namespace weft::topology {

/// The GPUs and xGMI links that KFD's nodes describe, with GPUs in node order. docs/hardware.md lists KFD's quirks.
Topology graph_of(const KfdNodes& nodes);

}  // namespace weft::topology
