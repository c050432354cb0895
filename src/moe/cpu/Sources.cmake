target_sources(weft_moe PRIVATE cpu/exchange.cpp)
