find_package(GTest REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(WEFT_CAPTURES ${PROJECT_SOURCE_DIR}/../shared/machines CACHE PATH "Captures of real machines; tests that need them skip without")

add_subdirectory(hipsim)

weft_precompile(weft_test_headers LINKS GTest::gmock OPTIONS -O1 HEADERS <gmock/gmock.h> <random>)

# Optimising instrumented assertions takes far longer than running them. So under a sanitizer, only the targets that
# compute much themselves are optimised.
set(computing_targets plan_tests host_tests test_ranks fault_trials)
if(WEFT_SANITIZE)
  weft_precompile(weft_unoptimised_test_headers LINKS GTest::gmock OPTIONS -O0 HEADERS <gmock/gmock.h> <random>)
endif()

function(weft_test_options target)
  if(WEFT_SANITIZE AND NOT target IN_LIST computing_targets)
    target_precompile_headers(${target} REUSE_FROM weft_unoptimised_test_headers)
    target_compile_options(${target} PRIVATE -O0)
  else()
    target_precompile_headers(${target} REUSE_FROM weft_test_headers)
    target_compile_options(${target} PRIVATE -O1)
  endif()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE GTest::gmock)
  target_compile_definitions(${target} PRIVATE HIPSIM_PATH="$<TARGET_FILE:hipsim>" GPU_TARGETS="${WEFT_BUILT_GPU_TARGETS}")
  add_dependencies(${target} hipsim)
endfunction()

# What the test presets release, asan and tsan run, and so all that scripts/test builds for them.
add_custom_target(quick_tests)
add_custom_target(cpp_tests)
add_custom_target(thread_tests)

add_library(test_environment OBJECT support/environment.cpp)

# weft_test(NAME [LABEL label] SOURCES ... LINKS ...): one GoogleTest program. The label "threads" marks those that
# ThreadSanitizer can judge, and "slow" those that `scripts/test slow` runs.
function(weft_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;LINKS")
  add_executable(${name}_tests ${arg_SOURCES})
  weft_test_options(${name}_tests)
  target_link_libraries(${name}_tests PRIVATE ${arg_LINKS} test_environment GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABEL}" ENVIRONMENT NCCL_SOCKET_IFNAME=lo)
  add_dependencies(cpp_tests ${name}_tests)
  if(NOT arg_LABEL STREQUAL "slow")
    add_dependencies(quick_tests ${name}_tests)
  endif()
  if(arg_LABEL STREQUAL "threads")
    add_dependencies(thread_tests ${name}_tests)
  endif()
endfunction()

add_subdirectory(simulation)
add_subdirectory(wave)

include(topology/Suites.cmake)
include(check/Suites.cmake)
weft_test(plan LINKS weft_plan SOURCES plan/algorithms_test.cpp plan/bounds_test.cpp plan/clusters_test.cpp
          plan/detours_test.cpp plan/published_test.cpp plan/simulator_test.cpp plan/verifier_test.cpp)
weft_test(host LINKS weft_host weft_highway SOURCES host/formats_test.cpp host/moe_rows_test.cpp
          host/rms_norm_test.cpp host/simd_test.cpp)
weft_test(transport LABEL threads LINKS weft_transport SOURCES
          transport/contention_test.cpp transport/listener_test.cpp transport/network_test.cpp
          transport/shm_fifo_test.cpp transport/tcp_stream_test.cpp)
if(WEFT_GPU_TARGETS)
  add_subdirectory(model)
  add_library(test_ranks STATIC support/evidence.cpp support/norm_case.cpp support/ranks.cpp)
  weft_test_options(test_ranks)
  target_link_libraries(test_ranks PUBLIC weft weft_hip weft_numeric weft_plan PRIVATE nlohmann_json::nlohmann_json)
  weft_test(comm LABEL threads LINKS test_ranks weft_gpu weft_settings weft_highway nlohmann_json::nlohmann_json
            SOURCES comm/collectives_test.cpp comm/control_ring_test.cpp comm/direct_test.cpp comm/failure_detector_test.cpp
                    comm/failures_test.cpp comm/gpu_test.cpp comm/hosts_test.cpp comm/numerics_test.cpp comm/rdma_test.cpp
                    comm/broken_connections_test.cpp comm/settings_test.cpp comm/shrink_test.cpp comm/small_test.cpp
                    comm/tags_test.cpp comm/group_relays_test.cpp
                    comm/start_up_test.cpp comm/bias_test.cpp comm/ll_test.cpp comm/norm_test.cpp comm/proxy_test.cpp)
  # The suite comm runs these on gfx942.
  string(REPLACE " " ";" other_targets "${WEFT_BUILT_GPU_TARGETS}")
  list(REMOVE_ITEM other_targets gfx942)
  foreach(target IN LISTS other_targets)
    add_test(NAME small_${target} COMMAND comm_tests --gtest_brief=1 --gtest_filter=SmallKernels.*:Ll.*:NormKernels.*:Bias.*/Hipsim)
    set_tests_properties(small_${target} PROPERTIES LABELS slow ENVIRONMENT "NCCL_SOCKET_IFNAME=lo;HIPSIM_ARCH=${target}"
                         FAIL_REGULAR_EXPRESSION " 0 tests from")
  endforeach()
  weft_test(processes LABEL slow LINKS test_ranks rccl weft_memory nlohmann_json::nlohmann_json
            SOURCES comm/descriptors_test.cpp comm/fork_test.cpp comm/full_disk_test.cpp comm/processes_test.cpp
                    comm/reused_addresses_test.cpp support/processes.cpp)
  set(slow_tests *Past4GiB*:*Of1024*:*StoppedRank*)
  set_property(TEST processes APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-${slow_tests})
  if(NOT WEFT_SANITIZE)
    add_test(NAME slow_processes COMMAND processes_tests --gtest_brief=1 --gtest_filter=${slow_tests})
    set_tests_properties(slow_processes PROPERTIES LABELS slow ENVIRONMENT NCCL_SOCKET_IFNAME=lo
                         FAIL_REGULAR_EXPRESSION " 0 tests from")
  endif()
  weft_test(rccl LABEL threads LINKS rccl weft weft_hip
            SOURCES rccl/api_test.cpp rccl/frameworks_test.cpp rccl/groups_test.cpp rccl/hip_pitfalls_test.cpp
                    rccl/lifecycle_test.cpp rccl/moe_test.cpp rccl/process.cpp)
  weft_test(hipsim LINKS weft_gpu SOURCES hipsim/strictness_test.cpp)
  include(moe/Suites.cmake)
  if(WEFT_NVCC)
    add_library(eight_gpus MODULE silicon/eight_gpus.cpp)
    target_include_directories(eight_gpus PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(eight_gpus PRIVATE -Wl,--no-as-needed -L${PROJECT_BINARY_DIR}/lib -lweft_cuda)
    set_target_properties(eight_gpus PROPERTIES BUILD_RPATH "$ORIGIN/../lib" LIBRARY_OUTPUT_DIRECTORY .)
    add_dependencies(eight_gpus weft_cuda)
  endif()
  add_subdirectory(mutation)
  add_subdirectory(plugin)
  add_subdirectory(rails)

  add_executable(fault_trials rccl/fault_trials.cpp rccl/regroup_trial.cpp)
  weft_test_options(fault_trials)
  target_link_libraries(fault_trials PRIVATE rccl weft_hip test_environment)
  add_dependencies(cpp_tests fault_trials)
  add_test(NAME faults COMMAND fault_trials 60)
  set_tests_properties(faults PROPERTIES LABELS slow ENVIRONMENT NCCL_SOCKET_IFNAME=lo)
  if(NOT WEFT_SANITIZE)
    add_test(NAME more_faults COMMAND fault_trials 120 60)
    set_tests_properties(more_faults PROPERTIES LABELS slow ENVIRONMENT NCCL_SOCKET_IFNAME=lo)
  endif()

  # Sweeps over types and plans meet no new orderings, and are slow under ThreadSanitizer.
  if(WEFT_SANITIZE STREQUAL "thread")
    set(sweeps "*EveryType*:*EveryAlgorithm*:*OnPartitions*:*OnEachLink*:*Hosts.Stream*:*NoMoreThan*:*Bits*:*Deterministic*:*Compressed*")
    set_property(TEST comm APPEND PROPERTY ENVIRONMENT "GTEST_FILTER=-${sweeps}")
    set_property(TEST comm rccl APPEND PROPERTY ENVIRONMENT
                 TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/tsan_suppressions.txt)
  endif()
endif()

if(WEFT_BUILD_PERF AND WEFT_GPU_TARGETS)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  add_executable(against_mpi rccl/against_mpi.cpp)
  target_link_libraries(against_mpi PRIVATE weft_perf)
  target_include_directories(against_mpi PRIVATE ${PROJECT_SOURCE_DIR})

  add_executable(one_rank rccl/one_rank.cpp)
  target_link_libraries(one_rank PRIVATE rccl)

  add_dependencies(quick_tests one_rank)
  foreach(folder src/rccl tools perf)
    get_directory_property(products DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} BUILDSYSTEM_TARGETS)
    add_dependencies(quick_tests ${products})
  endforeach()

  # weft_program_test(NAME UNITTEST-NAME [label...]): Python tests that run the built programs.
  function(weft_program_test name tests)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest ${tests}
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/programs)
    set_property(TEST ${name} PROPERTY LABELS programs ${ARGN})
    set_property(TEST ${name} PROPERTY ENVIRONMENT TEST_BUILD=${PROJECT_BINARY_DIR} TEST_CAPTURES=${WEFT_CAPTURES}
                 HIP_CLANG=${WEFT_HIP_COMPILER} GPU_TARGETS=${WEFT_BUILT_GPU_TARGETS})
  endfunction()

  foreach(suite topo_dump plan_dump binaries namespaces containers trace release)
    weft_program_test(${suite} ${suite}_test)
  endforeach()
  weft_program_test(machine_code machine_code_test slow)
  include(accept/Suites.cmake)
  include(status/Suites.cmake)
endif()

if(WEFT_SANITIZE MATCHES "fuzzer")
  add_executable(fuzz_readers topology/fuzz_readers.cpp)
  target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz_readers OBJECT topology/fuzz_readers.cpp)  # kept compiling
endif()
target_link_libraries(fuzz_readers PRIVATE weft_topology)

# scripts/test-install builds the examples as a user would. Here they get the project's warnings and linters.
add_library(examples OBJECT ../examples/average.cpp ../examples/survive.cpp)
target_link_libraries(examples PRIVATE weft)

# Likewise for the suite `release`, whose client sees only the headers of its release.
add_library(release_client OBJECT release/5583c27/client.cpp)
target_include_directories(release_client PRIVATE release/5583c27/include)

include(Schedule.cmake)
