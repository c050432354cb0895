#pragma once

// The part of MPI that the programs use, for a build without MPI. The job is one process, whose threads are the ranks.

#include <cstdlib>
#include <cstring>

#include "diag/fail.h"

using MPI_Comm = int;
using MPI_Datatype = int;
using MPI_Op = int;

enum : MPI_Comm { MPI_COMM_NULL, MPI_COMM_WORLD };
enum : MPI_Op { MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN };
/// A type's value is its size in bytes.
constexpr MPI_Datatype MPI_BYTE = 1, MPI_INT8_T = 1, MPI_UINT8_T = 1, MPI_UINT16_T = 2, MPI_INT = 4, MPI_INT32_T = 4,
                       MPI_UINT32_T = 4, MPI_FLOAT = 4, MPI_INT64_T = 8, MPI_UINT64_T = 8, MPI_DOUBLE = 8;
constexpr int MPI_THREAD_SINGLE = 0, MPI_THREAD_FUNNELED = 1, MPI_COMM_TYPE_SHARED = 0, MPI_INFO_NULL = 0,
              MPI_STATUS_IGNORE = 0, MPI_MAX_LIBRARY_VERSION_STRING = 1;

/// Under a launcher, each process would measure a job of its own, and the tables would pass for the whole job's.
inline void MPI_Init_thread(int* /*argc*/, char*** /*argv*/, int required, int* provided) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    const char* processes = std::getenv(name);
    if (processes != nullptr && std::strcmp(processes, "1") != 0) {
      weft::fail(weft::ErrorCode::invalid_usage,
                 "this build has no MPI, but was started as one of {} processes. Run it alone, with -t for more ranks, "
                 "or build Weft from source with MPI.",
                 weft::printable(processes));
    }
  }
  *provided = required;
}
inline void MPI_Finalize() {}

inline void MPI_Comm_rank(MPI_Comm /*comm*/, int* rank) { *rank = 0; }
inline void MPI_Comm_size(MPI_Comm /*comm*/, int* size) { *size = 1; }
inline void MPI_Comm_split_type(MPI_Comm comm, int /*type*/, int /*key*/, int /*info*/, MPI_Comm* part) {
  *part = comm;
}
inline void MPI_Comm_free(MPI_Comm* comm) { *comm = MPI_COMM_NULL; }

inline void MPI_Barrier(MPI_Comm /*comm*/) {}
inline void MPI_Allreduce(const void* input, void* output, int count, MPI_Datatype type, MPI_Op /*op*/,
                          MPI_Comm /*comm*/) {
  std::memcpy(output, input, static_cast<std::size_t>(count) * type);
}
inline void MPI_Allgather(const void* input, int count, MPI_Datatype type, void* output, int /*output_count*/,
                          MPI_Datatype /*output_type*/, MPI_Comm /*comm*/) {
  std::memcpy(output, input, static_cast<std::size_t>(count) * type);
}

/// Only --compare-mpi calls these, and it asks for the version before it times anything.
constexpr auto MPI_Get_library_version = [](const auto&... /*arguments*/) {
  weft::fail(weft::ErrorCode::invalid_argument, "this build has no MPI to compare with. Build Weft from source.");
};
constexpr auto MPI_Alltoall = MPI_Get_library_version, MPI_Alltoallv = MPI_Get_library_version,
               MPI_Bcast = MPI_Get_library_version, MPI_Gather = MPI_Get_library_version,
               MPI_Reduce = MPI_Get_library_version, MPI_Reduce_scatter_block = MPI_Get_library_version,
               MPI_Scatter = MPI_Get_library_version, MPI_Sendrecv = MPI_Get_library_version,
               MPI_Type_size = MPI_Get_library_version;
