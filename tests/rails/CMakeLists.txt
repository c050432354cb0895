# The test program links it, so that Weft's dlopen of libibverbs.so.1 finds it already loaded. It lies apart
# from Weft's libraries, where no other program looks.
add_library(mock_verbs SHARED mock_verbs/devices.cpp mock_verbs/queues.cpp)
target_include_directories(mock_verbs SYSTEM PRIVATE ${WEFT_VERBS_INCLUDE_DIR})
target_compile_options(mock_verbs PRIVATE -O1)
set_target_properties(mock_verbs PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(mock_dmabuf MODULE mock_verbs/dmabuf.cpp)
target_link_options(mock_dmabuf PRIVATE LINKER:-soname,libhsa-runtime64.so.1)
set_target_properties(mock_dmabuf PROPERTIES NO_SONAME ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

weft_test(rails LABEL slow LINKS test_moe_round weft_bootstrap mock_verbs
          SOURCES cluster.cpp connections_test.cpp in_place_test.cpp matching_test.cpp moe_test.cpp nics_test.cpp
                  relay_test.cpp vetting_test.cpp)
target_compile_definitions(rails_tests PRIVATE MOCK_DMABUF_PATH="$<TARGET_FILE:mock_dmabuf>")
add_dependencies(rails_tests mock_dmabuf)
target_include_directories(rails_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
set_tests_properties(rails PROPERTIES PROCESSORS 2)  # it times start-ups

function(broken_plugin name init_result)
  add_library(${name} MODULE broken_plugin.cpp)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${name} PRIVATE INIT_RESULT=${init_result})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(rails_tests ${name})
endfunction()
broken_plugin(cannot_start 2)
broken_plugin(cannot_listen 0)
target_compile_definitions(rails_tests PRIVATE BROKEN_PLUGINS="${CMAKE_CURRENT_BINARY_DIR}")

add_executable(proxy_cost proxy_cost.cpp)
target_include_directories(proxy_cost PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(proxy_cost PRIVATE weft_gpu mock_verbs)
