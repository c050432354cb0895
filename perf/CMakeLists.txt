set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_library(weft_perf STATIC device.cpp harness.cpp options.cpp pattern.cpp records.cpp report.cpp session.cpp team.cpp trial.cpp)
target_link_libraries(weft_perf PUBLIC rccl MPI::MPI_CXX weft_cli weft_hip weft_numeric Threads::Threads
                      PRIVATE nlohmann_json::nlohmann_json)
target_precompile_headers(weft_perf REUSE_FROM weft_standard_headers)

foreach(program all_reduce alltoall all_gather reduce_scatter broadcast reduce gather scatter sendrecv alltoallv link)
  add_executable(${program}_perf ${program}.cpp)
  target_link_libraries(${program}_perf PRIVATE weft_perf)
endforeach()
target_sources(link_perf PRIVATE expected_rates.cpp)
target_link_libraries(link_perf PRIVATE weft_plan)
