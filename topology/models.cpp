#include "topology/models.h"

#include <algorithm>
#include <cmath>

#include "diag/fail.h"

namespace weft::topology {
namespace {

// Where models share an architecture and size, the first is the one assumed.
constexpr std::array<Model, 11> models{{
    {"MI50/MI60", "gfx906", {0x66a1, 0x66a0}, 64, 1, 46, 24, 0, 16, false},
    {"MI100", "gfx908", {0x738c, 0x738e}, 120, 1, 46, 24, 0, 16, false},
    {"MI210", "gfx90a", {0x740f, 0x7410}, 104, 1, 50, 36, 0, 16, false},
    {"MI250X", "gfx90a", {0x7408}, 110, 1, 50, 36, 0, 16, false},
    {"MI250(X)", "gfx90a", {0x740c}, 104, 1, 50, 36, 0, 16, false},
    {"MI300X", "gfx942", {0x74a1, 0x74b5}, 304, 8, 64, 48, 8, 32, false},
    {"MI325X", "gfx942", {0x74a5, 0x74b9}, 304, 8, 64, 48, 8, 32, false},
    {"MI308X", "gfx942", {0x74a2, 0x74b6}, 80, 4, 64, 48, 8, 32, false},
    {"MI300A", "gfx942", {0x74a0}, 228, 6, 64, 48, 4, 32, true},
    {"MI350X", "gfx950", {0x75a0, 0x75b0}, 256, 8, 76.8, 57.6, 8, 32, false},
    {"MI355X", "gfx950", {0x75a3, 0x75b3}, 256, 8, 76.8, 57.6, 8, 32, false},
}};

constexpr double default_peak_gb_per_s = 50;
constexpr double default_usable_share = 0.75;

template <typename Predicate>
const Model* first_model(Predicate matches) {
  const auto* found = std::ranges::find_if(models, matches);
  return found == models.end() ? nullptr : found;
}

/// Models of one architecture share their links, so any of them gives the rates.
const Model* model_for_rates(const PhysicalGpu& gpu) {
  return first_model([&](const Model& model) { return model.arch == gpu.arch || model.name == gpu.model; });
}

}  // namespace

const Model* find_model(std::string_view name) {
  return first_model([&](const Model& model) { return model.name == name; });
}

void identify(Topology& topology, PhysicalGpu& gpu, std::uint32_t pci_id, int compute_units) {
  const Model* model =
      first_model([&](const Model& known) { return pci_id != 0 && std::ranges::count(known.pci_ids, pci_id) > 0; });
  if (model == nullptr && pci_id == 0) {
    model =
        first_model([&](const Model& known) { return known.arch == gpu.arch && known.compute_units == compute_units; });
    if (model != nullptr) {
      topology.assume(text("No PCI device id is given: {} with {} compute units is taken to be {}.", gpu.arch,
                           compute_units, model->name));
    }
  }
  if (model == nullptr) return;
  gpu.model = model->name;
  gpu.apu = gpu.apu || model->apu;
  if (gpu.arch.empty()) gpu.arch = model->arch;
}

double link_peak_gb_per_s(const PhysicalGpu& gpu) {
  const Model* model = model_for_rates(gpu);
  return model != nullptr ? model->peak_gb_per_s : default_peak_gb_per_s;
}

double usable_gb_per_s(const Topology& topology, const XgmiLink& link) {
  const Model* model = model_for_rates(topology.physical[link.from]);
  return model != nullptr ? link.gb_per_s / model->peak_gb_per_s * model->usable_gb_per_s
                          : link.gb_per_s * default_usable_share;
}

XgmiLink rated_link(Topology& topology, int from, int to, int count) {
  const PhysicalGpu& gpu = topology.physical[from];
  if (model_for_rates(gpu) == nullptr) {
    topology.assume(text("The GPU model is not known: an xGMI link is taken to carry {} GB/s.", default_peak_gb_per_s));
  }
  return {from, to, count, count * link_peak_gb_per_s(gpu)};
}

XgmiLink reported_link(Topology& topology, int from, int to, double one_mb_per_s, double total_mb_per_s) {
  const PhysicalGpu& gpu = topology.physical[from];
  if (total_mb_per_s <= 0) {
    topology.assume(text("No xGMI bandwidth is reported: a direct connection is taken to be one link of {} GB/s.",
                         link_peak_gb_per_s(gpu)));
    topology.link_counts_known = false;
    return rated_link(topology, from, to, 1);
  }
  // Some kernels give the total as the minimum too, so a known model's rate is the better divisor.
  const bool trust_minimum = model_for_rates(gpu) == nullptr && one_mb_per_s > 0;
  const double one_link = trust_minimum ? one_mb_per_s : link_peak_gb_per_s(gpu) * 1000;
  const double count = std::clamp(std::round(total_mb_per_s / one_link), 1.0, double{max_parallel_links});
  return {from, to, static_cast<int>(count), total_mb_per_s / 1000};
}

bool can_partition(std::string_view arch) { return arch.starts_with("gfx94") || arch.starts_with("gfx95"); }

int configured_partitions(const Topology& topology, int physical_gpu) {
  const Model* model = find_model(topology.physical[physical_gpu].model);
  int count = 1;
  for (const int index : topology.partitions_of(physical_gpu)) {
    const Gpu& gpu = topology.gpus[index];
    count = std::max(count, gpu.partition + 1);
    if (model != nullptr && gpu.xcds > 0) count = std::max(count, model->xcds / gpu.xcds);
  }
  return count;
}

std::string partition_mode(const Topology& topology, int physical_gpu) {
  const int count = configured_partitions(topology, physical_gpu);
  if (count == 1) return can_partition(topology.physical[physical_gpu].arch) ? "SPX" : "";
  if (count > 4 || topology.gpus[topology.partitions_of(physical_gpu).front()].xcds == 1) return "CPX";
  return count == 2 ? "DPX" : count == 3 ? "TPX" : "QPX";
}

}  // namespace weft::topology
