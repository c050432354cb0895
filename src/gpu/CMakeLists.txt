include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

weft_layer(gpu
  SOURCES
    backend.cpp code_object.cpp fifo_layout.cpp fifos.cpp handle_exchange.cpp host_signals.cpp launcher.cpp program.cpp
    shares.cpp stream_order.cpp timings.cpp transfer_batches.cpp paths/copy_engines.cpp paths/direct_kernel.cpp
    paths/small_kernel.cpp paths/small_norm.cpp proxy/collective_carrier.cpp proxy/nic_memory.cpp proxy/proxied_fifo.cpp
    proxy/proxy.cpp proxy/registrations.cpp proxy/relays.cpp proxy/staging.cpp proxy/thread.cpp
    proxy/transfer_carrier.cpp
  USES backend hip numeric transport)

if(WEFT_GPU_TARGETS)
  set(bundle ${PROJECT_BINARY_DIR}/kernels.co)
  weft_compile_kernels(${bundle} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/kernels.hip weft_gpu)
  set_source_files_properties(code_object.cpp PROPERTIES OBJECT_DEPENDS ${bundle} COMPILE_DEFINITIONS WEFT_BUNDLE="${bundle}")
endif()
