pkg_check_modules(fabric REQUIRED IMPORTED_TARGET libfabric>=1.11)

add_library(stand_in OBJECT stand_in/comms.cpp stand_in/fabric.cpp stand_in/tables.cpp)
target_include_directories(stand_in PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(stand_in PUBLIC PkgConfig::fabric)
target_precompile_headers(stand_in REUSE_FROM weft_standard_headers)

weft_test(plugin LABEL slow LINKS test_ranks rccl weft_transport
          SOURCES jobs_test.cpp loader_test.cpp rail_test.cpp stand_ins.cpp ../support/processes.cpp)
target_include_directories(plugin_tests PRIVATE ..)
target_compile_definitions(plugin_tests PRIVATE STAND_INS="${CMAKE_CURRENT_BINARY_DIR}")
if(WEFT_SANITIZE)
  set_tests_properties(plugin PROPERTIES PROCESSORS 2)  # links that close give each other only a second
endif()

# stand_in_library(NAME [VERSION ...]): libNAME.so, which exports the tables of those versions.
function(stand_in_library name)
  list(TRANSFORM ARGN PREPEND ncclNetPlugin_v)
  set(exports stand_in_census ${ARGN})
  file(CONFIGURE OUTPUT ${name}.map CONTENT "{ global: @exports@; local: *; };\n" @ONLY)
  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE stand_in hipsim)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  weft_export_only(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  add_dependencies(plugin_tests ${name})
endfunction()

stand_in_library(rccl-net 8 9 10 11 12)
stand_in_library(rccl-net-old)
foreach(version RANGE 8 12)
  stand_in_library(rccl-net-v${version} ${version})
endforeach()
