// Four threads average their gradients on the CPU, and go on with other work meanwhile.

#include <weft/weft.h>

#include <cstdio>
#include <thread>
#include <vector>

namespace {

constexpr int ranks = 4;

void train(const weft::UniqueId& id, int rank) {
  weft::Communicator comm{id, rank, ranks, {.device = weft::CommunicatorOptions::no_device}};
  std::vector<float> gradients(1 << 20, static_cast<float>(rank));

  weft::Request request;
  comm.all_reduce(gradients.data(), gradients.data(), gradients.size(), weft::DataType::float32,
                  weft::ReduceOp::average, {.request = &request});
  // Anything that does not touch the gradients can go here.
  request.wait();

  if (rank == 0) std::printf("the average is %g\n", gradients.back());
}

}  // namespace

int main() {
  const weft::UniqueId id = weft::UniqueId::create();
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(train, id, rank);
}
