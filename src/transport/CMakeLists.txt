weft_layer(transport
  SOURCES
    contention.cpp health.cpp links.cpp listener.cpp socket.cpp socket_address.cpp transports.cpp
    net/connection.cpp net/connection_grants.cpp net/net_fifo.cpp net/network.cpp net/rail_link.cpp
    net/rail_choice.cpp net/rail_matching.cpp net/rail_probes.cpp
    shm/shared_host.cpp shm/shm_fifo.cpp tcp/tcp_link.cpp tcp/tcp_stream.cpp
    verbs/device.cpp verbs/endpoint.cpp verbs/flusher.cpp verbs/library.cpp verbs/options.cpp
    verbs/queue_pair.cpp verbs/rail.cpp
  USES diag os
  LINKS Threads::Threads)
target_include_directories(weft_transport SYSTEM PUBLIC ${WEFT_VERBS_INCLUDE_DIR})
add_subdirectory(plugin)
