target_sources(weft_moe PRIVATE gpu/exchange.cpp gpu/inboxes.cpp gpu/layout.cpp gpu/tables.cpp)
