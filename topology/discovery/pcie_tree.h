#pragma once

#include <filesystem>

#include "topology/topology.h"

namespace weft::topology {

/// Adds the NUMA nodes and their CPUs, and places the GPUs and NICs under their PCIe switches. The tree is hwloc's;
/// link speeds and widths come from the sysfs below `root`.
void add_pcie_tree(Topology& topology, const std::filesystem::path& root);

}  // namespace weft::topology
