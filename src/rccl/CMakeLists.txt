add_library(rccl_functions OBJECT algorithm_info.cpp collectives.cpp communicators.cpp configured_collectives.cpp
                                  forks.cpp groups.cpp handle.cpp memory.cpp moe.cpp parameters.cpp queries.cpp
                                  results.cpp unsupported.cpp)
target_link_libraries(rccl_functions PRIVATE weft)
target_precompile_headers(rccl_functions REUSE_FROM weft_standard_headers)

# Profilers override a function and call the original under its name with a p in front.
set(header ${PROJECT_SOURCE_DIR}/include/rccl/rccl.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} declarations)
string(REGEX MATCHALL "(nccl|msccl)[A-Za-z0-9]+\\(" aliases "${declarations}")
list(TRANSFORM aliases REPLACE "(.*)\\(" "LINKER:--defsym=p\\1=\\1")

function(weft_drop_in name major)
  add_library(${name} SHARED $<TARGET_OBJECTS:rccl_functions>)
  target_link_libraries(${name} PRIVATE weft Threads::Threads)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  set_target_properties(${name} PROPERTIES VERSION ${major}.0 SOVERSION ${major})
  weft_export_only(${name} ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(${name} PRIVATE ${aliases})
endfunction()

weft_drop_in(rccl 1)
add_library(roc::rccl ALIAS rccl)
if(NOT PROJECT_IS_TOP_LEVEL)
  target_link_libraries(rccl INTERFACE $<TARGET_NAME_IF_EXISTS:hip::host>)
endif()
if(WEFT_NVCC)
  weft_drop_in(nccl 2)
endif()
