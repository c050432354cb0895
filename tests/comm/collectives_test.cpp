#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "plan/transfers.h"
#include "support/errors.h"
#include "support/ranks.h"
#include "topology/presets.h"

namespace weft::test {
namespace {

using plan::Collective;

constexpr int type_count = 14;

class Collectives : public ::testing::TestWithParam<Memory> {};

TEST_P(Collectives, AreRightForEveryTypeAndOperation) {
  for (const char* algorithm : {"direct", "ring"}) {
    Job{.ranks = 3, .memory = GetParam(), .algorithms = algorithm}.run([](comm::Rank& rank) {
      for (int type = 0; type < type_count; ++type) {
        for (int op = 0; op < 5; ++op) {
          Exercise{{},
                   4200U + type,
                   static_cast<DataType>(type),
                   static_cast<ReduceOp>(op),
                   op % 2 == 0,
                   static_cast<std::size_t>(op)}
              .run_and_check(rank);
        }
      }
    });
  }
}

TEST_P(Collectives, AreRightForEveryAlgorithmOnUnevenLinks) {
  for (const char* algorithm : {"one-shot", "two-shot", "direct", "ring", "tree", "packed,relay"}) {
    Job{.ranks = 8, .memory = GetParam(), .topology = "mi250x", .algorithms = algorithm}.run([](comm::Rank& rank) {
      for (const std::size_t count : {1, 20'002}) run_every_collective(rank, count);
    });
  }
}

TEST_P(Collectives, AreRightOnPartitionsAcrossHivesAndAroundDeadLinks) {
  const auto body = [](comm::Rank& rank) { run_every_collective(rank, 9001); };
  Job{.ranks = 7, .memory = GetParam(), .topology = "mi300x-dpx", .algorithms = "packed,relay"}.run(body);
  Job{.ranks = 8, .memory = GetParam(), .topology = "mi210", .algorithms = "packed,relay"}.run(body);
  Job{.ranks = 5,
      .memory = GetParam(),
      .topology = "mi300x",
      .adjust = [](int, comm::Settings& settings) { settings.dead_links = {{0, 1}, {1, 2}}; }}
      .run([&](comm::Rank& rank) {
        body(rank);
        run_every_collective(rank, 1);
        EXPECT_EQ(rank.bytes_sent()[1] > 0, rank.rank() > 2) << "rank " << rank.rank();
      });
}

TEST_P(Collectives, SurviveRandomSequencesOfCalls) {
  for (const int ranks : {1, 2, 3, 5}) {
    Job{.ranks = ranks, .memory = GetParam()}.run([](comm::Rank& rank) {
      std::mt19937 shared{static_cast<unsigned>(rank.size())};
      std::mt19937 own{100U + rank.rank()};
      for (int call = 0; call < 60; ++call) {
        const auto collective = static_cast<Collective>(shared() % plan::collective_names.size());
        const plan::Request request{collective,
                                    plan::has_root(collective) ? static_cast<int>(shared() % rank.size()) : 0};
        const std::size_t most = std::size_t{2} << shared() % 17;
        Exercise{request,
                 shared() % most,
                 static_cast<DataType>(shared() % type_count),
                 static_cast<ReduceOp>(shared() % 5),
                 own() % 2 == 0,
                 own() % 17}
            .run_and_check(rank);
      }
    });
  }
}

TEST_P(Collectives, StreamMessagesLargerThanTheWindows) {
  Job{.memory = GetParam()}.run([](comm::Rank& rank) {
    Exercise{.request = {Collective::all_reduce}, .count = 2'200'003, .misalignment = 4}.run_and_check(rank);
    Exercise{.request = {Collective::all_to_all}, .count = 1'100'001, .misalignment = 1}.run_and_check(rank);
  });
}

TEST_P(Collectives, AverageDoesNotOverflowWhereTheSumWould) {
  Job{.ranks = 5, .memory = GetParam(), .algorithms = "ring"}.run([](comm::Rank& rank) {
    const std::vector<std::byte> values(4096, std::byte{0x78});  // 36608 in fp16, whose largest value is 65504
    Buffer buffer{rank, values.size()};
    buffer.write(values);
    rank.run({{}, buffer.data(), buffer.data(), 2048, DataType::float16, ReduceOp::average, nullptr});
    EXPECT_EQ(buffer.read(), values);
  });
}

TEST_P(Collectives, SendOnEachLinkWhatThePlanSays) {
  const std::array gpus{0, 1, 2, 3, 4, 5, 6, 7};
  plan::Planner planner{plan::RankGraph::replicate({topology::preset("mi250x").value(), gpus}),
                        plan::Engine::gpu(110, 7),
                        {plan::parse_algorithms("packed,relay")}};
  for (const Collective collective : {Collective::all_reduce, Collective::all_to_all, Collective::all_gather}) {
    const plan::Choice choice = planner.choices({collective}, 1 << 20).front();
    const std::size_t block_bytes = std::size_t{choice.simulator->grains()} * 2048;
    std::array<std::array<std::uint64_t, 8>, 8> planned{};
    plan::for_each_transfer(planner.schedules({collective}, choice), choice.pipeline(block_bytes, 1),
                            [&](const plan::Transfer& move) {
                              if (move.from.rank != move.to.rank) planned[move.from.rank][move.to.rank] += move.bytes;
                            });
    Job{.ranks = 8, .memory = GetParam(), .topology = "mi250x", .algorithms = "packed,relay"}.run(
        [&](comm::Rank& rank) {
          Exercise{.request = {collective}, .count = block_bytes / 4}.run_and_check(rank);
          const std::vector<std::uint64_t> sent = rank.bytes_sent();
          // The last round is padded to whole grains.
          for (int peer = 0; peer < 8; ++peer) {
            const auto wanted = static_cast<double>(planned[rank.rank()][peer]);
            EXPECT_NEAR(static_cast<double>(sent[peer]), wanted, 0.02 * wanted) << rank.rank() << " to " << peer;
          }
        });
  }
}

INSTANTIATE_TEST_SUITE_P(OnBothExecutors, Collectives, ::testing::Values(Memory::host, Memory::device), executor_name);

TEST(Executors, AgreeBitForBitOnArbitraryBits) {
  const auto results_on = [](Memory memory) {
    std::array<std::vector<std::vector<std::byte>>, 3> results;
    Job{.ranks = 3, .memory = memory, .algorithms = "two-shot"}.run([&](comm::Rank& rank) {
      std::mt19937 random{7U + rank.rank()};
      std::vector<std::byte> bits(16'392);
      Buffer buffer{rank, bits.size()};
      for (int variant = 0; variant < type_count * 5; ++variant) {
        const auto type = static_cast<DataType>(variant / 5);
        std::ranges::generate(bits, [&] { return static_cast<std::byte>(random()); });
        buffer.write(bits);
        rank.run({{},
                  buffer.data(),
                  buffer.data(),
                  bits.size() / size_of(type),
                  type,
                  static_cast<ReduceOp>(variant % 5),
                  nullptr});
        results[rank.rank()].push_back(buffer.read());
      }
    });
    EXPECT_TRUE(results[0] == results[1] && results[0] == results[2]) << "ranks got different bits";
    return results[0];
  };
  const auto cpu = results_on(Memory::host);
  const auto gpu = results_on(Memory::device);
  ASSERT_EQ(cpu.size(), type_count * 5);
  ASSERT_EQ(gpu.size(), cpu.size());
  for (std::size_t variant = 0; variant < cpu.size(); ++variant) {
    EXPECT_TRUE(cpu[variant] == gpu[variant]) << "type " << variant / 5 << ", op " << variant % 5;
  }
}

TEST(GpuCalls, ReturnBeforePeersArriveAndKeepTheirOrderAcrossStreams) {
  std::atomic<bool> first_rank_is_through{false};
  Job{.memory = Memory::device}.run([&](comm::Rank& rank) {
    const std::array streams{hip::create_stream(hipsim()), hip::create_stream(hipsim())};
    std::vector<std::byte> values(4096, std::byte{1});
    Buffer buffer{rank, values.size()};
    buffer.write(values);
    if (rank.rank() == 1) first_rank_is_through.wait(false);
    for (int call = 0; call < 6; ++call) {
      rank.run(
          {{}, buffer.data(), buffer.data(), values.size(), DataType::uint8, ReduceOp::sum, streams[call % 2].get()});
    }
    first_rank_is_through = true;
    first_rank_is_through.notify_all();
    hipsim().stream_synchronize(streams[1].get());
    EXPECT_EQ(buffer.read(), std::vector<std::byte>(values.size(), std::byte{64}));
  });
}

TEST(GpuCalls, MakeProgressWithOneResidentBlockAndRandomDelays) {
  setenv("HIPSIM_RESIDENT_BLOCKS", "1", 1);
  setenv("HIPSIM_JITTER_US", "200", 1);
  Job{.ranks = 4, .memory = Memory::device, .algorithms = "ring"}.run(
      [](comm::Rank& rank) { run_every_collective(rank, 70'001); });
  unsetenv("HIPSIM_RESIDENT_BLOCKS");
  unsetenv("HIPSIM_JITTER_US");
}

TEST(GpuCalls, FindTheirGpusInATopologyFileByPciAddress) {
  // libhipsim's device d is at bus 0x80 + d. The file lists them in another order, as the chain 0 - 2 - 1.
  const std::string file = ::testing::TempDir() + text("weft-chain-{}.json", getpid());
  std::ofstream{file} << R"({"version": 1, "gpus": [{"pci": "82:00.0"}, {"pci": "80:00.0"}, {"pci": "81:00.0"}],
    "xgmi": [{"from": 0, "to": 1}, {"from": 1, "to": 0}, {"from": 0, "to": 2}, {"from": 2, "to": 0}]})";
  Job{3, Memory::device, "", "packed", [&](int, comm::Settings& settings) { settings.topology_file = file; }}.run(
      [](comm::Rank& rank) {
        Exercise{}.run_and_check(rank);
        EXPECT_EQ(rank.bytes_sent()[0] > 0, rank.rank() == 2);
      });
  std::filesystem::remove(file);
}

TEST(GpuCalls, LeavePlainHostMemoryToTheCpu) {
  Job{.memory = Memory::device}.run([](comm::Rank& rank) {
    int value = 20 + 2 * rank.rank();
    rank.run({{}, &value, &value, 1, DataType::int32, ReduceOp::sum, nullptr});
    EXPECT_EQ(value, 42);
    Buffer on_gpu{rank, 4};
    EXPECT_THAT(refusal_of([&] { rank.run({{}, &value, on_gpu.data(), 1, DataType::int32, ReduceOp::sum, nullptr}); }),
                HasSubstr("can reach the output but not the input"));
  });
}

}  // namespace
}  // namespace weft::test
