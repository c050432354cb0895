#include "topology/analysis.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "diag/fail.h"
#include "topology/routes.h"

namespace weft::topology {
namespace {

using Matrix = std::vector<std::vector<double>>;

constexpr double max_pairs_examined = 2e7;

double two_way_gb_per_s(const Topology& topology, int a, int b) {
  const XgmiLink* out = topology.link(a, b);
  const XgmiLink* back = topology.link(b, a);
  return out != nullptr && back != nullptr ? std::min(out->gb_per_s, back->gb_per_s) : 0;
}

Matrix rates_between(const Topology& topology, const std::vector<int>& physical) {
  Matrix rates;
  for (const int a : physical) {
    auto& row = rates.emplace_back();
    for (const int b : physical) row.push_back(two_way_gb_per_s(topology, a, b));
  }
  return rates;
}

/// Calls `visit` with each ascending choice of `k` numbers below `n`, unless there are too many.
template <typename Visit>
bool for_each_subset(int n, int k, Visit visit) {
  double subsets = 1;
  for (int i = 0; i < k; ++i) subsets = subsets * (n - i) / (i + 1);
  if (subsets * k * k > max_pairs_examined) return false;
  std::vector<int> chosen(k);
  std::iota(chosen.begin(), chosen.end(), 0);
  while (true) {
    visit(chosen);
    int last = k - 1;
    while (last >= 0 && chosen[last] == n - k + last) --last;
    if (last < 0) return true;
    std::iota(chosen.begin() + last, chosen.end(), chosen[last] + 1);
  }
}

Cut make_cut(const std::vector<int>& members, const std::vector<int>& part, double gb_per_s) {
  const bool keep = 2 * part.size() <= members.size();
  Cut cut{.gb_per_s = gb_per_s};
  for (int i = 0; i < std::ssize(members); ++i) {
    if ((std::ranges::count(part, i) > 0) == keep) cut.side.push_back(members[i]);
  }
  return cut;
}

/// Scores sets of GPUs. Links that partitions share count once.
class Scorer {
 public:
  explicit Scorer(const Topology& topology) : topology_{topology} {
    std::vector<int> all(topology.physical.size());
    std::iota(all.begin(), all.end(), 0);
    rates_ = rates_between(topology, all);
  }

  struct Score {
    int islands = 0;
    double gb_per_s = 0;
    int numa_crossings = 0;

    [[nodiscard]] bool beats(const Score& other) const {
      return std::tuple{islands, -gb_per_s, numa_crossings} <
             std::tuple{other.islands, -other.gb_per_s, other.numa_crossings};
    }
  };

  Score operator()(const std::vector<int>& gpus) const {
    Score score;
    std::vector<int> physical;
    for (const int gpu : gpus) {
      const int owner = topology_.gpus[gpu].physical;
      if (std::ranges::count(physical, owner) > 0) {
        score.gb_per_s += on_package_gb_per_s;
      } else {
        physical.push_back(owner);
      }
    }
    std::vector<int> island = physical;
    score.islands = static_cast<int>(physical.size());
    for (std::size_t a = 0; a < physical.size(); ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        const double rate = rates_[physical[a]][physical[b]];
        score.gb_per_s += rate;
        if (topology_.physical[physical[a]].slot.numa != topology_.physical[physical[b]].slot.numa) {
          ++score.numa_crossings;
        }
        if (rate > 0 && island[a] != island[b]) {
          std::ranges::replace(island, int{island[a]}, int{island[b]});
          --score.islands;
        }
      }
    }
    return score;
  }

  /// What `gpu` adds to the bandwidth of a set that holds `other`, roughly.
  [[nodiscard]] double affinity(int gpu, int other) const {
    const int a = topology_.gpus[gpu].physical;
    const int b = topology_.gpus[other].physical;
    return a == b ? on_package_gb_per_s : rates_[a][b];
  }

 private:
  const Topology& topology_;
  Matrix rates_;
};

std::vector<int> grow_greedily(const Scorer& scorer, int gpu_count, int seed, int count) {
  std::vector<double> pull(gpu_count);
  std::vector<int> chosen;
  for (int next = seed; std::ssize(chosen) < count;) {
    chosen.push_back(next);
    pull[next] = -std::numeric_limits<double>::infinity();
    for (int gpu = 0; gpu < gpu_count; ++gpu) pull[gpu] += scorer.affinity(gpu, next);
    next = static_cast<int>(std::ranges::max_element(pull) - pull.begin());
  }
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace

// Stoer and Wagner's algorithm: the last vertex of a maximum-adjacency order is cut off most cheaply from the one
// before it, so note that cut, merge the two, and repeat.
Cut narrowest_cut(const Topology& topology, int hive) {
  const std::vector<int> members = topology.members_of(hive);
  Matrix rates = rates_between(topology, members);
  std::vector<int> alive(members.size());
  std::iota(alive.begin(), alive.end(), 0);
  std::vector<std::vector<int>> merged;
  for (const int vertex : alive) merged.push_back({vertex});
  Cut best{.gb_per_s = std::numeric_limits<double>::infinity()};
  while (alive.size() > 1) {
    std::vector<double> pull(members.size());
    for (auto next = alive.begin(); next != alive.end(); ++next) {
      std::iter_swap(next, std::max_element(next, alive.end(), [&](int a, int b) { return pull[a] < pull[b]; }));
      for (auto rest = next + 1; rest != alive.end(); ++rest) pull[*rest] += rates[*next][*rest];
    }
    const int last = alive.back();
    alive.pop_back();
    if (pull[last] < best.gb_per_s) best = make_cut(members, merged[last], pull[last]);
    const int into = alive.back();
    merged[into].insert(merged[into].end(), merged[last].begin(), merged[last].end());
    for (const int other : alive) rates[other][into] = rates[into][other] += rates[last][other];
  }
  return best;
}

std::optional<Cut> narrowest_bisection(const Topology& topology, int hive) {
  const std::vector<int> members = topology.members_of(hive);
  const Matrix rates = rates_between(topology, members);
  const auto size = static_cast<int>(members.size());
  std::optional<Cut> best;
  for_each_subset(size, size / 2, [&](const std::vector<int>& half) {
    double across = 0;
    for (const int a : half) {
      across += std::accumulate(rates[a].begin(), rates[a].end(), 0.0);
      for (const int b : half) across -= rates[a][b];
    }
    if (!best || across < best->gb_per_s - 1e-6) best = make_cut(members, half, across);
  });
  return best;
}

Selection best_gpus(const Topology& topology, int count) {
  if (count < 1 || count > topology.gpu_count()) {
    fail(ErrorCode::invalid_argument, "cannot choose {} GPUs: this topology has {}.", count, topology.gpu_count());
  }
  const Scorer scorer{topology};
  Selection best;
  Scorer::Score best_score;
  const auto consider = [&](const std::vector<int>& gpus) {
    const Scorer::Score score = scorer(gpus);
    if (!best.gpus.empty() && !score.beats(best_score)) return;
    best.gpus = gpus;
    best_score = score;
  };
  best.exhaustive = for_each_subset(topology.gpu_count(), count, consider);
  for (int seed = 0; !best.exhaustive && seed < topology.gpu_count(); ++seed) {
    consider(grow_greedily(scorer, topology.gpu_count(), seed, count));
  }
  best.gb_per_s = best_score.gb_per_s;
  return best;
}

}  // namespace weft::topology
