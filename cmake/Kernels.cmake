# weft_compile_kernels(BUNDLE SOURCE TARGET)
#
# Compiles SOURCE, with TARGET's include paths, into one code object bundle for all of WEFT_GPU_TARGETS. That takes only
# a clang that knows the targets, and its lld: no ROCm headers or device libraries.
function(weft_compile_kernels bundle source target)
  find_program(WEFT_HIP_COMPILER NAMES amdclang++ clang++-22 clang++-21 clang++-20 clang++-19 clang++
               HINTS $ENV{ROCM_PATH}/llvm/bin /opt/rocm/llvm/bin DOC "A clang that can compile HIP")
  if(NOT WEFT_HIP_COMPILER)
    message(FATAL_ERROR "The GPU kernels need ROCm's clang or clang 19 or later. Install one, set WEFT_HIP_COMPILER, "
                        "or build for CPUs alone with -DWEFT_GPU_TARGETS=")
  endif()

  # ROCm before 6.4 does not know gfx950.
  execute_process(COMMAND ${WEFT_HIP_COMPILER} --target=amdgcn-amd-amdhsa -nogpulib --print-supported-cpus
                  OUTPUT_VARIABLE known ERROR_VARIABLE known)
  set(architectures "")
  set(built "")
  foreach(architecture IN LISTS WEFT_GPU_TARGETS)
    if(known MATCHES "${architecture}\n")
      list(APPEND architectures --offload-arch=${architecture})
      list(APPEND built ${architecture})
    else()
      message(WARNING "${WEFT_HIP_COMPILER} does not know ${architecture}, so this build will not run on it.")
    endif()
  endforeach()
  string(JOIN " " built ${built})
  set(WEFT_BUILT_GPU_TARGETS "${built}" CACHE INTERNAL "")
  if(NOT architectures)
    message(FATAL_ERROR "${WEFT_HIP_COMPILER} knows none of ${WEFT_GPU_TARGETS}. Set WEFT_HIP_COMPILER to a newer clang.")
  endif()

  file(GLOB headers CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/kernels/*.h ${PROJECT_SOURCE_DIR}/src/numeric/*.h)
  add_custom_command(
    OUTPUT ${bundle}
    COMMAND ${WEFT_HIP_COMPILER} -std=c++20 -O3 -x hip ${source} --cuda-device-only -nogpulib -nogpuinc ${architectures}
            -mcode-object-version=5 -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${WEFT_WERROR}>:-Werror>
            "-I$<JOIN:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,;-I>" -o ${bundle}
    DEPENDS ${source} ${headers} ${PROJECT_SOURCE_DIR}/src/plan/step.h ${PROJECT_SOURCE_DIR}/include/weft/types.h
    COMMENT "Compiling the GPU kernels for ${WEFT_GPU_TARGETS}"
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()
