// Four processes fit a line by gradient descent. One is killed on the way, and the others train on without it.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/weft.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>

namespace {

constexpr int ranks = 4;
constexpr int steps = 400;

struct State {
  double step = 0;
  double slope = 0;
  double offset = 0;
};

/// Each process has one point of y = 3x + 1.
void train_one_step(weft::Communicator& comm, State& state, double x) {
  const double error = state.slope * x + state.offset - (3 * x + 1);
  std::array gradient{error * x, error};
  comm.all_reduce(gradient.data(), gradient.data(), 2, weft::DataType::float64, weft::ReduceOp::average);
  state = {state.step + 1, state.slope - 0.2 * gradient[0], state.offset - 0.2 * gradient[1]};
}

void train(const weft::UniqueId& id, int first_rank) {
  weft::Communicator comm{id, first_rank, ranks, {.device = weft::CommunicatorOptions::no_device}};
  for (State state; state.step < steps;) {
    if (first_rank == 2 && state.step == 10) raise(SIGKILL);
    try {
      train_one_step(comm, state, first_rank);
    } catch (const weft::Error& error) {
      if (error.lost_rank() < 0) throw;
      comm = comm.shrink(std::array{error.lost_rank()});
      // Some ranks may have finished the step that failed on others.
      comm.broadcast(&state, &state, sizeof state, weft::DataType::uint8, 0);
    }
    if (state.step == steps && comm.rank() == 0) {
      std::printf("%d ranks found y = %.2fx + %.2f\n", comm.size(), state.slope, state.offset);
    }
  }
}

}  // namespace

int main() try {
  // A launcher's job: rank 0 makes the id, and the others get it.
  struct Notice {
    weft::UniqueId id;
    std::atomic<bool> posted;
  };
  auto* notice =
      static_cast<Notice*>(mmap(nullptr, sizeof(Notice), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  int rank = ranks - 1;
  while (rank > 0 && fork() != 0) --rank;
  if (rank == 0) {
    notice->id = weft::UniqueId::create();
    notice->posted = true;
  }
  while (!notice->posted) usleep(1000);
  train(notice->id, rank);
  while (wait(nullptr) > 0) {
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
