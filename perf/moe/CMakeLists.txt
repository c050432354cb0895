# The tests use this too, so it needs neither MPI nor the programs.
add_library(weft_moe_reference STATIC EXCLUDE_FROM_ALL reference.cpp workload.cpp)
target_include_directories(weft_moe_reference PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(weft_moe_reference PUBLIC weft_headers PRIVATE weft_numeric)
target_precompile_headers(weft_moe_reference REUSE_FROM weft_standard_headers)
target_compile_options(weft_moe_reference PRIVATE $<$<CONFIG:Release>:-O3>)  # GCC vectorises its loops only then
