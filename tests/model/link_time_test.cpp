#include "model/link_time.h"

#include <gtest/gtest.h>

#include <functional>

namespace weft::model {
namespace {

/// Its links carry 1,000 bytes in a microsecond.
wave::timing::Machine machine_with(int gpus, const std::function<bool(int, int)>& is_linked) {
  wave::timing::Machine machine{{}, Matrix(gpus, std::vector<double>(gpus)), {}};
  for (int from = 0; from < gpus; ++from) {
    for (int to = 0; to < gpus; ++to) machine.link_gb_per_s[from][to] = from != to && is_linked(from, to) ? 1 : 0;
  }
  return machine;
}

wave::timing::Machine mesh_of(int gpus) {
  return machine_with(gpus, [](int, int) { return true; });
}

Matrix all_pairs(int ranks, double bytes) {
  return {static_cast<std::size_t>(ranks), std::vector<double>(ranks, bytes)};
}

TEST(LinkTime, OnAMeshIsThatOfTheBusiestPair) {
  EXPECT_EQ(least_link_us(mesh_of(8), {5, 0, 2}, {{9000, 1000, 0}, {0, 0, 3000}, {2000, 0, 0}}), 3);
}

TEST(LinkTime, SpreadsADeadLinksBytesOverTheRanksOthers) {
  wave::timing::Machine machine = mesh_of(8);
  machine.dead_links = {{0, 1}};
  // GPU 0 sends three shares over two links.
  EXPECT_NEAR(least_link_us(machine, {0, 1, 2, 3}, all_pairs(4, 1000)), 1.5, 1e-4);
  EXPECT_NEAR(least_link_us(machine, {0, 1, 2, 3, 4, 5, 6, 7}, all_pairs(8, 1000)), 7.0 / 6, 1e-4);
}

TEST(LinkTime, UsesBothWaysRoundARing) {
  const auto ring =
      machine_with(8, [](int from, int to) { return (from - to + 8) % 8 == 1 || (to - from + 8) % 8 == 1; });
  // Sixteen shares cross from one half to the other, over two links.
  EXPECT_NEAR(least_link_us(ring, {0, 1, 2, 3, 4, 5, 6, 7}, all_pairs(8, 1000)), 8, 1e-4);
  EXPECT_NEAR(least_link_us(ring, {0, 3}, {{0, 6000}, {0, 0}}), 3, 1e-4);
}

}  // namespace
}  // namespace weft::model
