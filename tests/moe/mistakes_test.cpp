// Wrong calls, and calls whose peers do not come. None may hang, or write outside its buffers.

#include <barrier>
#include <thread>

#include "moe/round.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ContainsRegex;
using Words = ::testing::Matcher<const std::string&>;

/// One rank's objects, after a round without a mistake.
struct Scene {
  Communicator& rank;
  Moe& moe;
  Round& round;

  [[nodiscard]] bool is(int which) const { return rank.rank() == which; }
  template <typename T>
  void set(const void* buffer, std::size_t index, T value) const {
    round.overwrite(static_cast<const T*>(buffer) + index, &value, sizeof value);
  }
};
using Step = std::function<void(const Scene&)>;

void dispatch(const Scene& scene) { scene.moe.dispatch(scene.round.dispatch); }
void combine(const Scene& scene) { scene.moe.combine(scene.round.combine); }

/// After `prepare`, `call` must fail the communicator with these words on all ranks.
void expect_failure(const Job& job, const MoeCase& given, const Step& prepare, const Step& call, const Words& words) {
  SCOPED_TRACE(text("hosts '{}'", job.hosts));
  std::barrier together{job.ranks};
  Job impatient = job;
  impatient.settings["WEFT_TIMEOUT"] = "20";
  impatient.run([&](Communicator& rank) {
    const std::shared_ptr<void> arrives_even_if_it_throws{nullptr, [&](void*) { together.arrive_and_drop(); }};
    Moe moe{rank, given.workload.options};
    Round round{rank, moe, given};
    const Scene scene{rank, moe, round};
    round.run_and_check();
    round.load(given.workload);  // or a stray write could repeat what is there
    prepare(scene);
    together.arrive_and_wait();
    const std::string failure = eventual_failure(rank, ErrorCode::invalid_usage, [&] { call(scene); });
    EXPECT_THAT(failure, words) << "on rank " << rank.rank();
    EXPECT_EQ(error_of(ErrorCode::invalid_usage, [&] { dispatch(scene); }), failure);
    together.arrive_and_wait();
    round.check_guards();
  });
}

MoeCase usual_case(Routing routing = Routing::uniform) {
  MoeCase given{.workload = small_workload(3, 5, routing), .has_token_count = true};
  given.workload.options.hidden = 32;
  return given;
}

/// Ranks 0 and 1 share a host, and rank 2 does in one of the two.
class Mistakes : public ::testing::TestWithParam<std::tuple<Memory, const char*>> {
 protected:
  static Job job() { return {.ranks = 3, .memory = std::get<0>(GetParam()), .hosts = std::get<1>(GetParam())}; }
};
INSTANTIATE_TEST_SUITE_P(, Mistakes, ::testing::Combine(both_backends(), ::testing::Values("aaa", "aab")),
                         [](const auto& instance) {
                           return text("{}{}", std::get<0>(instance.param) == Memory::host ? "Cpu" : "Hipsim",
                                       std::get<1>(instance.param)[2] == 'a' ? "" : "OnTwoHosts");
                         });

TEST_P(Mistakes, AnIdOutOfRange) {
  for (const std::int32_t id : {9, -2}) {
    const auto prepare = [&](const Scene& scene) {
      if (scene.is(1)) scene.set(scene.round.dispatch.expert_ids, 4 * 3 + 2, id);
    };
    expect_failure(job(), usual_case(), prepare, dispatch,
                   HasSubstr(text("token 4 of rank 1 has the expert id {},", id)));
  }
}

TEST_P(Mistakes, AnIdWhoseLow32BitsAreInRange) {
  MoeCase given = usual_case();
  given.id_type = DataType::int64;
  for (const std::int64_t id : {0x1'0000'0001, -0x1'0000'0001}) {
    const auto prepare = [&](const Scene& scene) {
      if (scene.is(2)) scene.set(scene.round.dispatch.expert_ids, 3, id);
    };
    expect_failure(job(), given, prepare, dispatch,
                   HasSubstr(text("token 1 of rank 2 has the expert id {}",
                                  id > 0 ? "2147483647 or more" : "-2147483648 or less")));
  }
}

TEST_P(Mistakes, AnExpertWithoutASlot) {
  const auto prepare = [&](const Scene& scene) {
    scene.moe.place(std::array{0, 1, 2, 3, -1, 5, 6, 7, 8});
    for (int choice = 0; choice < 15; ++choice) {
      scene.set(scene.round.dispatch.expert_ids, choice, scene.is(0) && choice == 7 ? 4 : 5 + choice % 3);
    }
  };
  MoeCase given = usual_case();
  given.has_max_rows = true;
  expect_failure(job(), given, prepare, dispatch,
                 HasSubstr("token 2 of rank 0 has chosen expert 4, which no slot holds"));
}

TEST_P(Mistakes, ATokenCountOutOfRange) {
  MoeCase given = usual_case();
  given.has_max_rows = true;
  for (const std::int32_t count : {6, INT32_MAX, -1}) {
    const auto prepare = [&](const Scene& scene) {
      scene.round.dispatch.tokens = 5;
      if (scene.is(2)) scene.set(scene.round.dispatch.token_count, 0, count);
    };
    expect_failure(
        job(), given, prepare, dispatch,
        HasSubstr(count < 0 ? "rank 2 has a token count of -1"
                            : text("token 5 of rank 2 is beyond the call's buffers: the rank has {} tokens", count)));
  }
}

// All 15 tokens go to one group, so it is the last token of the last rank that has no row.
TEST_P(Mistakes, OneRowTooFewInEachLayout) {
  for (const MoeLayout layout : {MoeLayout::packed, MoeLayout::batched, MoeLayout::by_token}) {
    MoeCase given = usual_case(Routing::one_expert);
    given.layout = layout;
    const auto prepare = [](const Scene& scene) {
      if (std::size_t& rows = scene.round.dispatch.row_capacity; rows > 0) --rows;
    };
    const int owner = given.workload.expert_ids(0).front() / 3;
    expect_failure(job(), given, prepare, dispatch,
                   HasSubstr(text("token 4 of rank 2 does not fit into the 14 rows that rank {} has", owner)));
  }
}

TEST_P(Mistakes, NoRowsForThePaddingOrAtAll) {
  for (const bool has_rows : {true, false}) {
    const auto prepare = [&](const Scene& scene) {
      scene.round.dispatch.alignment = scene.is(1) ? 65536 : 1;
      if (scene.is(1) && !has_rows) scene.round.dispatch.row_capacity = 0;
    };
    expect_failure(job(), usual_case(), prepare, dispatch,
                   ContainsRegex("token [0-4] of rank [0-2] does not fit into the [0-9]+ rows that rank 1 has"));
  }
}

TEST_P(Mistakes, ACombineWithLessRoomThanItsDispatch) {
  const auto fewer_rows = [](const Scene& scene) {
    if (std::size_t& rows = scene.round.combine.row_capacity; rows > 0) --rows;
  };
  expect_failure(job(), usual_case(Routing::one_expert), fewer_rows, combine,
                 HasSubstr("token 4 of rank 2 does not fit into the 14 rows"));
  const auto fewer_tokens = [](const Scene& scene) {
    if (scene.is(1)) scene.round.combine.tokens = 3;
  };
  expect_failure(job(), usual_case(), fewer_tokens, combine,
                 HasSubstr("token 3 of rank 1 is beyond the call's buffers"));
}

TEST_P(Mistakes, ACombineNamesATokenByItsOwnNumberThoughOthersStayedAtHome) {
  MoeCase given = usual_case();
  given.has_max_rows = true;
  const auto prepare = [](const Scene& scene) {
    for (int choice = 0; choice < 15; ++choice) {
      scene.set(scene.round.dispatch.expert_ids, choice, scene.is(2) && choice == 9 ? 3 : -1);
    }
    dispatch(scene);
    scene.rank.finish();
    scene.round.combine.row_capacity = 0;
  };
  expect_failure(job(), given, prepare, combine,
                 HasSubstr("token 3 of rank 2 does not fit into the 0 rows that rank 1"));
}

TEST_P(Mistakes, FollowingAHandleWithTooFewTokens) {
  const auto prepare = [](const Scene& scene) {
    scene.round.follow(scene.round);
    if (scene.is(0)) scene.round.dispatch.tokens = 4;
  };
  expect_failure(job(), usual_case(), prepare, dispatch, HasSubstr("token 4 of rank 0 is beyond the call's buffers"));
}

TEST_P(Mistakes, AHandleThatNoDispatchHasWritten) {
  for (const int filling : {0, 0xa7}) {
    const auto prepare = [&](const Scene& scene) {
      const perf::Bytes garbage(scene.moe.handle_bytes(), static_cast<std::byte>(filling));
      if (scene.is(1)) scene.round.overwrite(scene.round.dispatch.handle, garbage.data(), garbage.size());
      scene.round.follow(scene.round);
    };
    expect_failure(job(), usual_case(), prepare, filling == 0 ? combine : dispatch,
                   HasSubstr("rank 1 gave a handle that no dispatch of this Moe has written"));
  }
}

TEST_P(Mistakes, TheHandleOfAnotherMoe) {
  const auto call = [](const Scene& scene) {
    const MoeCase given = usual_case();
    Moe other{scene.rank, given.workload.options};
    Round{scene.rank, other, given}.run_and_check();
    scene.rank.barrier();
    other.combine(scene.round.combine);
    scene.rank.finish();
  };
  expect_failure(
      job(), usual_case(), [](const Scene&) {}, call,
      ContainsRegex("rank [0-2] gave a handle that no dispatch of this Moe has written"));
}

TEST_P(Mistakes, TheHandleOfAnotherRank) {
  const auto prepare = [](const Scene& scene) {
    Buffer copy{scene.rank, scene.moe.handle_bytes()};
    scene.rank.broadcast(scene.round.dispatch.handle, copy.data(), scene.moe.handle_bytes(), DataType::uint8, 0);
    scene.rank.finish();
    if (scene.is(1)) scene.round.overwrite(scene.round.dispatch.handle, copy.read().data(), scene.moe.handle_bytes());
  };
  expect_failure(job(), usual_case(), prepare, combine, HasSubstr("rank 1 gave a handle that no dispatch"));
}

// Whether such damage is noticed depends on the layout of the handle, but it must stay harmless.
TEST_P(Mistakes, AHandleWhoseStartAloneIsIntact) {
  for (const auto& [filling, follows] : {std::pair{0x7f, false}, {0x7f, true}, {0xff, false}, {0x01, true}}) {
    std::barrier together{3};
    Job impatient = job();
    impatient.settings["WEFT_TIMEOUT"] = "1";
    impatient.run([&, filling = filling, follows = follows](Communicator& rank) {
      Moe moe{rank, usual_case().workload.options};
      Round round{rank, moe, usual_case()};
      round.run_and_check();
      const perf::Bytes garbage(moe.handle_bytes() - 64, static_cast<std::byte>(filling));
      std::byte* rest = static_cast<std::byte*>(round.dispatch.handle) + 64;
      if (rank.rank() == 1) round.overwrite(rest, garbage.data(), garbage.size());
      round.follow(round);
      together.arrive_and_wait();
      try {
        follows ? moe.dispatch(round.dispatch) : moe.combine(round.combine);
        rank.finish();
      } catch (const Error& error) {
        EXPECT_NE(error.code(), ErrorCode::internal) << error.what();
      }
      together.arrive_and_wait();
      round.check_guards();
    });
  }
}

TEST_P(Mistakes, HandlesOfDifferentDispatches) {
  for (const bool follows : {false, true}) {
    std::array<std::optional<Round>, 3> later;
    MoeCase given = usual_case();
    given.has_max_rows = true;
    const auto prepare = [&](const Scene& scene) {
      MoeCase other = given;
      ++other.workload.routing_seed;
      Round& round = later.at(scene.rank.rank()).emplace(scene.rank, scene.moe, other);
      round.run_and_check();
      scene.round.follow(scene.is(2) ? round : scene.round);
    };
    expect_failure(job(), given, prepare, follows ? dispatch : combine,
                   ContainsRegex("ranks (2 and [01]|[01] and 2) gave the handles of different dispatches"));
  }
}

TEST_P(Mistakes, RanksThatDisagreeAboutACall) {
  const auto on_rank_2 = [](auto change) -> Step {
    return [=](const Scene& scene) {
      if (scene.is(2)) change(scene.round);
    };
  };
  const auto names = [](const char* odd) {
    return AllOf(HasSubstr("ranks disagree about moe_"), HasSubstr(text("{} on rank 2", odd)));
  };
  MoeCase given = usual_case();
  given.workload.options.hidden = 128;
  given.workload.quantization = Quantization::float8_e4m3;
  given.has_optional_outputs = false;
  given.returns_values = true;
  expect_failure(job(), given, on_rank_2([](Round& round) { round.dispatch.quantization = Quantization::mxfp4; }),
                 dispatch, names("68 bytes (mxfp4)"));
  expect_failure(job(), given, on_rank_2([](Round& round) { round.dispatch.layout = MoeLayout::by_token; }), dispatch,
                 names("by token)"));
  expect_failure(job(), given, on_rank_2([](Round& round) { round.follow(round); }), dispatch,
                 names("following a handle)"));
  const auto no_values = on_rank_2([](Round& round) {
    round.combine.returns_values = false;
    round.combine.row_values = round.combine.values = nullptr;
  });
  expect_failure(job(), given, no_values, combine, names("256 bytes (plain)"));
  expect_failure(
      job(), given, [](const Scene&) {}, [](const Scene& scene) { scene.is(2) ? combine(scene) : dispatch(scene); },
      names("moe_combine"));
}

// Rank 1 writes its sums where rank 0 is laying out its tokens. The calls are long, so that they overlap.
TEST(CpuMistakes, ACombineBesideADispatchDoesNotChangeItsRouting) {
  const MoeCase given{{.options = {.experts = 48, .top_k = 16, .hidden = 256, .max_tokens = 4096},
                       .tokens = {4096, 0, 0},
                       .quantization = Quantization::float8_e4m3},
                      MoeLayout::by_token};
  for (int trial = 0; trial < 4; ++trial) {
    expect_failure(
        {.ranks = 3, .hosts = "aab"}, given, [](const Scene&) {},
        [](const Scene& scene) { scene.is(1) ? combine(scene) : dispatch(scene); }, HasSubstr("ranks disagree"));
  }
}

TEST_P(Mistakes, AnAbortEndsACallThatWaits) {
  for (const bool in_combine : {false, true}) {
    std::barrier together{3};
    job().run([&](Communicator& rank) {
      Moe moe{rank, usual_case().workload.options};
      Round round{rank, moe, usual_case()};
      round.run_and_check();
      together.arrive_and_wait();
      if (rank.rank() == 0) {
        const std::jthread rescuer{[&] {
          std::this_thread::sleep_for(30ms);
          rank.abort();
        }};
        const auto call = [&] { in_combine ? moe.combine(round.combine) : moe.dispatch(round.dispatch); };
        EXPECT_THAT(eventual_failure(rank, ErrorCode::invalid_usage, call), HasSubstr("aborted"));
      }
      together.arrive_and_wait();
      round.check_guards();
    });
  }
}

TEST_P(Mistakes, ATimeoutNamesTheRankThatHasNotCalled) {
  std::barrier together{3};
  job().run([&](Communicator& rank) {
    Moe moe{rank, usual_case().workload.options};
    Round round{rank, moe, usual_case()};
    round.run_and_check();
    together.arrive_and_wait();
    rank.set_timeout(0.3);
    const auto call = [&] {
      if (rank.rank() != 1) moe.dispatch(round.dispatch);
    };
    EXPECT_THAT(eventual_failure(rank, ErrorCode::remote, call),
                AllOf(HasSubstr("WEFT_TIMEOUT"), ContainsRegex("rank 1 [^;]*whose last call is moe_combine")));
    together.arrive_and_wait();
    round.check_guards();
  });
}

TEST_P(Mistakes, ARankThatHasLeftIsNamed) {
  std::barrier together{3};
  job().run([&](Communicator& rank) {
    Moe moe{rank, usual_case().workload.options};
    Round round{rank, moe, usual_case()};
    round.run_and_check();
    together.arrive_and_wait();
    if (rank.rank() == 2) return;
    EXPECT_THAT(eventual_failure(rank, ErrorCode::remote, [&] { moe.dispatch(round.dispatch); }),
                ContainsRegex("rank 2 .* has exited"));
    round.check_guards();
  });
}

void choose_expert_99(const Scene& scene) {
  if (scene.is(0)) scene.set(scene.round.dispatch.expert_ids, 3, 99);
}

TEST(GpuMistakes, InAReplayAreNamedAndLaterReplaysEnd) {
  const auto replay = [](const Scene& scene) {
    const auto stream = hip::create_stream(hipsim());
    const auto graph = hip::capture(hipsim(), stream.get(), [&] {
      scene.moe.dispatch(scene.round.dispatch, stream.get());
      scene.moe.combine(scene.round.combine, stream.get());
    });
    scene.rank.barrier();  // or the failure could come during a slow rank's capture
    for (int launch = 0; launch < 3; ++launch) hipsim().graph_launch(graph.get(), stream.get());
    hipsim().stream_synchronize(stream.get());
  };
  for (const char* hosts : {"aaa", "aab"}) {
    expect_failure({.ranks = 3, .memory = Memory::device, .hosts = hosts}, usual_case(), choose_expert_99, replay,
                   HasSubstr("token 1 of rank 0 has the expert id 99"));
  }
}

TEST(GpuMistakes, ReachARankBehindARelay) {
  const Job job{3, Memory::device, "mi300x", "", {{"WEFT_LINK_DOWN", "0-2"}}};
  expect_failure(job, usual_case(), choose_expert_99, dispatch, HasSubstr("token 1 of rank 0 has the expert id 99"));
}

using Refusals = OnBothBackends;
INSTANTIATE_TEST_SUITE_P(, Refusals, both_backends(), backend_name);

TEST_P(Refusals, OfOneRanksOptionsReachAllAndLeaveTheCommunicatorUsable) {
  job_of(2).run([](Communicator& rank) {
    const MoeOptions good = small_workload(2).options;
    const auto refusal = [&](auto MoeOptions::* member, auto value, ErrorCode code = ErrorCode::invalid_argument) {
      MoeOptions options = good;
      if (rank.rank() == 1) options.*member = value;
      return error_of(code, [&] { return Moe{rank, options}; });
    };
    EXPECT_THAT(refusal(&MoeOptions::struct_bytes, 0), HasSubstr("is not initialised"));
    EXPECT_THAT(refusal(&MoeOptions::experts, 0), HasSubstr("rank 1: experts must be from 1 to 8192, not 0"));
    EXPECT_THAT(refusal(&MoeOptions::top_k, 33), HasSubstr("top_k must be from 1 to 32, not 33"));
    EXPECT_THAT(refusal(&MoeOptions::hidden, 12), HasSubstr("multiple of 8, not 12"));
    EXPECT_THAT(refusal(&MoeOptions::hidden, 0x1'0000'0008), HasSubstr("hidden must be from 1 to 65536"));
    EXPECT_THAT(refusal(&MoeOptions::max_tokens, 65536), HasSubstr("max_tokens must be from 1 to 65535"));
    EXPECT_THAT(refusal(&MoeOptions::slots, -1), HasSubstr("slots must be from 1"));
    EXPECT_THAT(refusal(&MoeOptions::slots, 4097), HasSubstr("ranks * slots must be"));
    EXPECT_THAT(refusal(&MoeOptions::type, DataType::int32), HasSubstr("bfloat16, float16 or float32"));
    EXPECT_THAT(refusal(&MoeOptions::top_k, 2, ErrorCode::invalid_usage),
                ContainsRegex("disagree about a Moe: rank 0 has 6 experts, top 3.* rank 1 has 6 experts, top 2"));
    EXPECT_THAT(refusal(&MoeOptions::on_gpu, GetParam() == Memory::host, ErrorCode::invalid_usage),
                HasSubstr(GetParam() == Memory::host ? "is to be on the GPU, but" : "on the CPU"));
    if (GetParam() == Memory::device) {
      const MoeOptions wide{.experts = 1025, .top_k = 1, .hidden = 8, .max_tokens = 1};
      EXPECT_THAT(refusal_of([&] { return Moe{rank, wide}; }), HasSubstr("1024 slots on a host"));
    }
    run_cases(rank, {{small_workload(2)}});
  });
}

TEST_P(Refusals, OfATableKeepTheOldOne) {
  job_of(2).run([](Communicator& rank) {
    MoeWorkload workload = small_workload(2);
    Moe moe{rank, workload.options};
    moe.place(workload.table = {5, 4, 3, 2, 1, 0});
    const auto refusal = [&](const std::vector<int>& of_rank_1) {
      return refusal_of([&] { moe.place(rank.rank() == 1 ? of_rank_1 : std::vector{0, 1, 2, 3, 4, 5}); });
    };
    EXPECT_THAT(refusal({0, 1, 2, 3, 4}), HasSubstr("the table has 5 entries"));
    EXPECT_THAT(refusal({0, 1, 2, 3, 6, 5}), HasSubstr("slot 1 of rank 1 is to hold expert 6"));
    EXPECT_THAT(refusal({-2, 1, 2, 3, 4, 5}), HasSubstr("slot 0 of rank 0 is to hold expert -2"));
    EXPECT_THAT(refusal({0, 1, 2, 3, 5, 4}), HasSubstr("ranks 0 and 1 gave different tables"));
    Round{rank, moe, {workload}}.run_and_check();
  });
}

template <typename T>
T* shifted(T* pointer, std::uintptr_t bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(pointer) + bytes);  // NOLINT(performance-no-int-to-ptr)
}

// Only rank 1 makes the wrong calls, so one that had been counted would put the ranks out of step.
TEST_P(Refusals, OfArgumentsChangeNothing) {
  job_of(2).run([](Communicator& rank) {
    MoeCase given{small_workload(2)};
    given.workload.options.hidden = 48;
    Moe moe{rank, given.workload.options};
    Round round{rank, moe, given};
    if (rank.rank() == 0) return round.run_and_check();

    MoeDispatch out = round.dispatch;
    MoeCombine back = round.combine;
    const auto expect = [&](auto& member, auto value, const char* words, bool of_combine = false) {
      const auto good = std::exchange(member, value);
      EXPECT_THAT(refusal_of([&] { of_combine ? moe.combine(back) : moe.dispatch(out); }),
                  AllOf(HasSubstr(of_combine ? "combine on rank 1" : "dispatch on rank 1"), HasSubstr(words)));
      member = good;
    };
    expect(out.struct_bytes, 0, "is not initialised");
    expect(out.tokens, 8, "token 7 is beyond the capacity");
    expect(out.row_capacity, SIZE_MAX, "row capacity can be at most");
    expect(out.input, nullptr, "`input` is null");
    expect(out.expert_ids, nullptr, "`expert_ids` is null");
    expect(out.rows, nullptr, "`rows` is null");
    expect(out.counts, nullptr, "`counts` is null");
    expect(out.handle, nullptr, "`handle` is null");
    expect(out.handle, shifted(out.handle, 8), "`handle` is not aligned to 16");
    expect(out.weights, shifted(out.weights, 2), "`weights` is not aligned to 4");
    expect(out.input, shifted(out.rows, 1), "`rows` overlaps `input`");
    expect(out.offsets, out.counts + 2, "`offsets` overlaps `counts`");
    expect(out.id_type, DataType::uint32, "int32 or int64");
    expect(out.layout, MoeLayout{3}, "unknown layout 3");
    expect(out.alignment, 0, "power of two");
    expect(out.alignment, 12, "power of two");
    expect(out.row_slots, out.counts, "only the layout by_token");
    expect(out.quantization, Quantization{5}, "unknown quantization 5");
    expect(out.quantization, Quantization::float8_e4m3, "multiple of 128, not 48");
    expect(out.quantization, Quantization::mxfp4, "multiple of 32, not 48");
    expect(out.is_quantized, true, "no format is given");
    expect(out.scale_bytes, 4, "not marked as quantized");
    const std::array<std::byte, 480> on_host{};
    if (GetParam() == Memory::device) expect(out.input, on_host.data(), "the GPU cannot reach `input`");
    out.quantization = Quantization::float8_e4m3;
    out.is_quantized = true;
    expect(out.scale_bytes, 25, "at most 24 bytes");
    expect(out.scale_bytes, 4, "`input_scales` is null");

    expect(back.struct_bytes, 0, "is not initialised", true);
    expect(back.tokens, 8, "token 7 is beyond the capacity", true);
    expect(back.handle, nullptr, "`handle` is null", true);
    expect(back.rows, nullptr, "`rows` is null", true);
    expect(back.output, nullptr, "`output` is null", true);
    expect(back.rows, back.output, "overlaps", true);
    expect(back.returns_values, true, "`row_values` is null", true);
    expect(back.row_values, back.row_weights, "`returns_values` is not set", true);
    round.check(Round::neither);
    round.run_and_check();
  });
}

TEST_P(Refusals, OfHalvesOutOfOrderChangeNothing) {
  job_of(2).run([](Communicator& rank) {
    const MoeCase given{small_workload(2)};
    Moe moe{rank, given.workload.options};
    Round round{rank, moe, given};
    EXPECT_THAT(refusal_of([&] { moe.dispatch_receive(); }), HasSubstr("no dispatch_send has come"));
    moe.dispatch_send(round.dispatch);
    EXPECT_THAT(refusal_of([&] { moe.combine_receive(); }), HasSubstr("no combine_send has come"));
    EXPECT_THAT(refusal_of([&] { moe.dispatch_send(round.dispatch); }), HasSubstr("lacks its dispatch_receive"));
    EXPECT_THAT(refusal_of([&] { moe.combine(round.combine); }), HasSubstr("lacks its dispatch_receive"));
    EXPECT_THAT(refusal_of([&] { moe.place(std::array{5, 4, 3, 2, 1, 0}); }), HasSubstr("lacks its dispatch_receive"));
    moe.dispatch_receive();
    moe.combine_send(round.combine);
    EXPECT_THAT(refusal_of([&] { moe.dispatch(round.dispatch); }), HasSubstr("lacks its combine_receive"));
    moe.combine_receive();
    EXPECT_THAT(refusal_of([&] { moe.combine_receive(); }), HasSubstr("no combine_send has come"));
    round.check(Round::both);
  });
}

TEST_P(Refusals, OfAMoeThatHasOutlivedItsCommunicatorOrHasBeenMoved) {
  for (const char* hosts : {"aa", "ab"}) {
    const Job job = job_on(hosts);
    job.run_threads([&](const UniqueId& id, int own) {
      const MoeCase given{small_workload(2)};
      auto rank = std::make_unique<Communicator>(job.join(id, own));
      Moe first{*rank, given.workload.options};
      Moe moe = std::move(first);
      // NOLINTNEXTLINE(bugprone-use-after-move)
      EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { return first.slots(); }), HasSubstr("moved from"));
      Round round{*rank, moe, given};
      round.run_and_check();
      rank.reset();
      const auto gone = HasSubstr("communicator has been destroyed");
      EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { moe.dispatch(round.dispatch); }), gone);
      EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { moe.combine_receive(); }), gone);
      EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { moe.place({}); }), gone);
      EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { return moe.handle_bytes(); }), gone);
    });
  }
}

}  // namespace
}  // namespace weft::test
