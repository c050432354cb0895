weft_layer(transport
  SOURCES
    health.cpp links.cpp listener.cpp shm.cpp shm_channel.cpp socket.cpp socket_address.cpp
    net/connection.cpp net/net_channel.cpp net/network.cpp net/rail_link.cpp net/tcp_stream.cpp
    verbs/library.cpp verbs/options.cpp verbs/queue_pair.cpp verbs/rail.cpp
  USES diag os
  LINKS Threads::Threads)
target_include_directories(weft_transport SYSTEM PUBLIC ${WEFT_VERBS_INCLUDE_DIR})
