#include "options.h"

#include <algorithm>

#include "cli/command_line.h"
#include "diag/fail.h"

namespace weft::perf {
namespace {

constexpr std::uint64_t max_sizes = 100'000;

template <std::size_t count>
std::vector<std::string> or_all(const std::array<const char*, count>& names) {
  std::vector<std::string> choices{names.begin(), names.end()};
  choices.emplace_back("all");
  return choices;
}

template <typename Value, typename Names>
std::vector<Value> selected(const Names& names, const std::string& choice) {
  std::vector<Value> values;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (choice == "all" || text(",{},", choice).find(text(",{},", names[i])) != std::string::npos) {
      values.push_back(static_cast<Value>(i));
    }
  }
  return values;
}

}  // namespace

std::optional<std::string> Options::parse(int argc, char** argv) {
  constexpr int many = 1'000'000'000;
  cli::CommandLine command{"Times a collective and checks its results, with the flags and the table of rccl-tests.",
                           "Exit status: 0, 1 for a wrong result, or 2 on an error."};
  command.bytes("-b,--minbytes", min_bytes, "The first size");
  command.bytes("-e,--maxbytes", max_bytes, "The last size");
  command.bytes("-i,--stepbytes", step_bytes, "What each size adds");
  command.number("-f,--stepfactor", step_factor, 1, many, "What each size multiplies by instead");
  command.number("-n,--iters", iterations, 1, many, "Timed iterations");
  command.number("-m,--agg_iters", aggregated, 1, 1 << 20, "Calls in an iteration");
  command.number("-w,--warmup_iters", warm_up, 0, many, "Calls before timing");
  command.number("-c,--check", checks, 0, many, "Checked calls for each size");
  command.choice("-o,--op", op, or_all(op_names), "The reduction");
  std::string known_types;
  for (const char* name : type_names) known_types += text("{}, ", name);
  command.text("-d,--datatype", type, "The elements: " + known_types + "all, or a list with commas");
  command.text("-r,--root", root, "A rank, or all");
  command.number("-t,--nthreads", threads, 1, 512, "Ranks in each process, times -g; each has a thread");
  command.number("-g,--ngpus", gpus, 1, 512, "See -t");
  command.number("-a,--average", average, 0, 3,
                 "Whose time to report: 0 rank 0's, 1 the mean, 2 the least, 3 the most");
  command.number("-z,--blocking", blocking, 0, 1, "Wait for all ranks after each iteration");
  command.number("-R,--local_register", registered, 0, 2,
                 "Take the buffers from ncclMemAlloc, unless -Y is given, and register them: 1 locally, 2 as windows");
  command.number("-G,--hipgraph", graph_launches, 0, many,
                 "Capture the iterations in a graph, and launch it this many times");
  command.number("-T,--timeout", timeout_s, 0, many, "The seconds that one size may take; 0 for no limit");
  command.choice("--format", format, {"table", "json", "csv"}, "What to write");
  command.choice("-Y,--memory_type", memory, {"coarse", "fine", "host", "managed", "malloc"},
                 "The buffers (default coarse, or host without a GPU; with a GPU, host is pinned and only malloc runs "
                 "on the CPU)");
  command.flag("--compare-mpi", compare_mpi, "Time MPI too, in turns, on the same buffers");
  if (auto help = command.parse(argc, argv)) return help;

  if (type != "all" && std::ssize(types()) != std::ranges::count(type, ',') + 1) {
    fail(ErrorCode::invalid_argument, "-d takes {}or all, each once, not '{}'.", known_types, printable(type));
  }
  if (min_bytes > max_bytes) {
    fail(ErrorCode::invalid_argument, "the first size, {} (-b), is larger than the last, {} (-e).", min_bytes,
         max_bytes);
  }
  if (step_factor == 1 && min_bytes < max_bytes &&
      (step_bytes == 0 || (max_bytes - min_bytes) / step_bytes > max_sizes)) {
    fail(ErrorCode::invalid_argument, "that would be more than {} sizes. Raise -i, or use -f 2.", max_sizes);
  }
  if (compare_mpi && threads * gpus > 1) {
    fail(ErrorCode::invalid_argument, "--compare-mpi needs one rank in each process.");
  }
  return std::nullopt;
}

std::vector<std::uint64_t> Options::sizes() const {
  std::vector<std::uint64_t> all{min_bytes};
  while (all.back() < max_bytes && (step_factor == 1 || all.back() <= max_bytes / step_factor)) {
    const std::uint64_t next =
        step_factor == 1 ? all.back() + step_bytes : std::max<std::uint64_t>(all.back() * step_factor, 1);
    if (next > max_bytes) break;
    all.push_back(next);
  }
  return all;
}

std::vector<ncclDataType_t> Options::types() const { return selected<ncclDataType_t>(type_names, type); }
std::vector<ncclRedOp_t> Options::ops() const { return selected<ncclRedOp_t>(op_names, op); }

std::vector<int> Options::roots(int ranks) const {
  std::vector<std::string> names;
  names.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) names.push_back(std::to_string(rank));
  std::vector<int> chosen = selected<int>(names, root);
  if (chosen.empty()) {
    fail(ErrorCode::invalid_argument, "the root '{}' is neither all nor a rank from 0 to {}.", printable(root),
         ranks - 1);
  }
  return chosen;
}

}  // namespace weft::perf
