weft_layer(comm
  SOURCES bootstrap.cpp calls.cpp graphs.cpp monitor.cpp networks.cpp rank.cpp rendezvous.cpp roster.cpp settings.cpp
  USES gpu host
  LINKS Threads::Threads)

add_library(weft SHARED communicator.cpp)
target_link_libraries(weft PRIVATE weft_comm PUBLIC weft_headers)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
weft_export_only(weft ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
