#include "topology/discovery/pcie_tree.h"

#include <hwloc.h>

#include <algorithm>
#include <map>
#include <memory>

#include "topology/discovery/sysfs.h"
#include "topology/formats/source_text.h"

namespace weft::topology {
namespace {

using Hwloc = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

Hwloc load_hwloc() {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) return {nullptr, hwloc_topology_destroy};
  Hwloc machine{raw, hwloc_topology_destroy};
  // These components start GPU runtimes, connect to displays or move the thread between CPUs, and none is needed.
  for (const char* component : {"opencl", "gl", "cuda", "nvml", "rsmi", "levelzero", "x86"}) {
    hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_type_filter(raw, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(raw, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (hwloc_topology_load(raw) != 0) machine.reset();
  return machine;
}

std::string cpu_list(hwloc_const_cpuset_t cpus) {
  std::string list(static_cast<std::size_t>(std::max(hwloc_bitmap_list_snprintf(nullptr, 0, cpus), 0)), '\0');
  hwloc_bitmap_list_snprintf(list.data(), list.size() + 1, cpus);
  return list;
}

class Placer {
 public:
  Placer(Topology& topology, hwloc_topology_t machine, std::filesystem::path root)
      : topology_{topology}, machine_{machine}, root_{std::move(root)} {}

  void place(PciSlot& slot) {
    if (!slot.address) return;
    const PciAddress address = *slot.address;
    read_link(slot, address);
    hwloc_obj_t device = machine_ == nullptr
                             ? nullptr
                             : hwloc_get_pcidev_by_busid(machine_, address.domain, address.location >> 8,
                                                         address.location >> 3 & 0x1f, address.location & 7);
    if (device == nullptr) return;
    const hwloc_const_nodeset_t near = hwloc_get_non_io_ancestor_obj(machine_, device)->nodeset;
    if (hwloc_bitmap_weight(near) == 1) slot.numa = hwloc_bitmap_first(near);
    std::vector<hwloc_obj_t> bridges;
    for (hwloc_obj_t above = device->parent;
         above->type == HWLOC_OBJ_BRIDGE && above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
         above = above->parent) {
      bridges.push_back(above);
    }
    // From the top, bridges are a root port, then for each switch its upstream port and a downstream port.
    std::ranges::reverse(bridges);
    for (std::size_t level = 1; level < bridges.size(); level += 2) slot.parent = add_switch(bridges[level], slot);
  }

 private:
  void read_link(PciSlot& slot, PciAddress address) const {
    const std::filesystem::path folder = pci_folder(root_, address);
    const auto read = [&](const std::string& prefix) {
      const int width = parse_integer<int>(read_attribute(folder / (prefix + "_link_width"))).value_or(0);
      return PcieLink{leading_number(read_attribute(folder / (prefix + "_link_speed"))),
                      width > 0 && width <= 32 ? width : 0};
    };
    if (const PcieLink current = read("current"); current.known()) slot.link = current;
    slot.capable = read("max");
  }

  int add_switch(hwloc_obj_t bridge, const PciSlot& below) {
    const auto [entry, is_new] = switches_.try_emplace(bridge, static_cast<int>(topology_.switches.size()));
    if (is_new) {
      const auto& pci = bridge->attr->bridge.upstream.pci;
      const PciAddress address{pci.domain, static_cast<std::uint32_t>(pci.bus << 8 | pci.dev << 3 | pci.func)};
      read_link(topology_.switches.emplace_back(PciSlot{address, below.numa, below.parent}), address);
    }
    return entry->second;
  }

  Topology& topology_;
  hwloc_topology_t machine_;
  std::filesystem::path root_;
  std::map<hwloc_obj_t, int> switches_;
};

}  // namespace

void add_pcie_tree(Topology& topology, const std::filesystem::path& root) {
  const Hwloc machine = load_hwloc();
  if (machine) {
    topology.numa.clear();
    hwloc_obj_t node = nullptr;
    while ((node = hwloc_get_next_obj_by_type(machine.get(), HWLOC_OBJ_NUMANODE, node)) != nullptr) {
      topology.numa.push_back({static_cast<int>(node->os_index), cpu_list(node->cpuset)});
    }
  } else {
    topology.assume("hwloc cannot read this machine: every device is taken to hang directly off a CPU.");
  }
  Placer placer{topology, machine.get(), root};
  for (PhysicalGpu& gpu : topology.physical) placer.place(gpu.slot);
  for (Nic& nic : topology.nics) placer.place(nic.slot);
}

}  // namespace weft::topology
