// Connections over rails, without communicators, where a test decides what happens when. All ranks share host a's NICs.

#include "rails/cluster.h"
#include "support/networks.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using transport::NetworkOptions;

using Connections = Cluster;

TEST_F(Connections, WaitForWhatAFailoverSendsAgainWhileTheyClose) {
  constexpr std::uint32_t bytes = 100'000;
  install({{.device = "failing"}, {.device = "slow", .network = 1}});
  Networks ranks{2, {.rdma = NetworkOptions::Rdma::required}};
  ranks.open(0, 1);
  ranks.open(1, 0);
  ranks.send(0, 1, 1);
  ASSERT_TRUE(ranks.receives(1, 0, 0, 1));

  // Half of the message arrives and is confirmed. The other half then takes the slow rail too.
  mock_verbs::set_congested('a', "failing", true);
  ranks.send(0, 1, bytes);
  const std::jthread closing{[&] { ranks.destroy(0); }};
  std::this_thread::sleep_for(100ms);
  mock_verbs::set_congested('a', "slow", true);
  mock_verbs::take_down('a', "failing");
  std::this_thread::sleep_for(200ms);
  mock_verbs::set_congested('a', "slow", false);
  EXPECT_TRUE(ranks.receives(1, 0, 1, bytes));
}

TEST_F(Connections, ShareOneFlushForWhatHasArrivedFromAllPeers) {
  std::array<std::byte, 64> page{};
  install({{.device = "nic"}});
  Networks ranks{4,
                 {.rdma = NetworkOptions::Rdma::required,
                  .gpu_page = std::make_shared<transport::Region>(transport::Region{page.data(), page.size()})}};
  for (const int peer : {1, 2, 3}) {
    ranks.open(0, peer, true);
    ranks.open(peer, 0);
    ranks.send(peer, 0, 100);
    ASSERT_TRUE(ranks.receives(0, peer, 0, 100));
  }
  const std::uint64_t before = counts_of('a', "nic").reads;
  EXPECT_EQ(before, 3) << "no flush covers what arrives after it";
  {
    const std::scoped_lock lock{ranks.at(0).mutex()};
    for (const int peer : {1, 2, 3}) ranks.send(peer, 0, 100);
  }
  for (const int peer : {1, 2, 3}) EXPECT_TRUE(ranks.receives(0, peer, 1, 100));
  EXPECT_EQ(counts_of('a', "nic").reads - before, 1);
}

}  // namespace
}  // namespace weft::test
