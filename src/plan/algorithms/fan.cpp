// Among many hosts a block is short, so a ring's messages are too short for the proxy. A ring of rings puts several
// blocks in each message, but only after it has spent as many ticks on short ones. Here the mesh does that work: a
// block fans out to several rails of its own host, and goes from there along short chains that together reach all
// hosts. Each rail thus has several blocks for its first message.

#include <algorithm>
#include <numeric>

#include "plan/algorithms/rooted.h"

namespace weft::plan {
namespace {

/// A call ends with a tick in which only the meshes work, so longer chains waste a smaller share of its time. But a
/// message has a piece from every chain, so more chains make longer messages. Chains of this many hosts give about 50
/// KiB at 256 MiB, which a proxy can just keep up with. Larger calls suit a ring.
constexpr int longest_chain = 20;
/// A rail sends its first messages to all of its chains at once, and they share the channel's slots.
constexpr int most_chains = 32;

/// The chains of one block, which cut the other hosts into runs of neighbours.
class Fan {
 public:
  Fan(const RankGraph& graph, int chains)
      : graph_{graph},
        chains_{chains},
        rails_{std::gcd(chains, graph.most_local_ranks() / 2)},
        short_length_{(graph.host_count() - 1) / chains},
        long_chains_{(graph.host_count() - 1) % chains} {}

  [[nodiscard]] Place place(Rank root, Rank rank) const {
    Place place = graph_.host_of(rank) == graph_.host_of(root) ? on_root_host(root, rank) : on_chain(root, rank);
    place.height = length(0) + 2;
    return place;
  }

 private:
  [[nodiscard]] int length(int chain) const { return short_length_ + (chain < long_chains_ ? 1 : 0); }
  /// How far a chain's first host is from the root's.
  [[nodiscard]] int start(int chain) const { return 1 + chain * short_length_ + std::min(chain, long_chains_); }
  [[nodiscard]] int chain_at(int distance) const {
    return distance < start(long_chains_) ? (distance - 1) / (short_length_ + 1)
                                          : (distance - 1 - long_chains_) / short_length_;
  }

  /// Local ranks form groups, whose blocks travel together on the rails of the next group. On its own rail a block
  /// would be a stage ahead of the others, and need messages of its own.
  [[nodiscard]] int rail_of(Rank root, int chain) const {
    return ((graph_.local_rank_of(root) / rails_ + 1) * rails_ + chain % rails_) % graph_.most_local_ranks();
  }
  [[nodiscard]] Rank gateway(Rank root, int chain, int distance) const {
    return graph_.ranks_of((graph_.host_of(root) + distance) % graph_.host_count())[rail_of(root, chain)];
  }

  [[nodiscard]] Place on_root_host(Rank root, Rank rank) const {
    Place place = star_around(root, rank, 0);
    for (int chain = 0; chain < chains_; ++chain) {
      const int terms = length(chain) * graph_.most_local_ranks();
      const Rank exit = gateway(root, chain, 0);
      if (rank == exit) place.children.push_back({gateway(root, chain, start(chain)), terms});
      if (rank == root) std::ranges::find(place.children, exit, &Place::Child::rank)->terms += terms;
    }
    return place;
  }

  [[nodiscard]] Place on_chain(Rank root, Rank rank) const {
    const int distance = (graph_.host_of(rank) - graph_.host_of(root) + graph_.host_count()) % graph_.host_count();
    const int chain = chain_at(distance);
    const int before = distance - start(chain);
    const int after = length(chain) - before - 1;
    const Rank entry = gateway(root, chain, distance);
    Place place = star_around(entry, rank, before + 2);
    if (rank != entry) return place;
    place.parent = gateway(root, chain, before == 0 ? 0 : distance - 1);
    if (after > 0) place.children.push_back({gateway(root, chain, distance + 1), after * graph_.most_local_ranks()});
    return place;
  }

  /// A rank's place among those of its host, where `centre` has the given depth.
  [[nodiscard]] Place star_around(Rank centre, Rank rank, int depth) const {
    Place place = place_among(star(graph_.most_local_ranks(), graph_.local_rank_of(centre), graph_.local_rank_of(rank)),
                              graph_.ranks_of(graph_.host_of(rank)));
    place.depth += depth;
    return place;
  }

  const RankGraph& graph_;
  int chains_;
  int rails_;  ///< that share a block's chains
  int short_length_;
  int long_chains_;  ///< the first ones, which have one more host
};

/// Four GPUs are the fewest that make two groups of several rails.
bool is_mesh_in_fours(const Fabric* fabric) {
  return !fabric->is_shared_memory() && fabric->sites() == fabric->local_ranks() && fabric->sites() % 4 == 0 &&
         fabric->is_uniform_mesh();
}

std::string_view obstacle(const Problem& problem) {
  const RankGraph& graph = problem.graph;
  if (problem.is_exchange() || has_root(problem.request.collective)) return not_for_this_collective;
  const bool suits = graph.host_count() > 2 && graph.host_count() <= most_chains * longest_chain &&
                     graph.has_equal_hosts() && std::ranges::all_of(graph.fabrics(), is_mesh_in_fours);
  return suits ? "" : "it is for 3 to 640 equal meshes with a multiple of four GPUs";
}

Schedule build(const Problem& problem, Rank rank) {
  const Fan fan{problem.graph, problem.variant.teeth};
  return along_trees(problem, rank,
                     {1, [&](Rank root, const TreeVisitor& visit) { visit(fan.place(root, rank), {}); }});
}

/// The fewest chains that are short enough, since each is another peer. A few hosts get four, which use half of the
/// rails of eight GPUs.
std::vector<Variant> variants(const Problem& problem, std::uint32_t /*channels*/) {
  const int hosts = problem.graph.host_count();
  int chains = hosts > 4 ? 4 : 2;
  while (chains * longest_chain < hosts) chains *= 2;
  return {{.teeth = chains}};
}

}  // namespace

const Algorithm fan_algorithm{"fan", obstacle, build, at_each_hop, has_no_root, variants};

}  // namespace weft::plan
