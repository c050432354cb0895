weft_layer(host SOURCES exchange.cpp executor.cpp mx.cpp simd.cpp single_copy.cpp transfers.cpp zero_copy.cpp
           USES numeric plan transport LINKS PkgConfig::hwy)
