target_sources(weft_moe PRIVATE
  cpu/combine.cpp cpu/crossing.cpp cpu/dispatch.cpp cpu/exchange.cpp cpu/handle.cpp cpu/mailboxes.cpp)
