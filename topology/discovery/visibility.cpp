#include "topology/discovery/visibility.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "diag/fail.h"
#include "topology/formats/source_text.h"

namespace weft::topology {
namespace {

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional<std::string>{value};
}

/// An entry is a position in `offered`, or "GPU-" and the start of a unique id.
std::optional<int> resolve(const Topology& topology, const std::vector<int>& offered, std::string_view entry) {
  const std::string name = lower_case(trim(entry));
  if (const auto position = parse_integer<std::size_t>(name)) {
    return *position < offered.size() ? std::optional{offered[*position]} : std::nullopt;
  }
  const auto named = [&](int gpu) { return text("gpu-{:016x}", topology.gpus[gpu].unique_id).starts_with(name); };
  if (name.size() <= 4 || std::ranges::count_if(offered, named) != 1) return std::nullopt;
  return *std::ranges::find_if(offered, named);
}

/// The runtimes keep the entries before the first one that is not valid.
std::vector<int> select(const Topology& topology, const std::vector<int>& offered, std::string_view list) {
  std::vector<int> chosen;
  for (const std::string_view entry : split(list, ",")) {
    const auto gpu = resolve(topology, offered, entry);
    if (!gpu || std::ranges::count(chosen, *gpu) > 0) break;
    chosen.push_back(*gpu);
  }
  return chosen;
}

}  // namespace

VisibleDevices VisibleDevices::from_environment() {
  VisibleDevices visible{variable("ROCR_VISIBLE_DEVICES"), variable("HIP_VISIBLE_DEVICES")};
  if (!visible.hip) visible.hip = variable("CUDA_VISIBLE_DEVICES");
  return visible;
}

void number_hip_devices(Topology& topology, const VisibleDevices& visible) {
  std::vector<int> order(topology.gpus.size());
  std::iota(order.begin(), order.end(), 0);
  if (visible.rocr) order = select(topology, order, *visible.rocr);
  if (visible.hip) order = select(topology, order, *visible.hip);
  for (Gpu& gpu : topology.gpus) gpu.hip_device = -1;
  for (int device = 0; device < std::ssize(order); ++device) topology.gpus[order[device]].hip_device = device;
}

std::optional<int> gpu_at(const Topology& topology, PciAddress address) {
  for (int gpu = 0; gpu < topology.gpu_count(); ++gpu) {
    if (topology.address_of(gpu) == address) return gpu;
  }
  return std::nullopt;
}

}  // namespace weft::topology
