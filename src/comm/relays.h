#pragma once

#include "comm/networks.h"
#include "gpu/proxy/relays.h"

namespace weft::comm {

struct RelayOptions {
  const hip::Device& device;
  const plan::RankGraph& graph;
  const plan::BufferLayout& layout;
  std::size_t fifo_bytes;  ///< that the host's FIFOs take of this GPU
  bool is_wanted;
};

/// Gives each rank slots on the GPUs of its host that are near other rails, and notes those rails in all connect
/// handles. A rank does without a relay that it cannot map. All ranks take part, with their devices current.
gpu::Relays set_up_relays(bootstrap::Bootstrap& bootstrap, const RelayOptions& options, JoinedNetwork& joined);

}  // namespace weft::comm
