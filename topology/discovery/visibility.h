#pragma once

#include <optional>
#include <string>

#include "topology/topology.h"

namespace weft::topology {

/// The variables that hide and reorder GPUs. HIP's list selects from what ROCr's list leaves.
struct VisibleDevices {
  std::optional<std::string> rocr;  ///< ROCR_VISIBLE_DEVICES
  std::optional<std::string> hip;   ///< HIP_VISIBLE_DEVICES, or else CUDA_VISIBLE_DEVICES

  static VisibleDevices from_environment();
};

/// Sets each GPU's `hip_device` without starting HIP. The GPUs must be in KFD's order.
void number_hip_devices(Topology& topology, const VisibleDevices& visible);

/// The GPU that HIP reports under this PCI address, which includes the partition.
std::optional<int> gpu_at(const Topology& topology, PciAddress address);

}  // namespace weft::topology
