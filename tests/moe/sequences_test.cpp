// Calls in other orders than one dispatch and its combine: halves, live handles, and graphs.

#include <barrier>
#include <cstring>
#include <deque>
#include <thread>

#include "moe/round.h"
#include "os/shared_library.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

MoeCase with_seed(MoeCase given, std::size_t seed) {
  given.workload.routing_seed = given.workload.data_seed = static_cast<std::uint32_t>(seed);
  return given;
}

/// Cases that one new Moe can run in any order.
MoeCase nth_case(int ranks, std::size_t nth) {
  MoeCase chosen = with_seed(mixed_cases(ranks, 4).at(nth % 3), 100 + nth);
  chosen.workload.table = {};
  return chosen;
}

using Sequences = OnBothBackends;
INSTANTIATE_TEST_SUITE_P(, Sequences, both_backends(), backend_name);

TEST_P(Sequences, HalvesLetCollectivesAndAnotherMoeComeBetween) {
  for (const char* hosts : {"aaa", "aab"}) {
    job_on(hosts).run([](Communicator& rank) {
      const MoeCase first = nth_case(3, 1);
      const MoeCase second{small_workload(3, 3)};
      Moe one{rank, first.workload.options};
      Moe other{rank, second.workload.options};
      Round outer{rank, one, first};
      Round inner{rank, other, second};
      one.dispatch_send(outer.dispatch);
      Exercise{}.run_and_check(rank);
      other.dispatch_send(inner.dispatch);
      one.dispatch_receive();
      outer.check(Round::dispatched);
      one.combine_send(outer.combine);
      other.dispatch_receive();
      other.combine(inner.combine);
      inner.check(Round::both);
      Exercise{.request = {plan::Collective::all_to_all}}.run_and_check(rank);
      rank.barrier();
      one.combine_receive();
      outer.check(Round::combined);
    });
  }
}

TEST_P(Sequences, HalvesMeetWholeCalls) {
  for (const char* hosts : {"aaa", "aba"}) {
    job_on(hosts).run([](Communicator& rank) {
      Moe moe{rank, nth_case(3, 0).workload.options};
      for (const int whole : {0, 1}) {
        Round round{rank, moe, nth_case(3, whole)};
        if (rank.rank() == whole) {
          round.run_and_check();
          continue;
        }
        moe.dispatch_send(round.dispatch);
        moe.dispatch_receive();
        moe.combine_send(round.combine);
        moe.combine_receive();
        round.check(Round::both);
      }
    });
  }
}

TEST_P(Sequences, HandlesStayValidThroughLaterCallsThoughARankIsLate) {
  for (const char* hosts : {"aaa", "abb"}) {
    job_on(hosts).run([](Communicator& rank) {
      Moe moe{rank, nth_case(3, 0).workload.options};
      std::deque<Round> rounds;
      for (int nth = 0; nth < 5; ++nth) rounds.emplace_back(rank, moe, nth_case(3, nth));
      // A rank that runs ahead must not overwrite what a late one has still to read.
      int call = 0;
      const auto dawdle = [&] { std::this_thread::sleep_for(++call % 3 == rank.rank() ? 5ms : 0ms); };
      for (const Round& round : rounds) {
        moe.dispatch_send(round.dispatch);
        dawdle();
        moe.dispatch_receive();
      }
      for (const int nth : {3, 0, 4, 1, 2, 3}) {
        moe.combine_send(rounds[nth].combine);
        dawdle();
        moe.combine_receive();
      }
      for (Round& round : rounds) round.check(Round::both);
    });
  }
}

TEST_P(Sequences, AHandleIsFollowedAndCombinedAfterTheTableHasChanged) {
  for (const char* hosts : {"aaa", "aab"}) {
    job_on(hosts).run([](Communicator& rank) {
      Moe moe{rank, nth_case(3, 0).workload.options};
      for (int nth = 0; nth < 3; ++nth) {
        MoeCase given = nth_case(3, nth);
        given.workload.table = given.workload.shuffled_table(nth);
        moe.place(given.workload.table);
        Round forward{rank, moe, given};
        moe.dispatch(forward.dispatch);
        forward.check(Round::dispatched);
        moe.place(given.workload.shuffled_table(nth + 10));

        ++given.workload.data_seed;
        given.workload.quantization = nth == 0 ? Quantization::mxfp8 : Quantization::none;
        given.returns_values = true;
        Round backward{rank, moe, given};
        backward.follow(forward);
        backward.run_and_check();
        forward.check(Round::neither);
        moe.combine(forward.combine);
        forward.check(Round::combined);
      }
    });
  }
}

TEST(CpuSequences, CallsReadTheirInputsAfterEarlierRequestsHaveWrittenThem) {
  for (const char* hosts : {"aa", "ab"}) {
    Job{.hosts = hosts}.run([](Communicator& rank) {
      const MoeCase given{small_workload(2, 5, Routing::uniform)};
      Moe moe{rank, given.workload.options};
      Round round{rank, moe, given};
      Request request;
      // Rank 0 loses a buffer's contents, and gets them back late.
      const auto refill = [&](const void* buffer, std::size_t bytes) {
        void* own = const_cast<void*>(buffer);
        std::vector<std::byte> copy(bytes);
        if (rank.rank() == 0) {
          rank.send(own, bytes, DataType::uint8, 1);
          std::memset(own, 0, bytes);
          rank.receive(own, bytes, DataType::uint8, 1, {.request = &request});
        } else {
          rank.receive(copy.data(), bytes, DataType::uint8, 0);
          std::this_thread::sleep_for(20ms);
          rank.send(copy.data(), bytes, DataType::uint8, 0);
        }
      };
      refill(round.dispatch.input, 5 * given.workload.row_bytes());
      moe.dispatch(round.dispatch);
      refill(round.combine.rows, 5 * given.workload.row_bytes());
      moe.combine_send(round.combine);
      moe.combine_receive();
      round.check(Round::both);
    });
  }
}

TEST(CpuSequences, SendHalvesOfTwoMoesReturnBeforeAPeerHasCalled) {
  std::barrier first_has_called{2};
  Job{.hosts = "ab"}.run([&](Communicator& rank) {
    const MoeCase given{small_workload(2)};
    Moe one{rank, given.workload.options};
    Moe other{rank, given.workload.options};
    Round outer{rank, one, given};
    Round inner{rank, other, given};
    if (rank.rank() == 1) first_has_called.arrive_and_wait();
    one.dispatch_send(outer.dispatch);
    other.dispatch_send(inner.dispatch);
    if (rank.rank() == 0) first_has_called.arrive_and_wait();
    one.dispatch_receive();
    other.dispatch_receive();
    outer.check(Round::dispatched);
    inner.check(Round::dispatched);
  });
}

TEST_P(Sequences, CallsInAGroupRunAtOnce) {
  job_of(2).run([](Communicator& rank) {
    const MoeCase given{small_workload(2)};
    Moe moe{rank, given.workload.options};
    Round round{rank, moe, given};
    if (rank.rank() == 0) group_start();
    moe.dispatch(round.dispatch);
    moe.combine(round.combine);
    if (rank.rank() == 0) group_end();
    round.check(Round::both);
  });
}

TEST_P(Sequences, ARankMayDestroyItsMoeWhileItsPeersStillUseTheirs) {
  for (const char* hosts : {"aaa", "aab"}) {
    job_on(hosts).run([](Communicator& rank) {
      for (int early = 0; early < 3; ++early) {
        const MoeCase given = nth_case(3, early);
        auto moe = std::make_unique<Moe>(rank, given.workload.options);
        Round round{rank, *moe, given};
        moe->dispatch(round.dispatch);
        round.check(Round::dispatched);
        moe->combine_send(round.combine);
        if (rank.rank() != early) std::this_thread::sleep_for(10ms);
        moe->combine_receive();
        moe.reset();
        round.check(Round::combined);
      }
    });
  }
}

TEST_P(Sequences, MemoryFollowsTheCapacity) {
  job_of(2).run([](Communicator& rank) {
    const auto bytes_for = [&](std::size_t tokens) {
      return Moe{rank, {.experts = 16, .top_k = 4, .hidden = 4096, .max_tokens = tokens}}.memory_bytes();
    };
    const std::size_t few = bytes_for(8);
    const std::size_t many = bytes_for(512);
    // A rank needs room for its peer's tokens. Both ranks' tokens, twice over in each direction, are plenty.
    constexpr std::size_t added_tokens_bytes = std::size_t{512 - 8} * 8192;
    EXPECT_GE(many - few, added_tokens_bytes * 9 / 10);
    EXPECT_LE(many - few, added_tokens_bytes * 9);
    EXPECT_LE(few, std::size_t{4} << 20);
  });
}

Job gpu_job(const std::string& hosts) {
  return {.ranks = static_cast<int>(hosts.size()), .memory = Memory::device, .hosts = hosts};
}

TEST(Graphs, AreReplayedWithOtherRoutingsCountsAndTablesBetweenOrdinaryCalls) {
  for (const char* hosts : {"aaa", "aab"}) {
    gpu_job(hosts).run([](Communicator& rank) {
      MoeCase given = nth_case(3, 1);
      given.layout = MoeLayout::packed;
      given.alignment = 4;
      given.has_max_rows = true;
      MoeWorkload& workload = given.workload;
      Moe moe{rank, workload.options};
      Round round{rank, moe, given};
      const auto stream = hip::create_stream(hipsim());
      const auto graph = hip::capture(hipsim(), stream.get(), [&] {
        moe.dispatch(round.dispatch, stream.get());
        moe.combine_send(round.combine, stream.get());
        moe.combine_receive(stream.get());
      });
      round.check(Round::neither);
      const std::vector<std::vector<std::size_t>> counts{{4, 0, 2}, {6, 6, 6}, {0, 0, 0}, {1, 5, 3}};
      for (std::size_t replay = 0; replay < counts.size(); ++replay) {
        given = with_seed(given, replay);
        workload.tokens = counts[replay];
        workload.routing = replay == 1 ? Routing::repeated : Routing::ragged;
        if (replay % 2 == 1) moe.place(workload.table = workload.shuffled_table(replay));
        round.load(workload);
        hipsim().graph_launch(graph.get(), stream.get());
        round.check(Round::both);
        // One call, so that the next replay finds the other parity of calls.
        if (replay != 1) continue;
        Round between{rank, moe, with_seed(given, 50)};
        moe.dispatch(between.dispatch);
        between.check(Round::dispatched);
      }
    });
  }
}

TEST(Graphs, OfSingleHalvesAreReplayedManyTimesWithoutAWait) {
  for (const char* hosts : {"aa", "ab"}) {
    gpu_job(hosts).run([](Communicator& rank) {
      const MoeCase given = nth_case(2, 0);
      Moe moe{rank, given.workload.options};
      Round round{rank, moe, given};
      const auto owner = hip::create_stream(hipsim());
      const hip::Stream stream = owner.get();
      const std::array graphs{hip::capture(hipsim(), stream, [&] { moe.dispatch_send(round.dispatch, stream); }),
                              hip::capture(hipsim(), stream, [&] { moe.dispatch_receive(stream); }),
                              hip::capture(hipsim(), stream, [&] { moe.combine_send(round.combine, stream); }),
                              hip::capture(hipsim(), stream, [&] { moe.combine_receive(stream); })};
      for (const int half : {0, 1, 0, 1, 0, 1, 2, 3, 2, 3}) hipsim().graph_launch(graphs.at(half).get(), stream);
      round.check(Round::both);
    });
  }
}

TEST(Graphs, AreValidAgainAfterASuspension) {
  for (const char* hosts : {"aa", "aab"}) {
    gpu_job(hosts).run([](Communicator& rank) {
      const MoeCase given = nth_case(rank.size(), 0);
      Moe moe{rank, given.workload.options};
      Round round{rank, moe, given};
      const auto stream = hip::create_stream(hipsim());
      const auto graph = hip::capture(hipsim(), stream.get(), [&] { moe.combine(round.combine, stream.get()); });
      moe.dispatch(round.dispatch);
      rank.suspend();
      EXPECT_THROW(moe.combine(round.combine), Error);
      rank.resume();
      hipsim().graph_launch(graph.get(), stream.get());
      round.check(Round::both);
    });
  }
}

/// This thread's count of the calls of HIP that wait or allocate.
std::uint64_t slow_calls() {
  std::uint64_t (*read)() = nullptr;
  os::SharedLibrary::load(HIPSIM_PATH).value().bind(read, "hipsimSlowCalls");
  return read();
}

TEST(Streams, CallsOnSeveralKeepTheirOrderAndReturnBeforeAPeerHasCalled) {
  for (const char* hosts : {"aa", "ab"}) {
    std::barrier first_has_called{2};
    gpu_job(hosts).run([&](Communicator& rank) {
      Moe moe{rank, nth_case(2, 0).workload.options};
      const std::array streams{hip::create_stream(hipsim()), hip::create_stream(hipsim())};
      for (const bool is_warm : {false, true}) {
        Round round{rank, moe, nth_case(2, is_warm ? 1 : 0)};
        if (is_warm && rank.rank() == 1) first_has_called.arrive_and_wait();
        const std::uint64_t before = slow_calls();
        moe.dispatch_send(round.dispatch, streams[0].get());
        moe.dispatch_receive(streams[1].get());
        moe.combine(round.combine, streams[0].get());
        EXPECT_TRUE(!is_warm || slow_calls() == before);
        if (is_warm && rank.rank() == 0) first_has_called.arrive_and_wait();
        round.check(Round::both);
      }
    });
  }
}

TEST(Streams, GoOnAfterASendHalfThoughNoPeerHasCalled) {
  for (const char* hosts : {"aa", "ab", "aabb"}) {
    std::barrier first_has_gone_on{std::ssize(std::string_view{hosts})};
    gpu_job(hosts).run([&](Communicator& rank) {
      const MoeCase given = nth_case(rank.size(), 0);
      Moe moe{rank, given.workload.options};
      Round round{rank, moe, given};
      const auto stream = hip::create_stream(hipsim());
      const auto send_first_on_rank_0 = [&](const auto& send) {
        if (rank.rank() != 0) first_has_gone_on.arrive_and_wait();
        send();
        hipsim().stream_synchronize(stream.get());
        if (rank.rank() == 0) first_has_gone_on.arrive_and_wait();
      };
      send_first_on_rank_0([&] { moe.dispatch_send(round.dispatch, stream.get()); });
      moe.dispatch_receive(stream.get());
      send_first_on_rank_0([&] { moe.combine_send(round.combine, stream.get()); });
      moe.combine_receive(stream.get());
      round.check(Round::both);
    });
  }
}

TEST(Graphs, AReceiveHalfThatIsLeftOutIsAnError) {
  gpu_job("a").run([](Communicator& rank) {
    const MoeCase given = nth_case(1, 0);
    Moe moe{rank, given.workload.options};
    Round round{rank, moe, given};
    const auto owner = hip::create_stream(hipsim());
    const hip::Stream stream = owner.get();
    const auto send = hip::capture(hipsim(), stream, [&] { moe.dispatch_send(round.dispatch, stream); });
    EXPECT_THAT(error_of(ErrorCode::invalid_argument, [&] { moe.dispatch_receive(stream); }),
                ::testing::HasSubstr("both halves must be captured, or neither"));
    const auto receive = hip::capture(hipsim(), stream, [&] { moe.dispatch_receive(stream); });
    hipsim().graph_launch(send.get(), stream);
    hipsim().stream_synchronize(stream);
    EXPECT_THAT(eventual_failure(rank, ErrorCode::invalid_usage, [&] { moe.dispatch(round.dispatch, stream); }),
                ::testing::HasSubstr("rank 0 began a Moe's call before the receive half of its last one had run"));
  });
}

// The graph has queued the combine before any host can hear of the mistake.
TEST(Graphs, ACombineAfterARowWasLostGivesNoResult) {
  gpu_job("aaa").run([](Communicator& rank) {
    const MoeCase given{.workload = small_workload(3, 5, Routing::one_expert)};
    Moe moe{rank, given.workload.options};
    Round round{rank, moe, given};
    if (round.dispatch.row_capacity > 0) --round.dispatch.row_capacity;
    const auto output = [&] {
      std::vector<std::byte> bytes(round.combine.tokens * given.workload.options.hidden * 2);
      hip::copy(hipsim(), bytes.data(), round.combine.output, bytes.size(), nullptr);
      return bytes;
    };
    const std::vector<std::byte> before = output();
    const auto stream = hip::create_stream(hipsim());
    const auto graph = hip::capture(hipsim(), stream.get(), [&] {
      moe.dispatch(round.dispatch, stream.get());
      moe.combine(round.combine, stream.get());
    });
    rank.barrier();
    hipsim().graph_launch(graph.get(), stream.get());
    hipsim().stream_synchronize(stream.get());
    EXPECT_TRUE(are_equal(output(), before));
    eventual_failure(rank, ErrorCode::invalid_usage, [] {});
  });
}

// With that link down, rank 0's sums from rank 1 lie on rank 2's GPU.
TEST(Streams, AQueuedReceiveOutlastsEveryRanksMoe) {
  std::barrier all_have_destroyed{3};
  Job job = gpu_job("aaa");
  job.topology = "mi300x";
  job.settings["WEFT_LINK_DOWN"] = "0-1";
  job.run([&](Communicator& rank) {
    const MoeCase given = nth_case(3, 0);
    std::optional<Moe> moe{std::in_place, rank, given.workload.options};
    Round round{rank, *moe, given};
    Buffer gate{rank, 4};
    moe->dispatch(round.dispatch);
    moe->combine_send(round.combine);
    if (rank.rank() == 0) rank.receive(gate.data(), 1, DataType::int32, 2);
    moe->combine_receive();
    if (rank.rank() != 0) rank.finish();
    moe.reset();
    all_have_destroyed.arrive_and_wait();
    if (rank.rank() == 2) {
      std::this_thread::sleep_for(std::chrono::milliseconds{100});  // memory is freed in the background
      rank.send(gate.data(), 1, DataType::int32, 0);
    }
    rank.finish();
    moe.emplace(rank, given.workload.options);  // the check asks it for a handle's size
    round.check(Round::both);
  });
}

}  // namespace
}  // namespace weft::test
