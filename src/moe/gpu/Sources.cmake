target_sources(weft_moe PRIVATE gpu/exchange.cpp)
