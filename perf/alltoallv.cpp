// AllToAll with the counts given at run time. They are all equal, so the table compares with alltoall_perf's.

#include <vector>

#include "harness.h"

namespace {

using namespace weft::perf;

/// The counts, then the offsets.
template <typename Size>
const Size* equal_blocks(Size count, int ranks) {
  thread_local std::vector<Size> lists;
  lists.assign(ranks, count);
  for (int rank = 0; rank < ranks; ++rank) lists.push_back(count * rank);
  return lists.data();
}

ncclResult_t exchange(const Arguments& a) {
  const std::size_t* counts = equal_blocks(a.count, a.ranks);
  return ncclAllToAllv(a.input, counts, counts + a.ranks, a.output, counts, counts + a.ranks, a.type, a.comm, a.stream);
}

void exchange_with_mpi(const MpiArguments& a) {
  const int* counts = equal_blocks(a.count, a.ranks);
  MPI_Alltoallv(a.input, counts, counts + a.ranks, a.type, a.output, counts, counts + a.ranks, a.type, MPI_COMM_WORLD);
}

}  // namespace

int main(int argc, char** argv) {
  return run({.program = "alltoallv_perf",
              .input_for_each_rank = true,
              .output_for_each_rank = true,
              .works_in_place = false,
              .bus_factor = all_but_own,
              .origin = [](const Place& at) { return Origin{at.block, at.rank}; },
              .call = exchange,
              .call_mpi = exchange_with_mpi},
             argc, argv);
}
