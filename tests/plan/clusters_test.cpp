// Plans between hosts: what they reach in the simulator, and how many messages they ask of a proxy.

#include <gmock/gmock.h>

#include <random>

#include "diag/fail.h"
#include "graphs.h"
#include "plan/bounds.h"
#include "plan/verifier.h"

namespace weft::test {
namespace {

using namespace plan;

constexpr std::uint64_t mib = 1 << 20;

struct Outcome {
  double share_of_bound;
  double messages_per_us;
};

/// `bytes` is the larger of a rank's input and its output.
Outcome outcome_of(Planner& planner, Collective collective, std::uint64_t bytes) {
  const std::uint64_t block_bytes = bytes / message_blocks(collective, planner.graph().size());
  const Choice choice = planner.choices({collective}, block_bytes).front();
  const double bound_us =
      bound_of(planner.graph(), {collective}).value().ns_per_block_byte * static_cast<double>(block_bytes) / 1000;
  return {bound_us / choice.time_us,
          static_cast<double>(planner.network_messages(choice, block_bytes)) / choice.time_us};
}

void expect_to_reach(Planner& planner, Collective collective, std::uint64_t bytes, double share) {
  SCOPED_TRACE(text("{} of {} MiB on {} hosts", name_of(collective), bytes / mib, planner.graph().host_count()));
  const Outcome outcome = outcome_of(planner, collective, bytes);
  EXPECT_GT(outcome.share_of_bound, share);
  EXPECT_GT(outcome.messages_per_us, 0);
  EXPECT_LE(outcome.messages_per_us, 1);
}

TEST(Clusters, ComeNearTheBoundWithAMillionMessagesASecond) {
  for (const int hosts : {2, 8, 128}) {
    Planner planner = planner_for("mi300x", hosts);
    expect_to_reach(planner, Collective::all_reduce, 1024 * mib, hosts == 2 ? 0.95 : 0.9);
    expect_to_reach(planner, Collective::all_to_all, 1024 * mib, 0.9);
  }
}

TEST(Clusters, ComeNearTheBoundInAllGatherAndReduceScatterFrom256MiB) {
  for (const int hosts : {2, 8, 32, 64, 128}) {
    Planner planner = planner_for("mi300x", hosts);
    for (const Collective collective : {Collective::all_gather, Collective::reduce_scatter}) {
      for (const std::uint64_t size : {256, 320, 384, 448, 512, 768, 1024, 2048, 4096}) {
        expect_to_reach(planner, collective, size * mib, 0.85);
      }
    }
  }
}

// The fastest RCCL on two such hosts in hisohara/ai-scripts, training/01_rccl-smoketest/README.md, and for 1 GiB on
// MI300X in oracle-quickstart/oci-hpc-oke.
TEST(Clusters, OfTwoHostsAreSimulatedToBeatPublishedAllReduces) {
  struct Figure {
    const char* preset;
    std::uint64_t bytes;
    double time_us;
  };
  for (const Figure& figure : std::to_array<Figure>({{"mi300x", 16, 218.7},
                                                     {"mi300x", 32 * mib, 590.3},
                                                     {"mi300x", 1024 * mib, 5753},
                                                     {"mi355x", 32, 39.34},
                                                     {"mi355x", 32 << 10, 56.51},
                                                     {"mi355x", 512 << 10, 69.78},
                                                     {"mi355x", 4 * mib, 118.6},
                                                     {"mi355x", 1024 * mib, 5525},
                                                     {"mi355x", 8192 * mib, 43643}})) {
    EXPECT_LT(planner_for(figure.preset, 2).choices({}, figure.bytes).front().time_us, figure.time_us)
        << figure.bytes << " bytes on " << figure.preset;
  }
}

TEST(RingsOfRings, AreRightForAnyNumberOfHostsAndTeeth) {
  for (const int hosts : {2, 4, 7, 9, 17}) {
    const RankGraph graph = RankGraph::replicate(Fabric{2}, hosts);
    Forests forests;
    for (int teeth = 2; teeth * teeth <= std::max(hosts, 4); ++teeth) {
      for (const PlanRequest request : {PlanRequest{Collective::all_reduce},
                                        {Collective::all_gather},
                                        {Collective::reduce_scatter},
                                        {Collective::reduce, 3}}) {
        EXPECT_NO_THROW(verify(build_all(ring_algorithm, {graph, request, forests, {.teeth = teeth}}), request))
            << name_of(request.collective) << " on " << hosts << " hosts with " << teeth << " teeth";
      }
    }
  }
}

/// Hosts with the first GPUs of an MI300X, and their ranks dealt out at random.
RankGraph shuffled_meshes(int hosts, int gpus_on_each) {
  std::vector<int> gpus(gpus_on_each);
  std::iota(gpus.begin(), gpus.end(), 0);
  std::vector<RankGraph::Host> all(hosts, {std::make_shared<const Fabric>(topology::preset("mi300x").value(), gpus)});
  std::vector<Rank> ranks(gpus.size() * hosts);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::shuffle(ranks, std::mt19937{5});
  for (std::size_t at = 0; at < ranks.size(); ++at) all[at % hosts].ranks.push_back(ranks[at]);
  return RankGraph{all};
}

TEST(Fans, AreRightForAnyNumberOfHostsAndChains) {
  for (const auto& [hosts, gpus] : {std::pair{3, 4}, {4, 8}, {5, 4}, {11, 8}, {18, 4}}) {
    const RankGraph graph = shuffled_meshes(hosts, gpus);
    Forests forests;
    for (int chains = 1; chains < hosts; chains *= 2) {
      for (const Collective collective : {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
        const Problem problem{graph, {collective}, forests, {.teeth = chains}};
        ASSERT_EQ(fan_algorithm.obstacle(problem), "");
        EXPECT_NO_THROW(verify(build_all(fan_algorithm, problem), problem.request))
            << name_of(collective) << " on " << hosts << " hosts of " << gpus << " with " << chains << " chains";
      }
    }
  }
}

TEST(Fans, SendFullMessagesFromTheFirstOnEveryRank) {
  constexpr std::uint32_t chains = 8;
  const RankGraph graph = shuffled_meshes(1 + 3 * chains, 8);
  Forests forests;
  for (const Schedule& schedule :
       build_all(fan_algorithm, {graph, {Collective::all_gather}, forests, {.teeth = chains}})) {
    std::vector<std::uint32_t> grains(schedule.stages);
    for (std::size_t peer = 0; peer < schedule.peers.size(); ++peer) {
      if (graph.host_of(schedule.peers[peer]) == graph.host_of(schedule.rank)) continue;
      for (std::uint32_t stage = 0; stage < schedule.stages; ++stage) {
        grains[stage] += schedule.sent_to(peer)[stage + 1] - schedule.sent_to(peer)[stage];
      }
    }
    ASSERT_THAT(grains, ::testing::ElementsAre(0, chains, chains, chains, 0, 0)) << "rank " << schedule.rank;
  }
}

TEST(Fans, AreNotOfferedWhereAStarWouldUseADeadLink) {
  const RankGraph graph = graph_of("mi300x", 5, {{0, 1}});
  Forests forests;
  EXPECT_NE(fan_algorithm.obstacle({graph, {Collective::all_gather}, forests}), "");
}

TEST(Offload, IsRightAndSparesTheMeshWhereNicsHaveTime) {
  const RankGraph graph = graph_of("mi300x", 2);
  Forests forests;
  for (const Collective collective : {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
    const Problem problem{graph, {collective}, forests};
    ASSERT_EQ(offload_algorithm.obstacle(problem), "");
    const auto busiest_time = [&](const Algorithm& algorithm) {
      const std::vector<Schedule> schedules = build_all(algorithm, problem);
      EXPECT_NO_THROW(verify(schedules, problem.request));
      const Simulator::Load load = Simulator{graph, schedules}.loads().front();
      return load.blocks / load.resource->gb_per_s;
    };
    EXPECT_LT(busiest_time(offload_algorithm),
              0.96 * busiest_time(collective == Collective::all_reduce ? two_shot_algorithm : direct_algorithm));
  }
}

/// The grains that a rank sends to each other rank.
std::map<Rank, std::uint32_t> grains_sent_by(std::span<const Schedule> parts) {
  std::map<Rank, std::uint32_t> grains;
  for (const Schedule& part : parts) {
    for (std::size_t peer = 0; peer < part.peers.size(); ++peer) {
      grains[part.peers[peer]] += part.sent_to(peer)[part.stages];
    }
  }
  return grains;
}

TEST(Parts, OfAnAllToAllAddUpToTheWhole) {
  const RankGraph graph = RankGraph::replicate(Fabric{3}, 11);
  Forests forests;
  const PlanRequest request{Collective::all_to_all};
  for (Rank rank = 0; rank < graph.size(); ++rank) {
    EXPECT_EQ(grains_sent_by(build_parts(direct_algorithm, {graph, request, forests, {.part_bits = 2}}, rank)),
              grains_sent_by(build_parts(direct_algorithm, {graph, request, forests}, rank)));
  }
}

// The proxy lends slots for just this many messages, so a count that is off by one is a hang.
TEST(MessageCounter, CountsTheTicksInWhichAKernelHasAPiece) {
  std::mt19937 random{3};
  for (int trial = 0; trial < 500; ++trial) {
    const Pipeline pipeline{.stages = 1 + static_cast<std::uint32_t>(random() % 12), .lag = 1};
    std::vector<std::uint32_t> totals{0};
    while (totals.size() <= pipeline.stages) totals.push_back(totals.back() + (random() % 3 == 0 ? 2 : 0));
    const std::uint64_t rounds = 1 + random() % 15;
    std::uint64_t messages = 0;
    for (std::uint64_t tick = 0; tick < pipeline.ticks(rounds); ++tick) {
      const Stages active = pipeline.active(tick, rounds);
      messages += totals[active.end] > totals[active.begin] ? 1 : 0;
    }
    ASSERT_EQ(MessageCounter(totals.data(), pipeline.stages).in_rounds(rounds), messages) << "trial " << trial;
  }
}

}  // namespace
}  // namespace weft::test
