// Ranks that take each other to be on different hosts, and so talk TCP over loopback.

#include <sys/socket.h>

#include <barrier>
#include <latch>
#include <random>
#include <thread>

#include "support/errors.h"
#include "support/evidence.h"
#include "transport/listener.h"

namespace weft::test {
namespace {

using plan::Collective;

/// `hosts` has a letter for each rank.
Job on_hosts(const std::string& hosts, Memory memory, std::string topology = {}, std::string algorithms = {}) {
  return {static_cast<int>(hosts.size()), memory, std::move(topology), std::move(algorithms), {}, hosts};
}

class Hosts : public ::testing::TestWithParam<Memory> {};

TEST_P(Hosts, AreRightForEveryAlgorithmWithUnequalRanksInAnyOrder) {
  for (const char* algorithm : {"one-shot", "direct", "ring", "tree", "packed,relay"}) {
    on_hosts("abacab", GetParam(), "mi250x", algorithm).run([](Communicator& rank) {
      for (const std::size_t count : {1, 12'002}) run_every_collective(rank, count);
    });
  }
}

TEST_P(Hosts, FanBlocksOutOverOtherRails) {
  constexpr std::size_t count = 3001;
  const Job job = on_hosts("aaaabbbbccccdddd", GetParam(), "mi300x", "fan");
  // The ranks share GPUs, where one's kernel or copy could wait behind another's kernel.
  const Variable queues{"HIPSIM_HW_QUEUES", "0"};
  std::barrier in_step{job.ranks};
  const auto run = [&](Communicator& rank, const Exercise& exercise) {
    const auto stream = GetParam() == Memory::device ? hip::create_stream(hipsim()) : nullptr;
    exercise.run_and_check(rank, [&](CollectiveCall call) {
      call.stream = stream.get();
      in_step.arrive_and_wait();
      issue(rank, call);
      rank.finish();
      in_step.arrive_and_wait();
    });
  };
  job.run([&](Communicator& rank) {
    for (const Collective collective : {Collective::all_gather, Collective::reduce_scatter, Collective::all_reduce}) {
      run(rank, {.request = {collective}, .count = 1});
      run(rank, {.request = {collective}, .count = count, .in_place = true});
    }
    run(rank, {.request = {Collective::reduce_scatter}, .type = DataType::float32, .op = ReduceOp::average});
  });
  const ByteCounts sent =
      bytes_sent_by(job, [&](Communicator& rank) { run(rank, {.request = {Collective::all_gather}, .count = count}); });
  // Each rail carries the blocks of two ranks: rail 0 to the next two hosts in a chain, and rail 1 to the third.
  const auto blocks = [&](int from, int to) { return (sent[from][to] + count * 2) / (count * 4); };
  EXPECT_EQ(blocks(0, 4), 4);
  EXPECT_EQ(blocks(1, 5), 0);
  EXPECT_EQ(blocks(1, 13), 2);
}

TEST_P(Hosts, StreamMessagesLargerThanTheFifos) {
  on_hosts("ab", GetParam()).run([](Communicator& rank) {
    for (const std::size_t count : {700'001, 700'002}) run_every_collective(rank, count);
  });
}

TEST_P(Hosts, SendEachOtherNoMoreThanTheyMust) {
  constexpr std::size_t count = 1 << 18;
  // Each way, an AllReduce needs one block, and an AllToAll one for each pair of ranks.
  for (const auto& [collective, least_blocks] : {std::pair{Collective::all_reduce, 2}, {Collective::all_to_all, 32}}) {
    const Exercise call{.request = {collective}, .count = collective == Collective::all_reduce ? count : count / 8};
    const ByteCounts sent = bytes_sent_by(on_hosts("aaaabbbb", GetParam(), "mi300x"),
                                          [&](Communicator& rank) { call.run_and_check(rank); });
    std::uint64_t crossed = 0;
    for (int rank = 0; rank < 8; ++rank) {
      for (int peer = 0; peer < 8; ++peer) crossed += peer / 4 != rank / 4 ? sent[rank][peer] : 0;
    }
    EXPECT_NEAR(static_cast<double>(crossed) / static_cast<double>(call.count * 4) / least_blocks, 1.01, 0.011);
  }
}

TEST_P(Hosts, GetWhatARankSentJustBeforeItLeft) {
  for (const int root : {0, 1}) {
    on_hosts("ab", GetParam()).run([&](Communicator& rank) {
      if (rank.rank() != root) std::this_thread::sleep_for(std::chrono::milliseconds{200});
      Exercise{.request = {Collective::broadcast, root}}.run_and_check(rank);
    });
  }
}

TEST_P(Hosts, NameARankThatLeftWhetherOrNotItWasConnected) {
  for (const int leaver : {0, 1}) {
    for (const bool connected : {false, true}) {
      on_hosts("ab", GetParam()).run([&](Communicator& rank) {
        if (connected) Exercise{}.run_and_check(rank);
        if (rank.rank() == leaver) return;
        EXPECT_THAT(error_of(ErrorCode::remote, [&] { Exercise{}.run_and_check(rank); }),
                    HasSubstr(text("rank {} (", leaver)));
      });
    }
  }
}

TEST_P(Hosts, AllHearOfAMismatch) {
  std::latch heard{4};
  on_hosts("abcd", GetParam(), "", "ring").run([&](Communicator& rank) {
    const Exercise call{.op = rank.rank() == 0 ? ReduceOp::max : ReduceOp::sum};
    EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { call.run_and_check(rank); }), HasSubstr("disagree"));
    heard.arrive_and_wait();
  });
}

INSTANTIATE_TEST_SUITE_P(OnBothBackends, Hosts, ::testing::Values(Memory::host, Memory::device), backend_name);

TEST(Tcp, WorksOverIpv6WithManyStreams) {
  const auto interfaces = transport::list_interfaces();
  if (std::ranges::none_of(interfaces, [](const auto& interface) {
        return interface.loopback && interface.address.family() == AF_INET6;
      })) {
    GTEST_SKIP() << "loopback has no IPv6 address";
  }
  const Variables settings{{"WEFT_TRANSPORT", "tcp"}, {"NCCL_SOCKET_FAMILY", "AF_INET6"}, {"WEFT_TCP_STREAMS", "5"}};
  Job{.ranks = 3, .settings = settings}.run([](Communicator& rank) { run_every_collective(rank, 200'001); });
}

TEST(Transport, ThatCannotBeHadIsRefusedAtStartUp) {
  const Job job{.settings = {{"WEFT_TRANSPORT", "shm"}}, .hosts = "ab"};
  job.run_threads([&](const UniqueId& id, int rank) {
    EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { return job.join(id, rank); }),
                HasSubstr("cannot share memory"));
  });
}

TEST(CommId, LetsInOnlyRanksThatKnowTheSecret) {
  const auto loopback = transport::choose_interface(transport::list_interfaces(), "=lo", AF_INET).address;
  const std::string address = transport::Listener{loopback, {}}.address().str();
  const auto with_secret = [&](const char* secret) {
    return Job{.settings = {{"NCCL_COMM_ID", address}, {"WEFT_SECRET", secret}}};
  };
  for (int communicator = 0; communicator < 2; ++communicator) {
    with_secret("right").run_threads([&](const UniqueId&, int rank) {
      if (rank == 1) {
        EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { return with_secret("wrong").join({}, rank); }),
                    HasSubstr("WEFT_SECRET"));
      }
      Communicator own = with_secret("right").join({}, rank);
      Exercise{}.run_and_check(own);
    });
  }
}

}  // namespace
}  // namespace weft::test
