#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "topology/topology.h"

namespace weft::topology {

/// Settings of the running system that matter to collectives but are no part of the graph.
struct HostFacts {
  std::uint64_t locked_bytes_limit = 0;
  std::optional<bool> iommu_passthrough;  ///< true with the IOMMU off, too
  bool gpudirect = false;
  std::vector<std::string> closed_verbs_devices;  ///< in sysfs, but libibverbs cannot open them
};

HostFacts read_host_facts(const Topology& topology, const std::filesystem::path& root = "/");

}  // namespace weft::topology
