#include <random>
#include <set>

#include "diag/fail.h"
#include "graphs.h"
#include "os/cancellation.h"
#include "plan/bounds.h"
#include "plan/transfer_routes.h"
#include "plan/verifier.h"
#include "support/errors.h"
#include "topology/models.h"

namespace weft::test {
namespace {

using namespace plan;

/// Random links among GPUs that may be partitioned, with a random subset of them in a random order.
struct RandomHost {
  RandomHost(std::mt19937& random, int most_gpus, bool plain) {
    const int physical = 2 + static_cast<int>(random() % (most_gpus - 1));
    const int partitions = plain ? 1 : 1 + static_cast<int>(random() % 2);
    const unsigned density = 25 + random() % 76;
    for (int gpu = 0; gpu < physical; ++gpu) {
      machine.physical.push_back({.arch = "gfx90a", .slot = {.numa = gpu % 2}});
      machine.nics.push_back({.kind = topology::NicKind::rdma, .gbit_per_s = 200, .slot = {.numa = gpu % 2}});
      for (int partition = 0; partition < partitions; ++partition) machine.gpus.push_back({gpu, partition});
      for (int other = 0; other < gpu; ++other) {
        if (random() % 100 >= density && !(plain && other == gpu - 1)) continue;
        const int count = 1 << random() % 3;
        machine.xgmi.push_back(topology::rated_link(machine, gpu, other, count));
        machine.xgmi.push_back(topology::rated_link(machine, other, gpu, count));
        if (!plain && random() % 6 == 0) dead_links.emplace_back(gpu * partitions, other * partitions);
      }
    }
    machine.finish();
    gpus.resize(machine.gpus.size());
    std::iota(gpus.begin(), gpus.end(), 0);
    std::ranges::shuffle(gpus, random);
    if (!plain) gpus.resize(1 + random() % gpus.size());
  }

  [[nodiscard]] Fabric fabric() const { return {machine, gpus, dead_links}; }

  topology::Topology machine;
  std::vector<int> gpus;
  std::vector<DeadLink> dead_links;
};

/// Hosts of one or two kinds, with their ranks dealt out at random.
RankGraph random_cluster(std::mt19937& random, int hosts, int most_gpus) {
  const std::array kinds{std::make_shared<const Fabric>(RandomHost{random, most_gpus, false}.fabric()),
                         std::make_shared<const Fabric>(RandomHost{random, most_gpus, false}.fabric())};
  const unsigned variety = 1 + random() % 2;
  std::vector<RankGraph::Host> all(hosts);
  std::vector<int> local_ranks;
  for (int host = 0; host < hosts; ++host) {
    all[host].fabric = kinds[random() % variety];
    local_ranks.insert(local_ranks.end(), all[host].fabric->local_ranks(), host);
  }
  std::ranges::shuffle(local_ranks, random);
  for (Rank rank = 0; rank < std::ssize(local_ranks); ++rank) all[local_ranks[rank]].ranks.push_back(rank);
  return RankGraph{all};
}

void expect_only_allowed_pairs(const RankGraph& graph, const std::vector<Schedule>& schedules) {
  for (const Schedule& schedule : schedules) {
    const Fabric& fabric = graph.fabric_of(graph.host_of(schedule.rank));
    const auto site = [&](Rank rank) { return fabric.site_of(graph.local_rank_of(rank)); };
    for (const Rank peer : schedule.peers) {
      EXPECT_TRUE(graph.host_of(peer) != graph.host_of(schedule.rank) ||
                  fabric.route(site(schedule.rank), site(peer)).kind != Route::Kind::forbidden);
    }
  }
}

/// No step but an owner's combines anything, and that one has every rank's own input.
void expect_one_rounding(const std::vector<Schedule>& schedules) {
  for (const Schedule& schedule : schedules) {
    for (const Step& step : schedule.steps) EXPECT_TRUE(step.sources == 1 || step.sources == schedules.size());
  }
}

void verify_every_algorithm(const RankGraph& graph, Rank root) {
  Forests forests;
  for (std::size_t index = 0; index < collective_names.size(); ++index) {
    const auto collective = static_cast<Collective>(index);
    const Problem problem{graph, {collective, has_root(collective) ? root : 0, reduces(collective)}, forests};
    int usable = 0;
    for (const Algorithm* algorithm : algorithms()) {
      if (!algorithm->obstacle(problem).empty()) continue;
      SCOPED_TRACE(text("{} by {}", name_of(collective), algorithm->name));
      const std::vector<Schedule> schedules = build_all(*algorithm, problem);
      EXPECT_NO_THROW(verify(schedules, problem.request));
      expect_only_allowed_pairs(graph, schedules);
      if (obstacle_to(*algorithm, problem).empty()) expect_one_rounding(schedules);
      ++usable;
    }
    EXPECT_GE(usable, 2);
  }
}

/// The share of the bound that the plan for 1 GiB leaves to its busiest link.
double share_of_bound(Planner& planner, Collective collective) {
  const Simulator::Load busiest =
      planner.choices({collective}, (1 << 30) / message_blocks(collective, planner.graph().size()))[0]
          .simulator->loads()[0];
  return bound_of(planner.graph(), {collective}).value().ns_per_block_byte /
         (busiest.blocks / busiest.resource->gb_per_s);
}

double bound_in_links(const RankGraph& graph, Collective collective) {
  const int ranks = graph.size();
  return bus_factor(collective, ranks) * message_blocks(collective, ranks) /
         bound_of(graph, {collective}).value().ns_per_block_byte / graph.fabric_of(0).link_gb_per_s();
}

TEST(Algorithms, AreRightOnRandomGraphs) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random{seed};
    const RankGraph graph =
        seed % 3 == 0 ? random_cluster(random, 2 + static_cast<int>(random() % 6), 4) : random_cluster(random, 1, 8);
    verify_every_algorithm(graph, static_cast<Rank>(random() % graph.size()));
  }
}

TEST(Algorithms, AreRightForAnyNumberOfCpuRanks) {
  for (int ranks = 1; ranks <= 18; ++ranks) {
    verify_every_algorithm(RankGraph::replicate(Fabric{ranks}), ranks - 1);
    verify_every_algorithm(RankGraph::replicate(Fabric{1}, ranks), ranks / 2);
  }
}

TEST(Planner, ReachesTheBoundOnRandomGraphs) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random{seed};
    RankGraph graph = RankGraph::replicate(RandomHost{random, 12, true}.fabric());
    Engine engine = Engine::gpu(304, graph.size() - 1);
    // Some of these graphs have more bandwidth than any real GPU could use.
    engine.costs.interpreter = engine.costs.straight_line = {.channel_gb_per_s = 1000};
    Planner planner{std::move(graph), engine};
    for (const Collective collective :
         {Collective::all_reduce, Collective::all_to_all, Collective::all_gather, Collective::broadcast}) {
      const double share = share_of_bound(planner, collective);
      EXPECT_GT(share, 0.98) << "seed " << seed << ", " << name_of(collective);
      EXPECT_LT(share, 1.0001) << "seed " << seed << ", " << name_of(collective);
    }
  }
}

// The cuts that prove these are in docs/planner.md.
TEST(Bounds, MatchWhatCutsProveByHand) {
  EXPECT_NEAR(bound_in_links(graph_of("mi300x"), Collective::all_reduce), 7, 1e-3);
  EXPECT_NEAR(bound_in_links(graph_of("mi300x", 1, {{0, 1}}), Collective::all_reduce), 6.75, 1e-3);
  EXPECT_NEAR(bound_in_links(graph_of("mi300x", 1, {{0, 1}}), Collective::all_to_all), 6, 1e-3);
  EXPECT_NEAR(bound_in_links(graph_of("mi250x"), Collective::all_reduce), 35.0 / 6, 1e-3);
  EXPECT_NEAR(bound_in_links(graph_of("mi250x"), Collective::all_to_all), 21.0 / 8, 1e-3);
}

TEST(Rings, FillTheLinksThatRingsCan) {
  const std::array<std::pair<const char*, double>, 4> cases{
      {{"mi300x", 7}, {"mi300a", 6}, {"mi250x", 4}, {"mi250x-hive8", 6}}};
  for (const auto& [preset, links] : cases) {
    Planner planner = planner_for(preset, 1, "ring");
    EXPECT_NEAR(
        share_of_bound(planner, Collective::all_reduce) * bound_in_links(planner.graph(), Collective::all_reduce),
        links, 1e-3)
        << preset;
  }
}

TEST(DoubleBinaryTree, LoadsNoRankWithMoreThanTwiceTheMessage) {
  const RankGraph graph = RankGraph::replicate(Fabric{32});
  Forests forests;
  for (const Schedule& schedule : build_all(tree_algorithm, {graph, {}, forests})) {
    std::uint32_t grains = 0;
    for (std::size_t peer = 0; peer < schedule.peers.size(); ++peer) grains += schedule.sent_to(peer)[schedule.stages];
    EXPECT_LE(grains, 2 * schedule.grains);
    EXPECT_LE(schedule.stages, 11);
  }
}

TEST(Hierarchy, KeepsToRailsAndCrossesBetweenHostsNoMoreThanItMust) {
  const RankGraph graph = graph_of("mi300x", 5);
  Forests forests;
  for (const auto& [collective, least_blocks] : {std::pair{Collective::all_reduce, 2 * 4},
                                                 {Collective::all_gather, 40 * 4},
                                                 {Collective::all_to_all, 40 * 32}}) {
    for (const Algorithm* algorithm : algorithms()) {
      const Problem problem{graph, {collective}, forests};
      if (!algorithm->obstacle(problem).empty()) continue;
      double blocks = 0;
      for (const Schedule& schedule : build_all(*algorithm, problem)) {
        for (std::size_t peer = 0; peer < schedule.peers.size(); ++peer) {
          if (graph.host_of(schedule.peers[peer]) == graph.host_of(schedule.rank)) continue;
          EXPECT_EQ(graph.local_rank_of(schedule.peers[peer]), graph.local_rank_of(schedule.rank)) << algorithm->name;
          blocks += schedule.sent_to(peer)[schedule.stages] / static_cast<double>(schedule.grains);
        }
      }
      EXPECT_NEAR(blocks, least_blocks, 1e-6) << algorithm->name;
    }
  }
}

/// In grains, by going through the ticks as a back end does.
std::uint32_t longest_message(const Schedule& schedule, std::size_t peer, Pipeline pipeline) {
  pipeline.stages = schedule.stages;
  const std::uint64_t rounds = std::min<std::uint64_t>(pipeline.rounds_of(0), 2 * std::uint64_t{schedule.stages});
  std::uint32_t longest = 0;
  for (std::uint64_t tick = 0; tick < pipeline.ticks(rounds); ++tick) {
    const Stages active = pipeline.active(tick, rounds);
    for (const std::uint32_t* totals : {schedule.sent_to(peer), schedule.received_from(peer)}) {
      longest = std::max(longest, totals[active.end] - totals[active.begin]);
    }
  }
  return longest;
}

void expect_slots_to_be_apart(const Schedule& schedule, const std::vector<NetworkSlots>& slots,
                              const BufferLayout& layout) {
  std::uint32_t in_end = 0;
  std::uint32_t out_end = 0;
  const auto follow = [](std::uint32_t& end, std::uint32_t offset, std::uint32_t slot_bytes) {
    EXPECT_GE(offset, end);
    end = offset + 2 * slot_bytes;
  };
  for (std::size_t peer = 0; peer < slots.size(); ++peer) {
    if (slots[peer].slot_bytes == 0) continue;
    if (schedule.received_from(peer)[schedule.stages] > 0)
      follow(in_end, slots[peer].in_offset, slots[peer].slot_bytes);
    if (schedule.sent_to(peer)[schedule.stages] > 0) follow(out_end, slots[peer].out_offset, slots[peer].slot_bytes);
  }
  EXPECT_LE(std::max(in_end, out_end), 2 * layout.shared_network_bytes);
}

void expect_every_message_to_fit(const RankGraph& graph, const Engine& engine, const PlannerOptions& options = {},
                                 std::uint64_t block_bytes = 1 << 28) {
  Planner planner{graph, engine, options};
  const BufferLayout& layout = planner.layout();
  for (const Collective collective :
       {Collective::all_reduce, Collective::all_to_all, Collective::all_gather, Collective::reduce}) {
    for (const Choice& choice : planner.choices({collective}, block_bytes)) {
      const bool is_ll = choice.protocol == Protocol::ll;
      const std::uint32_t local_slot_bytes = is_ll ? layout.ll_slot_bytes() : layout.slot_bytes;
      // The largest size of the class has the most rounds, and so the longest messages.
      const Pipeline pipeline = choice.pipeline(2 * block_bytes - 1, choice.simulator->stages());
      for (Rank rank = 0; rank < graph.size(); ++rank) {
        for (const Schedule& part : planner.parts(choice, rank)) {
          const std::vector<NetworkSlots> shared = share_network_slots(graph, layout, part, choice.depth);
          expect_slots_to_be_apart(part, shared, layout);
          for (std::size_t peer = 0; peer < part.peers.size(); ++peer) {
            const std::uint32_t remote_slot_bytes =
                layout.tile_bytes > 0 ? shared[peer].slot_bytes : layout.network_slot_bytes;
            ASSERT_LE(longest_message(part, peer, pipeline) * choice.max_grain_bytes * (is_ll ? 2 : 1),
                      graph.host_of(rank) == graph.host_of(part.peers[peer]) ? local_slot_bytes : remote_slot_bytes)
                << choice.algorithm->name;
          }
        }
      }
    }
  }
}

TEST(Planner, FitsLlMessagesWithTheirFlagsAcrossHosts) {
  const PlannerOptions only_ll{.shape = Shape{1, 1 << 20, Protocol::ll, INT32_MAX}};
  std::mt19937 random{1};
  for (const RankGraph& graph : {RankGraph::replicate(Fabric{1}, 2), random_cluster(random, 37, 4)}) {
    const Engine engine = Engine::gpu(304, std::max(graph.most_local_ranks() - 1, 1));
    EXPECT_EQ(Planner(graph, engine, only_ll).choices({}, 1 << 28).front().protocol, Protocol::ll);
    expect_every_message_to_fit(graph, engine, only_ll);
  }
}

TEST(Planner, FitsEveryRanksMessagesWhenItSamplesHosts) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random{seed};
    const RankGraph graph = random_cluster(random, 37, 4);
    expect_every_message_to_fit(graph, Engine::cpu(graph.most_local_ranks() - 1, graph.size()));
  }
}

TEST(Planner, FitsTheMessagesOfShortPipelinesAndOfParts) {
  for (const std::uint64_t block_bytes : {1 << 16, 1 << 20, 1 << 26}) {
    expect_every_message_to_fit(RankGraph::replicate(Fabric{2}, 41), Engine::gpu(304, 1), {}, block_bytes);
  }
}

TEST(Planner, FitsTheMessagesOfFansOnHostsThatItDoesNotSample) {
  for (const std::uint64_t block_bytes : {1 << 18, 1 << 24}) {
    expect_every_message_to_fit(graph_of("mi300x", 11), Engine::gpu(304, 7), {{&fan_algorithm}}, block_bytes);
  }
}

TEST(Planner, ServesManyHostsOfVeryDifferentSizes) {
  const std::array kinds{std::make_shared<const Fabric>(1), std::make_shared<const Fabric>(8)};
  std::vector<RankGraph::Host> hosts(18);
  Rank rank = 0;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    hosts[host].fabric = kinds[host % 2];
    for (int local_rank = 0; local_rank < hosts[host].fabric->local_ranks(); ++local_rank)
      hosts[host].ranks.push_back(rank++);
  }
  expect_every_message_to_fit(RankGraph{hosts}, Engine::gpu(304, 7));
}

TEST(Fabric, FallsBackOnPcieAndRefusesLinksThatDoNotExist) {
  const topology::Topology machine = topology::preset("mi250x").value();
  const std::array pair{0, 1};
  const Fabric cut{machine, pair, std::array{DeadLink{0, 1}}};
  EXPECT_THAT(cut.resources()[cut.route(0, 1).resources[0]].name, HasSubstr("PCIe"));
  EXPECT_THAT(refusal_of([&] { return Fabric{machine, pair, std::array{DeadLink{0, 3}}}; }),
              HasSubstr("no direct xGMI link"));
  EXPECT_THAT(refusal_of([] { return parse_dead_links("0-1,2"); }), HasSubstr("'2' is not a link"));
}

TEST(TransferRoutes, ComeNearTheRelayPlanOnUnevenLinksAndStayDirectOnAMesh) {
  const auto links_reached = [](const char* preset) {
    const RankGraph graph = graph_of(preset);
    const Fabric& fabric = graph.fabric_of(0);
    Forests forests;
    constexpr std::uint32_t channels = 8;
    const TransferRoutes routes{fabric, forests, channels};
    std::vector<double> blocks(fabric.resources().size());
    for (int way = 0; way < 64 * int{channels}; ++way) {
      const int from = way % 8;
      const int to = way / 8 % 8;
      const int holder = routes.holder(from, to, way / 64);
      for (const auto& [a, b] : {std::pair{from, holder}, {holder, to}}) {
        for (const int resource : a != b ? fabric.route(a, b).resources : std::vector<int>{}) {
          blocks[resource] += 1.0 / channels;
        }
      }
    }
    double time = 0;
    for (std::size_t i = 0; i < blocks.size(); ++i) time = std::max(time, blocks[i] / fabric.resources()[i].gb_per_s);
    return 7 / time / fabric.link_gb_per_s();
  };
  EXPECT_DOUBLE_EQ(links_reached("mi300x"), 7);
  EXPECT_GT(links_reached("mi250x"), 2.2) << "shortest routes reach 1.75 links, and the bound is 2.63";
}

TEST(Planner, PaysLittleForOrderOnAMeshAndCountsCompressedBytes) {
  Planner planner = planner_for("mi300x");
  for (const Collective collective : {Collective::all_reduce, Collective::reduce_scatter, Collective::reduce}) {
    EXPECT_LT(planner.choices({collective, 0, true}, 64 << 20)[0].time_us,
              1.1 * planner.choices({collective}, 64 << 20)[0].time_us);
  }
  const double plain = planner.choices({}, 256 << 20)[0].time_us;
  EXPECT_NEAR(plain / planner.choices({.compression = Compression::mxfp8, .element_bytes = 2}, 256 << 20)[0].time_us,
              64 / 33.0, 0.15);
}

std::uint32_t widest_message(const Schedule& schedule) {
  std::uint32_t widest = 0;
  for (std::size_t peer = 0; peer < schedule.peers.size(); ++peer)
    widest = std::max(widest, schedule.widest_message(peer));
  return widest;
}

void expect_that_one_rank_stands_for_all(const Algorithm& algorithm, const Problem& problem) {
  SCOPED_TRACE(text("{} by {} on {} ranks", name_of(problem.request.collective), algorithm.name, problem.graph.size()));
  const std::vector<Schedule> schedules = build_all(algorithm, problem);
  for (const Schedule& schedule : schedules) EXPECT_EQ(widest_message(schedule), widest_message(schedules[0]));
  const Simulator all{problem.graph, schedules};
  const Simulator first{problem.graph, std::span{schedules}.first(1)};
  const Costs costs = Engine::cpu(1, 1).costs.interpreter;
  for (const std::uint64_t bytes : {8, 1 << 20}) {
    const Pipeline pipeline = make_pipeline(bytes, all.grains(), all.stages(), 1, 1024, 2);
    ASSERT_EQ(first.stages(), all.stages());
    EXPECT_EQ(first.time_us(costs, pipeline), all.time_us(costs, pipeline));
  }
}

TEST(Algorithms, ThatClaimSymmetryCostTheSameOnEveryRankInSharedMemory) {
  for (const int ranks : {2, 3, 4, 5, 6, 7, 8, 13, 16, 33}) {
    const RankGraph graph = RankGraph::replicate(Fabric{ranks});
    Forests forests;
    for (std::size_t index = 0; index < collective_names.size(); ++index) {
      const auto collective = static_cast<Collective>(index);
      const Problem problem{graph, {collective, 0, reduces(collective)}, forests};
      for (const Algorithm* algorithm : algorithms()) {
        if (algorithm->obstacle(problem).empty() && algorithm->is_symmetric(problem)) {
          expect_that_one_rank_stands_for_all(*algorithm, problem);
        }
      }
    }
  }
}

TEST(Planner, BuildsTwoSchedulesOfAnAllToAllForAnyNumberOfRanksInSharedMemory) {
  static int built = 0;
  Algorithm counted = direct_algorithm;
  counted.build = [](const Problem& problem, Rank rank) {
    ++built;
    return direct_algorithm.build(problem, rank);
  };
  for (const int ranks : {4, 256}) {
    built = 0;
    Planner{RankGraph::replicate(Fabric{ranks}), Engine::cpu(ranks - 1, ranks - 1), {{&counted}}}.plan(
        {Collective::all_to_all}, 1024, 3);
    EXPECT_EQ(built, 2);
  }
}

TEST(Planner, ChoosesAsUsualAfterACancellationAtAnyPoint) {
  const auto outcome_of = [](Planner& planner) {
    std::vector<std::pair<std::string_view, double>> times;
    for (const Choice& choice : planner.choices({Collective::all_to_all}, 1 << 20)) {
      times.emplace_back(choice.algorithm->name, choice.time_us);
    }
    return times;
  };
  Planner undisturbed = planner_for("mi250x");
  int checks = 0;
  const auto usual = [&] {
    const os::Cancellation counting{[&] { return ++checks < 0; }};
    return outcome_of(undisturbed);
  }();
  ASSERT_GT(checks, 8);
  for (int allowed = 0; allowed < checks; allowed += 1 + allowed / 4) {
    Planner planner = planner_for("mi250x");
    int left = allowed;
    const auto cancelled = [&] {
      const os::Cancellation cancellation{[&] { return left-- == 0; }};
      outcome_of(planner);
    };
    EXPECT_THAT(error_of(ErrorCode::invalid_usage, cancelled), HasSubstr("aborted"));
    EXPECT_EQ(outcome_of(planner), usual) << "after " << allowed << " checks";
  }
}

}  // namespace
}  // namespace weft::test
