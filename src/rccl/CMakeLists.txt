add_library(rccl SHARED collectives.cpp communicators.cpp results.cpp)
target_link_libraries(rccl PRIVATE weft PUBLIC weft_headers)
set_target_properties(rccl PROPERTIES VERSION 1.0 SOVERSION 1)
weft_export_only(rccl ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
