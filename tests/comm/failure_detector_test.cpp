// The times that docs/troubleshooting.md promises, on a virtual clock. Messages take a millisecond.

#include "health/failure_detector.h"

#include <deque>

#include "support/errors.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using health::Topic;
using std::chrono::milliseconds;
using ::testing::ContainsRegex;

class VirtualJob {
 public:
  explicit VirtualJob(int ranks, std::optional<health::FailureDetector::Seconds> timeout = {},
                      bool has_started = true) {
    std::vector<std::string> names;
    while (std::ssize(names) < ranks) names.push_back(text("rank {}", names.size()));
    for (int rank = 0; rank < ranks; ++rank) members_.emplace_back(*this, rank, names, timeout);
    for (Member& member : members_) {
      if (has_started) member.health.end_start_up();
    }
  }

  void call(int rank, std::uint64_t count) {
    health::CallRecord record{.count = count, .type = static_cast<std::uint8_t>(DataType::uint8)};
    members_[rank].log.add_collective(record, count);
  }
  /// From now on the rank reports this wait, as its back end would.
  void wait(int rank, int peer) { members_[rank].stall = {peer, 0ms}; }
  /// The rank's process no longer runs, but its sockets stay open.
  void stop(int rank) { members_[rank].runs = false; }
  void lose(int rank, health::Loss loss) {
    stop(rank);
    for (const int neighbour : neighbours_of(rank)) members_[neighbour].detector.lose(rank, loss);
  }
  /// The connection from `rank` to `peer` closes, and the peer refuses a probe.
  void hang_up(int rank, int peer) {
    stop(peer);
    Member& member = members_[rank];
    member.health.suspect({transport::Health::Suspicion::Kind::departure, peer});
    member.detector.step([] {});
    member.detector.miss(peer, health::Loss::absent);
  }
  void tell_of_failed_start(int rank, int lost) {
    members_[rank].detector.hear(0, Topic::failed_start, transport::to_bytes(lost));
  }

  /// The time until every running rank has failed, or `limit` if some have not by then.
  milliseconds run_until_all_fail(milliseconds limit) {
    return run_until_all(limit, [](const transport::Health& health) { return health.failed(); });
  }
  template <typename Condition>
  milliseconds run_until_all(milliseconds limit, const Condition& holds) {
    const auto start = now_;
    const auto is_awaited = [&](const Member& member) { return member.runs && !holds(member.health); };
    while (now_ - start < limit && std::ranges::any_of(members_, is_awaited)) tick();
    return std::chrono::duration_cast<milliseconds>(now_ - start);
  }
  [[nodiscard]] std::string failure_of(int rank) const {
    const auto failure = members_[rank].health.failure();
    return failure ? failure->what() : "";
  }

 private:
  struct Member final : health::Messenger {
    Member(VirtualJob& of, int rank, const std::vector<std::string>& names,
           std::optional<health::FailureDetector::Seconds> timeout)
        : job{of},
          health{rank, names},
          log{health.size()},
          detector{health, log, *this, timeout, [&of] { return of.now_; }} {}

    [[nodiscard]] bool is_in_the_ring() const override { return true; }
    [[nodiscard]] bool awaits_answers() const override {
      return std::ranges::any_of(questions, [&](const auto& entry) { return entry.second > job.now_; });
    }
    void tell_neighbours(Topic topic, const std::string& message) override {
      for (const int rank : job.neighbours_of(health.rank())) {
        job.send(rank, [this, topic, message](Member& to) { to.detector.hear(health.rank(), topic, message); });
      }
    }
    void ask(int rank, Topic topic, std::string message, transport::Deadline deadline) override {
      questions[rank] = deadline;
      job.send(rank, [this, rank, topic, message](Member& to) {
        job.send(health.rank(),
                 [rank, answer = to.detector.hear(health.rank(), topic, message).value()](Member& asker) {
                   asker.questions.erase(rank);
                   asker.detector.hear(rank, Topic::status, answer);
                 });
      });
    }
    void spread(const Error& failure) override {
      for (int distance = 1; distance < health.size(); distance *= 2) {
        job.send((health.rank() + distance) % health.size(), [failure](Member& to) { to.health.report(failure); });
      }
    }
    void spread(Topic topic, const std::string& message) override {
      for (int distance = 1; distance < health.size(); distance *= 2) {
        job.send((health.rank() + distance) % health.size(),
                 [this, topic, message](Member& to) { to.detector.hear(health.rank(), topic, message); });
      }
    }

    VirtualJob& job;
    transport::Health health;
    health::CallLog log;
    health::FailureDetector detector;
    std::map<int, transport::Deadline> questions;
    std::optional<transport::Health::Stall> stall;
    bool runs = true;
    bool has_mail = false;
  };

  [[nodiscard]] std::array<int, 2> neighbours_of(int rank) const {
    const auto ranks = static_cast<int>(members_.size());
    return {(rank + 1) % ranks, (rank + ranks - 1) % ranks};
  }
  void send(int rank, std::function<void(Member&)> delivery) { mail_.emplace_back(rank, std::move(delivery)); }

  /// A detector steps only when its thread would wake: for a message, or at its own deadline.
  void tick() {
    now_ += 1ms;
    for (const auto& [rank, deliver] : std::exchange(mail_, {})) {
      if (members_[rank].runs) deliver(members_[rank]);
      members_[rank].has_mail = true;
    }
    for (Member& member : members_) {
      if (!member.runs) continue;
      if (member.stall) member.stall->waited += 1ms;
      if (member.stall && member.stall->waited > 100ms) member.health.note_stall(*member.stall);
      if (std::exchange(member.has_mail, false) || now_ >= member.detector.deadline()) member.detector.step([] {});
    }
  }

  transport::Clock::time_point now_{1h};
  std::deque<Member> members_;
  std::vector<std::pair<int, std::function<void(Member&)>>> mail_;
};

TEST(FailureDetector, NamesAKilledRankEverywhereWithinASecondButFailsOnlyOnceItIsNeeded) {
  VirtualJob job{64};
  job.lose(40, health::Loss::died);
  const auto names_it = [](const transport::Health& health) {
    return health.death() && health.death()->lost_rank() == 40;
  };
  EXPECT_THAT(job.run_until_all(5s, names_it), AllOf(::testing::Ge(500ms), ::testing::Lt(1s)));
  job.wait(3, 4);
  EXPECT_EQ(job.run_until_all_fail(5s), 5s);
  EXPECT_EQ(job.failure_of(3), "");
  job.wait(20, 40);
  EXPECT_LT(job.run_until_all_fail(5s), 1s);
  EXPECT_THAT(job.failure_of(7), HasSubstr("rank 40 has exited without closing"));
}

TEST(FailureDetector, NamesTheLowerOfTwoRanksThatLeftDuringStartUpUnlessItIsToldOfTheOther) {
  for (const bool is_told : {false, true}) {
    VirtualJob job{4, {}, false};
    job.lose(3, health::Loss::absent);
    if (is_told) job.tell_of_failed_start(2, 3);
    for (const int child : {1, 2}) job.hang_up(child, 0);
    EXPECT_LT(job.run_until_all_fail(5s), 1s);
    EXPECT_THAT(job.failure_of(2), ::testing::StartsWith(is_told ? "rank 3 went away" : "rank 0 went away"));
  }
}

TEST(FailureDetector, TakesTheNewsOfAFailedStartOverItsOwnGuessAndPassesItOn) {
  VirtualJob job{8, {}, false};
  job.lose(3, health::Loss::absent);
  job.tell_of_failed_start(2, 0);
  for (const int rank : {2, 4}) job.hang_up(rank, 0);
  EXPECT_LT(job.run_until_all_fail(5s), 1s);
  for (const int rank : {2, 4}) EXPECT_THAT(job.failure_of(rank), ::testing::StartsWith("rank 0 went away"));
}

TEST(FailureDetector, NamesASilentHostAtOnce) {
  VirtualJob job{64};
  job.lose(40, health::Loss::silent);
  EXPECT_LT(job.run_until_all_fail(5s), 20ms);
  EXPECT_THAT(job.failure_of(7), HasSubstr("the host of rank 40 has fallen silent"));
}

TEST(FailureDetector, NamesAMismatchWithinASecondThoughNoMessageMeetsAndARankIsStopped) {
  VirtualJob job{64};
  for (int rank = 0; rank < 64; ++rank) job.call(rank, rank == 40 ? 8 : 4);
  job.stop(3);
  EXPECT_LT(job.run_until_all_fail(5s), 1s);
  EXPECT_THAT(job.failure_of(7), ContainsRegex("all_reduce #1: the count is 4 on .* but 8 on rank 40"));
}

TEST(FailureDetector, TimesOutNoSoonerThanItsLimit) {
  VirtualJob job{4, 2s};
  job.call(0, 4);
  job.wait(0, 1);
  EXPECT_THAT(job.run_until_all_fail(5s), AllOf(::testing::Ge(2s), ::testing::Lt(2500ms)));
  EXPECT_THAT(job.failure_of(3), HasSubstr("rank 0 has waited 2 s"));
}

TEST(FailureDetector, WarnsOnceOfStragglersAfterThirtySecondsAndFailsNobody) {
  VirtualJob job{5};
  for (int rank = 0; rank < 5; ++rank) job.call(rank, 77);
  for (const int rank : {0, 2, 4}) {
    job.call(rank, 1000);
    job.wait(rank, (rank + 4) % 5);
  }
  ::testing::internal::CaptureStderr();
  job.run_until_all_fail(29900ms);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  ::testing::internal::CaptureStderr();
  job.run_until_all_fail(60s);
  const std::string log = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, ContainsRegex("has waited 30 s for rank 1[^;]*last call is all_reduce #1 .sum of 77 uint8[^;]*; "
                                 "rank 3[^;]*#1 [^;]*own last call is all_reduce #2"));
  EXPECT_EQ(log.find("has waited"), log.rfind("has waited")) << log;
  for (int rank = 0; rank < 5; ++rank) EXPECT_EQ(job.failure_of(rank), "");
}

}  // namespace
}  // namespace weft::test
