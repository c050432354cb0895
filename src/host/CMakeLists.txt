weft_layer(host
  SOURCES
    backend.cpp moe_rows.cpp mx.cpp premultiplier.cpp rms_norm.cpp simd.cpp tag_matcher.cpp transfers.cpp worker.cpp
    paths/interpreter.cpp paths/lockstep.cpp paths/single_copy.cpp paths/zero_copy.cpp
  USES backend numeric transport
  LINKS weft_highway Threads::Threads)
