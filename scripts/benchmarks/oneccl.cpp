// Preloaded into a perf program, this hands MPI's collectives on floats to oneCCL, so `--compare-mpi` times those.
// The program's own exchanges have other types, and stay with MPI.

#include <mpi.h>

#include <oneapi/ccl.hpp>
#include <optional>

namespace {

std::optional<ccl::communicator> world;
constexpr ccl::datatype float32 = ccl::datatype::float32;

}  // namespace

int MPI_Init_thread(int* argc, char*** argv, int /*required*/, int* provided) {
  const int status = PMPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, provided);  // as oneCCL demands
  int rank = 0;
  int ranks = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
  ccl::init();
  auto store = rank == 0 ? ccl::create_main_kvs() : nullptr;
  auto address = store ? store->get_address() : ccl::kvs::address_type{};
  PMPI_Bcast(address.data(), static_cast<int>(address.size()), MPI_BYTE, 0, MPI_COMM_WORLD);
  world = ccl::create_communicator(ranks, rank, store ? store : ccl::create_kvs(address));
  return status;
}

int MPI_Finalize() {
  world.reset();
  return PMPI_Finalize();
}

int MPI_Allreduce(const void* input, void* output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  if (type != MPI_FLOAT || op != MPI_SUM) return PMPI_Allreduce(input, output, count, type, op, comm);
  ccl::allreduce(input, output, count, float32, ccl::reduction::sum, *world).wait();
  return MPI_SUCCESS;
}

int MPI_Reduce_scatter_block(const void* input, void* output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  if (type != MPI_FLOAT || op != MPI_SUM) return PMPI_Reduce_scatter_block(input, output, count, type, op, comm);
  ccl::reduce_scatter(input, output, count, float32, ccl::reduction::sum, *world).wait();
  return MPI_SUCCESS;
}

int MPI_Allgather(const void* input, int count, MPI_Datatype type, void* output, int output_count,
                  MPI_Datatype output_type, MPI_Comm comm) {
  if (type != MPI_FLOAT) return PMPI_Allgather(input, count, type, output, output_count, output_type, comm);
  ccl::allgather(input, output, count, float32, *world).wait();
  return MPI_SUCCESS;
}

int MPI_Alltoall(const void* input, int count, MPI_Datatype type, void* output, int output_count,
                 MPI_Datatype output_type, MPI_Comm comm) {
  if (type != MPI_FLOAT) return PMPI_Alltoall(input, count, type, output, output_count, output_type, comm);
  ccl::alltoall(input, output, count, float32, *world).wait();
  return MPI_SUCCESS;
}
