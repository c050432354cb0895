add_library(rccl SHARED collectives.cpp communicators.cpp groups.cpp memory.cpp results.cpp unsupported.cpp)
add_library(roc::rccl ALIAS rccl)
target_link_libraries(rccl PRIVATE weft Threads::Threads)
target_include_directories(rccl PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(rccl PROPERTIES VERSION 1.0 SOVERSION 1)
weft_export_only(rccl ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Profilers override a function and call the original under its name with a p in front.
set(header ${PROJECT_SOURCE_DIR}/include/rccl/rccl.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} declarations)
string(REGEX MATCHALL "(nccl|msccl)[A-Za-z]+\\(" functions "${declarations}")
list(TRANSFORM functions REPLACE "(.*)\\(" "LINKER:--defsym=p\\1=\\1")
target_link_options(rccl PRIVATE ${functions})
