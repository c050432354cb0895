#include "plan/bounds.h"

#include <algorithm>
#include <set>

#include "plan/packing/tree_packing.h"

namespace weft::plan {
namespace {

std::optional<Bound> within_a_host(const RankGraph& graph, Request request) {
  const Fabric& fabric = graph.fabric_of(0);
  Demand demand{Demand::Kind::from_each};
  if (request.collective == Collective::all_reduce) demand = {Demand::Kind::up_and_down};
  if (request.collective == Collective::all_to_all) demand = {Demand::Kind::exchange};
  if (has_root(request.collective)) demand = {Demand::Kind::from_one, fabric.site_of(graph.seat_of(request.root))};
  const auto least = least_ns_per_byte(fabric, demand);
  if (!least) return std::nullopt;
  return Bound{*least,
               demand.kind == Demand::Kind::exchange ? "maximum concurrent flow" : "best packing of spanning trees"};
}

/// A set of ranks, and the rate at which data can enter it.
struct Part {
  double ranks = 0;
  double gb_per_s = 0;
  bool has_root = false;
};

double rate_of(const Fabric& fabric, const std::set<int>& resources) {
  double sum = 0;
  for (const int resource : resources) sum += fabric.resources()[resource].gb_per_s;
  return sum;
}

/// What must cross into the parts of a split, over what can.
double cut_bound(const std::vector<Part>& parts, Collective collective, double ranks) {
  double total_gb_per_s = 0;
  double slowest = 0;
  for (const Part& part : parts) {
    total_gb_per_s += part.gb_per_s;
    double blocks = collective == Collective::all_reduce || !part.has_root ? 1 : 0;
    if (collective == Collective::all_gather || collective == Collective::reduce_scatter) blocks = ranks - part.ranks;
    if (collective == Collective::all_to_all) blocks = (ranks - part.ranks) * part.ranks;
    if (is_exchange(collective) && has_root(collective)) blocks = part.has_root ? ranks - part.ranks : part.ranks;
    slowest = std::max(slowest, blocks / part.gb_per_s);
  }
  // Among k parts, each element of an AllReduce crosses at least 2 (k - 1) times.
  const double crossings = 2 * (static_cast<double>(parts.size()) - 1);
  return collective == Collective::all_reduce ? std::max(slowest, crossings / total_gb_per_s) : slowest;
}

std::optional<Bound> by_cuts(const RankGraph& graph, Request request) {
  std::vector<Part> hosts;
  std::vector<Part> sites;
  for (int host = 0; host < graph.host_count(); ++host) {
    const Fabric& fabric = graph.fabric_of(host);
    const int root_site = graph.host_of(request.root) == host ? fabric.site_of(graph.seat_of(request.root)) : -1;
    std::set<int> nics;
    for (int site = 0; site < fabric.sites(); ++site) {
      std::set<int> entrances;
      nics.insert(fabric.way_in(site).resources.back());
      if (graph.host_count() > 1) entrances.insert(fabric.way_in(site).resources.back());
      for (int from = 0; from < fabric.sites(); ++from) {
        const Route& route = fabric.route(from, site);
        if (from != site && route.kind == Route::Kind::edge && !route.resources.empty()) {
          entrances.insert(route.resources.back());
        }
      }
      if (!fabric.is_shared_memory()) {
        sites.push_back(
            {static_cast<double>(fabric.seats_at(site).size()), rate_of(fabric, entrances), site == root_site});
      }
    }
    hosts.push_back({static_cast<double>(fabric.seats()), rate_of(fabric, nics), root_site >= 0});
  }
  const double by_hosts = cut_bound(hosts, request.collective, graph.size());
  const double by_sites = sites.size() < 2 ? 0 : cut_bound(sites, request.collective, graph.size());
  if (by_hosts == 0 && by_sites == 0) return std::nullopt;
  return by_hosts >= by_sites ? Bound{by_hosts, "what must cross the NICs"}
                              : Bound{by_sites, "what must enter each GPU, over xGMI or its NIC"};
}

}  // namespace

std::optional<Bound> bound_of(const RankGraph& graph, Request request) {
  const bool packs = graph.host_count() == 1 && !(is_exchange(request.collective) && has_root(request.collective));
  return packs ? within_a_host(graph, request) : by_cuts(graph, request);
}

Bound lane_bound_of(int ranks, Collective collective, const Engine& engine) {
  double blocks = 0;
  for (Rank rank = 0; rank < ranks; ++rank) {
    const Layout layout = layout_of({collective, 0}, ranks, rank);
    blocks += layout.input_blocks + layout.output_blocks;
  }
  const double passes = (ranks - 1.0) * (collective == Collective::all_reduce ? 2 : has_root(collective) ? 1 : ranks);
  return {(blocks + 2 * passes) / ranks / (engine.lanes * engine.lane_gb_per_s),
          "what the lanes must read and write, at their assumed rate"};
}

}  // namespace weft::plan
