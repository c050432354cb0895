// Link graphs, small GPUs and several hosts.

#include <random>

#include "moe/round.h"
#include "support/evidence.h"

namespace weft::test {
namespace {

Job gpu_job(int ranks, const char* topology, Variables settings = {}) {
  return {.ranks = ranks, .memory = Memory::device, .topology = topology, .settings = std::move(settings)};
}

/// Enough for every block and every route to have some.
std::vector<MoeCase> larger_cases(int ranks) {
  std::vector cases = mixed_cases(ranks, 70);
  for (MoeCase& each : cases) each.workload.options.hidden = 640;
  return cases;
}

/// Sums of a few 16-bit numbers are mostly exact in fp32, so only fp32 shows the order in which they are added.
MoeCase order_case(int ranks) {
  MoeWorkload workload = small_workload(ranks, 6, Routing::uniform);
  workload.options = {.experts = 3 * ranks, .top_k = 8, .hidden = 16, .max_tokens = 6, .type = DataType::float32};
  return {workload};
}

TEST(Machines, AnMi250xGivesTheSameBitsOverItsRoutes) {
  std::vector cases = mixed_cases(8);
  cases.push_back(order_case(8));
  run_cases(gpu_job(8, "mi250x"), cases);
}

TEST(Machines, ADeadLinkCarriesNothing) {
  const Variable dead{"HIPSIM_DEAD_LINK", "0-2"};
  run_cases(gpu_job(4, "mi300x", {{"WEFT_LINK_DOWN", "0-2"}}), mixed_cases(4));
}

TEST(Machines, AStarOfLinksIsEnough) {
  const Variable dead{"HIPSIM_DEAD_LINK", "1-3"};
  run_cases(gpu_job(4, "mi300x", {{"WEFT_LINK_DOWN", "1-2,1-3,2-3"}}), mixed_cases(4));
}

TEST(Machines, AChainThatNeedsTwoRelaysIsRefusedAndTheCommunicatorGoesOn) {
  const Variable dead{"HIPSIM_DEAD_LINK", "0-3"};
  gpu_job(4, "mi300x", {{"WEFT_LINK_DOWN", "0-2,0-3,1-3"}}).run([](Communicator& rank) {
    EXPECT_THAT(error_of(ErrorCode::invalid_usage, [&] { return Moe{rank, small_workload(4).options}; }),
                HasSubstr("a GPU that both rank 0 and rank 3 reach"));
    Exercise{}.run_and_check(rank);
  });
}

TEST(Machines, TwoHivesThatOnlyPcieJoins) {
  const Variable pairs{"HIPSIM_HIVE_GPUS", "2"};
  run_cases(gpu_job(4, ""), mixed_cases(4));
}

TEST(Machines, FewBlocksAreEnough) {
  for (const char* blocks : {"1", "2"}) run_cases(gpu_job(3, "mi300x", {{"NCCL_MAX_CTAS", blocks}}), mixed_cases(3));
}

TEST(Machines, BlocksNeedNotRunAtOnce) {
  for (const char* blocks : {"1", "2"}) {
    const Variable resident{"HIPSIM_RESIDENT_BLOCKS", blocks};
    run_cases(gpu_job(3, "mi300x"), mixed_cases(3));
  }
}

TEST(Machines, HostBuffersWorkBesideAGpu) {
  gpu_job(2, "").run([](Communicator& rank) {
    Moe moe{rank, {.experts = 2, .top_k = 1, .hidden = 8, .max_tokens = 1, .type = DataType::float32, .on_gpu = false}};
    EXPECT_FALSE(moe.is_on_gpu());
    const std::vector input(8, 1.5F + static_cast<float>(rank.rank()));
    const std::int32_t id = 1 - rank.rank();
    std::vector<float> row(8);
    std::int32_t count = 0;
    std::vector<std::byte> handle(moe.handle_bytes());
    MoeDispatch call{.tokens = 1,
                     .input = input.data(),
                     .expert_ids = &id,
                     .row_capacity = 1,
                     .rows = row.data(),
                     .counts = &count,
                     .handle = handle.data()};
    moe.dispatch(call);
    EXPECT_EQ(row, std::vector(8, 1.5F + static_cast<float>(id)));
    Buffer on_gpu{rank, 32};
    call.rows = on_gpu.data();
    EXPECT_THAT(refusal_of([&] { moe.dispatch(call); }), HasSubstr("`rows` is for the GPU"));
  });
}

TEST(SlowMachines, ManyTokensOnPartlyConnectedHives) {
  for (const int ranks : {5, 8}) run_cases(gpu_job(ranks, "mi250x"), larger_cases(ranks));
}

TEST(SlowMachines, ManyTokensWithFewBlocksAndADeadLink) {
  const Variable dead{"HIPSIM_DEAD_LINK", "0-1"};
  run_cases(gpu_job(3, "mi300x", {{"WEFT_LINK_DOWN", "0-1"}, {"NCCL_MAX_CTAS", "1"}}), larger_cases(3));
  const Variable resident{"HIPSIM_RESIDENT_BLOCKS", "1"};
  run_cases(gpu_job(3, "mi300x", {{"WEFT_LINK_DOWN", "0-1"}}), larger_cases(3));
}

TEST(SlowMachines, ManyTokensOnAWholeGpuWhoseWavesJitter) {
  const Variable whole_gpu{"HIPSIM_COMPUTE_UNITS", "304"};
  const Variable jitter{"HIPSIM_JITTER_US", "50"};
  run_cases(gpu_job(4, "mi300x"), larger_cases(4));
}

using Hosts = OnBothBackends;
INSTANTIATE_TEST_SUITE_P(, Hosts, both_backends(), backend_name);

TEST_P(Hosts, TwoOfTwoRanks) { run_cases(job_on("aabb"), mixed_cases(4)); }
TEST_P(Hosts, FourOfOneRank) { run_cases(job_on("abcd"), mixed_cases(4)); }
TEST_P(Hosts, UnevenAndInterleaved) { run_cases(job_on("abacba"), mixed_cases(6)); }

TEST_P(Hosts, AndTheirRanksAreAddedInTheOrderOfTheirFirstChoices) {
  for (const char* hosts : {"aaaaa", "abaca"}) run_cases(job_on(hosts), {order_case(5)});
}

TEST_P(Hosts, EachRankIsOneIfTcpIsForced) {
  Job job = job_on("aab");
  job.settings["WEFT_TRANSPORT"] = "tcp";
  std::vector cases = mixed_cases(3);
  for (MoeCase& each : cases) each.workload.hosts = {0, 1, 2};
  run_cases(job, cases);
}

TEST_P(Hosts, CarryOddSizesAndNothing) {
  MoeWorkload workload = small_workload(3, 4);
  workload.options.hidden = 48;
  workload.quantization = Quantization::float8_e4m3;
  workload.is_quantized = true;
  workload.scale_bytes = 7;
  workload.has_special_values = true;
  std::vector<MoeCase> cases{{.workload = workload, .id_type = DataType::int64, .misalignment = 1}};
  workload.tokens = {0, 0, 0};
  cases.push_back({workload});
  workload.tokens = {6, 6, 6};
  workload.routing = Routing::repeated;
  workload.has_weights = false;
  cases.push_back({workload});
  run_cases(job_on("aab"), cases);
}

/// Checks what crosses between hosts in one dispatch, and then in one combine.
void expect_one_copy_for_each_host(const Job& job, std::size_t tokens) {
  MoeWorkload workload = small_workload(job.ranks, tokens, Routing::uniform);
  workload.options.hidden = 2048;
  workload.options.top_k = 4;
  workload.quantization = Quantization::float8_e4m3;
  for (const char host : job.hosts) workload.hosts.push_back(host - 'a');
  const auto bytes_of = [&](Round::Calls calls) {
    return bytes_sent_by(job, [&](Communicator& rank) {
      Moe moe{rank, workload.options};
      Round round{rank, moe, {workload}};
      if (calls != Round::neither) moe.dispatch(round.dispatch);
      if (calls == Round::both) moe.combine(round.combine);
      round.check(calls);
    });
  };
  const ByteCounts of_set_up = bytes_of(Round::neither);
  const ByteCounts of_dispatch = bytes_of(Round::dispatched);
  const ByteCounts of_both = bytes_of(Round::both);

  // A call may add 16 bytes. A dispatched token brings 8 for each choice and 16 more at most, and its answer none.
  const auto expect_bytes = [&](std::uint64_t sent, std::size_t copies, std::size_t token_bytes, std::size_t extra) {
    EXPECT_GE(sent, copies * token_bytes);
    EXPECT_LE(sent, copies * (token_bytes + extra) + 16) << copies << " tokens";
  };
  const perf::TokenCounts needed = perf::MoeReference{workload, 0, {}}.tokens_to_hosts();
  const auto position_of = [&](int rank) {
    return std::count(job.hosts.begin(), job.hosts.begin() + rank, job.hosts[rank]);
  };
  for (int from = 0; from < job.ranks; ++from) {
    for (int to = 0; to < job.ranks; ++to) {
      if (job.hosts[from] == job.hosts[to]) continue;
      SCOPED_TRACE(text("from rank {} to rank {}", from, to));
      if (position_of(from) != position_of(to)) {
        EXPECT_EQ(of_both[from][to], of_set_up[from][to]);
        continue;
      }
      expect_bytes(of_dispatch[from][to] - of_set_up[from][to], needed[from][workload.hosts[to]], 2048 + 16 * 4,
                   4 * 8 + 16);
      expect_bytes(of_both[from][to] - of_dispatch[from][to], needed[to][workload.hosts[from]], 4096, 0);
    }
  }
}

TEST_P(Hosts, GetOneCopyOfEachTokenThatTheyNeedOnItsOwnRail) { expect_one_copy_for_each_host(job_on("aabb"), 8); }

using SlowHosts = OnBothBackends;
INSTANTIATE_TEST_SUITE_P(, SlowHosts, both_backends(), backend_name);

TEST_P(SlowHosts, GetOneCopyOfEachTokenThatTheyNeedOnItsOwnRail) {
  for (const char* hosts : {"aaaabbbb", "abcdabcd"}) expect_one_copy_for_each_host(job_on(hosts), 12);
}

TEST_P(SlowHosts, CarryManyTokens) {
  for (const char* hosts : {"aabbccdd", "aaab"}) run_cases(job_on(hosts), larger_cases(job_on(hosts).ranks));
}

TEST_P(SlowHosts, CarryMoreThanTheirConnectionsHoldBetweenHalves) {
  job_on("aab").run([](Communicator& rank) {
    MoeWorkload workload = small_workload(3, 400, Routing::uniform);
    workload.options.hidden = 8192;
    Moe moe{rank, workload.options};
    Round round{rank, moe, {workload}};
    moe.dispatch_send(round.dispatch);
    Exercise{}.run_and_check(rank);
    moe.dispatch_receive();
    moe.combine_send(round.combine);
    Exercise{}.run_and_check(rank);
    moe.combine_receive();
    round.check(Round::both);
  });
}

TEST_P(SlowHosts, RunRandomCasesOnRandomMachines) {
  std::mt19937 random{25};
  const auto below = [&](std::size_t limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 10; ++trial) {
    Job job = job_of(1 + below(8));
    job.topology = below(2) == 0 ? "mi300x" : "mi250x";
    job.settings["NCCL_MAX_CTAS"] = std::to_string(1 + below(24));
    for (int rank = 0; trial % 2 == 1 && rank < job.ranks; ++rank) job.hosts += static_cast<char>('a' + below(3));
    MoeWorkload workload{.options = {.experts = 1 + below(70),
                                     .top_k = 1 + below(12),
                                     .hidden = 128 * static_cast<std::size_t>(1 + below(10)),
                                     .max_tokens = static_cast<std::size_t>(1 + below(40)),
                                     .type = below(2) == 0 ? DataType::bfloat16 : DataType::float16},
                         .tokens = std::vector<std::size_t>(job.ranks)};
    workload.options.slots = workload.slots() + below(3);
    std::vector<MoeCase> cases;
    for (int call = 0; call < 3; ++call) {
      for (std::size_t& tokens : workload.tokens) tokens = below(workload.options.max_tokens + 1);
      workload.routing = static_cast<Routing>(below(5));
      workload.quantization = static_cast<Quantization>(below(5));
      workload.is_quantized = workload.quantization != Quantization::none && below(3) == 0;
      workload.has_special_values = below(3) == 0;
      if (below(2) == 0) workload.table = workload.shuffled_table(call);
      cases.push_back({.workload = workload,
                       .layout = static_cast<MoeLayout>(below(3)),
                       .alignment = std::size_t{1} << below(4),
                       .has_token_count = below(2) == 0,
                       .returns_values = below(2) == 0});
    }
    run_cases(job, cases);
  }
}

TEST(SlowMachines, HostsWithDeadLinksAndOneBlock) {
  const Variable dead{"HIPSIM_DEAD_LINK", "0-1"};
  Job job = gpu_job(5, "mi300x", {{"WEFT_LINK_DOWN", "0-1"}, {"NCCL_MAX_CTAS", "1"}});
  job.hosts = "aaabb";
  run_cases(job, larger_cases(5));
}

}  // namespace
}  // namespace weft::test
