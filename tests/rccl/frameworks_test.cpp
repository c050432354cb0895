// The calls that three frameworks make, in their order and on their kinds of stream, on libhipsim. Each test names the
// files that it was written from. Ranks are threads, with a GPU each.

#include <list>
#include <map>
#include <thread>

#include "hip/runtime.h"
#include "rccl/rccl.h"
#include "support/errors.h"

namespace weft::test {
namespace {

using ::testing::Each;
using Floats = std::vector<float>;

void ok(ncclResult_t result) { EXPECT_EQ(result, ncclSuccess) << ncclGetLastError(nullptr); }

const hip::Runtime& runtime() { return *hip::find_runtime(HIPSIM_PATH); }

class Stream {
 public:
  operator hipStream_t() const { return reinterpret_cast<hipStream_t>(get()); }
  [[nodiscard]] hip::Stream get() const { return stream_.get(); }
  void wait_for(const Stream& other) const {
    runtime().event_record(event_.get(), other.get());
    runtime().stream_wait_event(get(), event_.get(), 0);
  }

 private:
  hip::Owned<hip::OpaqueStream> stream_ = hip::create_stream(runtime());
  hip::Owned<hip::OpaqueEvent> event_ = hip::create_event(runtime());
};

/// Freed only with the rank, as under a caching allocator: hipFree would wait for the whole GPU.
struct Tensor {
  float* data;
  std::size_t count;
};

struct Process {
  /// A group as ProcessGroupNCCL has it: a communicator, and a stream of its own.
  struct Group {
    ncclComm_t comm = nullptr;
    Stream stream;
  };

  Process(const ncclUniqueId& id, int rank, int ranks) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ok(ncclCommInitRankConfig(&groups.emplace_back().comm, ranks, id, rank, &config));
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    for (const Group& group : groups) {
      ok(ncclCommFinalize(group.comm));
      ok(ncclCommDestroy(group.comm));
    }
  }

  Group& split(int colour, int key) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ok(ncclCommSplit(groups.front().comm, colour, key, &groups.emplace_back().comm, &config));
    return groups.back();
  }

  Tensor tensor(std::size_t count, float value = -1) {
    const Tensor made{
        reinterpret_cast<float*>(memory.emplace_back(hip::allocate(runtime(), 4 * count, hip::malloc_default)).get()),
        count};
    fill(made, value);
    return made;
  }
  void fill(Tensor tensor, float value) const {
    runtime().memset_words_async(tensor.data, std::bit_cast<int>(value), tensor.count, compute.get());
  }
  [[nodiscard]] Floats read(Tensor tensor) const {
    Floats values(tensor.count);
    hip::copy(runtime(), values.data(), tensor.data, 4 * tensor.count, compute.get());
    return values;
  }

  /// A call with `async_op`: on the group's stream, after what the compute stream has so far.
  template <typename Calls>
  void start(const Group& group, const Calls& calls) const {
    group.stream.wait_for(compute);
    ok(ncclGroupStart());
    calls(group.comm, group.stream);
    ok(ncclGroupEnd());
  }
  void all_reduce(const Group& group, Tensor tensor, ncclRedOp_t op = ncclSum) const {
    ok(ncclAllReduce(tensor.data, tensor.data, tensor.count, ncclFloat, op, group.comm, compute));
  }

  std::vector<hip::Memory> memory;
  Stream compute;
  std::list<Group> groups;
};

void run_processes(int ranks, const std::function<void(Process&, int rank)>& body) {
  setenv("WEFT_HIP_LIBRARY", HIPSIM_PATH, 1);
  ncclUniqueId id{};
  ok(ncclGetUniqueId(&id));
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      runtime().set_device(rank);
      Process process{id, rank, ranks};
      body(process, rank);
    });
  }
  threads.clear();
  unsetenv("WEFT_HIP_LIBRARY");
}

constexpr std::size_t hidden = 6000;

/// A layer with sequence parallelism, from tensor_parallel/layers.py. It doubles the activations.
Tensor megatron_layer(Process& process, const Process::Group& tensor_group, Tensor input) {
  const Tensor whole = process.tensor(2 * hidden);
  const Tensor output = process.tensor(hidden);
  ok(ncclAllGather(input.data, whole.data, hidden, ncclFloat, tensor_group.comm, process.compute));
  process.start(tensor_group, [&](ncclComm_t comm, hipStream_t stream) {
    ok(ncclReduceScatter(whole.data, output.data, hidden, ncclFloat, ncclSum, comm, stream));
  });
  process.compute.wait_for(tensor_group.stream);
  return output;
}

// megatron/core: pipeline_parallel/schedules.py (one forward, one backward) and p2p_communication.py, tensor_parallel/
// data.py and cross_entropy.py, distributed/param_and_grad_buffer.py and finalize_model_grads.py,
// optimizer/clip_grads.py.
TEST(Frameworks, MegatronTrainsAStepInTensorPipelineAndDataParallel) {
  run_processes(8, [](Process& process, int rank) {
    const int stage = rank / 4;
    const auto& tensor_group = process.split(rank / 2, rank);
    const auto& data_group = process.split(rank % 2 + 2 * stage, rank);
    const auto& pipeline_group = process.split(rank % 4, rank);
    const auto& model_group = process.split(rank / 2 % 2, rank);
    const auto exchange = [&](const Tensor* to_send, bool receives) {
      const Tensor received = process.tensor(hidden);
      process.start(pipeline_group, [&](ncclComm_t comm, hipStream_t stream) {
        if (to_send != nullptr) ok(ncclSend(to_send->data, hidden, ncclFloat, 1 - stage, comm, stream));
        if (receives) ok(ncclRecv(received.data, hidden, ncclFloat, 1 - stage, comm, stream));
      });
      process.compute.wait_for(pipeline_group.stream);
      return received;
    };
    const auto first_forward = [&](int microbatch) {
      const Tensor tokens = process.tensor(hidden, rank % 2 == 0 ? static_cast<float>(1 + microbatch) : -1);
      ok(ncclBcast(tokens.data, hidden, ncclFloat, 0, tensor_group.comm, process.compute));
      return megatron_layer(process, tensor_group, tokens);
    };

    constexpr int microbatches = 4;
    Tensor activations = stage == 0 ? first_forward(0) : exchange(nullptr, true);
    if (stage == 0) exchange(&activations, false);
    for (int microbatch = 0; microbatch < microbatches; ++microbatch) {
      const bool has_next = microbatch + 1 < microbatches;
      if (stage == 0) {
        if (has_next) activations = first_forward(microbatch + 1);
        const Tensor gradients =
            megatron_layer(process, tensor_group, exchange(has_next ? &activations : nullptr, true));
        EXPECT_THAT(process.read(gradients), Each(64 * (1 + microbatch)));
      } else {
        const Tensor logits = megatron_layer(process, tensor_group, activations);
        for (const ncclRedOp_t op : {ncclMax, ncclSum, ncclSum}) process.all_reduce(tensor_group, logits, op);
        const Tensor gradients = megatron_layer(process, tensor_group, logits);
        activations = exchange(&gradients, has_next);
      }
    }

    // The distributed optimizer works in place, on coalesced buckets.
    const std::array buckets{process.tensor(400'000, static_cast<float>(rank)),
                             process.tensor(64, static_cast<float>(rank))};
    const auto shard = [&](Tensor bucket) { return bucket.data + rank / 2 % 2 * bucket.count / 2; };
    process.start(data_group, [&](ncclComm_t comm, hipStream_t stream) {
      for (const Tensor bucket : buckets) {
        ok(ncclReduceScatter(bucket.data, shard(bucket), bucket.count / 2, ncclFloat, ncclAvg, comm, stream));
      }
    });
    const Tensor embeddings = process.tensor(hidden, static_cast<float>(rank));
    const Tensor norm = process.tensor(1, 1);
    process.compute.wait_for(data_group.stream);
    process.all_reduce(pipeline_group, embeddings);
    process.all_reduce(model_group, norm);
    process.start(data_group, [&](ncclComm_t comm, hipStream_t stream) {
      for (const Tensor bucket : buckets) {
        ok(ncclAllGather(shard(bucket), bucket.data, bucket.count / 2, ncclFloat, comm, stream));
      }
    });
    process.compute.wait_for(data_group.stream);
    for (const Tensor bucket : buckets) EXPECT_THAT(process.read(bucket), Each(4 * stage + rank % 2 + 1));
    EXPECT_THAT(process.read(embeddings), Each(2 * (rank % 4) + 4));
    EXPECT_THAT(process.read(norm), Each(4));
  });
}

// torch/distributed/fsdp/_fully_shard: _fsdp_collectives.py and _fsdp_param_group.py, sharded in two and replicated in
// two.
TEST(Frameworks, Fsdp2PrefetchesAndReducesOnThreeStreams) {
  run_processes(4, [](Process& process, int rank) {
    const auto& shard_group = process.split(rank / 2, rank);
    const auto& replica_group = process.split(rank % 2, rank);
    const Stream gather_stream;
    const Stream scatter_stream;
    const Stream reduce_stream;
    constexpr std::size_t shard = 90'000;
    constexpr int layers = 3;
    const auto unshard = [&](int layer) {
      const Tensor whole = process.tensor(2 * shard);
      const Tensor own{whole.data + rank % 2 * shard, shard};
      process.fill(own, static_cast<float>(10 * layer + rank % 2));
      gather_stream.wait_for(process.compute);
      ok(ncclAllGather(own.data, whole.data, shard, ncclFloat, shard_group.comm, gather_stream));
      return whole;
    };
    float factor = 0.25;
    ncclRedOp_t scaled_sum{};
    ok(ncclRedOpCreatePreMulSum(&scaled_sum, &factor, ncclFloat, ncclScalarHostImmediate, shard_group.comm));

    std::vector<Tensor> reduced;
    const std::array order{0, 1, 2, 2, 1, 0};
    Tensor parameters = unshard(0);
    for (std::size_t turn = 0; turn < order.size(); ++turn) {
      process.compute.wait_for(gather_stream);
      const Tensor in_use = std::exchange(parameters, turn + 1 < order.size() ? unshard(order[turn + 1]) : Tensor{});
      EXPECT_THAT(process.read({in_use.data + shard - 1, 2}), ElementsAre(10 * order[turn], 10 * order[turn] + 1));
      if (turn < layers) continue;
      const Tensor gradients = process.tensor(2 * shard, static_cast<float>(rank));
      const Tensor own = reduced.emplace_back(process.tensor(shard));
      const bool divides_first = turn == layers;  // as with a custom divide factor
      scatter_stream.wait_for(process.compute);
      ok(ncclReduceScatter(gradients.data, own.data, shard, ncclFloat, divides_first ? scaled_sum : ncclAvg,
                           shard_group.comm, scatter_stream));
      reduce_stream.wait_for(scatter_stream);
      ok(ncclAllReduce(own.data, own.data, shard, ncclFloat, divides_first ? ncclSum : ncclAvg, replica_group.comm,
                       reduce_stream));
    }
    ok(ncclRedOpDestroy(scaled_sum, shard_group.comm));
    process.compute.wait_for(reduce_stream);
    for (const Tensor own : reduced) EXPECT_THAT(process.read(own), Each(1.5));
  });
}

// vllm/distributed/device_communicators: pynccl.py and pynccl_wrapper.py.
TEST(Frameworks, VllmCapturesAGraphForEachBatchSizeAndDecodes) {
  run_processes(4, [](Process& process, int rank) {
    ncclComm_t comm = process.groups.front().comm;
    const Stream& stream = process.compute;
    process.all_reduce(process.groups.front(), process.tensor(1, 0));
    constexpr std::size_t width = 1024;
    const Tensor input = process.tensor(64 * width);
    const Tensor attention = process.tensor(64 * width);
    const Tensor output = process.tensor(64 * width);
    ncclWindow_t window = nullptr;
    ok(ncclCommWindowRegister(comm, attention.data, 4 * attention.count, &window, NCCL_WIN_COLL_SYMMETRIC));
    const auto forward = [&](std::size_t batch) {
      ok(ncclAllReduce(input.data, attention.data, batch * width, ncclFloat, ncclSum, comm, stream));
      ok(ncclAllReduce(attention.data, output.data, batch * width, ncclFloat, ncclSum, comm, stream));
    };
    std::map<std::size_t, hip::Owned<hip::OpaqueGraphExec>> graphs;
    for (const std::size_t batch : {32, 16, 8, 4, 2, 1}) {
      graphs[batch] = hip::capture(runtime(), stream.get(), [&] { forward(batch); });
    }

    float step = 0;
    for (const std::size_t batch : {64, 1, 8, 8, 50, 32, 2, 1}) {
      process.fill(input, ++step);
      graphs.contains(batch) ? static_cast<void>(runtime().graph_launch(graphs[batch].get(), stream.get()))
                             : forward(batch);
      // Data-parallel ranks have different numbers of tokens, and gather them by one broadcast each.
      const Tensor gathered = process.tensor(10);
      ok(ncclGroupStart());
      for (int root = 0; root < 4; ++root) {
        ok(ncclBroadcast(output.data, gathered.data + root * (root + 1) / 2, root + 1, ncclFloat, root, comm, stream));
      }
      ok(ncclGroupEnd());
      EXPECT_THAT(process.read({output.data, batch * width}), Each(16 * step)) << "rank " << rank;
      EXPECT_THAT(process.read(gathered), Each(16 * step));
    }
    ok(ncclCommWindowDeregister(comm, window));
  });
}

}  // namespace
}  // namespace weft::test
