// The C interface of expert dispatch and combine. tests/moe has the operation itself.

#include <cstring>
#include <latch>

#include "rccl/process.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;

constexpr std::size_t hidden = 32;

/// Two ranks have two experts each, and two tokens that choose two.
weftMoeConfig_t small_config(int on_gpu) {
  weftMoeConfig_t config = WEFT_MOE_CONFIG_INITIALIZER;
  config.experts = 4;
  config.topK = 2;
  config.hidden = hidden;
  config.maxTokens = 2;
  config.datatype = ncclFloat;
  config.onGpu = on_gpu;
  return config;
}

weftMoe_t create(ncclComm_t comm, const weftMoeConfig_t& config) {
  weftMoe_t moe = nullptr;
  ok(weftMoeCreate(comm, &config, &moe));
  return moe;
}

void expect_error(ncclResult_t result, ncclResult_t expected, const char* words) {
  EXPECT_EQ(result, expected);
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr(words));
}

/// One rank's calls, whose experts give back what they get. Its tokens' elements are 10 * rank + 1 and + 2. The first
/// chooses experts 0 and 3, and the second only expert 0.
class Layer {
 public:
  Layer(weftMoe_t moe, int rank) : rank_{rank} {
    ok(weftMoeIsOnGpu(moe, &on_gpu_));
    std::size_t handle_bytes = 0;
    ok(weftMoeHandleBytes(moe, &handle_bytes));
    std::vector<float> tokens(2 * hidden, token(0));
    std::fill_n(tokens.begin() + hidden, hidden, token(1));
    dispatch.tokens = combine.tokens = 2;
    dispatch.input = holding(tokens);
    dispatch.expertIds = holding<std::int64_t>({0, 3, -1, 0});
    dispatch.idType = ncclInt64;
    dispatch.weights = holding<float>({2, 3, 7, 4});
    ok(weftMoeMaxRows(moe, weftMoePacked, 1, &dispatch.rowCapacity));
    combine.rowCapacity = dispatch.rowCapacity;
    combine.rows = dispatch.rows = holding(std::vector<float>(dispatch.rowCapacity * hidden));
    combine.rowWeights = dispatch.rowWeights = holding(std::vector<float>(2 * dispatch.rowCapacity));
    dispatch.counts = holding<std::int32_t>({-1, -1});
    dispatch.offsets = holding<std::int32_t>({-1, -1});
    combine.handle = dispatch.handle = holding(std::vector<std::byte>(handle_bytes));
    combine.output = holding(std::vector<float>(2 * hidden));
  }

  [[nodiscard]] float token(int index) const { return static_cast<float>(10 * rank_ + index + 1); }

  template <typename T>
  T* holding(const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    if (on_gpu_ == 0) {
      return static_cast<T*>(std::memcpy(host_memory_.emplace_back(bytes).data(), values.data(), bytes));
    }
    void* buffer = gpu_memory_.emplace_back(hip::allocate(runtime(), bytes, hip::malloc_default)).get();
    hip::copy(runtime(), buffer, values.data(), bytes, stream.get());
    return static_cast<T*>(buffer);
  }

  template <typename T>
  std::vector<T> read(const T* buffer, std::size_t count) const {
    if (on_gpu_ == 0) return {buffer, buffer + count};
    std::vector<T> values(count);
    hip::copy(runtime(), values.data(), buffer, count * sizeof(T), stream.get());
    return values;
  }

  void expect_results(const std::vector<std::int32_t>& counts) const {
    EXPECT_EQ(read(dispatch.counts, 2), counts);
    const auto* output = static_cast<const float*>(combine.output);
    EXPECT_THAT(read(output, hidden), Each((2 + 3) * token(0)));
    EXPECT_THAT(read(output + hidden, hidden), Each(4 * token(1)));
  }
  /// With a new Moe's table.
  void expect_results() const { expect_results(rank_ == 0 ? std::vector{4, 0} : std::vector{0, 2}); }

  void run(weftMoe_t moe) const {
    ok(weftMoeDispatch(moe, &dispatch, stream));
    ok(weftMoeCombine(moe, &combine, stream));
  }

  weftMoeDispatch_t dispatch = WEFT_MOE_DISPATCH_INITIALIZER;
  weftMoeCombine_t combine = WEFT_MOE_COMBINE_INITIALIZER;
  const Stream stream;

 private:
  int rank_;
  int on_gpu_ = 0;
  std::vector<std::vector<std::byte>> host_memory_;
  std::vector<hip::Memory> gpu_memory_;
};

/// With a new communicator and Moe of two ranks.
void on_two_ranks(int on_gpu, const std::function<void(Process&, weftMoe_t, Layer&)>& body) {
  run_processes(2, [&](Process& process) {
    ncclComm_t comm = process.join();
    weftMoe_t moe = create(comm, small_config(on_gpu));
    Layer layer{moe, process.rank};
    body(process, moe, layer);
    layer.stream.synchronize();
    process.barrier();
    ok(weftMoeDestroy(moe));
    ok(ncclCommDestroy(comm));
  });
}

class CMoe : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, CMoe, ::testing::Values(0, 1),
                         [](const auto& each) { return each.param ? "Hipsim" : "Cpu"; });

TEST_P(CMoe, RunsWholeCallsAndHalvesWithANewTable) {
  on_two_ranks(GetParam(), [](Process& process, weftMoe_t moe, Layer& layer) {
    int slots = 0;
    int is_on_gpu = -1;
    std::size_t bytes = 0;
    std::size_t rows = 0;
    ok(weftMoeSlots(moe, &slots));
    ok(weftMoeIsOnGpu(moe, &is_on_gpu));
    ok(weftMoeMemoryBytes(moe, &bytes));
    ok(weftMoeMaxRows(moe, weftMoeByToken, 1, &rows));
    EXPECT_EQ(std::tuple(slots, is_on_gpu, rows), std::tuple(2, GetParam(), 4));
    EXPECT_GE(bytes, 2 * hidden * sizeof(float));
    layer.run(moe);
    layer.expect_results();

    const std::array table{1, 2, 3, 0};
    ok(weftMoePlace(moe, table.data(), table.size()));
    layer.dispatch.alignment = 4;
    layer.combine.output = layer.holding(std::vector<float>(2 * hidden));
    layer.combine.returnsValues = 1;
    layer.combine.rowValues = layer.dispatch.rowWeights;
    layer.combine.values = layer.holding<float>({-1, -1, -1, -1});
    ok(weftMoeDispatchSend(moe, &layer.dispatch, layer.stream));
    ok(weftMoeDispatchReceive(moe, layer.stream));
    ok(weftMoeCombineSend(moe, &layer.combine, layer.stream));
    ok(weftMoeCombineReceive(moe, layer.stream));
    layer.expect_results(process.rank == 0 ? std::vector{0, 0} : std::vector{2, 4});
    EXPECT_THAT(layer.read(layer.dispatch.offsets, 2), ElementsAre(0, 4 * process.rank));
    EXPECT_THAT(layer.read(layer.combine.values, 4), ElementsAre(2, 3, 0, 4));
  });
}

TEST_P(CMoe, CarriesTheOtherMembersOfADispatch) {
  on_two_ranks(GetParam(), [](Process& process, weftMoe_t moe, Layer& layer) {
    weftMoeDispatch_t& call = layer.dispatch;
    call.tokenCount = layer.holding<std::int32_t>({1});
    call.quantization = weftQuantizeMxfp8;
    call.isQuantized = 1;
    call.scaleBytes = sizeof(float);
    call.inputScales = layer.holding<float>({layer.token(0), 0});
    auto* scales = layer.holding(std::vector<float>(call.rowCapacity));
    call.rowScales = scales;
    call.layout = weftMoeByToken;
    call.rowSlots = layer.holding(std::vector<std::int32_t>(2 * call.rowCapacity));
    ok(weftMoeDispatch(moe, &call, layer.stream));
    EXPECT_THAT(layer.read(call.counts, 1), ElementsAre(2));
    EXPECT_THAT(layer.read(scales, 2), ElementsAre(1, 11));
    EXPECT_THAT(layer.read(call.rowSlots, 4), ElementsAre(0, 3, 0, 3));

    call.followsHandle = 1;
    call.expertIds = nullptr;
    call.inputScales = layer.holding<float>({static_cast<float>(5 + process.rank), 0});
    ok(weftMoeDispatch(moe, &call, layer.stream));
    EXPECT_THAT(layer.read(scales, 2), ElementsAre(5, 6));
  });
}

TEST_P(CMoe, OutlivesItsCommunicator) {
  for (const auto end : {ncclCommDestroy, ncclCommAbort}) {
    run_processes(2, [&](Process& process) {
      ncclComm_t comm = process.join();
      weftMoe_t moe = create(comm, small_config(GetParam()));
      const Layer layer{moe, process.rank};
      layer.run(moe);
      layer.expect_results();
      process.barrier();
      ok(end(comm));
      const std::array table{0, 1, 2, 3};
      expect_error(weftMoeDispatch(moe, &layer.dispatch, layer.stream), ncclInvalidUsage, "has been destroyed");
      expect_error(weftMoePlace(moe, table.data(), table.size()), ncclInvalidUsage, "has been destroyed");
      ok(weftMoeDestroy(moe));
    });
  }
}

TEST_P(CMoe, AnAbortEndsADispatchThatWaits) {
  run_processes(2, [](Process& process) {
    ncclComm_t comm = process.join();
    weftMoe_t moe = create(comm, small_config(GetParam()));
    const Layer layer{moe, process.rank};
    if (process.rank == 0) {
      std::latch is_calling{1};
      std::jthread caller{[&] {
        is_calling.count_down();
        EXPECT_EQ(weftMoeDispatch(moe, &layer.dispatch, layer.stream), GetParam() ? ncclSuccess : ncclInvalidUsage);
      }};
      is_calling.wait();
      GetParam() ? caller.join() : std::this_thread::sleep_for(100ms);
      ok(ncclCommAbort(comm));
      caller = {};
      layer.stream.synchronize();
    }
    process.barrier();
    ok(weftMoeDestroy(moe));
    if (process.rank == 1) ok(ncclCommAbort(comm));
  });
}

TEST(CMoeSetUp, InAGroupLetsOneThreadDriveAllRanks) {
  const Variable library{"WEFT_HIP_LIBRARY", HIPSIM_PATH};
  std::array<ncclComm_t, 2> comms{};
  std::array<weftMoe_t, 2> moes{};
  ok(ncclCommInitAll(comms.data(), 2, nullptr));
  const std::array table{3, 0, 1, 2};
  ok(ncclGroupStart());
  for (const int rank : {0, 1}) {
    moes[rank] = create(comms[rank], small_config(NCCL_CONFIG_UNDEF_INT));
    ok(weftMoePlace(moes[rank], table.data(), table.size()));
    int slots = 0;
    expect_error(weftMoeSlots(moes[rank], &slots), ncclInvalidUsage, "ncclGroupEnd");
  }
  ok(ncclGroupEnd());

  std::vector<std::unique_ptr<Layer>> layers;
  for (const int rank : {0, 1}) {
    const hip::DeviceScope scope{runtime(), rank};
    layers.push_back(std::make_unique<Layer>(moes[rank], rank));
  }
  ok(ncclGroupStart());
  for (const int rank : {0, 1}) layers[rank]->run(moes[rank]);
  ok(ncclGroupEnd());
  layers[0]->expect_results({2, 4});
  layers[1]->expect_results({0, 0});
  ok(ncclGroupStart());
  for (const int rank : {0, 1}) {
    ok(weftMoeDestroy(moes[rank]));
    ok(ncclCommDestroy(comms[rank]));
  }
  ok(ncclGroupEnd());
}

TEST(CMoeSetUp, RunsInTheBackgroundWithoutBlocking) {
  run_processes(2, [](Process& process) {
    ncclComm_t comm = process.join(config_with_blocking(0));
    weftMoeConfig_t config = small_config(0);
    config.experts += process.rank;
    weftMoe_t moe = nullptr;
    if (process.rank == 1) process.barrier();
    EXPECT_EQ(weftMoeCreate(comm, &config, &moe), ncclInProgress);
    if (process.rank == 0) {
      EXPECT_EQ(async_error(comm), ncclInProgress);
      process.barrier();
    }
    expect_error(settled(comm), ncclInvalidUsage, "ranks disagree");
    int slots = 0;
    expect_error(weftMoeSlots(moe, &slots), ncclInvalidUsage, "creation has failed");
    ok(weftMoeDestroy(moe));

    config = small_config(0);
    const std::array table{1, 0, 3, 2};
    EXPECT_EQ(weftMoeCreate(comm, &config, &moe), ncclInProgress);
    EXPECT_EQ(weftMoePlace(moe, table.data(), table.size()), ncclInProgress);
    const Layer layer{moe, process.rank};  // whose first call waits for both
    ok(async_error(comm));
    layer.run(moe);
    layer.expect_results(process.rank == 0 ? std::vector{0, 4} : std::vector{2, 0});
    ok(weftMoeDestroy(moe));
    ok(ncclCommDestroy(comm));
  });
}

TEST(CMoeSetUp, IsEndedByAnAbort) {
  run_processes(2, [](Process& process) {
    ncclComm_t comm = process.join(config_with_blocking(0));
    if (process.rank == 0) {
      const weftMoeConfig_t config = small_config(0);
      weftMoe_t moe = nullptr;
      EXPECT_EQ(weftMoeCreate(comm, &config, &moe), ncclInProgress);
      ok(ncclCommAbort(comm));
      ok(weftMoeDestroy(moe));
    }
    process.barrier();
    if (process.rank == 1) ok(ncclCommAbort(comm));
  });
}

TEST(CMoeMistakes, AreNamedAndLeaveTheMoeUsable) {
  on_two_ranks(0, [](Process&, weftMoe_t moe, Layer& layer) {
    const auto refused = [](ncclResult_t result, const char* words) {
      expect_error(result, ncclInvalidArgument, words);
    };
    refused(weftMoeDispatch(nullptr, &layer.dispatch, nullptr), "moe is null");
    refused(weftMoeCombine(moe, nullptr, nullptr), "call is null");
    refused(weftMoeSlots(moe, nullptr), "slots is null");
    refused(weftMoePlace(moe, nullptr, 4), "expertsBySlot is null");
    refused(weftMoeDispatchReceive(moe, nullptr), "no dispatch_send");
    weftMoeDispatch_t call{};
    refused(weftMoeDispatch(moe, &call, nullptr), "WEFT_MOE_DISPATCH_INITIALIZER");
    call = layer.dispatch;
    call.tokens = 3;
    refused(weftMoeDispatch(moe, &call, nullptr), "token 2 is beyond the capacity");
    std::memset(&call.idType, 1, sizeof call.idType);
    refused(weftMoeDispatch(moe, &call, nullptr), "unknown data type");
    ok(weftMoeDestroy(nullptr));
    layer.run(moe);
    layer.expect_results();
  });
}

TEST(CMoeMistakes, InAConfigLeaveNoHandle) {
  run_processes(1, [](Process& process) {
    ncclComm_t comm = process.join();
    weftMoeConfig_t config{};
    auto* moe = reinterpret_cast<weftMoe_t>(&config);
    expect_error(weftMoeCreate(comm, &config, &moe), ncclInvalidArgument, "WEFT_MOE_CONFIG_INITIALIZER");
    EXPECT_EQ(moe, nullptr);
    config = small_config(0);
    config.slots = -1;
    EXPECT_NE(weftMoeCreate(comm, &config, &moe), ncclSuccess);
    EXPECT_THAT(ncclGetLastError(comm), HasSubstr("slots must be from 1"));
    EXPECT_EQ(moe, nullptr);
    ok(async_error(comm));
    ok(ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace weft::test
