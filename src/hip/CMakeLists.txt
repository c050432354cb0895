weft_layer(hip SOURCES runtime.cpp USES diag os)
