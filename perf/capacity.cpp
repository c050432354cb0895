#include "capacity.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <optional>

#include "diag/fail.h"
#include "settings/environment.h"

namespace weft::perf {
namespace {

constexpr int usual_hardware_queues = 4;
/// About what a rank needs for its FIFOs, plans and stacks.
constexpr double library_mib_for_each_rank = 16;
/// What is left to the library and to HIP on a GPU.
constexpr double library_gpu_bytes = 2 * 0x1p30;

/// With swap. Nothing if the kernel does not say.
std::optional<double> available_mib() {
  std::optional<double> total;
  std::ifstream facts{"/proc/meminfo"};
  for (std::string word; facts >> word;) {
    double kib = 0;
    if (word == "MemAvailable:" && facts >> kib) total = kib / 1024;
    if (word == "SwapFree:" && facts >> kib && total) *total += kib / 1024;
  }
  return total;
}

}  // namespace

void check_hardware_queues(const Team& team, const Device& device) {
  if (!device.runs_on_gpu()) return;
  const std::string setting = Environment{}.value_of("GPU_MAX_HW_QUEUES");
  int queues = 0;
  std::from_chars(setting.data(), setting.data() + setting.size(), queues);
  if (queues < 1) queues = usual_hardware_queues;
  const int gpus = device.runtime().devices;
  const int sharing = (team.threads() + gpus - 1) / gpus;
  if (sharing > 1 && device.stream() == nullptr) {
    fail(ErrorCode::invalid_argument, "{} ranks of one process would share a GPU's null stream. Lower -t, or use -y 0.",
         sharing);
  }
  if (sharing > queues) {
    fail(ErrorCode::invalid_argument,
         "{} ranks of one process would share a GPU, whose {} hardware queues cannot run all their kernels at once. "
         "Lower -t, raise GPU_MAX_HW_QUEUES, or run on the CPU with -Y malloc.",
         sharing, queues);
  }
}

std::uint64_t largest_gpu_buffer(Team& team, int thread, const Device& device) {
  double room = 0x1p62;
  if (device.needs_copies()) {
    const int sharing = (team.local_ranks() + device.runtime().devices - 1) / device.runtime().devices;
    const double share = static_cast<double>(device.free_bytes()) / sharing;
    room = (share - std::min(share / 2, library_gpu_bytes)) / 2;
  }
  return static_cast<std::uint64_t>(std::ranges::min(team.all_gather(thread, room)));
}

void check_host_memory(const Team& team, std::uint64_t bytes_for_each_rank, std::string_view size_flag) {
  const double needed_mib =
      team.local_ranks() * (static_cast<double>(bytes_for_each_rank) / (1 << 20) + library_mib_for_each_rank);
  if (const auto available = available_mib(); available && needed_mib > *available) {
    fail(ErrorCode::invalid_argument,
         "this host has {:.0f} MiB of memory available, and its ranks need {:.0f} MiB. Lower {}, or use fewer ranks.",
         *available, needed_mib, size_flag);
  }
}

}  // namespace weft::perf
