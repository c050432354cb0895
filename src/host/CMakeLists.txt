weft_layer(host SOURCES executor.cpp lockstep.cpp mx.cpp premultiplier.cpp simd.cpp single_copy.cpp transfers.cpp zero_copy.cpp
           USES numeric plan transport LINKS PkgConfig::hwy)
