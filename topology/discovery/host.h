#pragma once

#include <filesystem>

#include "topology/discovery/kfd_nodes.h"
#include "topology/topology.h"

namespace weft::topology {

/// The KFD nodes that this process can see; none on a machine without the driver. Tests pass another `root`.
KfdNodes visible_kfd_nodes(const std::filesystem::path& root = "/");

/// This host: the GPUs of `nodes`, with its NICs, PCIe tree and NUMA nodes. Needs no privileges.
Topology discover(const KfdNodes& nodes, const std::filesystem::path& root = "/");

}  // namespace weft::topology
