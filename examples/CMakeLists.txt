# A project of its own, as yours would be:
#
#   cmake -S examples -B DIR -DCMAKE_PREFIX_PATH="PREFIX;PREFIX/lib/weft"
#
# or, to fetch and build Weft as well, -DWEFT_GIT_URL=URL.
cmake_minimum_required(VERSION 3.22)
project(weft_examples LANGUAGES C CXX)

if(WEFT_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(weft GIT_REPOSITORY ${WEFT_GIT_URL} GIT_TAG HEAD)
  FetchContent_MakeAvailable(weft)
else()
  find_package(weft REQUIRED)
  find_package(rccl REQUIRED)
endif()
find_package(Threads REQUIRED)

add_executable(average average.cpp)
target_link_libraries(average PRIVATE weft::weft Threads::Threads)

add_executable(survive survive.cpp)
target_link_libraries(survive PRIVATE weft::weft)

add_executable(ring ring.c)
target_link_libraries(ring PRIVATE roc::rccl)
