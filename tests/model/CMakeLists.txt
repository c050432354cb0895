add_executable(kernel_model extrapolation.cpp hardware.cpp job.cpp kernel_model.cpp link_time.cpp measurement.cpp
               moe_job.cpp pattern.cpp ranks.cpp report.cpp ${PROJECT_SOURCE_DIR}/perf/moe/flags.cpp)
target_include_directories(kernel_model PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(kernel_model PRIVATE wave weft_comm weft_cli weft_moe_reference nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_precompile_headers(kernel_model REUSE_FROM weft_standard_headers)
set_target_properties(kernel_model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(kernel_model hipsim)

set(probes "")
foreach(architecture gfx90a gfx942)
  set(code_object ${CMAKE_CURRENT_BINARY_DIR}/probes.${architecture}.elf)
  add_custom_command(
    OUTPUT ${code_object}
    COMMAND ${WEFT_HIP_COMPILER} -std=c++20 -O3 -x hip --cuda-device-only -nogpulib -nogpuinc --offload-arch=${architecture}
            --no-gpu-bundle-output -mcode-object-version=5 -Wall -Wextra -c ${CMAKE_CURRENT_SOURCE_DIR}/probes.hip -o ${code_object}
    DEPENDS probes.hip
    VERBATIM)
  list(APPEND probes ${code_object})
  string(TOUPPER ${architecture} name)
  set_property(SOURCE probe_machine.cpp APPEND PROPERTY COMPILE_DEFINITIONS PROBES_${name}="${code_object}")
endforeach()
weft_test(timing LABEL slow LINKS wave weft_plan
          SOURCES link_time.cpp link_time_test.cpp probe_machine.cpp timing_test.cpp transfer_bench_test.cpp ${probes})
set_target_properties(timing_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME kernel_model COMMAND Python3::Interpreter -B -m unittest kernel_model_test
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(kernel_model PROPERTIES LABELS "programs;slow" ENVIRONMENT "TEST_BUILD=${PROJECT_BINARY_DIR}")
