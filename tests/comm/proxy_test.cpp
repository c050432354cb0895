// GPUs on different hosts, whose network messages take turns in one rank's staging.

#include <barrier>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "gpu/fifo_layout.h"
#include "gpu/proxy/staging.h"
#include "gpu/proxy/thread.h"
#include "plan/planner.h"
#include "support/errors.h"
#include "support/ranks.h"
#include "topology/presets.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using plan::Collective;

Job on_own_hosts(int ranks) {
  std::string hosts(ranks, 'A');
  std::iota(hosts.begin(), hosts.end(), 'A');
  return {.ranks = ranks, .memory = Memory::device, .hosts = hosts};
}

std::vector<std::byte> message_of(std::size_t bytes, int from, int to) {
  std::vector<std::byte> message(bytes);
  for (std::size_t i = 0; i < bytes; i += 61) message[i] = static_cast<std::byte>(i / 61 + from * 31UL + to);
  return message;
}

TEST(Staging, AndTheFifosOfAHostFitInto254MiBAtAnyScale) {
  for (const char* name : {"mi100", "mi210", "mi250x", "mi250x-hive8", "mi300a", "mi300x", "mi300x-cpx", "mi355x"}) {
    const topology::Topology machine = topology::preset(name).value();
    std::vector<int> gpus(machine.gpus.size());
    std::iota(gpus.begin(), gpus.end(), 0);
    for (const int most_channels : {1, 4, 64}) {
      const plan::BufferLayout layout =
          plan::Engine::gpu(machine.gpus[0].compute_units, machine.gpu_count() - 1, most_channels)
              .with_network()
              .layout;
      plan::Forests forests;
      const plan::TransferRoutes routes{{machine, gpus}, forests, layout.transfer_channels};
      const std::size_t fifo_bytes = gpu::FifoLayout(layout, machine.gpu_count(), routes).bytes();
      const std::uint32_t room = gpu::Staging::RelaySlots::room(layout, fifo_bytes);
      SCOPED_TRACE(text("{} with {} channels", name, most_channels));
      for (const bool is_relay : {false, true}) {
        const gpu::Staging::Sizes staging{layout, 100'000, is_relay};
        const std::size_t held = is_relay ? room * gpu::Staging::RelaySlots::bytes_for_each(layout) : 0;
        EXPECT_LE(fifo_bytes + staging.in_bytes + staging.out_bytes + held, 254 << 20);
      }
      // A relay has a sender from each other rail. On MI300X, each can send to two peers at once.
      EXPECT_GE(room, (machine.nics.size() - 1) * (std::string_view{name} == "mi300x" ? 2 : 1));
    }
  }
}

std::vector<std::vector<int>> relays_on(const char* preset, const std::vector<int>& gpus,
                                        const std::vector<std::uint32_t>& rails) {
  return plan::choose_rail_relays({topology::preset(preset).value(), gpus}, rails);
}

TEST(RailRelays, AreTheNearestGpuOfEachOtherRail) {
  // The GCDs of a package share a NIC. Links join 0 to 2, and 1 to 3.
  EXPECT_THAT(relays_on("mi250x", {0, 1, 2, 3}, {1, 1, 2, 2}),
              ElementsAre(ElementsAre(2), ElementsAre(3), ElementsAre(0), ElementsAre(1)));
}

TEST(RailRelays, ShareTheSendersOfTheirRail) {
  EXPECT_THAT(relays_on("mi300x", {0, 1, 2, 3}, {1, 1, 2, 2}),
              ElementsAre(ElementsAre(2), ElementsAre(3), ElementsAre(0), ElementsAre(1)));
}

TEST(RailRelays, AreNotReachedOverPcie) {
  EXPECT_THAT(relays_on("mi210", {0, 1, 4}, {1, 2, 4}), ElementsAre(ElementsAre(1), ElementsAre(0), IsEmpty()));
}

/// Rank 0 and more peers than the staging has slots for. They share GPUs, where one's copy could wait behind another's
/// kernel, so all prepare their buffers first, and check them last.
class ManyPeers : public ::testing::Test {
 protected:
  static constexpr int ranks = 27;
  static constexpr std::size_t bytes = 1000;
  /// Sends to a peer, or receives from it.
  using Transfer = std::function<void(bool sends, int peer)>;

  void run(const std::function<void(Communicator&, const Transfer&)>& exchange) {
    ASSERT_LT(gpu::Staging::Sizes({}, ranks).senders, ranks - 1);
    on_own_hosts(ranks).run([&](Communicator& rank) {
      const auto stream = hip::create_stream(hipsim());
      std::map<int, Buffer> out;
      std::map<int, Buffer> in;
      for (int peer = rank.rank() == 0 ? 1 : 0; peer < (rank.rank() == 0 ? ranks : 1); ++peer) {
        out.try_emplace(peer, rank, bytes).first->second.write(message_of(bytes, rank.rank(), peer));
        in.try_emplace(peer, rank, bytes);
      }
      in_step_.arrive_and_wait();
      exchange(rank, [&](bool sends, int peer) {
        sends ? rank.send(out.at(peer).data(), bytes, DataType::uint8, peer, {.stream = stream.get()})
              : rank.receive(in.at(peer).data(), bytes, DataType::uint8, peer, {.stream = stream.get()});
      });
      rank.finish();
      in_step_.arrive_and_wait();
      for (auto& [peer, buffer] : in) EXPECT_TRUE(are_equal(buffer.read(), message_of(bytes, peer, rank.rank())));
    });
  }

  std::barrier<> in_step_{ranks};
};

TEST_F(ManyPeers, MayEachAnswerOnlyAfterTheyHaveHeardFromAGroup) {
  run([](Communicator& rank, const Transfer& transfer) {
    if (rank.rank() != 0) {
      for (const bool sends : {false, true}) transfer(sends, 0);
      return;
    }
    group_start();
    for (int peer = 1; peer < ranks; ++peer) {
      for (const bool sends : {true, false}) transfer(sends, peer);
    }
    group_end();
  });
}

TEST_F(ManyPeers, MayAllBeSentToBeforeAnyReceives) {
  run([&](Communicator& rank, const Transfer& transfer) {
    for (const bool sends : {true, false}) {
      for (int peer = 0; peer < ranks; ++peer) {
        if ((peer == 0) != (rank.rank() == 0)) transfer(sends, peer);
      }
      rank.finish();
      in_step_.arrive_and_wait();
    }
  });
}

TEST(Staging, LeavesItsMessagesWithAPeerThatCallsOnlyAfterItHasClosed) {
  constexpr std::size_t bytes = 5000;
  std::barrier closed{2};
  on_own_hosts(2).run([&](Communicator& rank) {
    Exercise{}.run_and_check(rank);
    Buffer buffer{rank, bytes};
    buffer.write(message_of(bytes, rank.rank(), 1));
    if (rank.rank() == 1) closed.arrive_and_wait();
    Exercise{.request = {Collective::broadcast, 0}}.run_and_check(rank);
    transfer(rank, {{rank.rank() == 0, 1 - rank.rank(), buffer.data(), 0, bytes, DataType::uint8}});
    EXPECT_TRUE(are_equal(buffer.read(), message_of(bytes, 0, 1)));
    if (rank.rank() == 0) {
      std::ignore = Communicator{std::move(rank)};
      closed.arrive_and_wait();
      return;
    }
    EXPECT_THAT(error_of(ErrorCode::remote, [&] { Exercise{}.run_and_check(rank); }), HasSubstr("rank 0 ("));
  });
}

TEST(Staging, KeepsASendUntilItIsReceivedWhileOtherCallsPass) {
  constexpr std::size_t bytes = 5000;
  on_own_hosts(3).run([&](Communicator& rank) {
    Buffer buffer{rank, bytes};
    if (rank.rank() == 0) {
      buffer.write(message_of(bytes, 0, 1));
      transfer(rank, {{true, 1, buffer.data(), 0, bytes, DataType::uint8}});
    }
    Exercise{.count = 20'000}.run_and_check(rank);
    if (rank.rank() == 0) buffer.write(message_of(bytes, 0, 2));
    if (rank.rank() != 1)
      transfer(rank, {{rank.rank() == 0, 2 - rank.rank(), buffer.data(), 0, bytes, DataType::uint8}});
    Exercise{.request = {Collective::all_to_all}}.run_and_check(rank);
    if (rank.rank() == 1) transfer(rank, {{false, 0, buffer.data(), 0, bytes, DataType::uint8}});
    EXPECT_TRUE(rank.rank() == 0 || are_equal(buffer.read(), message_of(bytes, 0, rank.rank())));
  });
}

TEST(Staging, LetsRanksCloseWithSendsThatNobodyReceives) {
  std::barrier sent{2};
  const auto start = std::chrono::steady_clock::now();
  on_own_hosts(2).run([&](Communicator& rank) {
    Buffer buffer{rank, 100};
    buffer.write(message_of(100, 0, 0));
    transfer(rank, {{true, 1 - rank.rank(), buffer.data(), 0, 100, DataType::uint8}});
    sent.arrive_and_wait();
  });
  EXPECT_LT(std::chrono::steady_clock::now() - start, 1min) << "a closing rank waits half an hour for a receiver";
}

TEST(Staging, CarriesAnAllToAllInParts) {
  constexpr int ranks = 6;
  plan::Planner planner{plan::RankGraph::replicate(plan::Fabric{1}, ranks), plan::Engine::gpu(12, 1)};
  std::size_t count = 16;
  while (planner.choices({Collective::all_to_all}, count * 4).front().variant.part_bits == 0) {
    ASSERT_LT(count *= 2, 1 << 20) << "no size is planned in parts";
  }
  on_own_hosts(ranks).run([&](Communicator& rank) {
    for (const std::size_t each : {count + 1, std::size_t{1}, count + 2}) {
      Exercise{.request = {Collective::all_to_all}, .count = each}.run_and_check(rank);
    }
  });
}

int threads_named(std::string_view name) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
    std::string found;
    if (std::ifstream{task.path() / "comm"} >> found && found == name) ++count;
  }
  return count;
}

TEST(ProxyThread, ServesAllCommunicatorsOfAGpu) {
  std::barrier counted{2};
  on_own_hosts(2).run([&](Communicator& rank) {
    Communicator second = rank.split(0, 0).value();
    {
      Communicator third = rank.split(0, 0).value();
      for (Communicator* each : {&rank, &second, &third}) Exercise{}.run_and_check(*each);
      EXPECT_EQ(threads_named("weft-proxy"), 2);
      counted.arrive_and_wait();
    }
    Exercise{}.run_and_check(second);
  });
}

TEST(ProxyThread, TakesNoPauseBetweenReplaysIfItHasACpu) {
  EXPECT_EQ(gpu::pause_after(5s, true), 0s);
  EXPECT_EQ(gpu::pause_after(10ms, false), 200us);
  EXPECT_EQ(gpu::pause_after(1h, true), 1ms);
}

}  // namespace
}  // namespace weft::test
