// One rank of a job that meets at NCCL_COMM_ID, for tests that wrap each process in something.
//
//   one_rank RANK RANKS CALLS [LATE-MS]      The exit status is the ncclResult_t, or 100 for a wrong sum.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "rccl/rccl.h"

int main(int argc, char** argv) {
  std::vector<int> numbers(4);
  std::transform(argv + 1, argv + std::min(argc, 5), numbers.begin(), [](const char* word) { return std::stoi(word); });
  const int ranks = numbers[1];
  ncclUniqueId id{};
  ncclComm_t comm = nullptr;
  ncclResult_t result = ncclGetUniqueId(&id);
  if (result == ncclSuccess) result = ncclCommInitRank(&comm, ranks, id, numbers[0]);
  for (int call = 0; call < numbers[2] && result == ncclSuccess; ++call) {
    const std::vector<int> input(call % 2 == 0 ? 3 : 1 << 18, call);
    std::vector<int> output(input.size());
    std::this_thread::sleep_for(std::chrono::milliseconds{numbers[3]});
    result = ncclAllReduce(input.data(), output.data(), input.size(), ncclInt32, ncclSum, comm, nullptr);
    if (result == ncclSuccess && output != std::vector<int>(input.size(), call * ranks)) return 100;
    if (call == 1) std::cout << "running\n" << std::flush;
  }
  if (result == ncclSuccess) result = ncclCommDestroy(comm);
  if (result != ncclSuccess) std::cerr << ncclGetLastError(comm) << '\n';
  return result;
}
