#include "plan/verifier.h"

#include <random>

#include "graphs.h"
#include "support/errors.h"

namespace weft::test {
namespace {

using namespace plan;

std::string flaw_in(const std::vector<Schedule>& schedules, Collective collective = Collective::all_reduce) {
  return error_of(ErrorCode::internal, [&] { verify(schedules, {collective}); });
}

template <typename Describe>
std::vector<Schedule> two_ranks(std::uint32_t grains, const Describe& describe) {
  std::vector<Schedule> schedules;
  for (const Rank rank : {0, 1}) {
    ScheduleBuilder builder{rank, grains};
    describe(builder, rank);
    schedules.push_back(std::move(builder).finish());
  }
  return schedules;
}

Place under_rank_0(Rank rank) { return rank == 0 ? Place{-1, {{1, 1}}, 0, 1} : Place{0, {}, 1, 1}; }

TEST(Verifier, AcceptsAHandMadeAllReduce) {
  EXPECT_NO_THROW(
      verify(two_ranks(1, [](ScheduleBuilder& plan, Rank rank) { plan.all_reduce(under_rank_0(rank), {}); }), {}));
}

TEST(Verifier, FindsRanksThatWaitForEachOther) {
  const auto both_are_roots = [](ScheduleBuilder& plan, Rank rank) {
    plan.all_reduce({-1, {{1 - rank, 1}}, 0, 1}, {});
  };
  EXPECT_THAT(flaw_in(two_ranks(1, both_are_roots)), HasSubstr("deadlock: in stage 1, rank 0 waits"));
}

TEST(Verifier, FindsAPutThatNobodyTakes) {
  const auto one_sided = [](ScheduleBuilder& plan, Rank rank) {
    if (rank == 0) plan.send(std::array{0, 1}, {}, 1, 0);
  };
  EXPECT_THAT(flaw_in(two_ranks(1, one_sided), Collective::all_to_all), HasSubstr("deadlock: rank 1 never takes"));
}

TEST(Verifier, FindsAMissingTermAndAMissingSlice) {
  EXPECT_THAT(flaw_in(two_ranks(1, [](ScheduleBuilder& plan, Rank) { plan.all_reduce({}, {}); })),
              HasSubstr("writes other inputs"));
  EXPECT_THAT(flaw_in(two_ranks(2, [](ScheduleBuilder& plan, Rank rank) { plan.all_reduce(under_rank_0(rank), {}); })),
              HasSubstr("unwritten"));
}

TEST(Verifier, FindsTwoWritersOfOneOutput) {
  const auto overlapping = [](ScheduleBuilder& plan, Rank rank) {
    plan.all_reduce(under_rank_0(rank), {0, 2});
    plan.all_reduce(under_rank_0(rank), {1, 1});
  };
  EXPECT_THAT(flaw_in(two_ranks(2, overlapping)), HasSubstr("race: rank 0 writes part of output block 0 twice"));
}

TEST(Verifier, FindsAnInputOverwrittenTooEarlyInPlace) {
  // Rank 1 sends its block for rank 0 in the stage in which it receives that block's replacement.
  std::vector<Schedule> schedules(2);
  const auto put = [](std::uint32_t stage) { return Step{stage, 0, 1, 0, 1, 1, 1}; };
  const auto take = [](std::uint32_t stage) { return Step{stage, 0, 1, 2, 1, 1, 1}; };
  const Step keep{0, 0, 1, 4, 1, 1, 1};
  const auto operands = [](std::uint32_t own) {
    return std::vector<Operand>{{-1, 1 - own, 1}, {0, 0, 0}, {0, 0, 1}, {-1, 1 - own, 0}, {-1, own, 1}, {-1, own, 0}};
  };
  schedules[0] = {0, 1, 3, {put(0), keep, take(2)}, operands(0), {1}, false, {0, 2, 2, 3}, {0, 1, 1, 1}, {0, 0, 0, 1}};
  schedules[1] = {1, 1, 2, {keep, put(1), take(1)}, operands(1), {0}, false, {0, 1, 3}, {0, 0, 1}, {0, 0, 1}};
  EXPECT_THAT(flaw_in(schedules, Collective::all_to_all), HasSubstr("race: in place, rank 1 overwrites input block 0"));
}

TEST(Verifier, NoticesAnySingleChangeToARealSchedule) {
  Planner planner = planner_for("mi250x");
  std::mt19937 random{5};
  for (const Collective collective : {Collective::all_reduce, Collective::all_to_all}) {
    const Algorithm& algorithm = collective == Collective::all_reduce ? packed_algorithm : relay_algorithm;
    const std::vector<Schedule> sound = build_all(algorithm, planner.problem({collective}));
    for (int trial = 0; trial < 300; ++trial) {
      std::vector<Schedule> broken = sound;
      Schedule& schedule = broken[random() % broken.size()];
      Step& step = schedule.steps[random() % schedule.steps.size()];
      Operand& operand = schedule.operands[random() % schedule.operands.size()];
      const std::array fields{&step.stage,
                              &step.first_grain,
                              &step.grains,
                              &operand.where,
                              &schedule.sent[random() % schedule.sent.size()],
                              &schedule.received[random() % schedule.received.size()]};
      ++*fields[trial % fields.size()];
      EXPECT_THAT(flaw_in(broken, collective), HasSubstr("bad schedule")) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace weft::test
