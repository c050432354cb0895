add_library(weft_headers INTERFACE)
target_include_directories(weft_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

add_subdirectory(diag)
add_subdirectory(os)
