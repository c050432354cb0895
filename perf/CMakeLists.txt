set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_library(weft_perf STATIC device.cpp harness.cpp options.cpp pattern.cpp report.cpp team.cpp trial.cpp)
target_link_libraries(weft_perf PUBLIC rccl MPI::MPI_CXX weft_cli weft_hip weft_numeric Threads::Threads)

foreach(collective all_reduce alltoall all_gather reduce_scatter broadcast reduce gather scatter sendrecv alltoallv)
  add_executable(${collective}_perf ${collective}.cpp)
  target_link_libraries(${collective}_perf PRIVATE weft_perf)
endforeach()
