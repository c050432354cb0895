#include "transport/contention.h"

#include <gtest/gtest.h>

#include <thread>

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using transport::Contention;

constexpr auto slice = 3ms;
constexpr Contention::Clock::time_point start{1h};

TEST(Contention, BesideABusyTaskLosesFewSlicesAndEndsSoonAfterIt) {
  Contention contention;
  auto now = start;
  Contention::Clock::duration lost{};
  for (; now < start + 10s; now += 100us) {
    if (contention.is_contended(now)) continue;
    lost += slice;
    contention.note_wait(slice, now += slice);
  }
  EXPECT_LT(lost, 200ms);
  EXPECT_FALSE(contention.is_contended(now + 300ms));
}

TEST(Contention, IsNotFoundInSlicesThatAreLostFarApart) {
  Contention contention;
  auto now = start;
  for (int wait = 0; wait < 1000; ++wait) {
    const std::chrono::microseconds yield = wait % 20 == 0 ? slice : 50us;
    contention.note_wait(yield, now += yield);
    ASSERT_FALSE(contention.is_contended(now)) << "after wait " << wait;
  }
}

cpu_set_t allowed_cpus() {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

cpu_set_t this_cpu() {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  return cpus;
}

TEST(MovingAway, ChangesTheCpuAndKeepsTheAffinity) {
  const cpu_set_t before = allowed_cpus();
  if (CPU_COUNT(&before) < 2) GTEST_SKIP() << "there is only one CPU";
  // The kernel is free to move the thread back at any moment.
  int moves = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const cpu_set_t taken = this_cpu();
    ASSERT_TRUE(transport::move_away_from(taken));
    moves += CPU_ISSET(sched_getcpu(), &taken) ? 0 : 1;
  }
  EXPECT_GT(moves, 5);
  const cpu_set_t after = allowed_cpus();
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

TEST(MovingAway, LeavesAPinnedThreadWhereItIs) {
  const std::jthread pinned{[] {
    const cpu_set_t own = this_cpu();
    ASSERT_EQ(sched_setaffinity(0, sizeof own, &own), 0);
    EXPECT_FALSE(transport::move_away_from(own));
    const cpu_set_t after = allowed_cpus();
    EXPECT_TRUE(CPU_EQUAL(&own, &after));
  }};
}

}  // namespace
}  // namespace weft::test
