weft_layer(os SOURCES memory_map.cpp shared_library.cpp USES diag LINKS ${CMAKE_DL_LIBS})
