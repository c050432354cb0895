#include <map>
#include <pugixml.hpp>
#include <sstream>

#include "diag/fail.h"
#include "topology/formats/cpu_set.h"
#include "topology/formats/rccl_xml.h"
#include "topology/models.h"

namespace weft::topology {
namespace {

constexpr std::string_view gpu_class = "0x038000";
/// Devices whose source gave no address get one in this domain, since the format needs it.
constexpr std::uint32_t invented_domain = 0xffff;

template <typename Value>
void set(pugi::xml_node node, const char* name, const Value& value) {
  node.append_attribute(name).set_value(text("{}", value).c_str());
}

class Writer {
 public:
  explicit Writer(const Topology& topology) : topology_{topology}, root_{document_.append_child("system")} {}

  std::string write() && {
    set(root_, "version", 2);
    for (const NumaNode& node : topology_.numa) set(cpu(node.id), "affinity", cpu_mask_from_list(node.cpus));
    for (const PciSlot& slot : topology_.switches) {
      switches_.push_back(add_pci(slot, address_or_invent(slot), "0x060400"));
    }
    for (const PhysicalGpu& gpu : topology_.physical) gpu_addresses_.push_back(address_or_invent(gpu.slot));
    for (int gpu = 0; gpu < topology_.gpu_count(); ++gpu) add_gpu(gpu);
    for (int nic = 0; nic < std::ssize(topology_.nics); ++nic) add_nic(nic);
    if (cpus_.empty()) cpu(-1);
    std::ostringstream out;
    document_.save(out, "  ", pugi::format_indent | pugi::format_no_declaration);
    return out.str();
  }

 private:
  pugi::xml_node cpu(int numa) {
    pugi::xml_node& node = cpus_[numa];
    if (!node) {
      node = root_.append_child("cpu");
      set(node, "numaid", numa);
    }
    return node;
  }

  PciAddress address_or_invent(const PciSlot& slot) {
    return slot.address ? *slot.address : PciAddress{invented_domain, ++invented_ << 3};
  }

  pugi::xml_node add_pci(const PciSlot& slot, PciAddress address, std::string_view pci_class) {
    const pugi::xml_node node = (slot.parent >= 0 ? switches_[slot.parent] : cpu(slot.numa)).append_child("pci");
    set(node, "busid", address.str());
    set(node, "class", pci_class);
    set(node, "link_speed", slot.link.gt_per_s > 0 ? text("{:.1f} GT/s PCIe", slot.link.gt_per_s) : "");
    set(node, "link_width", slot.link.width);
    return node;
  }

  [[nodiscard]] PciAddress gpu_address(int index) const {
    const Gpu& gpu = topology_.gpus[index];
    return gpu.partition == 0 ? gpu_addresses_[gpu.physical]
                              : gpu_addresses_[gpu.physical].with_function(gpu.partition);
  }

  void add_gpu(int index) {
    const Gpu& gpu = topology_.gpus[index];
    const PhysicalGpu& physical = topology_.physical[gpu.physical];
    pugi::xml_node pci = add_pci(physical.slot, gpu_address(index), gpu_class);
    set(pci, "vendor", "0x1002");
    if (const Model* model = find_model(physical.model)) set(pci, "device", text("{:#06x}", model->pci_ids[0]));
    pugi::xml_node node = pci.append_child("gpu");
    set(node, "dev", index);
    set(node, "sm", gpu.compute_units);
    set(node, "gcn", physical.arch);
    set(node, "rank", index);
    for (int peer = 0; peer < topology_.gpu_count(); ++peer) {
      const int other = topology_.gpus[peer].physical;
      const XgmiLink* link = topology_.link(gpu.physical, other);
      if (peer == index || (link == nullptr && other != gpu.physical)) continue;
      const pugi::xml_node xgmi = node.append_child("xgmi");
      set(xgmi, "target", gpu_address(peer).str());
      set(xgmi, "count", link != nullptr ? link->count : 1);
      set(xgmi, "tclass", gpu_class);
    }
  }

  void add_nic(int index) {
    const Nic& nic = topology_.nics[index];
    pugi::xml_node holder;
    if (nic.slot.address) {
      pugi::xml_node& shared = adapters_[*nic.slot.address];
      const auto* pci_class = nic.kind == NicKind::infiniband ? "0x020700" : "0x020000";
      if (!shared) shared = add_pci(nic.slot, *nic.slot.address, pci_class).append_child("nic");
      holder = shared;
    } else {
      holder = cpu(nic.slot.numa).append_child("nic");
    }
    const pugi::xml_node net = holder.append_child("net");
    set(net, "name", nic.name);
    set(net, "dev", index);
    set(net, "speed", text("{:.0f}", nic.gbit_per_s * 1000));
    set(net, "port", nic.kind == NicKind::ethernet ? 0 : nic.port);
  }

  const Topology& topology_;
  pugi::xml_document document_;
  pugi::xml_node root_;
  std::map<int, pugi::xml_node> cpus_;
  std::map<PciAddress, pugi::xml_node> adapters_;
  std::vector<pugi::xml_node> switches_;
  std::vector<PciAddress> gpu_addresses_;
  std::uint32_t invented_ = 0;
};

}  // namespace

std::string to_rccl_xml(const Topology& topology) { return Writer{topology}.write(); }

}  // namespace weft::topology
