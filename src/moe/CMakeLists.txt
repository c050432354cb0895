weft_layer(moe SOURCES calls.cpp hosts.cpp placement.cpp shape.cpp USES gpu host)
include(cpu/Sources.cmake)
include(gpu/Sources.cmake)
