#include "session.h"

#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <thread>

#include "diag/fail.h"
#include "os/shared_library.h"

namespace weft::perf {

void check(ncclResult_t result) {
  if (result != ncclSuccess) fail(ErrorCode::remote, "{}: {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
}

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
      text("Rank {:2} Pid {:6} on {:>10} {}", team.rank_of(thread), getpid(), printable(host.data()), device.name());
  own.resize(160, '\0');
  std::vector<std::string> lines = team.all_gather(thread, own);
  for (std::string& line : lines) line.resize(std::strlen(line.c_str()));
  return lines;
}

Comm join(Team& team, int thread) {
  ncclUniqueId id{};
  if (team.rank_of(thread) == 0) check(ncclGetUniqueId(&id));
  team.all_gather(thread, std::string{id.internal, sizeof id})[0].copy(id.internal, sizeof id);
  ncclComm_t comm = nullptr;
  check(ncclCommInitRank(&comm, team.size(), id, team.rank_of(thread)));
  return {comm, ncclCommAbort};
}

void finish(const Device& device, ncclComm_t comm) {
  if (!device.runs_on_gpu()) return;
  device.synchronize();
  ncclResult_t later = ncclSuccess;
  check(ncclCommGetAsyncError(comm, &later));
  check(later);
}

void give_up(const char* program, const char* why) noexcept {
  std::fprintf(stderr, "%s: %s\n", program, why);
  std::_Exit(2);
}

int run_ranks(const char* program, int threads, const std::function<bool(Team&, int thread)>& play) {
  int provided = 0;
  // MPI is timed at its fastest, without the locks that it takes when it has to expect threads.
  MPI_Init_thread(nullptr, nullptr, threads > 1 ? MPI_THREAD_FUNNELED : MPI_THREAD_SINGLE, &provided);
  Team team{threads};
  const auto play_or_give_up = [&](int thread) {
    try {
      return play(team, thread);
    } catch (const std::exception& error) {
      give_up(program, error.what());
    }
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(play_or_give_up, thread);
  const bool all_right = play_or_give_up(0);
  others.clear();
  MPI_Finalize();
  return all_right ? 0 : 1;
}

}  // namespace weft::perf
