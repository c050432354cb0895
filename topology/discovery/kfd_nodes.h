#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "topology/pci.h"

namespace weft::topology {

/// The "name value" lines of one of KFD's `properties` files.
struct KfdProperties {
  std::map<std::string, std::uint64_t, std::less<>> values;

  /// 0 for a field that the kernel lacks.
  [[nodiscard]] std::uint64_t operator[](std::string_view name) const;
};

/// A CPU or GPU as KFD describes it.
struct KfdNode {
  KfdProperties properties;  ///< empty if the node is not readable
  std::vector<KfdProperties> links;

  [[nodiscard]] bool readable() const { return !properties.values.empty(); }
  [[nodiscard]] bool is_gpu() const { return properties["simd_count"] > 0; }
  [[nodiscard]] bool is_cpu() const { return properties["cpu_cores_count"] > 0 || (readable() && !is_gpu()); }
  /// With the partition in the function number. Nothing on kernels that do not report it.
  [[nodiscard]] std::optional<PciAddress> address() const;
};

/// By KFD's node number, which is the same for every process of a host.
using KfdNodes = std::map<int, KfdNode>;

/// Reads a `nodes` folder.
KfdNodes read_kfd_nodes(const std::filesystem::path& folder);

/// Adds what another process of the same host could read. A GPU is one GPU by its PCI address and partition.
void merge(KfdNodes& into, const KfdNodes& other);

/// For handing nodes to another rank.
std::string serialize(const KfdNodes& nodes);
KfdNodes deserialize_kfd_nodes(std::string_view serialized);

}  // namespace weft::topology
