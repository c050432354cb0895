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

}  // namespace
}  // namespace weft::test
