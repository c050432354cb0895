weft_layer(host SOURCES executor.cpp simd.cpp single_copy.cpp transfers.cpp USES numeric plan transport LINKS PkgConfig::hwy)
