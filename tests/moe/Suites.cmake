add_library(test_moe_round STATIC moe/round.cpp)
weft_test_options(test_moe_round)
target_link_libraries(test_moe_round PUBLIC test_ranks weft_moe_reference)

weft_test(moe LABEL threads LINKS test_moe_round SOURCES moe/machines_test.cpp moe/mistakes_test.cpp moe/results_test.cpp
          moe/sequences_test.cpp)
set(slow_moe_tests Slow*:Mistakes.*/HipsimOnTwoHosts)
if(WEFT_SANITIZE STREQUAL "thread")
  # Only between hosts does a call use the worker's thread.
  set(worker_tests Sequences.Halves*/Cpu:Sequences.ARankMayDestroy*/Cpu:CpuSequences.*)
  set_property(TEST moe APPEND PROPERTY ENVIRONMENT GTEST_FILTER=${worker_tests}
               TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/tsan_suppressions.txt)
else()
  set_property(TEST moe APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-${slow_moe_tests})
endif()
weft_test(moe_processes LABEL slow LINKS test_moe_round rccl SOURCES moe/processes_test.cpp support/processes.cpp)

function(weft_slow_moe_test name filter)
  add_test(NAME ${name} COMMAND moe_tests --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS slow ENVIRONMENT "NCCL_SOCKET_IFNAME=lo;${ARGN}"
                       FAIL_REGULAR_EXPRESSION " 0 tests from")
endfunction()

if(NOT WEFT_SANITIZE)
  weft_slow_moe_test(slow_moe ${slow_moe_tests})
  foreach(target IN LISTS other_targets)
    weft_slow_moe_test(moe_${target} Results.*/Hipsim:Hosts.TwoOfTwoRanks/Hipsim:Machines.AnMi250x* HIPSIM_ARCH=${target})
  endforeach()
endif()
