#include <latch>
#include <thread>

#include "support/errors.h"
#include "support/ranks.h"

namespace weft::test {
namespace {

using plan::Collective;

class Failures : public ::testing::TestWithParam<Memory> {};

TEST_P(Failures, RanksThatDisagreeAllGetAnError) {
  Job{.ranks = 3, .memory = GetParam()}.run([](comm::Rank& rank) {
    const Exercise call{.count = 4, .op = rank.rank() == 2 ? ReduceOp::max : ReduceOp::sum};
    EXPECT_THAT(error_of(ErrorCode::invalid_usage,
                         [&] {
                           Buffer buffer{rank, 16};
                           rank.run({{}, buffer.data(), buffer.data(), call.count, call.type, call.op, nullptr});
                           static_cast<void>(buffer.read());
                           rank.check();
                         }),
                AllOf(HasSubstr("rank 2"), HasSubstr("disagree")));
  });
}

TEST_P(Failures, ARankThatLeavesIsNamed) {
  Job{.ranks = 3, .memory = GetParam()}.run([](comm::Rank& rank) {
    Exercise{}.run_and_check(rank);
    if (rank.rank() == 1) return;
    EXPECT_THAT(error_of(ErrorCode::remote, [&] { Exercise{}.run_and_check(rank); }),
                ::testing::ContainsRegex("rank 1 .* has exited"));
  });
}

TEST_P(Failures, AbortEndsABlockedCall) {
  std::latch ended{1};
  Job{.memory = GetParam()}.run([&](comm::Rank& rank) {
    if (rank.rank() == 1) {
      ended.wait();
      return;
    }
    const std::jthread rescuer{[&] {
      std::this_thread::sleep_for(std::chrono::milliseconds{50});
      rank.abort();
    }};
    EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { Exercise{}.run_and_check(rank); }), HasSubstr("aborted"));
    ended.count_down();
  });
}

INSTANTIATE_TEST_SUITE_P(OnBothExecutors, Failures, ::testing::Values(Memory::host, Memory::device), executor_name);

TEST(Timeout, NamesTheAwaitedRank) {
  std::latch ended{1};
  Job{.adjust = [](int, comm::Settings& settings) { settings.timeout = std::chrono::seconds{1}; }}.run(
      [&](comm::Rank& rank) {
        if (rank.rank() == 0) {
          EXPECT_THAT(error_of(ErrorCode::remote, [&] { Exercise{}.run_and_check(rank); }),
                      AllOf(HasSubstr("for rank 1"), HasSubstr("WEFT_TIMEOUT")));
          ended.count_down();
        }
        ended.wait();
      });
}

TEST(BadArguments, AreNamedAndLeaveTheCommunicatorUsable) {
  Job{}.run([](comm::Rank& rank) {
    std::array<float, 16> data{};
    const auto refusal = [&](const comm::Arguments& arguments) { return refusal_of([&] { rank.run(arguments); }); };
    const auto f32 = DataType::float32;
    const auto sum = ReduceOp::sum;
    EXPECT_THAT(refusal({{}, nullptr, data.data(), 4, f32, sum}), HasSubstr("input buffer is null"));
    EXPECT_THAT(refusal({{}, data.data(), nullptr, 4, f32, sum}), HasSubstr("output buffer is null"));
    EXPECT_THAT(refusal({{}, data.data(), &data[1], 4, f32, sum}), HasSubstr("overlap"));
    EXPECT_THAT(refusal({{}, data.data(), data.data(), 4, DataType{99}, sum}), HasSubstr("unknown data type 99"));
    EXPECT_THAT(refusal({{}, data.data(), data.data(), 4, f32, ReduceOp{-1}}), HasSubstr("unknown operation -1"));
    EXPECT_THAT(refusal({{}, data.data(), data.data(), SIZE_MAX / 2, f32, sum}), HasSubstr("larger than any memory"));
    EXPECT_THAT(refusal({{Collective::broadcast, 2}, data.data(), data.data(), 4, f32}), HasSubstr("the root is 2"));
    rank.run({{}, nullptr, nullptr, 0, f32, sum});
    Exercise{}.run_and_check(rank);
  });
}

TEST(StartUp, FailsOnAllRanksWithTheCause) {
  const Job job{.ranks = 5, .topology = "mi100"};
  job.run_threads([&](const UniqueId& id, int rank) {
    EXPECT_THAT(refusal_of([&] { return job.join(id, rank); }), HasSubstr("has 4 GPUs, but this host has 5 ranks"));
  });
}

TEST(StartUp, RefusesRanksWhoseSettingsDiffer) {
  const Job job{
      .adjust = [](int rank, comm::Settings& settings) { settings.spellings[1] = rank == 0 ? "ring" : "tree"; }};
  job.run_threads([&](const UniqueId& id, int rank) {
    EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { return job.join(id, rank); }),
                HasSubstr("WEFT_ALGO is 'ring' on rank 0"));
  });
}

TEST(StartUp, RefusesARankNumberThatIsTaken) {
  const Job job;
  job.run_threads([&](const UniqueId& id, int) {
    EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { return job.join(id, 1); }),
                HasSubstr("two ranks have joined as rank 1"));
  });
}

TEST(StartUp, NamesTheRanksThatNeverArrive) {
  const Job job{.ranks = 4,
                .adjust = [](int, comm::Settings& settings) { settings.timeout = std::chrono::milliseconds{500}; }};
  job.run_threads([&](const UniqueId& id, int rank) {
    if (rank % 2 == 1) return;
    EXPECT_THAT(error_of(ErrorCode::remote, [&] { return job.join(id, rank); }), HasSubstr("rank 1, 3 never arrived"));
  });
}

TEST(StartUp, WorksForMoreRanksThanOneLevelOfTheTree) {
  Job{.ranks = 21}.run(
      [](comm::Rank& rank) { Exercise{.request = {Collective::all_to_all}, .count = 3}.run_and_check(rank); });
}

}  // namespace
}  // namespace weft::test
