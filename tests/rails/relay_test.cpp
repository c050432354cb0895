// Sends between GPUs in different positions on their hosts. Rank r has GPU r, and the GPU in position p has NIC rdmap.

#include <sys/wait.h>

#include <barrier>
#include <latch>
#include <thread>

#include "os/shared_library.h"
#include "rails/cluster.h"

namespace weft::test {
namespace {

constexpr std::size_t short_bytes = 70'001;
/// More than a send's slots hold.
constexpr std::size_t long_bytes = 600'001;

/// The way that bytes take through the network.
struct Way {
  auto operator<=>(const Way&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Way& way) {
    return out << text("GPU {} over rail {} to GPU {}", way.from_gpu, way.rail, way.to_gpu);
  }

  int from_gpu;
  int rail;
  int to_gpu;
};
using Traffic = std::map<Way, std::uint64_t>;

std::vector<std::byte> message_of(std::size_t bytes, int from, int to, int round = 0) {
  std::vector<std::byte> message(bytes);
  for (std::size_t i = 0; i < bytes; i += 59)
    message[i] = static_cast<std::byte>(i / 59 + from * 31UL + to + round * 7UL);
  return message;
}

/// Sends and receives of one rank, which are checked afterwards.
class Exchange {
 public:
  Exchange(Communicator& rank, std::size_t bytes, const std::vector<int>& to, const std::vector<int>& from)
      : rank_{rank}, bytes_{bytes} {
    for (const int peer : to) out_.try_emplace(peer, rank, bytes);
    for (const int peer : from) in_.try_emplace(peer, rank, bytes);
    fill();
  }

  void fill() {
    ++round_;
    for (auto& [peer, buffer] : out_) buffer.write(message_of(bytes_, rank_.rank(), peer, round_));
  }
  void register_buffers() {
    for (auto* buffers : {&out_, &in_}) {
      for (auto& [peer, buffer] : *buffers) rank_.register_buffer(buffer.data(), bytes_);
    }
  }
  void issue(void* stream = nullptr) {
    group_start();
    for (auto& [peer, buffer] : out_) rank_.send(buffer.data(), bytes_, DataType::uint8, peer, {.stream = stream});
    for (auto& [peer, buffer] : in_) rank_.receive(buffer.data(), bytes_, DataType::uint8, peer, {.stream = stream});
    group_end();
  }
  void check() {
    for (auto& [peer, buffer] : in_) {
      EXPECT_TRUE(are_equal(buffer.read(), message_of(bytes_, peer, rank_.rank(), round_)))
          << "from rank " << peer << " to " << rank_.rank();
    }
  }
  void run() {
    issue();
    rank_.finish();
    check();
  }

 private:
  Communicator& rank_;
  std::size_t bytes_;
  int round_ = 0;
  std::map<int, Buffer> out_;
  std::map<int, Buffer> in_;
};

class Relay : public Cluster {
 protected:
  /// Rails do not reach each other.
  Job cluster(const std::string& hosts, int rails, Variables settings = {}, Port port = {}) {
    hosts_ = hosts;
    hosts_.erase(std::ranges::unique(hosts_).begin(), hosts_.end());
    ports_.clear();
    for (port.network = 0; port.network < rails; ++port.network) {
      port.device = text("rdma{}", port.network);
      ports_.push_back(port);
    }
    install(on_each(hosts_, ports_));
    Job made = job(hosts, std::move(settings), Memory::device);
    made.topology = "mi300x";
    return made;
  }

  [[nodiscard]] Traffic traffic() const {
    Traffic all;
    for (const Port& port : on_each(hosts_, ports_)) {
      for (const auto& [gpus, bytes] : counts_of(port.host, port.device).bytes_between_gpus) {
        all[{gpus.first, port.network, gpus.second}] += bytes;
      }
    }
    return all;
  }

  /// The other ranks make no call.
  static Exchange between(Communicator& rank, int one, int other, std::size_t bytes = long_bytes) {
    std::vector<int> peers;
    if (rank.rank() == one || rank.rank() == other) peers.push_back(one + other - rank.rank());
    return {rank, bytes, peers, peers};
  }

  static Exchange one_way(Communicator& rank, std::size_t bytes, int from, const std::vector<int>& to) {
    return {rank, bytes, rank.rank() == from ? to : std::vector<int>{},
            std::vector(std::ranges::count(to, rank.rank()), from)};
  }

  /// Of ranks 0 and 3 on two hosts of two.
  static Traffic relayed(std::uint64_t bytes) { return {{{1, 1, 3}, bytes}, {{2, 0, 0}, bytes}}; }

 private:
  std::string hosts_;
  std::vector<Port> ports_;
};

TEST_F(Relay, CarriesEachSendFromTheGpuNearTheReceiversRail) {
  cluster("aaabbb", 3, {{"WEFT_STRICT", "1"}}).run([](Communicator& rank) {
    std::vector<int> peers;
    for (int peer = 0; peer < rank.size(); ++peer) {
      if (peer != rank.rank()) peers.push_back(peer);
    }
    Exchange{rank, short_bytes, peers, peers}.run();
  });
  Traffic expected;
  for (int to = 0; to < 6; ++to) expected[{(to + 3) % 6, to % 3, to}] = 3 * short_bytes;
  EXPECT_EQ(traffic(), expected);
}

TEST_F(Relay, NeedsNoCallOfItsRankNorItsCommunicator) {
  std::barrier closed{4};
  cluster("aabb", 2).run([&](Communicator& rank) {
    const bool is_relay = rank.rank() == 1 || rank.rank() == 2;
    if (is_relay) std::ignore = Communicator{std::move(rank)};
    closed.arrive_and_wait();
    if (is_relay) return;
    for (const std::size_t bytes : {std::size_t{1}, long_bytes})
      between(rank, 0, 3, bytes).run();  // NOLINT(bugprone-use-after-move)
  });
  EXPECT_EQ(traffic(), relayed(1 + long_bytes));
}

TEST_F(Relay, CarriesRegisteredBuffersToo) {
  cluster("aabb", 2).run([](Communicator& rank) {
    Exchange exchange = between(rank, 0, 3);
    exchange.register_buffers();
    exchange.run();
  });
  EXPECT_EQ(traffic(), relayed(long_bytes));
}

TEST_F(Relay, CarriesReplaysBeforeAndAfterASuspension) {
  cluster("aabb", 2).run([](Communicator& rank) {
    const auto stream = hip::create_stream(hipsim());
    Exchange exchange = between(rank, 0, 3);
    const auto graph = hip::capture(hipsim(), stream.get(), [&] { exchange.issue(stream.get()); });
    for (int replay = 0; replay < 3; ++replay) {
      exchange.fill();
      hipsim().graph_launch(graph.get(), stream.get());
      hipsim().stream_synchronize(stream.get());
      exchange.check();
      if (replay != 1) continue;
      rank.suspend();
      rank.resume();
    }
  });
  EXPECT_EQ(traffic(), relayed(3 * long_bytes));
}

TEST_F(Relay, IsRegisteredThroughItsOwnersDmabuf) {
  ASSERT_TRUE(os::SharedLibrary::load(MOCK_DMABUF_PATH));
  cluster("aaabbb", 3, {}, {.has_peer_memory = false, .takes_dmabuf = true}).run([](Communicator& rank) {
    between(rank, 0, 4, short_bytes).run();
    between(rank, 2, 4, short_bytes).run();
  });
  EXPECT_EQ(traffic(), (Traffic{{{1, 1, 4}, 2 * short_bytes}, {{3, 0, 0}, short_bytes}, {{5, 2, 2}, short_bytes}}));
}

TEST_F(Relay, IsLeftOutWhereItCannotHelp) {
  for (const Variables& settings : {Variables{{"NCCL_PXN_DISABLE", "1"}}, Variables{{"WEFT_LINK_DOWN", "0-1"}}}) {
    cluster("aaabbb", 3, settings).run([](Communicator& rank) { between(rank, 0, 4, short_bytes).run(); });
    EXPECT_EQ(traffic(), (Traffic{{{0, 0, 4}, short_bytes}, {{4, 0, 0}, short_bytes}})) << settings.begin()->first;
  }
  // No rank of host a is near rail 1.
  cluster("abb", 2).run([](Communicator& rank) { between(rank, 0, 2, short_bytes).run(); });
  EXPECT_EQ(traffic(), (Traffic{{{0, 0, 2}, short_bytes}, {{1, 0, 0}, short_bytes}}));
}

TEST_F(Relay, GivesWayToTheSendersOwnGpuWhenItsRailFails) {
  Traffic before;
  std::barrier counted{4, [&]() noexcept { before = traffic(); }};
  std::barrier failed{4, []() noexcept { mock_verbs::take_down('a', "rdma1"); }};
  cluster("aabb", 2).run([&](Communicator& rank) {
    between(rank, 0, 3, short_bytes).run();
    // This send is in the relay's memory when the rail fails.
    Exchange waiting = one_way(rank, short_bytes, 0, {3});
    if (rank.rank() == 0) waiting.run();
    failed.arrive_and_wait();
    if (rank.rank() == 3) waiting.run();
    between(rank, 0, 3, 1).run();
    counted.arrive_and_wait();
    between(rank, 0, 3).run();
  });
  Traffic after = traffic();
  EXPECT_GE((before[{1, 0, 3}]), short_bytes);
  EXPECT_EQ((after[{0, 0, 3}] - before[{0, 0, 3}]), long_bytes);
}

TEST_F(Relay, LosesNothingWhileRailsFailUntilTcpIsLeft) {
  cluster("aabb", 2).run([](Communicator& rank) {
    for (const char* device : {"rdma1", "rdma0"}) {
      between(rank, 0, 3, 1).run();
      const std::jthread fault{[&] {
        std::this_thread::sleep_for(std::chrono::milliseconds{10});
        if (rank.rank() == 0) mock_verbs::take_down('a', device);
      }};
      for (int call = 0; call < 3; ++call) between(rank, 0, 3, long_bytes + call).run();
    }
  });
  EXPECT_GT((traffic()[{1, 1, 3}]), 0);
}

TEST_F(Relay, HoldsASendThatIsReceivedOnlyAfterTheSenderHasClosed) {
  std::latch closed{1};
  cluster("aabb", 2).run([&](Communicator& rank) {
    between(rank, 0, 3, 1).run();
    if (rank.rank() == 0) {
      Exchange{rank, short_bytes, {3}, {}}.run();
      std::ignore = Communicator{std::move(rank)};
      closed.count_down();
    } else if (rank.rank() == 3) {
      closed.wait();
      Exchange{rank, short_bytes, {}, {0}}.run();
    }
  });
  EXPECT_EQ(traffic(), relayed(1));
}

TEST_F(Relay, GivesUpAMessageForTcpWhileItsOwnKernelWaitsForThat) {
  std::latch is_waiting{1};
  std::latch closed{1};
  cluster("aabb", 2).run([&](Communicator& rank) {
    between(rank, 0, 3, 1).run();
    between(rank, 1, 3, 1).run();
    Exchange first = one_way(rank, short_bytes, 0, {3});
    Exchange answer = one_way(rank, short_bytes, 3, {1});
    if (rank.rank() == 0) {
      first.run();
      is_waiting.wait();
      std::ignore = Communicator{std::move(rank)};
      closed.count_down();
    } else if (rank.rank() == 1) {
      answer.issue();
      is_waiting.count_down();
      rank.finish();
      answer.check();
    } else if (rank.rank() == 3) {
      closed.wait();
      first.run();
      answer.run();
    }
  });
}

/// On a host of eight, a relay has slots for two of a sender's peers. Ranks 9, 11 and 13 are all near rail 1.
class FullRelay : public Relay {
 protected:
  Job full_host_and_three_others() { return cluster("aaaaaaaabbccdd", 8); }
};

TEST_F(FullRelay, DoesNotHoldUpASendBehindOthersThatNobodyReceivesYet) {
  std::barrier passed{14};
  full_host_and_three_others().run([&](Communicator& rank) {
    Exchange waiting = one_way(rank, short_bytes, 0, {9, 11});
    if (rank.rank() == 0) waiting.run();
    one_way(rank, long_bytes, 0, {13}).run();
    passed.arrive_and_wait();
    if (rank.rank() != 0) waiting.run();
    passed.arrive_and_wait();
  });
  // Eight GPUs stand in for all hosts'.
  EXPECT_EQ(traffic(), (Traffic{{{1, 1, 1}, short_bytes}, {{1, 1, 3}, short_bytes}, {{0, 1, 5}, long_bytes}}));
}

TEST_F(FullRelay, IsWaitedForWhileItsLastMessagesAreOnTheirWay) {
  std::barrier ready{14};
  full_host_and_three_others().run([&](Communicator& rank) {
    one_way(rank, 1, 0, {13}).run();
    Exchange first = one_way(rank, long_bytes, 0, {9, 11});
    Exchange second = one_way(rank, long_bytes, 0, {13});
    ready.arrive_and_wait();
    first.issue();
    second.run();
    first.check();
    ready.arrive_and_wait();
  });
  EXPECT_EQ(traffic(), (Traffic{{{1, 1, 1}, long_bytes}, {{1, 1, 3}, long_bytes}, {{1, 1, 5}, long_bytes + 1}}));
}

/// The stand-in's NICs reach only each other, so the ranks that use them share a process. On MI250X, the first two
/// ranks of each host vet the rails, and only the third is near rail 1.
class RelayInAnotherProcess : public Relay {
 protected:
  static constexpr int relay = 2;

  /// Rank 0 sends to rank 5 after the relay's process has ended.
  [[noreturn]] void run_and_exit(bool has_ipc, const Way& expected) {
    alarm(60);
    Job all = cluster("aaabbb", 2);
    all.topology = "mi250x";
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    const pid_t child = fork();
    const Variable visible{"HIP_VISIBLE_DEVICES", child == 0 ? "2" : "0"};
    const Variable queues{"HIPSIM_HW_QUEUES", "0"};  // the sender and the receiver share a GPU, and must run at once
    UniqueId id{};
    if (child == 0) {
      alarm(60);
      const Variable refuses{"HIPSIM_NO_IPC", has_ipc ? "0" : "1"};
      if (read(ends[0], &id, sizeof id) == sizeof id) std::ignore = all.join(id, relay);
      _exit(0);
    }
    id = all.create_id();
    EXPECT_EQ(write(ends[1], &id, sizeof id), sizeof id);
    std::barrier relay_has_ended{5, [&]() noexcept { waitpid(child, nullptr, 0); }};
    std::barrier all_have_finished{5};
    std::vector<std::jthread> threads;
    for (const int number : {0, 1, 3, 4, 5}) {
      threads.emplace_back([&, number] {
        Communicator rank = all.join(id, number);
        Exchange exchange = one_way(rank, long_bytes, 0, {5});
        const auto stream = hip::create_stream(hipsim());
        relay_has_ended.arrive_and_wait();
        exchange.issue(stream.get());
        rank.finish();
        all_have_finished.arrive_and_wait();
        exchange.check();
      });
    }
    threads.clear();
    const bool is_right = !HasFailure() && traffic() == Traffic{{expected, long_bytes}};
    std::cerr << ::testing::PrintToString(traffic());
    install({});
    _exit(is_right ? 0 : 1);
  }

  // HIP cannot be used in a child that was forked after its first call, so each test starts the program anew.
  RelayInAnotherProcess() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(RelayInAnotherProcess, WorksWhereEachSeesOneGpuAndOutlivesThatProcess) {
  EXPECT_EXIT(run_and_exit(true, {gpu_of_another_process, 1, 0}), ::testing::ExitedWithCode(0), "");
}

TEST_F(RelayInAnotherProcess, IsLeftOutWithoutIpc) {
  EXPECT_EXIT(run_and_exit(false, {0, 0, 0}), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace weft::test
