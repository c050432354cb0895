#include <algorithm>
#include <latch>
#include <random>
#include <thread>

#include "support/errors.h"
#include "support/ranks.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<std::int32_t>;

constexpr DataType int32 = DataType::int32;

/// The parameter says whether each rank has a host of its own.
class Tags : public ::testing::TestWithParam<bool> {
 protected:
  static Job job(int ranks) {
    return {.ranks = ranks, .hosts = GetParam() ? std::string{"abcd"}.substr(0, ranks) : ""};
  }
};

TEST_P(Tags, ChooseAmongMessagesInAnyOrder) {
  constexpr std::array<std::size_t, 6> counts{0, 1, 12, 13, 5000, 1'500'000};
  constexpr int messages = 2 * counts.size();
  job(2).run([&](Communicator& rank) {
    std::mt19937 random(rank.rank());
    for (int round = 0; round < 6; ++round) {
      std::vector<Numbers> sent;
      std::vector<Request> requests(messages);
      for (int message = 0; message < messages; ++message) {
        const int tag = message % std::ssize(counts);
        const Numbers& own = sent.emplace_back(counts[tag], 100 * rank.rank() + message);
        rank.send_tagged(own.data(), own.size(), int32, 1 - rank.rank(), tag, {.request = &requests[message]});
      }
      std::vector<int> tags{0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5};
      std::ranges::shuffle(tags, random);
      std::array<int, counts.size()> received{};
      for (const int tag : tags) {
        Numbers other(counts[tag]);
        rank.receive_tagged(other.data(), other.size(), int32, 1 - rank.rank(), tag);
        const int message = tag + std::ssize(counts) * received[tag]++;
        EXPECT_TRUE(other == Numbers(counts[tag], 100 * (1 - rank.rank()) + message)) << "tag " << tag;
      }
      for (const Request& request : requests) request.wait();
    }
    std::this_thread::sleep_for(300ms);  // the monitors compare the ranks' calls meanwhile
    rank.barrier();
  });
}

TEST_P(Tags, AReceiveFromAnyRankNamesTheSenderAndOutlastsThoseThatLeave) {
  std::latch has_started{1};
  job(4).run([&](Communicator& rank) {
    Numbers numbers(30'000, rank.rank());
    if (rank.rank() != 0) {
      if (rank.rank() > 1) has_started.wait();
      if (rank.rank() == 3) std::this_thread::sleep_for(400ms);
      return rank.send_tagged(numbers.data(), numbers.size(), int32, 0, 7);
    }
    std::vector<int> senders(3, -1);
    for (int& sender : senders) {
      rank.receive_tagged(numbers.data(), numbers.size(), int32, Communicator::any_rank, 7, &sender);
      EXPECT_TRUE(numbers == Numbers(30'000, sender));
      if (&sender == senders.data()) has_started.count_down();
    }
    std::ranges::sort(senders);
    EXPECT_EQ(senders, (std::vector{1, 2, 3}));
    const std::string failure = eventual_failure(rank, ErrorCode::remote, [&] {
      rank.receive_tagged(numbers.data(), numbers.size(), int32, Communicator::any_rank, 7);
    });
    EXPECT_THAT(failure, ::testing::HasSubstr("has exited or closed its communicator"));
  });
}

TEST_P(Tags, SizesThatDifferAreNamed) {
  job(2).run([&](Communicator& rank) {
    Numbers numbers(4);
    const std::string failure = eventual_failure(rank, ErrorCode::invalid_usage, [&] {
      rank.rank() == 0 ? rank.send_tagged(numbers.data(), 4, int32, 1, 9)
                       : rank.receive_tagged(numbers.data(), 3, int32, 0, 9);
    });
    EXPECT_THAT(failure, ::testing::ContainsRegex("tag 9: rank 0 .* sends 16 bytes, but rank 1 .* receives 12"));
  });
}

INSTANTIATE_TEST_SUITE_P(InSharedMemoryAndOverTcp, Tags, ::testing::Bool());

TEST(TaggedCalls, AreRefusedOnTheGpuAndWithinOneRank) {
  Job{.memory = Memory::device}.run([](Communicator& rank) {
    Buffer buffer{rank, 4};
    std::int32_t number = 0;
    const auto refusal = [&](const auto& call) { return eventual_failure(rank, ErrorCode::invalid_argument, call); };
    EXPECT_THAT(refusal([&] { rank.send_tagged(buffer.data(), 1, int32, 1 - rank.rank(), 0); }),
                ::testing::HasSubstr("Only the CPU has tags"));
    EXPECT_THAT(refusal([&] { rank.receive_tagged(&number, 1, int32, rank.rank(), 0); }),
                ::testing::HasSubstr("two different ranks"));
    EXPECT_THAT(refusal([&] { rank.send_tagged(&number, 1, int32, Communicator::any_rank, 0); }),
                ::testing::HasSubstr("the peer is -1"));
  });
}

TEST(Timeouts, ANewOneAppliesToACallThatIsUnderWay) {
  std::latch has_failed{1};
  Job{}.run([&](Communicator& rank) {
    if (rank.rank() == 1) return has_failed.wait();
    Request request;
    rank.barrier({.request = &request});
    rank.set_timeout(0.25);
    EXPECT_THAT(eventual_failure(rank, ErrorCode::remote, [&] { request.wait(); }),
                ::testing::ContainsRegex("has waited 0.25 s.* for rank 1"));
    has_failed.count_down();
  });
}

}  // namespace
}  // namespace weft::test
