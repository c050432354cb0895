// What only shows when ranks are processes.

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "os/memory_map.h"
#include "support/errors.h"
#include "support/ranks.h"

namespace weft::test {
namespace {

using plan::Collective;

/// Runs each rank in a child process, and returns how each ended. The test's own process starts no thread.
std::vector<int> run_processes(const Job& job, const std::function<void(comm::Rank&)>& body) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  const os::Descriptor reader{ends[0]};
  const os::Descriptor writer{ends[1]};
  std::vector<pid_t> children;
  for (int rank = 0; rank < job.ranks; ++rank) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    alarm(100);
    try {
      UniqueId id = rank == 0 ? comm::create_unique_id(job.settings_of(0)) : UniqueId{};
      for (int other = 1; rank == 0 && other < job.ranks; ++other) {
        EXPECT_EQ(write(writer.get(), &id, sizeof id), sizeof id);
      }
      EXPECT_TRUE(rank == 0 || read(reader.get(), &id, sizeof id) == sizeof id);
      body(*job.join(id, rank));
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::fflush(stdout);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  std::vector<int> statuses;
  for (const pid_t child : children) waitpid(child, &statuses.emplace_back(), 0);
  return statuses;
}

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages >> pages;
  return pages * static_cast<std::size_t>(getpagesize());
}

TEST(Processes, ShareGpuMemoryThroughIpc) {
  EXPECT_THAT(run_processes({.ranks = 3, .memory = Memory::device},
                            [](comm::Rank& rank) { Exercise{.count = 300'001}.run_and_check(rank); }),
              ElementsAre(0, 0, 0));
}

TEST(Processes, CopyOnceOrFallBackTogetherWhenOneIsInPlace) {
  for (const auto policy : {host::SingleCopy::Policy::always, host::SingleCopy::Policy::where_faster}) {
    const Job job{.ranks = 3, .adjust = [&](int, comm::Settings& settings) { settings.single_copy = policy; }};
    const auto body = [](comm::Rank& rank) {
      for (int call = 0; call < 18; ++call) {
        const Collective collective = call % 2 == 0 ? Collective::all_to_all : Collective::all_gather;
        Exercise{.request = {collective}, .count = 40'001U + call, .in_place = call % 3 == 0 && rank.rank() == 1}
            .run_and_check(rank);
      }
    };
    EXPECT_THAT(run_processes(job, body), ElementsAre(0, 0, 0));
  }
}

TEST(Processes, NameARankThatWasKilled) {
  for (const Memory memory : {Memory::host, Memory::device}) {
    const auto body = [](comm::Rank& rank) {
      Exercise{}.run_and_check(rank);
      if (rank.rank() == 2) raise(SIGKILL);
      EXPECT_THAT(error_of(ErrorCode::remote, [&] { Exercise{}.run_and_check(rank); }),
                  ::testing::ContainsRegex("rank 2 .* has exited"));
    };
    EXPECT_THAT(run_processes({.ranks = 3, .memory = memory}, body), ElementsAre(0, 0, SIGKILL));
  }
}

TEST(Processes, AreRightPast4GiB) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "it takes too long under the sanitizer";
#endif
  if (sysconf(_SC_PHYS_PAGES) * getpagesize() < std::int64_t{16} << 30) GTEST_SKIP() << "it needs 16 GiB of memory";
  const auto body = [](comm::Rank& rank) {
    std::vector<std::uint8_t> data((std::size_t{1} << 32) + 4099, static_cast<std::uint8_t>(1 + rank.rank()));
    data.back() = 50;
    rank.run({{}, data.data(), data.data(), data.size(), DataType::uint8, ReduceOp::sum});
    EXPECT_EQ(data.back(), 100);
    EXPECT_EQ(data.front(), 3);
    EXPECT_EQ(std::memcmp(data.data(), &data[1], data.size() - 2), 0) << "not all are equal";
  };
  EXPECT_THAT(run_processes({}, body), ElementsAre(0, 0));
}

TEST(Processes, NeedLessThan16MiBEachWhateverTheMessage) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer's own memory would be counted";
#endif
  const auto body = [](comm::Rank& rank) {
    std::vector<float> data(16 << 20, 1);
    const std::size_t before = resident_bytes();
    rank.run({{}, data.data(), data.data(), data.size(), DataType::float32, ReduceOp::sum});
    rank.run({{Collective::all_to_all}, data.data(), data.data(), data.size() / 8, DataType::float32});
    EXPECT_EQ(data.back(), 8);
    EXPECT_LT(resident_bytes() - before, 12 << 20);
  };
  EXPECT_THAT(run_processes({.ranks = 8}, body), ::testing::Each(0));
}

}  // namespace
}  // namespace weft::test
