weft_layer(host SOURCES executor.cpp mx.cpp simd.cpp single_copy.cpp transfers.cpp zero_copy.cpp
           USES numeric plan transport LINKS PkgConfig::hwy)
