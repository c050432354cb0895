#include "comm/gpu_fifos.h"

#include <algorithm>
#include <numeric>

#include "os/memory_map.h"

namespace weft::comm {
namespace {

using bootstrap::Strings;

bool are_all_empty(const Strings& strings) { return std::ranges::all_of(strings, &std::string::empty); }

/// `groups` is empty on the hosts that stage nothing.
void stage(gpu::Fifos& fifos, bootstrap::Bootstrap& bootstrap, const std::vector<int>& host_ranks,
           const std::vector<int>& groups) {
  const os::Descriptor file = bootstrap.share_file(groups.empty() ? std::vector{bootstrap.rank()} : host_ranks, [&] {
    return os::create_shared_memory("weft-staging", groups.empty() ? 0 : fifos.bytes_of_all());
  });
  bootstrap.together([&] {
    if (!groups.empty()) fifos.stage_between(groups, file);
  });
}

}  // namespace

Strings connect_fifos(gpu::Fifos& fifos, int rank, const std::vector<int>& host_ranks, const AllGather& all_gather) {
  const std::vector handles = gpu::exchange_handles([&] { return fifos.allocate(); }, rank, host_ranks, all_gather);
  return all_gather([&]() -> std::string {
    try {
      fifos.connect(handles);
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  });
}

void set_up_fifos(gpu::Fifos& fifos, bootstrap::Bootstrap& bootstrap, const plan::RankGraph& graph,
                  const Settings& settings) {
  const int rank = bootstrap.rank();
  const std::vector<int>& host_ranks = graph.ranks_of(graph.host_of(rank));
  const plan::Fabric& fabric = graph.fabric_of(graph.host_of(rank));
  if (std::ranges::any_of(graph.fabrics(), &plan::Fabric::stages_between_hives)) {
    stage(fifos, bootstrap, host_ranks, fabric.stages_between_hives() ? fabric.hives() : std::vector<int>{});
  }
  if (fabric.stages_between_hives() && rank == host_ranks.front()) {
    log(LogLevel::info,
        text("the host of {} has gfx908 GPUs that only PCIe joins. Their data passes through host memory.",
             bootstrap.name_of(rank)));
  }

  const Strings refusals =
      connect_fifos(fifos, rank, host_ranks, [&](const auto& produce) { return bootstrap.all_gather(produce); });
  if (are_all_empty(refusals)) return;
  std::vector<int> each_alone;
  bootstrap.together([&] {
    const auto refuser = std::ranges::find_if(host_ranks, [&](int peer) { return !refusals[peer].empty(); });
    if (refuser == host_ranks.end()) return;
    const std::string why = text(
        "GPU data within the host of {} is staged in host memory, because it {} In a container, try "
        "HSA_ENABLE_IPC_MODE_LEGACY=0 or --ipc=host.",
        bootstrap.name_of(*refuser), refusals[*refuser]);
    if (settings.strict) fail(ErrorCode::invalid_usage, "{} WEFT_STRICT makes that an error.", why);
    if (rank == host_ranks.front()) warn_once("ipc", why);
    each_alone.resize(host_ranks.size());
    std::iota(each_alone.begin(), each_alone.end(), 0);
  });
  stage(fifos, bootstrap, host_ranks, each_alone);
}

}  // namespace weft::comm
