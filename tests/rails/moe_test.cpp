// Expert dispatch and combine between hosts.

#include <barrier>

#include "moe/round.h"
#include "rails/cluster.h"

namespace weft::test {
namespace {

class Experts : public Cluster, public ::testing::WithParamInterface<Memory> {
 protected:
  /// WEFT_STRICT refuses to fall back to TCP.
  static Job job_over(const std::string& device, const std::string& hosts) {
    install(on_each("ab", {{.device = device}}));
    return job(hosts, {{"WEFT_STRICT", "1"}}, GetParam());
  }
  static std::string device_for(const std::string& test) { return test + (GetParam() == Memory::host ? "0" : "1"); }
};
INSTANTIATE_TEST_SUITE_P(, Experts, both_backends(), backend_name);

TEST_P(Experts, GiveTheRightResults) { run_cases(job_over(device_for("experts"), "aab"), mixed_cases(3)); }

// At 50 GB/s, fewer than a million messages a second must have 50 KB each.
TEST_P(Experts, TravelInFewLongMessages) {
  const MoeWorkload workload{.options = {.experts = 256, .top_k = 8, .hidden = 7168, .max_tokens = 128},
                             .tokens = {128, 128},
                             .quantization = Quantization::float8_e4m3,
                             .hosts = {0, 1}};
  struct Sent {
    std::uint64_t messages;  ///< with data
    std::uint64_t requests;  ///< for those, and for their frames, grants, receipts and flushes
    std::uint64_t bytes;
  };
  const std::string device = device_for("messages");
  std::vector<Sent> so_far;
  const auto take_counts = [&]() noexcept {
    const mock_verbs::Counts counts = counts_of('a', device);
    so_far.push_back({counts.writes, counts.requests, bytes_sent_by('a', device)});
  };
  std::barrier counted{2, take_counts};
  job_over(device, "ab").run([&](Communicator& rank) {
    Moe moe{rank, workload.options};
    Round round{rank, moe, {workload, MoeLayout::by_token}};
    const auto count = [&] {
      rank.finish();
      counted.arrive_and_wait();
    };
    moe.dispatch(round.dispatch);  // this one connects
    count();
    moe.dispatch(round.dispatch);
    count();
    moe.combine(round.combine);
    count();
    round.check(Round::both);
  });
  ASSERT_EQ(so_far.size(), 3);
  const perf::TokenCounts crossing = perf::MoeReference{workload, 0, {}}.tokens_to_hosts();
  const std::array payloads{crossing[0][1] * (7168 + 56 * 4), crossing[1][0] * 7168 * 2};
  for (const int call : {0, 1}) {
    const std::string name = call == 0 ? "dispatch" : "combine";
    const auto added = [&](auto count) { return so_far[call + 1].*count - so_far[call].*count; };
    const Sent sent{added(&Sent::messages), added(&Sent::requests), added(&Sent::bytes)};
    RecordProperty(name, text("{} messages with {} bytes, in {} requests", sent.messages, sent.bytes, sent.requests));
    EXPECT_GE(sent.bytes, payloads.at(call)) << name;
    EXPECT_LE(sent.bytes, payloads.at(call) * 102 / 100) << name;
    EXPECT_LE(sent.messages, sent.bytes / 50'000) << name;
  }
}

}  // namespace
}  // namespace weft::test
