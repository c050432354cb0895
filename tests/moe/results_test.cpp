// Single dispatches and combines on one host, against the reference and bit for bit.

#include "moe/round.h"

namespace weft::test {
namespace {

using enum MoeLayout;
using enum Quantization;
using Cases = std::vector<MoeCase>;

constexpr std::array layouts{packed, batched, by_token};
constexpr std::array formats{float8_e4m3, float8_e4m3_fnuz, mxfp4, mxfp8};

using Results = OnBothBackends;
INSTANTIATE_TEST_SUITE_P(, Results, both_backends(), backend_name);

// These figures follow from weft/moe.h alone, without the reference.
TEST_P(Results, OfAWorkedExample) {
  job_of(2).run([](Communicator& rank) {
    const int own = rank.rank();
    MoeWorkload shape{.options = {.experts = 4, .top_k = 2, .hidden = 8, .max_tokens = 2, .type = DataType::float32},
                      .tokens = {2, 2}};
    Moe moe{rank, shape.options};
    struct Data {
      alignas(16) std::array<std::array<float, 8>, 2> input{};
      std::array<std::int32_t, 4> ids{};
      std::array<float, 4> weights{2, 3, 5, 7};
      std::array<std::array<float, 8>, 6> rows{};
      std::array<float, 6> row_weights{};
      std::array<std::int32_t, 2> counts{};
      std::array<std::int32_t, 2> offsets{};
      std::array<std::array<float, 8>, 2> output{};
    } data;
    data.ids = own == 0 ? std::array{3, 0, 1, -1} : std::array{1, 1, 0, 3};
    for (const int token : {0, 1}) data.input[token].fill(static_cast<float>(100 * (own + 1) + token));
    Buffer memory{rank, sizeof data};
    Buffer handle{rank, moe.handle_bytes()};
    const auto* bytes = reinterpret_cast<const std::byte*>(&data);
    memory.write({bytes, bytes + sizeof data});
    const auto at = [&]<typename T>(T* member) {
      return reinterpret_cast<T*>(memory.data() + (reinterpret_cast<const std::byte*>(member) - bytes));
    };
    moe.dispatch({.tokens = 2,
                  .input = at(&data.input),
                  .expert_ids = at(&data.ids),
                  .weights = at(data.weights.data()),
                  .row_capacity = 6,
                  .rows = at(&data.rows),
                  .row_weights = at(data.row_weights.data()),
                  .counts = at(data.counts.data()),
                  .offsets = at(data.offsets.data()),
                  .handle = handle.data()});
    moe.combine({.handle = handle.data(),
                 .row_capacity = 6,
                 .rows = at(&data.rows),
                 .row_weights = at(data.row_weights.data()),
                 .tokens = 2,
                 .output = at(&data.output)});
    rank.finish();
    std::ranges::copy(memory.read(), reinterpret_cast<std::byte*>(&data));

    std::vector<float> found;
    for (const auto& row : data.rows) found.push_back(row[7]);
    found.insert(found.end(), data.row_weights.begin(), data.row_weights.end());
    for (const auto& numbers : {data.counts, data.offsets}) found.insert(found.end(), numbers.begin(), numbers.end());
    for (const auto& row : data.output) found.push_back(row[7]);
    const std::array<std::vector<float>, 2> expected{{
        {100, 201, 101, 200, 200, 0, /* weights */ 3, 5, 5, 2, 3, 0, /* groups */ 2, 3, 0, 2, /* sums */ 500, 505},
        {100, 201, 0, 0, 0, 0, /* weights */ 2, 7, 0, 0, 0, 0, /* groups */ 0, 2, 0, 0, /* sums */ 1000, 2412},
    }};
    EXPECT_EQ(found, expected.at(own));
  });
}

TEST_P(Results, OfOneRank) { run_cases(job_of(1), mixed_cases(1)); }
TEST_P(Results, OfTwoRanks) { run_cases(job_of(2), mixed_cases(2)); }
TEST_P(Results, OfThreeRanks) { run_cases(job_of(3), mixed_cases(3)); }
TEST_P(Results, OfEightRanks) { run_cases(job_of(8), mixed_cases(8)); }

TEST_P(Results, InEveryLayoutAndAlignmentWithAndWithoutSpareRows) {
  Cases cases;
  for (const bool has_max_rows : {false, true}) {
    const MoeWorkload workload = small_workload(2, 5, has_max_rows ? Routing::uniform : Routing::ragged);
    for (const MoeLayout layout : layouts) cases.push_back({workload, layout, 1, has_max_rows});
    for (const std::size_t alignment : {2, 128}) cases.push_back({workload, packed, alignment, has_max_rows});
  }
  run_cases(job_of(2), cases);
}

TEST_P(Results, OfEveryTypeWithSpecialValues) {
  Cases cases;
  for (const DataType type : {DataType::bfloat16, DataType::float16, DataType::float32}) {
    MoeWorkload workload = small_workload(3, 6);
    workload.options.type = type;
    workload.options.hidden = 520;
    workload.has_special_values = true;
    cases.push_back({workload});
  }
  run_cases(job_of(3), cases);
}

TEST_P(Results, QuantizedOnTheWayWithSpecialValues) {
  Cases cases;
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    for (const Quantization format : formats) {
      MoeWorkload workload = small_workload(2, 4, Routing::uniform);
      workload.options.type = type;
      workload.options.hidden = 1152;
      workload.quantization = format;
      workload.has_special_values = true;
      cases.push_back({workload, layouts.at(cases.size() % 3)});
    }
  }
  run_cases(job_of(2), cases);
}

TEST_P(Results, OfMxTokensThatAreNoWholeFp8Block) {
  Cases cases;
  for (const std::size_t hidden : {32, 1120}) {
    for (const Quantization format : {mxfp4, mxfp8}) {
      cases.push_back({small_workload(2)});
      cases.back().workload.options.hidden = hidden;
      cases.back().workload.quantization = format;
    }
  }
  run_cases(job_of(2), cases);
}

TEST_P(Results, OfQuantizedInputsWithAnySizeOfScales) {
  Cases cases;
  MoeWorkload workload = small_workload(2);
  workload.is_quantized = true;
  const auto add = [&](Quantization format, std::optional<std::size_t> scale_bytes) {
    workload.quantization = format;
    workload.scale_bytes = scale_bytes;
    cases.push_back({workload, layouts.at(cases.size() % 3)});
  };
  for (const Quantization format : formats) add(format, std::nullopt);
  for (const std::size_t scale_bytes : {0, 1, 7, 64}) add(float8_e4m3, scale_bytes);
  add(mxfp4, 13);
  workload.options.type = DataType::float32;
  workload.options.hidden = 2064;
  for (const std::size_t scale_bytes : {4, 1031}) add(float8_e4m3_fnuz, scale_bytes);
  run_cases(job_of(2), cases);
}

TEST_P(Results, WithWideIdsAndWithoutWeightsOrOptionalOutputs) {
  Cases cases;
  for (const MoeLayout layout : {packed, by_token}) {
    MoeWorkload workload = small_workload(2);
    cases.push_back(
        {.workload = workload, .layout = layout, .has_optional_outputs = false, .id_type = DataType::int64});
    workload.has_weights = false;
    cases.push_back({workload, layout});
  }
  run_cases(job_of(2), cases);
}

TEST_P(Results, InBuffersThatAreNotAligned) {
  Cases cases;
  for (const std::size_t misalignment : {1, 2, 8}) {
    for (MoeCase each : mixed_cases(2, 3)) {
      each.workload.table = {};
      each.misalignment = misalignment;
      cases.push_back(each);
    }
  }
  run_cases(job_of(2), cases);
}

TEST_P(Results, ForFewAndManyChoices) {
  Cases cases;
  for (const int top_k : {1, 6, 8, 32}) {
    MoeWorkload workload = small_workload(3, 9);
    workload.options.top_k = top_k;
    workload.options.experts = 40;  // which leaves two slots empty
    workload.options.hidden = 16;
    cases.push_back({.workload = workload, .returns_values = true});
    workload.routing = Routing::uniform;
    cases.push_back({.workload = workload, .layout = by_token, .returns_values = true});
  }
  run_cases(job_of(3), cases);
}

TEST_P(Results, ForShortAndLongTokens) {
  Cases cases;
  for (const std::size_t hidden : {8, 504, 2056, 7168}) {
    MoeWorkload workload = small_workload(2, 3);
    workload.options.hidden = hidden;
    cases.push_back({workload});
  }
  cases.push_back(cases.back());
  cases.back().workload.quantization = float8_e4m3;
  run_cases(job_of(2), cases);
}

TEST_P(Results, WithUnevenCountsAndNoTokensAtAll) {
  Cases cases;
  for (const std::vector<std::size_t>& tokens : {std::vector<std::size_t>{7, 0, 1}, {0, 0, 0}, {0, 0, 7}}) {
    MoeWorkload workload = small_workload(3);
    workload.tokens = tokens;
    for (const bool has_token_count : {false, true}) {
      cases.push_back(
          {.workload = workload, .layout = layouts.at(cases.size() % 3), .has_token_count = has_token_count});
    }
  }
  run_cases(job_of(3), cases);
}

TEST_P(Results, WithAllTokensToOneExpertFitIntoMaxRows) {
  MoeWorkload workload = small_workload(3, 5, Routing::one_expert);
  workload.tokens.assign(3, workload.options.max_tokens);
  Cases cases;
  for (const MoeLayout layout : layouts)
    cases.push_back({.workload = workload, .layout = layout, .has_max_rows = true});
  workload.routing = Routing::repeated;
  for (const std::size_t alignment : {1, 16}) cases.push_back({workload, packed, alignment, true});
  cases.push_back({workload, batched});
  run_cases(job_of(3), cases);
}

TEST_P(Results, WithReplicasAndReplacedTables) {
  MoeWorkload workload = small_workload(3, 7);
  workload.options.experts = 4;
  workload.options.slots = 5;
  Cases cases{{workload}};
  for (const MoeLayout layout : layouts) {
    workload.table = workload.shuffled_table(cases.size());
    cases.push_back({.workload = workload, .layout = layout, .returns_values = true});
  }
  run_cases(job_of(3), cases);
}

TEST_P(Results, OfSomeHundredTokensAndExperts) {
  MoeWorkload workload = small_workload(2, 300, Routing::skewed);
  workload.options.hidden = 8;
  workload.options.experts = 600;
  run_cases(job_of(2), {{workload, packed, 2}});
}

using SlowResults = OnBothBackends;
INSTANTIATE_TEST_SUITE_P(, SlowResults, both_backends(), backend_name);

TEST_P(SlowResults, OfThousandsOfTokens) {
  MoeWorkload workload = small_workload(3, 3001);
  workload.options.hidden = 32;
  workload.tokens = {3003, 70, 2049};
  Cases cases{{.workload = workload, .alignment = 8, .returns_values = true}};
  workload.quantization = mxfp8;
  cases.push_back({.workload = workload, .layout = by_token, .has_token_count = true});
  workload.routing = Routing::one_expert;
  cases.push_back({workload, batched});
  run_cases(job_of(3), cases);
}

TEST_P(SlowResults, AtTheLimitsOfTheShape) {
  MoeWorkload longest = small_workload(2, 1, Routing::uniform);
  longest.options.hidden = 65536;
  Cases cases{{longest}};
  longest.quantization = float8_e4m3;
  cases.push_back({longest});
  MoeWorkload widest = small_workload(2, 40, Routing::uniform);
  widest.options = {.experts = GetParam() == Memory::host ? 8192 : 1024, .top_k = 32, .hidden = 8, .max_tokens = 40};
  cases.push_back({widest, packed, 2});
  MoeWorkload most = small_workload(2);
  most.options = {.experts = 2, .top_k = 1, .hidden = 8, .max_tokens = 65535};
  most.tokens = {65535, 3};
  cases.push_back({most});
  run_cases(job_of(2), cases);
}

TEST_P(SlowResults, OfDeepSeeksShape) {
  MoeWorkload workload = small_workload(8, 16, Routing::uniform);
  workload.options = {.experts = 256, .top_k = 8, .hidden = 7168, .max_tokens = 16};
  workload.quantization = float8_e4m3_fnuz;
  Job job = job_of(8);
  job.topology = "mi300x";
  const Variable whole_gpu{"HIPSIM_COMPUTE_UNITS", "304"};
  run_cases(job, {{workload}});
}

}  // namespace
}  // namespace weft::test
