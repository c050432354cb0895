// Times expert dispatch and combine, and checks their results against the plain reference.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>

#include "bootstrap/roster.h"
#include "capacity.h"
#include "diag/fail.h"
#include "perf/moe/flags.h"
#include "perf/moe/reference.h"
#include "records.h"
#include "session.h"
#include "settings/settings.h"

namespace weft::perf {
namespace {

constexpr const char* program = "moe_perf";

struct ProgramOptions {
  MoeFlags layer{.routing = "both"};
  std::string type = "bfloat16";
  std::string quantization;
  int iterations = 20;
  int warm_up = 5;
  int threads = 1;
  bool uses_graph = false;
  std::string memory;
  std::string format = "table";

  [[nodiscard]] DataType data_type() const {
    return type == "half" ? DataType::float16 : type == "float" ? DataType::float32 : DataType::bfloat16;
  }
};

/// One rank of the run.
struct Member {
  const ProgramOptions& options;
  Team& team;
  int thread;
  Device& device;
  ncclComm_t comm;

  [[nodiscard]] int rank() const { return team.rank_of(thread); }
  [[nodiscard]] hipStream_t stream() const { return reinterpret_cast<hipStream_t>(device.stream()); }
};

/// One kind of call on all ranks. Bytes are the mean of the ranks'.
struct Outcome {
  const char* call;
  double bytes_to_others;
  double mori_bytes;
  double time_us;
  std::int64_t wrong;

  [[nodiscard]] double gb_per_s(double bytes) const { return bytes / time_us / 1000; }
};

/// One rank's Moe and buffers for a workload.
class MoeTrial {
 public:
  MoeTrial(const Member& member, const MoeWorkload& workload)
      : member_{member},
        moe_{create(member, workload.options)},
        timed_{workload, member.rank(), {.layout = member.options.layer.chosen_layout()}},
        last_{with_other_data(workload), member.rank(), {.layout = member.options.layer.chosen_layout()}} {
    const std::size_t tokens = workload.tokens[member.rank()];
    const std::size_t top_k = workload.options.top_k;
    const std::size_t rows = timed_.row_capacity();
    const bool is_by_token = member.options.layer.chosen_layout() == MoeLayout::by_token;
    const std::size_t code_bytes = workload.token_code_bytes();
    check_room(rows * (code_bytes + workload.row_bytes()) + 3 * tokens * workload.row_bytes());
    std::size_t handle_bytes = 0;
    check(weftMoeHandleBytes(moe_.get(), &handle_bytes));

    dispatch_.tokens = combine_.tokens = tokens;
    dispatch_.input = allocate(tokens * (workload.is_quantized ? code_bytes : workload.row_bytes()));
    dispatch_.expertIds = allocate<std::int32_t>(tokens * top_k);
    dispatch_.weights = allocate<float>(tokens * top_k);
    dispatch_.quantization = static_cast<weftQuantization_t>(workload.quantization);
    dispatch_.isQuantized = workload.is_quantized ? 1 : 0;
    dispatch_.inputScales = allocate(workload.is_quantized ? tokens * workload.token_scale_bytes() : 0);
    dispatch_.layout = static_cast<weftMoeLayout_t>(member.options.layer.chosen_layout());
    dispatch_.rowCapacity = combine_.rowCapacity = rows;
    dispatch_.rows = allocate(rows * code_bytes);
    dispatch_.rowScales = allocate(rows * workload.token_scale_bytes());
    dispatch_.rowWeights = allocate<float>(is_by_token ? rows * top_k : rows);
    dispatch_.rowSlots = allocate<std::int32_t>(is_by_token ? rows * top_k : 0);
    dispatch_.counts = allocate<std::int32_t>(timed_.counts().size());
    dispatch_.offsets = allocate<std::int32_t>(timed_.counts().size());
    combine_.handle = dispatch_.handle = allocate(handle_bytes);
    combine_.rows = allocate(rows * workload.row_bytes());
    combine_.rowWeights = allocate<float>(rows);
    combine_.output = allocate(tokens * workload.row_bytes());
  }

  Outcome dispatch() {
    const MoeWorkload& workload = timed_.workload();
    return measure(
        "dispatch", workload.token_code_bytes(), workload.token_scale_bytes(),
        [&](const MoeReference& reference) {
          const MoeWorkload& own = reference.workload();
          write(dispatch_.input, own.input(member_.rank()).data());
          write(dispatch_.inputScales, own.input_scales(member_.rank()).data());
          write(dispatch_.expertIds, own.expert_ids(member_.rank()).data());
          write(dispatch_.weights, own.weights(member_.rank()).data());
        },
        [&] { check(weftMoeDispatch(moe_.get(), &dispatch_, member_.stream())); },
        [&](const MoeReference& reference) {
          return reference.check_dispatch(
              {read(dispatch_.rows).get(), read(dispatch_.rowScales).get(), read<float>(dispatch_.rowWeights).get(),
               read<std::int32_t>(dispatch_.rowSlots).get(), read<std::int32_t>(dispatch_.counts).get(),
               read<std::int32_t>(dispatch_.offsets).get()});
        });
  }

  /// Takes the way back of the last dispatch.
  Outcome combine() {
    return measure(
        "combine", timed_.workload().row_bytes(), 0,
        [&](const MoeReference& reference) {
          Bytes rows(reference.row_capacity() * reference.workload().row_bytes());
          std::vector<float> weights(reference.row_capacity());
          reference.write_expert_outputs(rows.data(), weights.data(), nullptr);
          write(combine_.rows, rows.data());
          write(combine_.rowWeights, weights.data());
        },
        [&] { check(weftMoeCombine(moe_.get(), &combine_, member_.stream())); },
        [&](const MoeReference& reference) { return reference.check_combine(read(combine_.output).get(), nullptr); });
  }

 private:
  using Moe = std::unique_ptr<weftMoe, decltype(&weftMoeDestroy)>;

  struct Buffer {
    hip::Memory memory;
    std::size_t bytes;
  };

  static Moe create(const Member& member, const MoeOptions& options) {
    weftMoeConfig_t config = WEFT_MOE_CONFIG_INITIALIZER;
    config.experts = options.experts;
    config.topK = options.top_k;
    config.hidden = options.hidden;
    config.maxTokens = options.max_tokens;
    config.datatype = static_cast<ncclDataType_t>(options.type);
    config.onGpu = member.device.runs_on_gpu() ? 1 : 0;
    weftMoe_t moe = nullptr;
    check(weftMoeCreate(member.comm, &config, &moe));
    return {moe, weftMoeDestroy};
  }

  static MoeWorkload with_other_data(MoeWorkload workload) {
    ++workload.data_seed;
    return workload;
  }

  /// The checks' copies take as much host memory as the buffers.
  void check_room(std::size_t buffer_bytes) const {
    const std::vector<double> all = member_.team.all_gather(member_.thread, static_cast<double>(buffer_bytes));
    const double mean_bytes = std::reduce(all.begin(), all.end()) / member_.team.size();
    check_host_memory(member_.team, static_cast<std::uint64_t>(2 * mean_bytes), "--tokens");
    member_.team.barrier(member_.thread);
  }

  /// Null for no elements. Its bytes are all set, so that a call that writes nothing is seen.
  template <typename T = std::byte>
  T* allocate(std::size_t count) {
    if (count == 0) return nullptr;
    const std::size_t bytes = count * sizeof(T);
    std::byte* buffer = buffers_.emplace_back(Buffer{member_.device.allocate(bytes), bytes}).memory.get();
    member_.device.write(buffer, bytes, [&](std::byte* to) { std::memset(to, 0xff, bytes); });
    return reinterpret_cast<T*>(buffer);
  }

  [[nodiscard]] const Buffer& buffer_at(const void* address) const {
    return *std::ranges::find(buffers_, address, [](const Buffer& each) -> const void* { return each.memory.get(); });
  }

  void write(const void* address, const void* from) const {
    if (address == nullptr) return;
    const Buffer& buffer = buffer_at(address);
    member_.device.write(buffer.memory.get(), buffer.bytes,
                         [&](std::byte* to) { std::memcpy(to, from, buffer.bytes); });
  }

  /// A copy in host memory, which is empty for a null buffer.
  template <typename T>
  struct Copy : std::vector<T> {
    [[nodiscard]] const T* get() const { return this->empty() ? nullptr : this->data(); }
  };

  template <typename T = std::byte>
  [[nodiscard]] Copy<T> read(const void* address) const {
    Copy<T> copy;
    if (address == nullptr) return copy;
    const Buffer& buffer = buffer_at(address);
    copy.resize(buffer.bytes / sizeof(T));
    member_.device.read(buffer.memory.get(), buffer.bytes,
                        [&](const std::byte* from) { std::memcpy(copy.data(), from, buffer.bytes); });
    return copy;
  }

  /// The mean of calls made back to back, on the slowest rank.
  [[nodiscard]] double time(const std::function<void()>& call) const {
    const ProgramOptions& options = member_.options;
    member_.team.barrier(member_.thread);
    for (int i = 0; i < options.warm_up; ++i) call();
    finish(member_.device, member_.comm);
    std::function<void()> iterate = [&] {
      for (int i = 0; i < options.iterations; ++i) call();
    };
    if (options.uses_graph) iterate = member_.device.capture(iterate);
    member_.team.barrier(member_.thread);
    const auto start = std::chrono::steady_clock::now();
    iterate();
    finish(member_.device, member_.comm);
    const std::chrono::duration<double, std::micro> all = std::chrono::steady_clock::now() - start;
    return std::ranges::max(member_.team.all_gather(member_.thread, all.count() / options.iterations));
  }

  /// The timed calls repeat their data, so they would not show one that delivers an earlier call's. One more has other
  /// data.
  Outcome measure(const char* name, std::size_t code_bytes, std::size_t scale_bytes,
                  const std::function<void(const MoeReference&)>& write_inputs, const std::function<void()>& call,
                  const std::function<MoeReference::Mistakes(const MoeReference&)>& find_mistakes) const {
    Outcome outcome{name};
    const auto check_against = [&](const MoeReference& reference) {
      const auto [count, first] = find_mistakes(reference);
      if (count > 0) cli::note(program, text("a {} is wrong on rank {}: {}", name, member_.rank(), first));
      for (const std::size_t each : member_.team.all_gather(member_.thread, count)) {
        outcome.wrong += static_cast<std::int64_t>(each);
      }
    };
    write_inputs(timed_);
    outcome.time_us = time(call);
    check_against(timed_);
    write_inputs(last_);
    member_.team.barrier(member_.thread);
    call();
    finish(member_.device, member_.comm);
    check_against(last_);

    const TokenCounts tokens = timed_.tokens_to_ranks();
    for (std::size_t from = 0; from < tokens.size(); ++from) {
      const std::size_t all = std::reduce(tokens[from].begin(), tokens[from].end());
      outcome.mori_bytes += static_cast<double>(all * code_bytes);
      outcome.bytes_to_others += static_cast<double>((all - tokens[from][from]) * (code_bytes + scale_bytes));
    }
    outcome.mori_bytes /= member_.team.size();
    outcome.bytes_to_others /= member_.team.size();
    return outcome;
  }

  const Member& member_;
  Moe moe_;
  MoeReference timed_;
  MoeReference last_;
  std::vector<Buffer> buffers_;
  weftMoeDispatch_t dispatch_ = WEFT_MOE_DISPATCH_INITIALIZER;
  weftMoeCombine_t combine_ = WEFT_MOE_COMBINE_INITIALIZER;
};

/// A combine's rounding depends on which ranks share a host. It is the same for one host as for a host for each rank.
std::vector<int> hosts_of_ranks(Team& team, int thread) {
  const Settings settings = Settings::from_environment();
  if (settings.forces_network()) return {};
  const auto keys = team.all_gather(thread, std::hash<std::string>{}(bootstrap::host_key(settings)));
  std::vector<int> hosts;
  int count = 0;
  for (auto key = keys.begin(); key != keys.end(); ++key) {
    const auto earlier = std::find(keys.begin(), key, *key);
    hosts.push_back(earlier != key ? hosts[earlier - keys.begin()] : count++);
  }
  return hosts;
}

bool measure(const ProgramOptions& options, Team& team, int thread) {
  Device device{team.local_rank_of(thread), options.memory};
  if (options.uses_graph && !device.runs_on_gpu()) fail(ErrorCode::invalid_argument, "--graph needs a GPU.");
  check_hardware_queues(team, device);
  const MoeFlags& layer = options.layer;
  // All ranks must give the same format, whatever their GPUs.
  const bool has_fnuz_float8 = team.all_gather(thread, int{device.has_fnuz_float8()}).front() != 0;
  const Quantization quantization = dispatch_quantization(options.quantization, options.data_type(), has_fnuz_float8);
  const std::string quantization_name = quantization_choices().at(static_cast<std::size_t>(quantization));
  std::vector<MoeWorkload> workloads = layer.workloads(team.size(), options.data_type(), quantization);
  const std::vector<int> hosts = hosts_of_ranks(team, thread);
  const std::vector<std::string> ranks = describe_ranks(team, thread, device);
  Comm comm = join(team, thread);
  const Member member{options, team, thread, device, comm.get()};

  const auto tabulate = [&](const std::string& lines) {
    if (member.rank() == 0 && options.format == "table") cli::print(lines);
  };
  tabulate(text("# {}\n# {} ranks, {} experts, top {}, tokens of {} {}, quantization {}{}, layout {}\n",
                device.what_runs_where(), team.size(), layer.experts, layer.top_k, layer.hidden, options.type,
                quantization_name, layer.is_quantized ? " (already)" : "", layer.layout));
  tabulate(text("# {:>8} {:>7} {:>8} {:>14} {:>11} {:>17} {:>14} {:>7}\n", "call", "tokens", "routing", "to others (B)",
                "time (us)", "to others (GB/s)", "as MORI (GB/s)", "#wrong"));
  std::vector<Record> rows;
  bool is_right = true;
  for (MoeWorkload& workload : workloads) {
    workload.hosts = hosts;
    MoeTrial trial{member, workload};
    const auto tokens = static_cast<std::int64_t>(workload.tokens.front());
    for (const Outcome& each : {trial.dispatch(), trial.combine()}) {
      tabulate(text("{:>10} {:7} {:>8} {:14.0f} {:11.2f} {:17.2f} {:14.2f} {:7}\n", each.call, tokens,
                    name_of(workload.routing), each.bytes_to_others, each.time_us, each.gb_per_s(each.bytes_to_others),
                    each.gb_per_s(each.mori_bytes), each.wrong));
      rows.push_back({{"call", std::string{each.call}},
                      {"tokens", tokens},
                      {"routing", std::string{name_of(workload.routing)}},
                      {"bytes_to_others", each.bytes_to_others},
                      {"time_us", each.time_us},
                      {"gb_per_s", each.gb_per_s(each.bytes_to_others)},
                      {"mori_gb_per_s", each.gb_per_s(each.mori_bytes)},
                      {"wrong", each.wrong}});
      is_right = is_right && each.wrong == 0;
    }
  }
  check(ncclCommDestroy(comm.release()));
  tabulate(is_right ? "# All results are right.\n" : "# FAILED: some results are wrong.\n");
  if (member.rank() == 0 && options.format != "table") {
    const Record facts{{"program", std::string{program}},
                       {"library", describe_library()},
                       {"buffers", device.what_runs_where()},
                       {"experts", std::int64_t{layer.experts}},
                       {"top_k", std::int64_t{layer.top_k}},
                       {"hidden", std::int64_t{layer.hidden}},
                       {"type", options.type},
                       {"quantization", quantization_name},
                       {"quantized_input", layer.is_quantized},
                       {"layout", layer.layout}};
    cli::print(options.format == "json" ? to_json(facts, ranks, rows) : to_csv(rows));
  }
  return is_right;
}

}  // namespace
}  // namespace weft::perf

int main(int argc, char** argv) try {
  using namespace weft;
  perf::ProgramOptions options;
  cli::CommandLine command{"Times expert dispatch and combine, and checks their results against a plain reference.",
                           "Run it under mpirun, or with -t. Exit status: 0, 1 for a wrong result, or 2 on an error."};
  options.layer.add_to(command);
  command.choice("-d,--datatype", options.type, {"half", "bfloat16", "float"}, "Of the elements");
  command.choice("--quantization", options.quantization, perf::quantization_choices(),
                 "The form in which a dispatch carries tokens (default the GPU's FP8, or none for float)");
  command.number("-n,--iters", options.iterations, 1, INT32_MAX, "The calls that are timed");
  command.number("-w,--warmup_iters", options.warm_up, 0, INT32_MAX, "The calls before those");
  command.number("-t,--nthreads", options.threads, 1, 512, "Ranks in each process; each has a thread");
  command.flag("--graph", options.uses_graph, "Replay the timed calls as a graph");
  command.choice("-Y,--memory_type", options.memory, {"coarse", "fine", "host", "managed", "malloc"},
                 "The buffers, as in the other programs");
  command.choice("--format", options.format, {"table", "json", "csv"}, "What to write to standard output");
  if (const auto help = command.parse(argc, argv)) {
    cli::print(*help);
    return 0;
  }
  return perf::run_ranks(perf::program, options.threads,
                         [&](perf::Team& team, int thread) { return perf::measure(options, team, thread); });
} catch (const std::exception& error) {
  weft::perf::give_up(weft::perf::program, error.what());
}
