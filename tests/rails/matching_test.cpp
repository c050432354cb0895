// The numbering of rails on clusters too large to start, and each pair's choice among them.

#include <gmock/gmock.h>

#include <map>

#include "transport/net/rail_choice.h"
#include "transport/net/rail_matching.h"

namespace weft::test {
namespace {

using namespace transport;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// For each host, the network that each of its ports is plugged into. A negative one reaches nothing.
using Cabling = std::vector<std::vector<int>>;

struct Matched {
  std::vector<std::vector<int>> numbers;  ///< by host
  std::vector<std::pair<int, int>> faults;
  int rounds = 0;
  int most_ends_for_a_rank = 0;
};

/// Host h has rank h. A port's position is its index, unless `positions` has some for its host.
Matched match(const Cabling& cabling, const std::map<int, std::vector<int>>& positions = {}) {
  std::vector<RailMatching::Site> sites;
  for (int host = 0; host < std::ssize(cabling); ++host) {
    sites.push_back({{}, {host}});
    for (int port = 0; port < std::ssize(cabling[host]); ++port) {
      const int position = positions.contains(host) ? positions.at(host)[port] : port;
      sites.back().ports.push_back({text("nic{}", port), std::to_string(position)});
    }
  }
  RailMatching matching{sites};
  Matched matched{std::vector<std::vector<int>>(cabling.size())};
  for (; !matching.probes().empty(); ++matched.rounds) {
    std::vector<std::array<ProbeReport, 2>> outcomes;
    std::vector<int> ends(cabling.size());
    for (const auto& [one, other] : matching.probes()) {
      const int network = cabling[one.rank][one.port];
      const bool passes = network >= 0 && network == cabling[other.rank][other.port];
      const ProbeReport report{passes ? ProbeReport::State::passed : ProbeReport::State::failed};
      outcomes.push_back({report, report});
      matched.most_ends_for_a_rank = std::max({matched.most_ends_for_a_rank, ++ends[one.rank], ++ends[other.rank]});
    }
    matching.conclude(outcomes);
  }
  const auto host_of = [&](int site) { return matching.sites()[site].ranks[0]; };
  for (int site = 0; site < std::ssize(sites); ++site) matched.numbers[host_of(site)] = matching.numbers_of(site);
  for (const RailMatching::Fault& fault : matching.faults())
    matched.faults.emplace_back(host_of(fault.site), fault.port);
  return matched;
}

const std::vector<int> eight_rails{0, 1, 2, 3, 4, 5, 6, 7};

TEST(Matching, ProbesAHealthyClusterOnceWithTwoEndsForEachPort) {
  const Matched matched = match(Cabling(128, eight_rails));
  EXPECT_EQ(matched.numbers, Cabling(128, eight_rails));
  EXPECT_EQ(matched.rounds, 1);
  EXPECT_EQ(matched.most_ends_for_a_rank, 16);
  EXPECT_THAT(matched.faults, IsEmpty());
}

TEST(Matching, BlamesOnlyTheBadPortsThoughTheyCutTheRingApart) {
  Cabling cabling(128, eight_rails);
  for (const int host : {5, 7, 60, 100}) cabling[host][3] = -1;
  const Matched matched = match(cabling);
  EXPECT_EQ(matched.numbers, cabling);
  EXPECT_EQ(matched.rounds, 2);
  EXPECT_THAT(matched.faults, ElementsAre(std::pair{5, 3}, std::pair{7, 3}, std::pair{60, 3}, std::pair{100, 3}));
}

TEST(Matching, FollowsTheCablesOfAMiswiredHost) {
  Cabling cabling(16, eight_rails);
  cabling[9] = {0, 6, 2, 3, 4, 5, 7, 1};
  const Matched matched = match(cabling);
  EXPECT_EQ(matched.numbers, cabling);
  EXPECT_THAT(matched.faults, IsEmpty());
}

TEST(Matching, KeepsPositionsOnARoutedFabricWhereAHostLacksANic) {
  const Matched matched = match({{0, 0, 0, 0}, {0, 0, 0}, {0, 0, 0, 0}}, {{1, {0, 2, 3}}});
  EXPECT_EQ(matched.numbers, (Cabling{{0, 1, 2, 3}, {0, 2, 3}, {0, 1, 2, 3}}));
}

TEST(Matching, GoesByOrderOnAHostThatIsBuiltDifferently) {
  const Matched matched = match({{0, 1, 2, 3}, {0, 1, 2, 3}}, {{1, {3, 14, 15, 16}}});
  EXPECT_EQ(matched.numbers, (Cabling{{0, 1, 2, 3}, {0, 1, 2, 3}}));
  EXPECT_EQ(matched.rounds, 1);
}

TEST(Matching, GivesIslandsNumbersOfTheirOwn) {
  EXPECT_EQ(match({{0}, {0}, {0}, {1}, {1}}).numbers, (Cabling{{0}, {0}, {0}, {1}, {1}}));
}

TEST(Matching, BoundsARanksWorkWhenAPortWorksNowhere) {
  const Cabling cabling(1024, {-1, 1});
  const Matched matched = match(cabling);
  EXPECT_EQ(matched.numbers, cabling);
  EXPECT_LE(matched.most_ends_for_a_rank, 64);
}

std::vector<ChosenRail> between(std::uint32_t lower_near, std::uint32_t higher_near, std::uint32_t higher_usable) {
  return choose_rails({.usable_rails = 0b1111, .near_rails = lower_near},
                      {.usable_rails = higher_usable, .near_rails = higher_near});
}

TEST(RailChoice, PrefersRailsNearBothRanksThenNearEither) {
  EXPECT_THAT(between(0b0111, 0b1110, 0b1111), ElementsAre(ChosenRail{1, false}, ChosenRail{2, false}));
  EXPECT_THAT(between(0b0011, 0b1100, 0b1111), ElementsAre(ChosenRail{0, false}, ChosenRail{1, false}));
  EXPECT_THAT(between(0b0001, 0b1100, 0b1110), ElementsAre(ChosenRail{2, false}, ChosenRail{3, false}));
  EXPECT_THAT(between(0b0001, 0, 0), IsEmpty());
}

TEST(RailChoice, SendsOnTheReceiversRailWhereTheSenderHasARelayForIt) {
  using enum ChosenRail::Sender;
  const auto with_relays = [](std::uint32_t of_lower, std::uint32_t of_higher, std::uint32_t higher_near = 0b0100) {
    return choose_rails({.usable_rails = 0b1111, .near_rails = 0b0001, .relay_rails = of_lower},
                        {.usable_rails = 0b1111, .near_rails = higher_near, .relay_rails = of_higher});
  };
  EXPECT_THAT(with_relays(0b1110, 0b1011), ElementsAre(ChosenRail{0, false, higher}, ChosenRail{2, false, lower}));
  EXPECT_THAT(with_relays(0b1010, 0b1011), ElementsAre(ChosenRail{0, false}, ChosenRail{1, true}));
  EXPECT_THAT(with_relays(0b1110, 0b1010, 0b0101), ElementsAre(ChosenRail{0, false}, ChosenRail{1, true}));
}

TEST(RailChoice, GivesALoneRailTheNextSharedOneAsItsStandby) {
  EXPECT_THAT(between(0b0010, 0b0010, 0b1011), ElementsAre(ChosenRail{1, false}, ChosenRail{3, true}));
  EXPECT_THAT(between(0b1000, 0b1000, 0b1110), ElementsAre(ChosenRail{3, false}, ChosenRail{1, true}));
  EXPECT_THAT(between(0b1000, 0b1000, 0b1000), ElementsAre(ChosenRail{3, false}));
}

}  // namespace
}  // namespace weft::test
