// Every block goes straight between its owner and each other rank, which uses each link of a mesh once each way.

#include "plan/algorithms/exchange.h"
#include "plan/algorithms/hierarchy.h"

namespace weft::plan {
namespace {

/// Past this, a connection to every host costs more than the hop that it saves.
constexpr int max_hosts = 32;

Schedule build(const Problem& problem, Rank rank) {
  Schedule schedule = problem.is_exchange()
                          ? exchange(problem, rank, Effort::shallow)
                          : along_trees(problem, rank, Hierarchy{problem, rank, Effort::shallow, star}.family());
  schedule.direct_exchange = (problem.is(Collective::all_to_all) || problem.is(Collective::all_gather)) &&
                             problem.on_one_host() && problem.graph.size() > 1 &&
                             problem.graph.fabric_of(0).all_pairs_allowed();
  return schedule;
}

std::string_view size_obstacle(const Problem& problem) {
  return problem.graph.host_count() > max_hosts && !problem.is_exchange() ? "it is for up to 32 hosts" : "";
}

std::string_view direct_obstacle(const Problem& problem) {
  return problem.is(Collective::all_reduce) ? not_for_this_collective : size_obstacle(problem);
}

std::string_view two_shot_obstacle(const Problem& problem) {
  return problem.is(Collective::all_reduce) ? size_obstacle(problem) : not_for_this_collective;
}

}  // namespace

const Algorithm direct_algorithm{"direct", direct_obstacle, build};

/// The direct AllReduce in which each rank sums one share and hands the sum to all.
const Algorithm two_shot_algorithm{"two-shot", two_shot_obstacle, build};

}  // namespace weft::plan
