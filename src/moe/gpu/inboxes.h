#pragma once

#include "gpu/backend.h"
#include "moe/exchange.h"
#include "moe/gpu/layout.h"

namespace weft::moe {

/// The memory through which a host's GPUs pass a Moe's tokens.
struct Inboxes {
  Hosts hosts;
  InboxLayout layout;
  /// By local rank. Ranks in one process share ownership, so none can free what another's kernel still writes to.
  std::vector<std::shared_ptr<std::byte>> memory;
  bool are_uncached;

  /// All ranks call this, with their devices current. A host whose GPUs cannot share memory is taken apart.
  static Inboxes share(const SetUp& set_up, gpu::GpuBackend& backend);

  [[nodiscard]] std::byte* address_of(InboxLayout::Spot spot) const { return memory[spot.holder].get() + spot.offset; }
};

}  // namespace weft::moe
