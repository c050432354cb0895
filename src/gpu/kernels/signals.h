#pragma once

// How a block signals to other blocks, to peers and to the host. A platform's header must be included first.

#include "gpu/kernels/launch.h"

namespace weft::gpu {

/// Blocks take lanes in the order in which they start. However few are resident, every rank is then running the lowest
/// unfinished lane, and lanes do not depend on each other, so the launch makes progress.
WEFT_DEVICE inline std::uint32_t take_lane(std::uint32_t* next_lane, std::uint32_t blocks) {
  const std::uint32_t lane = device::fetch_increment(next_lane);
  if (lane + 1 == blocks) device::store_relaxed(next_lane, 0U);
  return lane;
}

/// Raises the flag of the message with this number, from 0.
WEFT_DEVICE inline void post_message(Mailbox* mailbox, std::uint32_t message, std::uint32_t bytes,
                                     std::uint32_t signature) {
  device::store_relaxed(&mailbox->bytes[message % window_slots], bytes);
  device::store_release(&mailbox->flags[message % window_slots], std::uint64_t{signature} << 32 | (message + 1));
}

/// Also stops the communicator's other blocks.
WEFT_DEVICE inline void report_fault(Status* status, std::int32_t peer, Fault fault) {
  device::store_relaxed(&status->fault, static_cast<std::uint64_t>(peer) << 32 | static_cast<std::uint32_t>(fault));
  device::store_release(&status->stop, 1U);
}

}  // namespace weft::gpu
