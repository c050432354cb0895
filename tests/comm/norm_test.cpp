// AllReduce with an RMSNorm. The CPU is checked against fp64 here and against PyTorch in tests/python, and the machine
// code of the target that HIPSIM_ARCH names against the CPU, bit for bit.

#include <barrier>
#include <cmath>
#include <cstring>
#include <thread>

#include "numeric/rms_norm.h"
#include "support/errors.h"
#include "support/evidence.h"
#include "support/norm_case.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using Cases = std::vector<NormCase>;
using Results = std::vector<NormCase::Result>;
using enum Quantization;

Job gpu_job(int ranks, const char* algorithms = "") {
  return {.ranks = ranks, .memory = Memory::device, .topology = "mi300x", .algorithms = algorithms};
}

/// Each shape in each form that it allows. The other choices take turns.
Cases variants_of(std::initializer_list<std::pair<std::size_t, std::size_t>> shapes) {
  Cases cases;
  for (const auto& [tokens, hidden] : shapes) {
    for (const auto& [quantization, has_tensor_scale] : {std::pair{none, false},
                                                         {float8_e4m3, false},
                                                         {float8_e4m3, true},
                                                         {float8_e4m3_fnuz, false},
                                                         {float8_e4m3_fnuz, true},
                                                         {mxfp4, false}}) {
      if (quantization == mxfp4 && hidden % 32 != 0) continue;
      const std::size_t turn = cases.size() + cases.size() / 6;
      cases.push_back({.tokens = tokens,
                       .hidden = hidden,
                       .type = turn % 2 == 0 ? DataType::bfloat16 : DataType::float16,
                       .quantization = quantization,
                       .has_tensor_scale = has_tensor_scale,
                       .has_residual = turn % 5 != 4,
                       .in_place = turn % 3 == 1,
                       .residual_replaces_input = turn % 3 == 2,
                       .misalignment = turn % 4 == 3 ? 1U : 0U,
                       .values = tokens >= 4 ? NormCase::Values::any_bits : NormCase::Values::normal});
    }
  }
  return cases;
}

Results results_on_cpu(int ranks, const Cases& cases) {
  Results results;
  Job{.ranks = ranks}.run([&](Communicator& rank) {
    for (const NormCase& each : cases) {
      NormCase::Result result = each.run(rank);
      if (rank.rank() == 0) results.push_back(std::move(result));
    }
  });
  return results;
}

/// Returns the paths that rank 0 has taken.
std::vector<std::string> expect_bits_of_cpu(const Job& job, const Cases& cases) {
  const Results expected = results_on_cpu(job.ranks, cases);
  const auto play = [&](Communicator& rank) {
    for (std::size_t i = 0; i < cases.size(); ++i)
      EXPECT_TRUE(cases[i].run(rank) == expected[i]) << cases[i].describe();
  };
  const auto paths = paths_traced_by(job, [&](const Job& traced) { traced.run(play); });
  EXPECT_EQ(paths[0].size(), cases.size());
  return paths[0];
}

template <typename Format>
void expect_fp64_result(const NormCase& given, int ranks, const NormCase::Result& found) {
  const auto doubles_of = [](const NormCase::Bytes& bytes) {
    std::vector<std::uint16_t> bits(bytes.size() / 2);
    std::memcpy(bits.data(), bytes.data(), bytes.size());
    std::vector<double> values(bits.size());
    std::ranges::transform(bits, values.begin(), [](std::uint16_t each) { return Format::decode(each); });
    return values;
  };
  const auto rounded = [](double value) -> double { return Format::decode(Format::encode(static_cast<float>(value))); };
  // The distance to the next value of the type is at most this share of a value, or the least subnormal of fp16.
  const double step = std::is_same_v<Format, numeric::BFloat16> ? 0x1p-7 : 0x1p-10;
  std::vector<double> sums(given.tokens * given.hidden);
  for (int rank = 0; rank < ranks; ++rank)
    std::ranges::transform(sums, doubles_of(given.input(rank)), sums.begin(), std::plus{});
  const std::vector residual = doubles_of(given.residual());
  const std::vector weight = doubles_of(given.weight());
  const std::vector added = doubles_of(found.residual);
  const std::vector output = doubles_of(found.output);
  std::size_t inexact = 0;
  for (std::size_t first = 0; first < sums.size(); first += given.hidden) {
    double squares = 0;
    for (std::size_t i = first; i < first + given.hidden; ++i) {
      ASSERT_EQ(added[i], rounded(rounded(sums[i]) + residual[i])) << i;
      squares += added[i] * added[i];
    }
    const double rms = std::sqrt(squares / static_cast<double>(given.hidden) + NormCase::epsilon);
    for (std::size_t i = first; i < first + given.hidden; ++i) {
      const double expected = rounded(added[i] / rms * weight[i - first]);
      ASSERT_NEAR(output[i], expected, std::max(step * std::abs(expected), 0x1p-24)) << i;
      inexact += output[i] != expected ? 1 : 0;
    }
  }
  EXPECT_LE(inexact, sums.size() / 500);
}

TEST(Norm, OnTheCpuFollowsFp64) {
  Cases cases;
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    for (const std::size_t hidden : {1, 7, 100, 5120, 32768}) cases.push_back({3, hidden, type});
  }
  const Results results = results_on_cpu(3, cases);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(cases[i].describe());
    numeric::with_normalizable(cases[i].type,
                               [&]<typename Format>(Format) { expect_fp64_result<Format>(cases[i], 3, results[i]); });
  }
}

TEST(Norm, HasTheSameBitsAcrossHostsAndUnderCompression) {
  const Cases cases{{.tokens = 9, .hidden = 4096, .quantization = float8_e4m3}};
  for (const Memory memory : {Memory::host, Memory::device}) {
    expect_bits_of_cpu({.ranks = 4, .memory = memory, .settings = {{"WEFT_COMPRESS", "mxfp4"}}, .hosts = "aabb"},
                       cases);
  }
}

TEST(NormKernels, FusedInOneShotGiveTheBitsOfTheCpu) {
  const Variable whole_gpu{"HIPSIM_COMPUTE_UNITS", "304"};
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(8, "one-shot"), variants_of({{4, 160}, {1, 8}})), Each("fused_kernel"));
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(3, "one-shot"), variants_of({{5, 96}, {2, 1000}})), Each("fused_kernel"));
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(2), {{1, 8192, DataType::float16, float8_e4m3}, {128, 8}}),
              Each("fused_kernel"));
}

TEST(NormKernels, FusedInTwoShotsGiveTheBitsOfTheCpu) {
  const Variable whole_gpu{"HIPSIM_COMPUTE_UNITS", "304"};
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(8, "two-shot"), variants_of({{4, 1056}, {1, 24}})), Each("fused_kernel"));
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(4, "two-shot"), variants_of({{4, 544}, {2, 8}})), Each("fused_kernel"));
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(4), {{1, 32768, DataType::bfloat16, float8_e4m3_fnuz}}), Each("fused_kernel"));
}

TEST(NormKernels, InASecondStepGiveTheBitsOfTheCpu) {
  Cases cases = variants_of({{4, 1}, {5, 1003}, {4, 4128}, {1, 8224}});
  cases.insert(cases.end(),
               {{1, 32768, DataType::float16, float8_e4m3}, {2, 16391, DataType::float16, float8_e4m3}, {129, 8}});
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(2), cases), Each(::testing::Ne("fused_kernel")));
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(1), variants_of({{4, 64}})), Each(::testing::Ne("fused_kernel")));
}

// The next tests' shapes. Their captured and failed calls leave no trace that could show this.
TEST(NormKernels, FuseShortRowsOnASmallGpu) {
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(2), {{2, 512}, {3, 136}, {1, 1024}, {2, 256}, {1, 512}, {2, 64}}),
              Each("fused_kernel"));
  EXPECT_THAT(expect_bits_of_cpu(gpu_job(3), {{2, 512}}), Each("fused_kernel"));
}

// Plain sums in between move the columns' counts on, but not the tokens' tags, which wrap round at their fourth use.
// Rows of several lengths share a tag.
TEST(NormKernels, WaitForALatePeerAtEveryValueOfTheCount) {
  const Cases cases{{2, 512, DataType::float16, float8_e4m3}, {3, 136}, {1, 1024, DataType::float16, float8_e4m3}};
  const Results expected = results_on_cpu(2, cases);
  gpu_job(2).run([&](Communicator& rank) {
    const auto stream = hip::create_stream(hipsim());
    for (std::size_t call = 0; call < 9; ++call) {
      const auto replay = [&](const NormCase::Issue& issue) {
        const auto graph = hip::capture(hipsim(), stream.get(), [&] { issue(stream.get()); });
        for (std::size_t launch = 0; launch <= call % 2; ++launch) {
          if (rank.rank() == 1) std::this_thread::sleep_for(20ms);
          hipsim().graph_launch(graph.get(), stream.get());
        }
        hipsim().stream_synchronize(stream.get());
      };
      EXPECT_TRUE(cases[call % 3].run(rank, replay) == expected[call % 3]) << call;
      Exercise{.count = 100, .type = DataType::float16}.run_and_check(rank);
    }
  });
}

TEST(NormKernels, ReplayAfterASuspension) {
  const NormCase given{2, 256};
  const Results expected = results_on_cpu(2, {given});
  gpu_job(2).run([&](Communicator& rank) {
    const auto stream = hip::create_stream(hipsim());
    const auto replay = [&](const NormCase::Issue& issue) {
      const auto graph = hip::capture(hipsim(), stream.get(), [&] { issue(stream.get()); });
      rank.suspend();
      rank.resume();
      hipsim().graph_launch(graph.get(), stream.get());
      hipsim().stream_synchronize(stream.get());
    };
    EXPECT_TRUE(given.run(rank, replay) == expected[0]);
  });
}

// A plain sum of the same size comes just before, and the short way on the host must not take one for the other.
TEST(NormKernels, AreNotTakenForAPlainSumNorLostInAGroup) {
  const Cases cases{{2, 64, DataType::float16}, {2, 63, DataType::float16}};
  const Results expected = results_on_cpu(2, cases);
  gpu_job(2).run([&](Communicator& rank) {
    Buffer other{rank, 400};
    const auto in_a_group = [&](const NormCase::Issue& issue_norm) {
      if (rank.rank() == 0) group_start();
      rank.all_reduce(other.data(), other.data(), 100, DataType::int32, ReduceOp::sum);
      issue_norm(nullptr);
      rank.all_reduce(other.data(), other.data(), 100, DataType::int32, ReduceOp::sum);
      if (rank.rank() == 0) group_end();
    };
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const Exercise plain{.count = 2 * cases[i].hidden, .type = DataType::float16};
      plain.run_and_check(rank);
      EXPECT_TRUE(cases[i].run(rank) == expected[i]);
      plain.run_and_check(rank);
      EXPECT_TRUE(cases[i].run(rank, in_a_group) == expected[i]);
    }
  });
}

TEST(NormKernels, NameAPeerThatHasLeft) {
  gpu_job(3).run([](Communicator& rank) {
    const NormCase given{2, 512};
    static_cast<void>(given.run(rank));
    if (rank.rank() == 2) return;
    EXPECT_THAT(eventual_failure(rank, ErrorCode::remote, [&] { static_cast<void>(given.run(rank)); }),
                HasSubstr("rank 2"));
  });
}

TEST(NormKernels, EndOnAnAbortWhileAPeerIsAbsent) {
  std::barrier ended{2};
  gpu_job(2).run([&](Communicator& rank) {
    const auto abort = [&](const NormCase::Issue& issue) {
      issue(nullptr);
      rank.abort();
      hipsim().stream_synchronize(nullptr);
    };
    if (rank.rank() == 0) {
      EXPECT_THROW(static_cast<void>(NormCase{1, 512}.run(rank, abort)), Error);
    }
    ended.arrive_and_wait();
  });
}

TEST(NormKernels, WithoutRoomForATokensBlocksSayWhatTheyWaitFor) {
  const Variable one_at_a_time{"HIPSIM_RESIDENT_BLOCKS", "1"};
  Job job = gpu_job(2);
  job.settings["WEFT_TIMEOUT"] = "0.5";
  std::barrier failed{2};
  job.run([&](Communicator& rank) {
    EXPECT_THAT(eventual_failure(rank, ErrorCode::remote, [&] { static_cast<void>(NormCase{1, 1536}.run(rank)); }),
                HasSubstr("waits for its own blocks"));
    failed.arrive_and_wait();
  });
}

class NormCalls : public ::testing::TestWithParam<Memory> {};
INSTANTIATE_TEST_SUITE_P(, NormCalls, ::testing::Values(Memory::host, Memory::device), backend_name);

TEST_P(NormCalls, ThatDisagreeAboutTheShapeAreNamed) {
  std::barrier failed{2};
  Job{.memory = GetParam()}.run([&](Communicator& rank) {
    const NormCase given = rank.rank() == 0 ? NormCase{2, 64} : NormCase{1, 128};
    EXPECT_THAT(eventual_failure(rank, ErrorCode::invalid_usage, [&] { static_cast<void>(given.run(rank)); }),
                AllOf(HasSubstr("hidden size is 64 on rank 0"), HasSubstr("128 on rank 1")));
    failed.arrive_and_wait();
  });
}

TEST_P(NormCalls, WithBadArgumentsAreRefusedAndChangeNothing) {
  Job{.ranks = 1, .memory = GetParam()}.run([](Communicator& rank) {
    Buffer buffer{rank, 8 << 10};
    std::byte* rows = buffer.data();
    std::byte* weight = rows + 1024;
    std::byte* spare = rows + 2048;
    const auto* scale = reinterpret_cast<const float*>(rows + 4096);
    const auto refusal = [&](const RmsNorm& norm, std::size_t hidden = 64, DataType type = DataType::float16,
                             std::size_t tokens = 2) {
      return refusal_of([&] { rank.all_reduce_rms_norm(rows, rows, tokens, hidden, type, norm); });
    };
    EXPECT_THAT(refusal({}), HasSubstr("weight is null"));
    EXPECT_THAT(refusal({.struct_bytes = 0}), HasSubstr("not initialised"));
    EXPECT_THAT(refusal({.weight = weight}, 0), HasSubstr("from 1 to 32768, and is 0"));
    EXPECT_THAT(refusal({.weight = weight}, 32769), HasSubstr("is 32769"));
    EXPECT_THAT(refusal({.weight = weight}, 64, DataType::float32), HasSubstr("float16 or bfloat16"));
    EXPECT_THAT(refusal({.weight = weight}, 64, DataType::float16, SIZE_MAX / 64 + 1),
                HasSubstr("larger than any memory"));
    EXPECT_THAT(refusal({.weight = weight, .epsilon = 0}), HasSubstr("epsilon"));
    EXPECT_THAT(refusal({.weight = weight, .epsilon = NAN}), HasSubstr("epsilon"));
    EXPECT_THAT(refusal({.weight = rows + 255}), HasSubstr("output overlaps the weight"));
    EXPECT_THAT(refusal({.weight = weight, .residual = rows}), HasSubstr("output overlaps the residual."));
    EXPECT_THAT(refusal({.weight = weight, .residual = spare, .residual_output = spare + 2}),
                HasSubstr("residual output overlaps the residual"));
    EXPECT_THAT(refusal({.weight = weight, .quantized = spare}), HasSubstr("none is chosen"));
    EXPECT_THAT(refusal({.weight = weight, .quantization = Quantization{5}}), HasSubstr("unknown quantization 5"));
    EXPECT_THAT(refusal({.weight = weight, .quantization = Quantization::mxfp8}),
                HasSubstr("a norm cannot give MXFP8"));
    EXPECT_THAT(refusal({.weight = weight, .quantization = float8_e4m3}), HasSubstr("quantized output is null"));
    EXPECT_THAT(refusal({.weight = weight, .quantization = float8_e4m3, .quantized = spare}), HasSubstr("either"));
    EXPECT_THAT(refusal({.weight = weight, .quantization = float8_e4m3, .quantized = spare, .scales = spare + 127}),
                HasSubstr("overlaps the buffer for scales"));
    EXPECT_THAT(refusal({.weight = weight, .quantization = mxfp4, .quantized = spare, .tensor_scale = scale}),
                HasSubstr("no tensor scale"));
    EXPECT_THAT(refusal({.weight = weight, .quantization = mxfp4, .quantized = spare, .scales = spare + 512}, 48),
                HasSubstr("multiple of 32, not 48"));
    const std::array<std::byte, 128> on_host{};
    if (GetParam() == Memory::device) {
      EXPECT_THAT(refusal({.weight = on_host.data()}), HasSubstr("weight is not in the same kind of memory"));
    }
    rank.all_reduce_rms_norm(nullptr, nullptr, 0, 64, DataType::float16, {});
    Exercise{}.run_and_check(rank);
  });
}

}  // namespace
}  // namespace weft::test
