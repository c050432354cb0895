#include <algorithm>
#include <array>
#include <numeric>

#include "cli/command_line.h"
#include "model/hardware.h"
#include "model/report.h"
#include "numeric/rms_norm.h"
#include "perf/moe/flags.h"
#include "topology/load.h"

namespace weft::model {
namespace {

/// In the order of DataType.
constexpr std::array type_names{"int8",    "uint8",   "int32",   "uint32",   "int64",       "uint64",
                                "float16", "float32", "float64", "bfloat16", "float8_e4m3", "float8_e5m2"};
constexpr std::uint64_t largest_buffer_bytes = std::uint64_t{64} << 30;
constexpr std::uint64_t least_budget_bytes = 1 << 20;

struct Options {
  std::string topo = "mi300x";
  std::string collective = "allreduce";
  std::vector<std::uint64_t> bytes{1 << 20};
  std::string type;
  std::vector<int> gpus;
  std::string relays;
  bool siblings = false;
  std::string link_down;
  std::string compression = "none";
  std::string algorithm;
  int max_ctas = 0;
  std::uint64_t grain_bytes = 0;
  int max_grains = INT32_MAX;
  bool ll = false;
  std::uint64_t budget_bytes = 128 << 20;
  bool registered = false;
  int hidden = 0;
  std::string quantization;
  bool has_tensor_scale = false;
  bool json = false;
  bool profile = false;
  perf::MoeFlags moe;

  [[nodiscard]] bool is_moe() const {
    return collective == MoeCall::dispatch_name || collective == MoeCall::combine_name;
  }
};

Settings settings_for(const Options& options) {
  Settings settings = Settings::from_environment();
  settings.topology = options.topo;
  if (!options.link_down.empty()) settings.dead_links = plan::parse_dead_links(options.link_down);
  if (!options.algorithm.empty()) settings.algorithms = plan::parse_algorithms(options.algorithm);
  if (options.max_ctas > 0 && options.grain_bytes == 0) settings.set("NCCL_MAX_CTAS", text("{}", options.max_ctas));
  if (options.grain_bytes > 0) {
    settings.gpu_shape = {static_cast<std::uint32_t>(options.max_ctas > 0 ? options.max_ctas : INT32_MAX),
                          static_cast<std::uint32_t>(std::min<std::uint64_t>(options.grain_bytes, INT32_MAX)),
                          options.ll ? plan::Protocol::ll : plan::Protocol::simple,
                          static_cast<std::uint32_t>(options.max_grains)};
  } else if (options.ll || options.max_grains != INT32_MAX) {
    fail(ErrorCode::invalid_argument, "--ll and --max-grains need --grain.");
  }
  settings.compression = static_cast<Compression>(std::ranges::find(plan::compression_names, options.compression) -
                                                  plan::compression_names.begin());
  if (settings.copy_engines || settings.forces_network()) {
    fail(ErrorCode::invalid_argument,
         "the model has neither copy engines nor a network. Unset WEFT_COPY_ENGINES and WEFT_TRANSPORT.");
  }
  return settings;
}

Scenario scenario_for(const Options& options) {
  const std::string type = !options.type.empty() ? options.type : options.is_moe() ? "bfloat16" : "float32";
  Scenario scenario{topology::load(options.topo),
                    options.gpus,
                    settings_for(options),
                    options.is_moe() ? plan::Collective::all_to_all : plan::parse_collective(options.collective),
                    static_cast<DataType>(std::ranges::find(type_names, type) - type_names.begin()),
                    options.registered,
                    static_cast<std::size_t>(options.hidden),
                    options.is_moe() ? Quantization::none : perf::quantization_named(options.quantization),
                    options.has_tensor_scale};
  if (scenario.gpus.empty()) {
    scenario.gpus.resize(scenario.topology.gpus.size());
    std::iota(scenario.gpus.begin(), scenario.gpus.end(), 0);
  }
  topology::check_gpu_list(scenario.topology, scenario.gpus);
  scenario.relays = plan::parse_relays(options.relays, options.siblings, scenario.topology, scenario.gpus);
  if (scenario.ranks() < 2) fail(ErrorCode::invalid_argument, "a call on the model needs at least two GPUs.");
  if (scenario.settings.compression != Compression::none &&
      (!numeric::is_compressible(scenario.type) || plan::has_root(scenario.collective))) {
    fail(ErrorCode::invalid_argument, "--compress needs float32, float16 or bfloat16, and a collective with no root.");
  }
  if (scenario.hidden > 0 && (scenario.collective != plan::Collective::all_reduce || scenario.registered ||
                              scenario.settings.compression != Compression::none)) {
    fail(ErrorCode::invalid_argument, "--rms-norm needs an AllReduce without --registered or --compress.");
  }
  if (scenario.hidden == 0 && (scenario.quantization != Quantization::none || scenario.has_tensor_scale)) {
    fail(ErrorCode::invalid_argument, "--quantization and --tensor-scale need --rms-norm.");
  }
  return scenario;
}

std::uint64_t block_bytes_for(const Scenario& scenario, std::uint64_t input_bytes) {
  const std::uint64_t least = scenario.layout(0).input_blocks * size_of(scenario.type);
  if (input_bytes < least) fail(ErrorCode::invalid_argument, "--bytes must be at least {} for this collective.", least);
  const std::uint64_t block_bytes = input_bytes / least * size_of(scenario.type);
  if (block_bytes * scenario.message_blocks() > largest_buffer_bytes) {
    fail(ErrorCode::invalid_argument, "--bytes {} needs a buffer of more than 64 GiB.", input_bytes);
  }
  if (scenario.hidden > 0 && (block_bytes % (2 * scenario.hidden) != 0 || block_bytes > largest_repeated_bytes)) {
    fail(ErrorCode::invalid_argument, "with --rms-norm, --bytes must be whole rows, and at most 16M.");
  }
  return block_bytes;
}

int report_moe(const Options& options) {
  if (options.bytes != Options{}.bytes || options.registered || options.compression != "none" || options.hidden > 0 ||
      !options.algorithm.empty() || options.grain_bytes > 0 || !options.relays.empty()) {
    fail(ErrorCode::invalid_argument,
         "{} takes --tokens, and none of --bytes, --registered, --compress, --rms-norm, --algorithm, --grain and "
         "--relays.",
         options.collective);
  }
  const Scenario scenario = scenario_for(options);
  const bool has_fnuz_float8 = machine_of(scenario).gpu.target == wave::Target::gfx942;
  const Quantization quantization = perf::dispatch_quantization(options.quantization, scenario.type, has_fnuz_float8);
  bool is_right = true;
  for (perf::MoeWorkload& workload : options.moe.workloads(scenario.ranks(), scenario.type, quantization)) {
    const MoeCall call{options.collective == MoeCall::combine_name, std::move(workload), options.moe.chosen_layout()};
    const MoeRun run = run_moe(scenario, call, options.profile);
    cli::print(options.json ? to_json(call, run) : to_text(call, run));
    if (options.profile) cli::print(describe_profile(run));
    is_right = is_right && run.wrong == 0;
  }
  return is_right ? 0 : 1;
}

int report(const Options& options) {
  if (options.json && options.profile) fail(ErrorCode::invalid_argument, "a profile is text. Leave out --json.");
  if (options.is_moe()) return report_moe(options);
  if (options.moe != perf::MoeFlags{}) {
    fail(ErrorCode::invalid_argument, "--tokens and the experts' other flags need moe_dispatch or moe_combine.");
  }
  if (options.bytes.empty()) fail(ErrorCode::invalid_argument, "--bytes needs a size.");
  if (options.budget_bytes < least_budget_bytes) fail(ErrorCode::invalid_argument, "--budget must be at least 1M.");
  const Scenario scenario = scenario_for(options);
  std::vector<std::uint64_t> sizes = options.bytes;
  for (std::uint64_t& bytes : sizes) bytes = block_bytes_for(scenario, bytes);
  bool is_right = true;
  for (const std::uint64_t block_bytes : sizes) {
    const Measurement measurement = measure(scenario, block_bytes, options.budget_bytes, options.profile);
    cli::print(options.json ? to_json(scenario, measurement) : to_text(scenario, measurement));
    if (options.profile) cli::print(describe_profile(measurement.run));
    is_right = is_right && measurement.run.wrong == 0;
  }
  return is_right ? 0 : 1;
}

int run(int argc, char** argv) {
  Options options;
  cli::CommandLine command{"Runs one steady call of the library's machine code on a timing model of the GPUs.",
                           "All times are modelled, not measured. The exit status is 1 if a result is wrong."};
  command.text("--topo", options.topo, "A preset, a file, or a folder with KFD's nodes/");
  command.text("--collective", options.collective,
               "allreduce, alltoall, allgather, reducescatter, broadcast, reduce, gather, scatter, moe_dispatch or "
               "moe_combine");
  command.bytes("--bytes", options.bytes, "The size of one rank's input, or several, as in 1M,4M");
  command.choice("--type", options.type, {type_names.begin(), type_names.end()},
                 "Of the elements (default float32, or bfloat16 for experts)");
  options.moe.add_to(command);
  command.numbers("--gpus", options.gpus, "The GPU of each rank, as in 3,0,1");
  command.text("--relays", options.relays, "Other GPUs to relay through: all, or a list");
  command.flag("--siblings", options.siblings, "The relays form groups that run the same call");
  command.text("--link-down", options.link_down, "Dead xGMI links, as in 0-1,2-3");
  command.choice("--compress", options.compression, {plan::compression_names.begin(), plan::compression_names.end()},
                 "As WEFT_COMPRESS");
  command.flag("--registered", options.registered, "Register the buffers");
  command.number("--rms-norm", options.hidden, 1, RmsNorm::max_hidden,
                 "Add a residual, and normalise rows of this many elements");
  command.choice("--quantization", options.quantization, perf::quantization_choices(),
                 "Of that norm (default none), or of a dispatch (default the GPU's FP8)");
  command.flag("--tensor-scale", options.has_tensor_scale, "For FP8: one given scale, and not one for each token");
  command.text("--algorithm,--algo", options.algorithm, "As WEFT_ALGO, but one that cannot run is an error");
  command.number("--max-ctas", options.max_ctas, 1, INT32_MAX, "As NCCL_MAX_CTAS");
  command.bytes("--grain", options.grain_bytes, "Overrule the planner: grains up to this size, on --max-ctas channels");
  command.number("--max-grains", options.max_grains, 1, INT32_MAX, "With --grain: the most grains in a round");
  command.flag("--ll", options.ll, "With --grain: use the LL protocol");
  command.bytes("--budget", options.budget_bytes, "A call with a larger buffer is extrapolated");
  command.flag("--profile", options.profile, "Show the links' use over time, and where the waves' time goes");
  command.flag("--json", options.json, "Write one object on a line for each size");
  const auto help = command.parse(argc, argv);
  if (!help) return report(options);
  cli::print(*help);
  return 0;
}

}  // namespace
}  // namespace weft::model

int main(int argc, char** argv) { return weft::cli::run_program("kernel_model", weft::model::run, argc, argv); }
