#pragma once

// How ranks first meet. Each checks in with a server, whose address is in the unique id, and hangs up. When all have,
// the server calls rank 0 back with everyone's addresses and ends.

#include "comm/settings.h"
#include "transport/listener.h"
#include "weft/communicator.h"

namespace weft::comm {

/// The content of a unique id.
struct Invitation {
  std::uint32_t magic = transport::Hello::weft_magic;
  std::uint32_t version = transport::wire_version;
  transport::Secret secret{};
  transport::SocketAddress server;

  /// With NCCL_COMM_ID the id is not looked at, and rank 0 starts the server.
  static Invitation accept(const UniqueId& id, int rank, const Settings& settings);
};

/// What a rank tells the server.
struct CheckIn {
  std::int32_t size;
  transport::SocketAddress address;
};

/// Starts a server on a thread of its own, unless NCCL_COMM_ID is set.
UniqueId create_unique_id(const Settings& settings);

/// The address of this host that the settings select, with port 0.
transport::SocketAddress own_address(const Settings& settings);

}  // namespace weft::comm
