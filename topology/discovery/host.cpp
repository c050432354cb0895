#include "topology/discovery/host.h"

#include "topology/discovery/kfd_graph.h"
#include "topology/discovery/nics.h"
#include "topology/discovery/pcie_tree.h"
#include "topology/discovery/sysfs.h"
#include "topology/discovery/visibility.h"

namespace weft::topology {

KfdNodes visible_kfd_nodes(const std::filesystem::path& root) {
  const std::filesystem::path folder = root / "sys/class/kfd/kfd/topology/nodes";
  return list_folder(folder).empty() ? KfdNodes{} : read_kfd_nodes(folder);
}

Topology discover(const KfdNodes& nodes, const std::filesystem::path& root) {
  Topology topology = graph_of(nodes);
  for (PhysicalGpu& gpu : topology.physical) {
    if (gpu.slot.address) {
      gpu.memory_mode = read_attribute(pci_folder(root, *gpu.slot.address) / "current_memory_partition");
    }
  }
  topology.nics = find_nics(root);
  add_pcie_tree(topology, root);
  number_hip_devices(topology, VisibleDevices::from_environment());
  topology.finish();
  return topology;
}

}  // namespace weft::topology
