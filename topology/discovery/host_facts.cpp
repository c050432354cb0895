#include "topology/discovery/host_facts.h"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "topology/discovery/nics.h"
#include "topology/discovery/sysfs.h"
#include "topology/formats/source_text.h"

namespace weft::topology {
namespace {

namespace fs = std::filesystem;

std::optional<bool> iommu_passthrough(const fs::path& root) {
  const auto command_line = read_file(root / "proc/cmdline");
  if (!command_line) return std::nullopt;
  return std::ranges::any_of(split(*command_line, " \n"), [](std::string_view word) {
    return word == "iommu=pt" || word == "iommu.passthrough=1" || word.ends_with("iommu=off");
  });
}

/// Either the driver has registered as a peer-memory client, or the kernel can export GPU memory as a dma-buf.
bool has_gpudirect(const fs::path& root) {
  std::error_code ignored;
  for (const char* folder :
       {"sys/kernel/mm/memory_peers/amdkfd", "sys/kernel/memory_peers/amdkfd", "sys/memory_peers/amdkfd"}) {
    if (fs::exists(root / folder, ignored)) return true;
  }
  // Later kernels have the peer-memory interface without those folders; its symbol shows it.
  std::ifstream symbols{root / "proc/kallsyms"};
  for (std::string line; std::getline(symbols, line);) {
    if (line.find("ib_register_peer_memory_client") != std::string::npos) return true;
  }
  utsname system{};
  uname(&system);
  const std::string config = read_file(root / "boot" / (std::string{"config-"} + system.release)).value_or("");
  return config.find("CONFIG_PCI_P2PDMA=y") != std::string::npos &&
         config.find("CONFIG_DMABUF_MOVE_NOTIFY=y") != std::string::npos;
}

}  // namespace

HostFacts read_host_facts(const Topology& topology, const fs::path& root) {
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  HostFacts facts{locked.rlim_cur, iommu_passthrough(root)};
  if (std::ranges::none_of(topology.nics, &Nic::has_verbs)) return facts;
  facts.gpudirect = has_gpudirect(root);
  const std::vector<std::string> openable = openable_verbs_devices();
  for (const Nic& nic : topology.nics) {
    if (nic.has_verbs() && nic.port == 1 && std::ranges::count(openable, nic.name) == 0) {
      facts.closed_verbs_devices.push_back(nic.name);
    }
  }
  return facts;
}

}  // namespace weft::topology
