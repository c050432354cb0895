add_library(test_moe_round STATIC moe/round.cpp)
weft_test_options(test_moe_round)
target_link_libraries(test_moe_round PUBLIC test_ranks weft_moe_reference)

weft_test(moe LINKS test_moe_round SOURCES moe/results_test.cpp)
