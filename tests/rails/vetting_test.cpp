// Which rails a job keeps at start-up, and what it says of the others.

#include "bootstrap/rail_verdicts.h"
#include "rails/cluster.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class Vetting : public Cluster {
 protected:
  /// The warnings of a job whose start-up must end within 2 s.
  static std::vector<std::string> warnings_of_prompt(const Job& job) {
    const Clock::time_point start = Clock::now();
    return warnings_of(job, [&](Communicator& rank) {
      EXPECT_LT((Clock::now() - start) / 1ms, 2000);
      exercise(rank);
    });
  }
};

TEST_F(Vetting, KeepsHealthyRailsWithoutAWord) {
  install(on_each("ab", {{.device = "good0"}, {.device = "good1", .network = 1}}));
  EXPECT_THAT(warnings_of_prompt(job("aabb")), IsEmpty());
  for (const char* device : {"good0", "good1"}) EXPECT_GT(bytes_sent_by('b', device), some_data) << device;
}

TEST_F(Vetting, LeavesOutPortsThatAreUpButUnreachable) {
  std::vector<Port> ports =
      on_each("ab", {{.device = "cut0"}, {.device = "cut1"}, {.device = "cut2"}, {.device = "cut3"}});
  ports[4].network = ports[5].network = ports[7].network = 1;
  install(ports);
  EXPECT_THAT(warnings_of_prompt(job("ab")),
              ElementsAre(AllOf(HasSubstr("rails cut0:1, cut1:1, cut3:1 are left out"), HasSubstr("no traffic passes"),
                                HasSubstr("NCCL_IB_HCA"))));
  EXPECT_GT(bytes_sent_by('a', "cut2"), payload_bytes);
}

TEST_F(Vetting, WaitsForNeighboursThatDoNotAnswerAllAtOnce) {
  install(on_each("ab", {{.device = "arp0", .resolves = false},
                         {.device = "arp1", .resolves = false},
                         {.device = "arp2", .resolves = false},
                         {.device = "arp3"}}));
  EXPECT_THAT(warnings_of_prompt(job("ab")), ElementsAre(HasSubstr("rails arp0:1, arp1:1, arp2:1 are left out")));
  EXPECT_GT(bytes_sent_by('a', "arp3"), payload_bytes);
}

TEST_F(Vetting, CostsTheOtherHostsNothingWhenOneHasABadPort) {
  std::vector<Port> ports = on_each("abcd", {{.device = "lone0"}, {.device = "lone1"}});
  ports[2].network = 1;
  install(ports);
  EXPECT_THAT(warnings_of_prompt(job("abcd")), ElementsAre(HasSubstr("rail lone0:1 is left out on rank 1")));
  for (const char host : {'a', 'c', 'd'}) EXPECT_GT(bytes_sent_by(host, "lone0"), some_data) << host;
  EXPECT_GT(bytes_sent_by('b', "lone1"), payload_bytes);
}

TEST_F(Vetting, LeavesOutAPortThatLacksTheGid) {
  install(on_each("ab", {{.device = "gid0", .has_ip_address = false}, {.device = "gid1"}}));
  EXPECT_THAT(warnings_of_prompt(job("aabb", {{"NCCL_IB_GID_INDEX", "3"}})),
              ElementsAre(AllOf(HasSubstr("rail gid0:1 is left out"), HasSubstr("no GID at index 3"))));
  EXPECT_GT(bytes_sent_by('a', "gid1"), payload_bytes);
}

TEST_F(Vetting, PassesOverAPortThatIsDown) {
  std::vector<Port> ports = on_each("ab", {{.device = "down0"}, {.device = "down1"}});
  ports[0].is_up = false;
  install(ports);
  EXPECT_THAT(warnings_of_prompt(job("ab")), IsEmpty());
  EXPECT_GT(bytes_sent_by('a', "down1"), payload_bytes);
}

TEST_F(Vetting, LeavesOutAPortThatCannotRegisterGpuMemory) {
  install(on_each("ab", {{.device = "front0", .has_peer_memory = false}, {.device = "back0"}}));
  EXPECT_THAT(warnings_of(job("ab", {{"WEFT_STRICT", "1"}}, Memory::device)),
              ElementsAre(AllOf(HasSubstr("rail front0:1 is left out"), HasSubstr("GPUDirect"))));
  EXPECT_LT(bytes_sent_by('a', "front0"), some_data);
  EXPECT_GT(bytes_sent_by('a', "back0"), payload_bytes);
}

TEST_F(Vetting, KeepsTheRailsForStagedDataIfNoneCanRegisterGpuMemory) {
  install(on_each("ab", {{.device = "staged0", .has_peer_memory = false}}));
  EXPECT_THAT(warnings_of(job("ab", {}, Memory::device)),
              ::testing::Each(AllOf(HasSubstr("staged in host memory"), HasSubstr("staged0"))));
  EXPECT_GT(bytes_sent_by('a', "staged0"), payload_bytes);
}

TEST_F(Vetting, KeepsThemTooIfOnlyAFewCan) {
  install(on_each("ab", {{.device = "many0", .has_peer_memory = false},
                         {.device = "many1", .has_peer_memory = false},
                         {.device = "rare0"}}));
  EXPECT_THAT(warnings_of(job("ab", {}, Memory::device)), ::testing::Each(HasSubstr("staged in host memory")));
  EXPECT_GT(bytes_sent_by('a', "many0"), some_data);
}

TEST_F(Vetting, FallsBackToTcpOnEfa) {
  install(on_each("ab", {{.device = "efa0", .link = Link::efa}, {.device = "efa1", .link = Link::efa}}));
  EXPECT_THAT(warnings_of_prompt(job("ab")),
              ElementsAre(AllOf(HasSubstr("rails efa0:1, efa1:1 are left out"), HasSubstr("aws-ofi-nccl"))));
}

// A process warns only once of all plug-ins that do not load or start, so only the first of those is checked for it.
TEST_F(Vetting, FallsBackToVerbsFromAPluginThatDoesNotStartLoadOrListen) {
  for (const auto& [name, cause] : {std::pair{"cannot_start", "init failed"}, std::pair{"absent", ""},
                                    std::pair{"cannot_listen", "listen failed"}}) {
    install(on_each("ab", {{.device = name}}));
    const auto warnings = warnings_of(job("ab", {{"NCCL_NET_PLUGIN", text("{}/lib{}.so", BROKEN_PLUGINS, name)}}));
    if (*cause != '\0') {
      EXPECT_THAT(warnings, ElementsAre(HasSubstr(cause)));
    }
    EXPECT_GT(bytes_sent_by('a', name), payload_bytes) << name;
  }
}

TEST_F(Vetting, FailsWithTheCauseIfVerbsAreRequiredAndNoRailWorks) {
  install(on_each("ab", {{.device = "needed0", .link = Link::efa}}));
  const Job required = job("ab", {{"WEFT_TRANSPORT", "verbs"}});
  required.run_threads([&](const UniqueId& id, int rank) {
    try {
      static_cast<void>(required.join(id, rank));
      ADD_FAILURE() << "rank " << rank << " started";
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("no rail works: needed0:1 has no reliable connections"));
    }
  });
}

TEST_F(Vetting, UsesTcpToAHostWithoutNics) {
  install(on_each("ab", {{.device = "some0"}}));
  EXPECT_THAT(warnings_of_prompt(job("abc")), IsEmpty());
  EXPECT_GT(bytes_sent_by('a', "some0"), some_data);
}

TEST_F(Vetting, PairsPortsByPositionWhateverTheirNames) {
  install({{.host = 'a', .device = "named0", .pci_bus = 10, .network = 0},
           {.host = 'a', .device = "named1", .pci_bus = 20, .network = 1},
           {.host = 'b', .device = "named0", .pci_bus = 20, .network = 1},
           {.host = 'b', .device = "named1", .pci_bus = 10, .network = 0}});
  EXPECT_THAT(warnings_of_prompt(job("ab")), IsEmpty());
  for (const char* device : {"named0", "named1"}) EXPECT_GT(bytes_sent_by('b', device), some_data) << device;
}

TEST_F(Vetting, PairsPortsByReachabilityWhereCablesAreCrossed) {
  std::vector<Port> ports =
      on_each("ab", {{.device = "crossed0", .pci_bus = 10}, {.device = "crossed1", .pci_bus = 20}});
  ports[1].network = ports[2].network = 1;
  install(ports);
  EXPECT_THAT(warnings_of_prompt(job("ab")), IsEmpty());
  for (const char* device : {"crossed0", "crossed1"}) EXPECT_GT(bytes_sent_by('b', device), some_data) << device;
}

TEST_F(Vetting, IsNotRepeatedForASplit) {
  install({{.host = 'a', .device = "once0"},
           {.host = 'a', .device = "once1", .network = 1},
           {.host = 'b', .device = "once0"},
           {.host = 'b', .device = "once1", .network = 2}});
  const auto queue_pairs = [] { return counts_of('a', "once1").bytes_by_sender.size(); };
  const auto warnings = warnings_of(job("ab"), [&](Communicator& rank) {
    const std::size_t before = queue_pairs();
    EXPECT_GT(before, 0);
    Communicator child = rank.split(0, -rank.rank()).value();
    exercise(child);
    EXPECT_EQ(queue_pairs(), before);
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("rail once1:1 is left out")));
  EXPECT_GT(bytes_sent_by('a', "once0"), payload_bytes);
}

TEST(RecalledVerdicts, AreOfOneVettingThoughTheRanksRecallThemInDifferentOrders) {
  const std::vector<std::vector<std::uint64_t>> vettings{{9, 7, 8}, {8, 7}};
  using bootstrap::RailVerdict;
  EXPECT_EQ(bootstrap::shared_verdict({{9}, {7}, {8}}, vettings).value_or(RailVerdict{}).vetting, 7);
  EXPECT_EQ(bootstrap::shared_verdict({{8}, {7}}, vettings).value_or(RailVerdict{}).vetting, 7);
  EXPECT_FALSE(bootstrap::shared_verdict({{8}}, {{9}, {8}}));
}

}  // namespace
}  // namespace weft::test
