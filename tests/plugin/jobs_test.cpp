// Whole jobs over the stand-in. Each rank is a process, on a host of its own unless a test says otherwise.

#include <csignal>
#include <thread>

#include "plugin/stand_ins.h"
#include "support/errors.h"
#include "support/processes.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using plan::Collective;
using ::testing::Each;

Job job_on(const std::string& hosts, Memory memory, const std::string& stand_in = "") {
  return {.ranks = static_cast<int>(hosts.size()),
          .memory = memory,
          .settings = {{"NCCL_NET_PLUGIN", stand_in_path(stand_in)}, {"NCCL_IB_DISABLE", "1"}},
          .hosts = hosts};
}

/// Runs `body` on every rank, destroys the communicator, and gives `check` what the rank has printed.
void run(const Job& job, const std::function<void(Communicator&)>& body,
         const std::function<void(int rank, const std::string& log)>& check) {
  const auto whole = [&](Communicator& rank) {
    const int own = rank.rank();
    {
      Communicator last = std::move(rank);
      body(last);
    }
    check(own, ::testing::internal::GetCapturedStderr());
  };
  EXPECT_THAT(run_processes(job, whole, [](int) { ::testing::internal::CaptureStderr(); }), Each(0));
}

/// The same, where nothing is to be printed and each rank is to get `least_bytes` through the plug-in.
void run_quietly(const Job& job, std::size_t least_bytes, const std::function<void(Communicator&)>& body) {
  run(job, body, [&](int, const std::string& log) {
    EXPECT_EQ(log, "");
    const stand_in::Census census = census_of();
    EXPECT_GE(job.memory == Memory::host ? census.host_bytes_received : census.gpu_bytes_received, least_bytes);
    expect_tidy(census);
  });
}

/// For tests that cut a connection under a message. Up to libfabric 1.17 the `tcp` provider runs under rxm, which
/// dereferences a null pointer if that happens during its rendezvous. Sends still wait for receives with
/// STAND_IN_GRANTS.
Variable without_rendezvous() { return {"FI_OFI_RXM_EAGER_LIMIT", "1073741824"}; }

class OverAPlugin : public ::testing::TestWithParam<Memory> {};

TEST_P(OverAPlugin, EveryCollectiveIsRight) {
  for (const char* grants : {"0", "1"}) {
    const Variable protocol{"STAND_IN_GRANTS", grants};
    // The AllToAll alone brings a block from each other rank.
    run_quietly(job_on("abc", GetParam()), std::size_t{2} * 4 * 30'002, [](Communicator& rank) {
      for (const std::size_t count : {1, 30'002}) run_every_collective(rank, count);
    });
  }
}

TEST_P(OverAPlugin, RegisteredBuffersLargerThanTheFifosGoOverTwoDevices) {
  const Variable devices{"STAND_IN_DEVICES", "2"};
  run_quietly(job_on("ab", GetParam()), std::size_t{4} * 700'001, [](Communicator& rank) {
    Exercise{.request = {Collective::all_to_all}, .count = 700'001, .misalignment = 4, .registered = true}
        .run_and_check(rank);
  });
}

TEST_P(OverAPlugin, ASplitAndAShrinkOutliveTheirParent) {
  run_quietly(job_on("aabb", GetParam()), std::size_t{4} * 20'000, [](Communicator& rank) {
    const int own = rank.rank();
    Communicator column = rank.split(own % 2, own).value();
    std::optional rest = own == 1 ? std::nullopt : std::optional{rank.shrink(std::array{1})};
    static_cast<void>(Communicator{std::move(rank)});
    Exercise{.count = 20'000}.run_and_check(column);
    if (rest) Exercise{.count = 20'000}.run_and_check(*rest);
  });
}

TEST_P(OverAPlugin, APeerThatIsKilledInACallIsNamedAndTheSurvivorsGoOn) {
  const Variable eager = without_rendezvous();
  for (const char* grants : {"0", "1"}) {
    const Variable protocol{"STAND_IN_GRANTS", grants};
    ProcessLatch all_are_connected{3};
    const auto body = [&](Communicator& rank) {
      const Exercise call{.count = 100'000};
      call.run_and_check(rank);
      all_are_connected.arrive_and_wait();
      if (rank.rank() == 2) {
        std::thread{[before = census_of().bytes_received()] {
          while (census_of().bytes_received() < before + 100'000) std::this_thread::sleep_for(100us);
          raise(SIGKILL);
        }}.detach();
      }
      const auto call_for_ever = [&] {
        while (true) call.run_and_check(rank);
      };
      EXPECT_THAT(error_of(ErrorCode::remote, call_for_ever), HasSubstr("rank 2 ("));
      Communicator rest = rank.shrink(std::array{2});
      const std::uint64_t before = census_of().bytes_received();
      call.run_and_check(rest);
      EXPECT_GE(census_of().bytes_received(), before + 4 * call.count);
      EXPECT_EQ(census_of().misuses, 0);
    };
    EXPECT_THAT(run_processes(job_on("abc", GetParam()), body), ElementsAre(0, 0, SIGKILL));
  }
}

TEST_P(OverAPlugin, CallsStayRightWhileARailBreaksAndReturns) {
  const Variable eager = without_rendezvous();
  const Variable fault{"STAND_IN_BREAK_AFTER", "600000"};
  const auto body = [](Communicator& rank) {
    // Every call brings 400 kB, so the second breaks the rail. The ranks agree on when it has carried more again.
    for (std::byte all_have{0}; all_have == std::byte{0};) {
      Exercise{.count = 100'000}.run_and_check(rank);
      const std::byte has{census_of().bytes_received() > 2'000'000};
      all_have = result_of(rank, {}, {has}, DataType::uint8, ReduceOp::min).at(0);
    }
  };
  for (const char* grants : {"0", "1"}) {
    const Variable protocol{"STAND_IN_GRANTS", grants};
    run(job_on("ab", GetParam()), body, [](int rank, const std::string& log) {
      EXPECT_EQ(log.find("rail loop0 does not work") != std::string::npos, rank == 0) << log;
      EXPECT_EQ(census_of().misuses, 0);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(OnBothBackends, OverAPlugin, ::testing::Values(Memory::host, Memory::device), backend_name);

TEST(Plugin, OfEachVersionCarriesAJob) {
  const Variable protocol{"STAND_IN_GRANTS", "1"};
  for (int version = 8; version <= 12; ++version) {
    const Variable limit{"STAND_IN_MAX_BYTES", version == 8 ? "1073741824" : "5000"};  // version 8 cannot state one
    const std::string name = text("v{}", version);
    run(
        job_on("ab", Memory::host, name), [](Communicator& rank) { Exercise{.count = 50'000}.run_and_check(rank); },
        [&](int, const std::string& log) {
          EXPECT_EQ(log, "");
          EXPECT_EQ(census_of(name).version, version);
          EXPECT_GE(census_of(name).host_bytes_received, 4 * 50'000);
          expect_tidy(census_of(name));
        });
  }
}

// A split recalls its parent's vetting, and so has no probes.
TEST(Plugin, MakesItsEndpointsBeforeAnyKernelRuns) {
  const Variable protocol{"STAND_IN_GRANTS", "1"};
  const Variable devices{"STAND_IN_DEVICES", "2"};
  run_quietly(job_on("ab", Memory::device), 0, [](Communicator& rank) {
    Communicator child = rank.split(0, rank.rank()).value();
    EXPECT_EQ(census_of().endpoints, 8) << "one for each communicator, back end and device";
    Exercise{}.run_and_check(rank);
    Exercise{}.run_and_check(child);
    EXPECT_EQ(census_of().endpoints, 8);
  });
}

TEST(Plugin, ThatTakesNoGpuMemoryGetsItStaged) {
  const Variable host_only{"STAND_IN_GPU", "0"};
  run(
      job_on("ab", Memory::device), [](Communicator& rank) { Exercise{.count = 50'000}.run_and_check(rank); },
      [](int, const std::string& log) {
        EXPECT_THAT(log, AllOf(HasSubstr("staged in host memory"), HasSubstr("takes no GPU memory")));
        EXPECT_GE(census_of().host_bytes_received, 4 * 50'000);
        expect_tidy(census_of());
      });
}

TEST(Plugin, ThatFailsToStartOrToSendLeavesTheJobToTcpWithOneWarning) {
  for (const std::string function : {"init", "isend"}) {
    const Variable fault{"STAND_IN_FAIL", function};
    run(
        job_on("ab", Memory::host), [](Communicator& rank) { Exercise{.count = 50'000}.run_and_check(rank); },
        [&](int rank, const std::string& log) {
          EXPECT_EQ(census_of().host_bytes_received, 0);
          if (rank != 0) return;
          EXPECT_THAT(log, HasSubstr(function + " failed"));
          EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
        });
  }
}

TEST(Plugin, DeliversWhatARankSentJustBeforeItExited) {
  const Variable protocol{"STAND_IN_GRANTS", "1"};
  const auto body = [](Communicator& rank) {
    Exercise{}.run_and_check(rank);
    if (rank.rank() == 1) std::this_thread::sleep_for(100ms);
    Exercise{.request = {Collective::broadcast, 0}, .count = 5000}.run_and_check(rank);
    if (rank.rank() == 0) std::exit(::testing::Test::HasFailure() ? 1 : 0);
    EXPECT_GE(census_of().host_bytes_received, 4 * 5000);
  };
  in_a_child([&] { EXPECT_THAT(run_processes(job_on("ab", Memory::host), body), Each(0)); });
}

}  // namespace
}  // namespace weft::test
