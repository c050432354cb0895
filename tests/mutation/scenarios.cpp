#include "mutation/scenarios.h"

#include <barrier>
#include <cstring>
#include <filesystem>
#include <mutex>

#include "gpu/kernels/moe/launch.h"
#include "hipsim/runner.h"
#include "os/shared_library.h"
#include "support/norm_case.h"

namespace weft::test {
namespace {

using plan::Collective;

constexpr std::size_t small_bytes = 2 << 10;
constexpr std::size_t large_bytes = 192 << 10;
constexpr std::size_t buffer_bytes = 1 << 20;

CollectiveCall sum(std::byte* input, std::byte* output, std::size_t bytes, DataType type = DataType::float32) {
  return {{}, input, output, bytes / size_of(type), type, ReduceOp::sum};
}

/// No straight-line code sums integers, so a small one takes the LL protocol.
CollectiveCall integer_sum(std::byte* input, std::byte* output, std::size_t bytes) {
  return sum(input, output, bytes, DataType::int32);
}

auto sums(int calls, std::size_t bytes, DataType type) {
  return [=](Communicator& rank, std::byte* buffer) {
    for (int call = 0; call < calls; ++call) issue(rank, sum(buffer, buffer, bytes, type));
  };
}

/// No flag follows the small call's results, so only its offer tells a peer that they are there.
void small_then_large(Communicator& rank, std::byte* buffer) {
  issue(rank, integer_sum(buffer + large_bytes, buffer, small_bytes));
  issue(rank, integer_sum(buffer + large_bytes, buffer + large_bytes - small_bytes, small_bytes));
  issue(rank, sum(buffer, buffer, large_bytes));
}

void add_shift(Communicator& rank, std::byte* from, std::byte* to, std::size_t bytes) {
  const int next = (rank.rank() + 1) % rank.size();
  const int previous = (rank.rank() + rank.size() - 1) % rank.size();
  issue_transfer(rank, {true, next, from, 0, bytes, DataType::uint8});
  issue_transfer(rank, {false, previous, to, 0, bytes, DataType::uint8});
}

/// Each call reads the results of the one before, and not on the blocks that wrote them.
void chain(Communicator& rank, std::byte* buffer) {
  group_start();
  issue(rank, sum(buffer, buffer, large_bytes));
  issue(rank, integer_sum(buffer + large_bytes - small_bytes, buffer + large_bytes, small_bytes));
  issue(rank, integer_sum(buffer + small_bytes, buffer + small_bytes, large_bytes));
  add_shift(rank, buffer + large_bytes / 2, buffer + 2 * large_bytes, large_bytes / 2);
  group_end();
}

void sum_then_shift(Communicator& rank, std::byte* buffer) {
  group_start();
  issue(rank, integer_sum(buffer, buffer, small_bytes));
  add_shift(rank, buffer, buffer + large_bytes, small_bytes);
  group_end();
}

/// Small enough for LL, and large enough for several waves. Later calls read the results on other channels.
void ll_chain(Communicator& rank, std::byte* buffer) {
  group_start();
  issue(rank, integer_sum(buffer, buffer, 4 * small_bytes));
  issue(rank, integer_sum(buffer + 2 * small_bytes, buffer + 4 * small_bytes, 2 * small_bytes));
  issue(rank, sum(buffer, buffer, large_bytes));
  group_end();
}

void ll_alone_and_grouped(Communicator& rank, std::byte* buffer) {
  const auto calls = sums(2, 2 * small_bytes, DataType::int32);
  calls(rank, buffer);
  group_start();
  calls(rank, buffer);
  group_end();
}

/// Enough for the messages' numbers to come round, so that the readers renew their slots.
auto many_small(bool grouped) {
  return [=](Communicator& rank, std::byte* buffer) {
    if (grouped) group_start();
    for (int call = 0; call < 7; ++call) {
      const CollectiveCall arguments = {{Collective::broadcast}, buffer, buffer, 64, DataType::uint8};
      issue(rank, arguments);
    }
    if (grouped) group_end();
  };
}

/// Each reads what the one before it wrote, and the columns' counts come round.
void small_calls(Communicator& rank, std::byte* buffer) {
  for (const Collective collective : {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather,
                                      Collective::all_to_all, Collective::all_reduce}) {
    issue(rank, {{collective}, buffer, buffer + 4 * small_bytes, 200, DataType::float32, ReduceOp::sum});
    buffer += 4 * small_bytes;
  }
}

/// With a scale for each token, so that its waves meet twice. A row of 1,024 is fused, and longer ones are not.
auto norms(std::size_t hidden) {
  return [=](Communicator& rank, std::byte* buffer) {
    constexpr std::size_t part = 64 << 10;
    // Read as bf16, the usual input has squares that overflow, and any sum of those gives the same result.
    const NormCase::Bytes values = NormCase{.hidden = 3 * part / 2}.input(rank.rank());
    hip::copy(hipsim(), buffer, values.data(), values.size(), nullptr);
    for (int call = 0; call < 2; ++call) {
      rank.all_reduce_rms_norm(buffer, buffer, 2, hidden, DataType::bfloat16,
                               {.weight = buffer + part,
                                .residual = buffer + 2 * part,
                                .residual_output = buffer + 2 * part,
                                .quantization = Quantization::float8_e4m3,
                                .quantized = buffer + 3 * part,
                                .scales = buffer + 4 * part});
    }
  };
}

/// More than a wave has threads, and than a FIFO has slots.
void many_transfers(Communicator& rank, std::byte* buffer) {
  constexpr std::size_t pairs = 34;
  group_start();
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    add_shift(rank, buffer + pair * small_bytes, buffer + (pairs + pair) * small_bytes, small_bytes);
  }
  group_end();
}

/// The third call takes the first one's buffers again. Rows are long enough for several waves, and tokens for several
/// chunks on each block.
void experts(Communicator& rank, std::byte* buffer) {
  constexpr std::size_t tokens = 9;
  constexpr std::size_t hidden = 3072;
  constexpr int top_k = 8;
  constexpr int slots = 100;  // more than a wave has threads
  constexpr std::size_t part = 64 << 10;
  thread_local std::optional<Moe> moe;  // its memory must last until the launches have been replayed
  moe.emplace(rank, MoeOptions{.experts = slots * rank.size(), .top_k = top_k, .hidden = hidden, .max_tokens = tokens});
  std::vector<std::int32_t> ids(tokens * top_k, -1);
  for (std::size_t i = 0; i < ids.size(); i += 3)
    ids[i] = static_cast<std::int32_t>((37 * i + 11) % slots + i % 2 * slots);
  hip::copy(hipsim(), buffer + part, ids.data(), ids.size() * sizeof ids[0], nullptr);
  const NormCase::Bytes values = NormCase{.hidden = tokens * hidden}.input(rank.rank());
  hip::copy(hipsim(), buffer, values.data(), tokens * hidden * 2, nullptr);

  MoeDispatch dispatch{.tokens = tokens,
                       .input = buffer,
                       .expert_ids = buffer + part,
                       .row_capacity = ids.size(),
                       .rows = buffer + 6 * part,
                       .counts = reinterpret_cast<std::int32_t*>(buffer + 2 * part),
                       .handle = buffer + 3 * part};
  moe->dispatch(dispatch);
  moe->combine({.handle = dispatch.handle,
                .row_capacity = dispatch.row_capacity,
                .rows = dispatch.rows,
                .tokens = tokens,
                .output = buffer + 4 * part});
  dispatch.input = buffer + 4 * part;
  dispatch.quantization = Quantization::float8_e4m3;
  dispatch.row_scales = buffer + 5 * part;
  moe->dispatch(dispatch);
}

Job job_of(int ranks, const char* algorithms, const char* compression = "none") {
  return {ranks, Memory::device, "", algorithms, {{"NCCL_MAX_CTAS", "2"}, {"WEFT_COMPRESS", compression}}};
}

std::vector<Scenario> usual_scenarios() {
  return {
      {"compressed", job_of(2, "ordered", "mxfp8"), sums(1, 64 << 10, DataType::float32)},
      {"direct, compressed", job_of(2, "two-shot", "mxfp8"), sums(1, 64 << 10, DataType::float32)},
      {"MXFP6", job_of(2, "ordered", "mxfp6"), sums(1, 64 << 10, DataType::float32)},
      {"direct, MXFP6", job_of(2, "two-shot", "mxfp6"), sums(1, 64 << 10, DataType::float32)},
      {"MXFP4", job_of(2, "ordered", "mxfp4"), sums(1, 64 << 10, DataType::float32)},
      {"direct, MXFP4", job_of(2, "two-shot", "mxfp4"), sums(1, 64 << 10, DataType::float32)},
      {"direct, registered", job_of(2, "two-shot"), small_then_large, true},
      {"direct", job_of(2, "two-shot"), sums(2, large_bytes, DataType::float32)},
      {"small", job_of(3, "one-shot"), small_calls},
      {"small, two-shot", job_of(2, "two-shot"), sums(3, small_bytes, DataType::float32)},
      {"fused", job_of(2, "one-shot"), norms(1024)},
      {"fused, two-shot", job_of(4, "two-shot"), norms(1024)},
      {"a norm in a second step", job_of(2, "two-shot"), norms(8192)},
      {"a ragged norm", job_of(2, "two-shot"), norms(8191)},
      {"LL", job_of(3, "ring"), sums(1, 4 * small_bytes, DataType::int32)},
      {"LL across hosts", job_of(2, "one-shot"), ll_alone_and_grouped, false, true},
      {"a group of LL calls", job_of(2, "two-shot"), ll_chain},
      {"transfers", job_of(2, ""), many_transfers},
      {"transfers in place", job_of(2, ""), sum_then_shift, false, false, true},
      {"a group, registered", job_of(2, "two-shot"), chain, true},
      {"a group", job_of(2, "two-shot"), chain},
      {"experts", {2, Memory::device}, experts},
      {"ring", job_of(3, "ring"), sums(1, large_bytes, DataType::int32)},
      {"many LL calls", job_of(2, ""), many_small(false)},
      {"a group of many LL calls", job_of(2, ""), many_small(true)},
  };
}

std::string trace_folder() { return ::testing::TempDir() + text("weft-mutation-{}", getpid()); }

static_assert(offsetof(gpu::SoloLaunch, context) == 0 && offsetof(gpu::DirectLaunch, context) == 0 &&
              offsetof(gpu::GroupLaunch, context) == 0 && offsetof(gpu::SmallLaunch, context) == 0);

/// Only those kernels' arguments have no context.
bool is_epilogue(const wave::Dispatch& dispatch) {
  return dispatch.kernel.name == gpu::norm_kernel_name || dispatch.kernel.name == gpu::bias_kernel_name;
}

std::vector<const gpu::Timing*> timings_of(const wave::Dispatch& dispatch) {
  using hipsim::argument_of;
  if (dispatch.kernel.name.starts_with(gpu::direct_kernel_name))
    return {argument_of<gpu::DirectLaunch>(dispatch).work.timing};
  if (std::ranges::count(gpu::small_kernel_names, dispatch.kernel.name) > 0)
    return {argument_of<gpu::SmallLaunch>(dispatch).work.timing};
  if (std::ranges::count(gpu::small_norm_kernel_names, dispatch.kernel.name) > 0)
    return {argument_of<gpu::SmallNormLaunch>(dispatch).small.work.timing};
  if (dispatch.kernel.name == gpu::moe_kernel_names[0])
    return {argument_of<gpu::MoeDispatchLaunch>(dispatch).call.timing};
  if (dispatch.kernel.name == gpu::moe_kernel_names[1])
    return {argument_of<gpu::MoeCombineLaunch>(dispatch).call.timing};
  if (is_epilogue(dispatch)) return {};
  if (dispatch.kernel.name != gpu::group_kernel_name) return {argument_of<gpu::SoloLaunch>(dispatch).work.timing};
  const auto group = argument_of<gpu::GroupLaunch>(dispatch);
  std::vector<const gpu::Timing*> timings{group.transfer_timing};
  for (std::uint32_t i = 0; i < group.works; ++i) timings.push_back(group.items[i].work.timing);
  return timings;
}

template <typename T>
T& backing_of(T* pointer, wave::AddressSpace& space) {
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  const wave::Mapping mapping = space.find(address, 1);
  return *reinterpret_cast<T*>(mapping.backing + (address - mapping.begin));
}

/// Each peer then plays the proxy itself, since both ends of a FIFO follow the same protocol.
void mark_as_proxied(const gpu::Work& work, wave::AddressSpace& space) {
  const auto on_gpu = [&]<typename T>(T* pointer) -> T& { return backing_of(pointer, space); };
  const gpu::Program& program = on_gpu(work.program);
  for (std::uint32_t peer = 0; peer < program.peers; ++peer) {
    for (std::uint32_t channel = 0; channel < work.pipeline.channels; ++channel) {
      on_gpu(on_gpu(program.ll_links + peer) + channel).fifos.is_proxied = true;
    }
  }
}

/// Likewise for transfers that fit their first channel. Their bells, which nobody answers, lie after their data.
void mark_as_in_place(wave::Dispatch& dispatch, wave::AddressSpace& space) {
  auto group = hipsim::argument_of<gpu::GroupLaunch>(dispatch);
  for (std::uint32_t i = 0; i < group.transfers; ++i) {
    auto& transfer = const_cast<gpu::Transfer&>(group.transfer(i));
    gpu::Link& link = backing_of(static_cast<gpu::Link*>(transfer.other), space);
    link.fifos.is_proxied = transfer.is_in_place = true;
    link.bells = reinterpret_cast<gpu::TransferBell*>(transfer.data + transfer.bytes);
    transfer.bell = static_cast<std::uint8_t>(i);
  }
  std::memcpy(dispatch.arguments.data(), &group, std::min(sizeof group, dispatch.arguments.size()));
}

/// While it lives, launches go to the recording and do not run.
class Recorder {
 public:
  explicit Recorder(const Scenario& scenario)
      : adds_proxy_{scenario.setup != Setup::usual}, moves_in_place_{adds_proxy_ && scenario.moves_in_place} {
    recording_.proxies_ll = adds_proxy_ && scenario.proxies_ll;
    recording_.queues.resize(scenario.job.ranks);
    os::SharedLibrary::load(HIPSIM_PATH).value().bind(set_runner_, "hipsimSetRunner");
    set_runner_(keep, this);
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { set_runner_(nullptr, nullptr); }

  void add_buffer(const std::byte* buffer) {
    const std::scoped_lock lock{mutex_};
    recording_.buffers.insert(reinterpret_cast<std::uint64_t>(buffer));
  }
  [[nodiscard]] const Recording& recording() const { return recording_; }

 private:
  static void keep(const wave::Dispatch& dispatch, wave::AddressSpace& space, void* self) {
    static_cast<Recorder*>(self)->add(dispatch, space);
  }

  void add(wave::Dispatch dispatch, wave::AddressSpace& space) {
    const std::scoped_lock lock{mutex_};
    for (const gpu::Timing* timing : timings_of(dispatch)) {
      if (timing != nullptr) recording_.timings.insert(reinterpret_cast<std::uint64_t>(timing));
    }
    // A real proxy would not wait for a replay. The kernels only write more words for one, which Announcements watches.
    if (adds_proxy_ && !is_epilogue(dispatch)) dispatch.arguments.at(offsetof(gpu::Context, has_proxy)) = std::byte{1};
    if (recording_.proxies_ll && dispatch.kernel.name == gpu::ll_kernel_name) {
      mark_as_proxied(hipsim::argument_of<gpu::SoloLaunch>(dispatch).work, space);
    }
    if (moves_in_place_ && dispatch.kernel.name == gpu::group_kernel_name) mark_as_in_place(dispatch, space);
    wave::Queue& queue = recording_.queues.at(space.gpu());
    queue.space = &space;
    queue.dispatches.push_back(std::move(dispatch));
  }

  bool adds_proxy_;
  bool moves_in_place_;
  decltype(&hipsimSetRunner) set_runner_ = nullptr;
  std::mutex mutex_;
  Recording recording_;
};

/// Ordinary floats, which differ from word to word and from rank to rank.
std::vector<std::byte> input_of(int rank) {
  std::vector<float> values(buffer_bytes / sizeof(float));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>((i * 2654435761U + rank * 7919) % 10007);
  const auto bytes = std::as_bytes(std::span{values});
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::vector<Scenario> scenarios() {
  std::vector<Scenario> all;
  for (const auto& [setup, suffix] :
       {std::pair{Setup::usual, ""}, {Setup::exposed, ", exposed"}, {Setup::fully_fenced, ", fully fenced"}}) {
    for (Scenario& scenario : usual_scenarios()) {
      scenario.name += suffix;
      scenario.setup = setup;
      all.push_back(std::move(scenario));
    }
  }
  return all;
}

void record(const Scenario& scenario, const std::function<void(const Recording&)>& use) {
  const bool is_usual = scenario.setup == Setup::usual;
  const Variable no_uncached{"HIPSIM_NO_UNCACHED", is_usual ? "0" : "1"};
  const Variable trace{"WEFT_TRACE", is_usual ? "" : trace_folder()};
  const Variable full_fences{"WEFT_FULL_FENCES", scenario.setup == Setup::fully_fenced ? "1" : "0"};
  Recorder recorder{scenario};
  std::barrier all{scenario.job.ranks};
  scenario.job.run([&](Communicator& rank) {
    Buffer buffer{rank, buffer_bytes};
    buffer.write(input_of(rank.rank()));
    recorder.add_buffer(buffer.data());
    if (scenario.registered) rank.register_buffer(buffer.data(), buffer_bytes);
    all.arrive_and_wait();
    scenario.calls(rank, buffer.data());
    rank.finish();
    all.arrive_and_wait();
    if (rank.rank() == 0) {
      EXPECT_NO_THROW(use(recorder.recording())) << scenario.name;
    }
    all.arrive_and_wait();
    if (scenario.registered) rank.deregister_buffer(buffer.data(), buffer_bytes);
  });
  std::filesystem::remove_all(trace_folder());
}

}  // namespace weft::test
