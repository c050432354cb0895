#include "harness.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <thread>

#include "cli/command_line.h"
#include "diag/fail.h"
#include "os/shared_library.h"
#include "report.h"

namespace weft::perf {
namespace {

bool library_is_weft() { return os::SharedLibrary::find_loaded("libweft.so.0").has_value(); }

std::string describe_library() {
  Dl_info where{};
  dladdr(dlsym(RTLD_NEXT, "ncclGetVersion"), &where);
  int version = 0;
  check(ncclGetVersion(&version));
  return text("{}, interface version {}, from {}", library_is_weft() ? "Weft" : "RCCL", version,
              where.dli_fname != nullptr ? where.dli_fname : "?");
}

std::vector<std::string> describe_ranks(Team& team, int thread, const Device& device) {
  std::array<char, 65> host{};
  gethostname(host.data(), host.size() - 1);
  std::string own =
      text("#   Rank {:2} Pid {:6} on {:>10} {}", team.rank_of(thread), getpid(), host.data(), device.name());
  own.resize(160, '\0');
  std::vector<std::string> lines = team.all_gather(thread, own);
  for (std::string& line : lines) line.resize(std::strlen(line.c_str()));
  return lines;
}

using Comm = std::unique_ptr<ncclComm, decltype(&ncclCommAbort)>;

Comm join(Team& team, int thread) {
  ncclUniqueId id{};
  if (team.rank_of(thread) == 0) check(ncclGetUniqueId(&id));
  team.all_gather(thread, std::string{id.internal, sizeof id})[0].copy(id.internal, sizeof id);
  ncclComm_t comm = nullptr;
  check(ncclCommInitRank(&comm, team.size(), id, team.rank_of(thread)));
  return {comm, ncclCommAbort};
}

DataType meaning_of(ncclDataType_t type, const Device& device) {
  if (type < ncclFloat8e4m3 || !device.has_fnuz_float8()) return static_cast<DataType>(type);
  return type == ncclFloat8e4m3 ? DataType::float8_e4m3_fnuz : DataType::float8_e5m2_fnuz;
}

void sweep(Player& player, ncclDataType_t type, ncclRedOp_t op, Report& report) {
  const Collective& collective = player.collective;
  const int ranks = player.team.size();
  Pattern pattern{meaning_of(type, player.device),
                  collective.reduces ? std::optional{static_cast<ReduceOp>(op)} : std::nullopt, ranks};
  const std::size_t blocks = collective.input_for_each_rank || collective.output_for_each_rank ? ranks : 1;
  // RCCL's own AllToAll does not work in place.
  const bool works_in_place =
      collective.works_in_place &&
      (library_is_weft() || !(collective.input_for_each_rank && collective.output_for_each_rank));
  for (const int root : collective.has_root ? player.options.roots(ranks) : std::vector{0}) {
    for (const std::uint64_t bytes : player.options.sizes()) {
      const Case row{bytes / bytes_of(type) / blocks, type, op, root};
      Trial apart{player, pattern, row, false};
      if (player.options.compare_mpi) {
        const auto [own, mpi] = apart.compare_with_mpi();
        report.add(row, own, mpi);
      } else {
        const Outcome out_of_place = apart.measure(true);
        report.add(row, out_of_place, Trial{player, pattern, row, true}.measure(works_in_place));
      }
    }
  }
}

bool play(const Collective& collective, const Options& options, Team& team, int thread) {
  Device device{team.local_rank_of(thread), options.compare_mpi && options.memory.empty() ? "malloc" : options.memory};
  if (options.compare_mpi && device.runs_on_gpu()) {
    fail(ErrorCode::invalid_argument, "--compare-mpi is for memory that the CPU runs. Use -Y malloc.");
  }
  const hip::Memory first = device.allocate(options.max_bytes);
  const hip::Memory second = device.allocate(options.max_bytes);
  Comm comm = join(team, thread);
  for (std::byte* buffer : {first.get(), second.get()}) {
    void* handle = nullptr;
    if (options.registered != 0 && options.max_bytes > 0) {
      check(ncclCommRegister(comm.get(), buffer, options.max_bytes, &handle));
    }
  }
  Player player{collective, options, team, thread, device, comm.get(), first.get(), second.get()};
  Report report{collective, options, team.size(), team.rank_of(thread) == 0};
  report.begin(describe_library(), device.what_runs_where(), describe_ranks(team, thread, device));
  for (const ncclDataType_t type : options.types()) {
    for (const ncclRedOp_t op : collective.reduces ? options.ops() : std::vector{ncclSum}) {
      sweep(player, type, op, report);
    }
  }
  report.end();
  check(ncclCommDestroy(comm.release()));
  return report.all_right();
}

/// Other ranks may be waiting in MPI, so an error has to end them all. mpirun does that when a process exits early.
[[noreturn]] void give_up(const Collective& collective, const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", collective.program, error.what());
  std::_Exit(2);
}

}  // namespace

int run(const Collective& collective, int argc, char** argv) noexcept {
  try {
    Options options;
    if (const auto help = options.parse(argc, argv)) {
      cli::print(*help);
      return 0;
    }
    int provided = 0;
    const int threads = options.threads * options.gpus;
    // MPI is timed at its fastest, without the locks that it takes when it has to expect threads.
    MPI_Init_thread(&argc, &argv, threads > 1 ? MPI_THREAD_FUNNELED : MPI_THREAD_SINGLE, &provided);
    Team team{threads};
    const auto play_or_give_up = [&](int thread) {
      try {
        return play(collective, options, team, thread);
      } catch (const std::exception& error) {
        give_up(collective, error);
      }
    };
    std::vector<std::jthread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(play_or_give_up, thread);
    const bool all_right = play_or_give_up(0);
    others.clear();
    MPI_Finalize();
    return all_right ? 0 : 1;
  } catch (const std::exception& error) {
    give_up(collective, error);
  }
}

}  // namespace weft::perf
