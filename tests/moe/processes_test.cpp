// What only shows when ranks are processes.

#include "support/processes.h"

#include <csignal>

#include "moe/round.h"

namespace weft::test {
namespace {

using ::testing::Each;

void run_mixed_cases(Communicator& rank) { run_cases(rank, mixed_cases(rank.size())); }

using Processes = OnBothBackends;
INSTANTIATE_TEST_SUITE_P(, Processes, both_backends(), backend_name);

TEST_P(Processes, ShareTheirMemoryWhileEachSeesOnlyItsOwnGpu) {
  const auto prepare = [](int rank) { setenv("HIP_VISIBLE_DEVICES", std::to_string(rank).c_str(), 1); };
  for (const char* hosts : {"aaa", "aabb"})
    EXPECT_THAT(run_processes(job_on(hosts), run_mixed_cases, prepare), Each(0));
}

TEST(GpuProcesses, GoOnIfOneCannotExportItsMemory) {
  const auto prepare = [](int rank) { setenv("HIPSIM_NO_IPC", rank == 1 ? "1" : "0", 1); };
  EXPECT_THAT(run_processes({.ranks = 3, .memory = Memory::device}, run_mixed_cases, prepare), Each(0));
}

TEST(GpuProcesses, GoOnWithoutUncachedMemory) {
  const auto prepare = [](int) { setenv("HIPSIM_NO_UNCACHED", "1", 1); };
  EXPECT_THAT(run_processes({.memory = Memory::device}, run_mixed_cases, prepare), Each(0));
}

TEST_P(Processes, CarryOnWithANewTableAfterARankIsKilledInACall) {
  for (const char* hosts : {"aaaa", "aabb"}) {
    ProcessLatch all_are_warm{4};  // or the death could fail a slow rank's first round
    const auto body = [&](Communicator& rank) {
      MoeWorkload workload = small_workload(4, 5, Routing::uniform);
      Moe moe{rank, workload.options};
      Round round{rank, moe, {workload}};
      round.run_and_check();
      all_are_warm.arrive_and_wait();
      const auto go_on = [&] {
        moe.dispatch_send(round.dispatch);
        if (rank.rank() == 2) std::raise(SIGKILL);
        moe.dispatch_receive();
        moe.combine(round.combine);
        rank.finish();
      };
      EXPECT_THAT(error_of(ErrorCode::remote, go_on), ::testing::ContainsRegex("rank 2 .* (was killed|has exited)"));
      round.check_guards();

      Communicator rest = rank.shrink_to_survivors();
      EXPECT_THAT(rank.lost_ranks(), ElementsAre(2));
      // The survivors keep their experts, take one of the dead rank's each, and have a slot to spare.
      workload.tokens = {5, 2, 7};
      workload.options.slots = 5;
      workload.table = {0, 1, 2, 6, 7, 3, 4, 5, 7, -1, 9, 10, 11, 8, 0};
      run_cases(rest, {{workload}, {workload, MoeLayout::by_token}});
    };
    EXPECT_THAT(run_processes(job_on(hosts), body), ElementsAre(0, 0, SIGKILL, 0)) << hosts;
  }
}

TEST_P(Processes, RefuseAMoeThatTheyHaveInherited) {
  const auto body = [](Communicator& rank) {
    const MoeCase given{small_workload(2)};
    auto moe = std::make_unique<Moe>(rank, given.workload.options);
    Round round{rank, *moe, given};
    in_a_child([&] {
      EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { moe->dispatch(round.dispatch); }), HasSubstr("fork"));
      moe.reset();
    });
    round.run_and_check();
  };
  EXPECT_THAT(run_processes(job_of(2), body), Each(0));
}

}  // namespace
}  // namespace weft::test
