#include "model/link_time.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "diag/fail.h"
#include "plan/packing/linear_program.h"

namespace weft::model {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double least_gain = 1e-6;
constexpr int max_routings = 20'000;

struct Link {
  int from;
  int to;
  double bytes_per_us;
};

/// Those between the ranks. If two ranks have no link even in a whole machine, the fabric forwards through any GPU.
std::vector<Link> usable_links(const wave::timing::Machine& machine, std::vector<int> gpus) {
  Matrix rates = machine.link_gb_per_s;
  const auto lacks_link = [&](int from) {
    return std::ranges::any_of(gpus, [&](int to) { return from != to && rates[from][to] == 0; });
  };
  if (std::ranges::any_of(gpus, lacks_link)) {
    gpus.resize(rates.size());
    std::iota(gpus.begin(), gpus.end(), 0);
  }
  for (const auto& [a, b] : machine.dead_links) rates[a][b] = rates[b][a] = 0;
  std::vector<Link> links;
  for (const int from : gpus) {
    for (const int to : gpus) {
      if (from != to && rates[from][to] > 0) links.push_back({from, to, rates[from][to] * 1000});
    }
  }
  return links;
}

/// Each link's time when all bytes take the cheapest route, at these prices for a microsecond of each link.
std::vector<double> cheapest_routing(const std::vector<Link>& links, const std::vector<double>& prices,
                                     std::size_t gpu_count, const std::vector<int>& gpus, const Matrix& bytes) {
  std::vector<double> times(links.size());
  for (std::size_t sender = 0; sender < gpus.size(); ++sender) {
    std::vector<double> costs(gpu_count, infinity);
    std::vector<std::size_t> last_links(gpu_count);
    costs[gpus[sender]] = 0;
    for (std::size_t hops = 1; hops < gpu_count; ++hops) {
      for (std::size_t index = 0; index < links.size(); ++index) {
        const Link& link = links[index];
        // Of routes that are free, the shortest is the most useful.
        const double cost = costs[link.from] + std::max(prices[index], 1e-12) / link.bytes_per_us;
        if (cost >= costs[link.to]) continue;
        costs[link.to] = cost;
        last_links[link.to] = index;
      }
    }
    for (std::size_t receiver = 0; receiver < gpus.size(); ++receiver) {
      if (costs[gpus[receiver]] == infinity) {
        fail(ErrorCode::invalid_argument, "no links lead from GPU {} to GPU {}.", gpus[sender], gpus[receiver]);
      }
      for (int gpu = gpus[receiver]; gpu != gpus[sender]; gpu = links[last_links[gpu]].from) {
        times[last_links[gpu]] += bytes[sender][receiver] / links[last_links[gpu]].bytes_per_us;
      }
    }
  }
  return times;
}

}  // namespace

double least_link_us(const wave::timing::Machine& machine, const std::vector<int>& gpus, const Matrix& bytes) {
  const std::vector<Link> links = usable_links(machine, gpus);
  if (links.size() == gpus.size() * (gpus.size() - 1) &&
      std::ranges::all_of(links, [&](const Link& link) { return std::ranges::count(gpus, link.to) > 0; })) {
    const auto rank_on = [&](int gpu) { return std::ranges::find(gpus, gpu) - gpus.begin(); };
    double busiest_us = 0;
    for (const Link& link : links) {
      busiest_us = std::max(busiest_us, bytes[rank_on(link.from)][rank_on(link.to)] / link.bytes_per_us);
    }
    return busiest_us;
  }

  // A column routes all the bytes, and the program packs as many columns as it can into one unit of each link's time.
  // At any prices, the cheapest routing's mean time over the links, weighted by those, is a time that no mix can beat.
  plan::LinearProgram program{std::vector<double>(links.size(), 1)};
  double unit_us = 0;
  double bound_us = 0;
  for (int routings = 0; routings < max_routings; ++routings) {
    const std::vector<double>& prices = program.prices();
    const std::vector<double> times = cheapest_routing(links, prices, machine.link_gb_per_s.size(), gpus, bytes);
    if (routings == 0) unit_us = std::ranges::max(times);
    if (unit_us == 0) return 0;
    if (routings > 0) {
      bound_us = std::max(bound_us, std::inner_product(times.begin(), times.end(), prices.begin(), 0.0) /
                                        std::reduce(prices.begin(), prices.end()));
    }
    plan::LinearProgram::Entries entries;
    for (int index = 0; index < std::ssize(times); ++index) entries.emplace_back(index, times[index] / unit_us);
    if (program.net_gain(1, entries) < least_gain) return bound_us;
    program.add_column(1, std::move(entries));
    program.solve();
  }
  fail(ErrorCode::internal, "the search for the best routes has not converged.");
}

}  // namespace weft::model
