weft_layer(transport
  SOURCES health.cpp links.cpp listener.cpp shm.cpp shm_channel.cpp socket.cpp socket_address.cpp
  USES diag os
  LINKS Threads::Threads)
