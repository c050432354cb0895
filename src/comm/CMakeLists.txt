weft_layer(comm
  SOURCES builder.cpp calls.cpp dispatcher.cpp epilogue.cpp gpu_fifos.cpp graphs.cpp group.cpp group_relays.cpp
          moe_rank.cpp networks.cpp rank_report.cpp regroup.cpp relay_pool.cpp relays.cpp supervision.cpp suspension.cpp
  USES gpu host moe query
  LINKS Threads::Threads)

add_library(weft SHARED communicator.cpp memory.cpp moe.cpp settings.cpp)
add_library(weft::weft ALIAS weft)
target_link_libraries(weft PRIVATE weft_comm)
target_precompile_headers(weft REUSE_FROM weft_standard_headers)
target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(weft PUBLIC cxx_std_20)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
weft_export_only(weft ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Generic tuning clears a call's structs with `rep stos`, whose start-up is a tenth of a small call's time.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_source_files_properties(calls.cpp communicator.cpp PROPERTIES COMPILE_OPTIONS -mtune=znver2 SKIP_PRECOMPILE_HEADERS ON)
endif()
