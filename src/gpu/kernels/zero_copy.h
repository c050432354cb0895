#pragma once

// How ranks agree, lane by lane, to work on each other's buffers. A platform's header must be included first.
//
// A rank whose buffers are shared offers them to every peer. One whose buffers are not starts the usual schedule, whose
// first tick puts to every peer. So each rank hears one or the other from all, and all decide alike.

#include "gpu/kernels/bulk.h"

namespace weft::gpu {

/// Returns whether all peers have offered theirs too. The lane's state then has their addresses.
WEFT_DEVICE inline bool offer_buffers(const device::Block& block, const Lane& lane) {
  const Work& work = lane.work;
  LaneState& state = lane.state;
  const auto seen_by = [](std::uint32_t peer, const std::byte* buffer, const std::uint64_t* displacements) WEFT_INLINE {
    return displacements == nullptr ? 0
                                    : reinterpret_cast<std::uint64_t>(buffer) + device::constant(displacements + peer);
  };
  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer >= lane.program.peers) return;
    Mailbox* outbox = lane.route_to(peer).outbox;
    device::store_relaxed(&outbox->offered_input, seen_by(peer, work.input, work.shared_input));
    device::store_relaxed(&outbox->offered_output, seen_by(peer, work.output, work.shared_output));
    device::store_release(&outbox->offer, flag_of(work.signature, state.posted[peer]));
  });
  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer >= lane.program.peers) return;
    const Route route = lane.route_to(peer);
    const std::uint32_t message = state.released[peer];
    const std::uint64_t wanted = flag_of(work.signature, message);
    const auto heard = [&]() WEFT_INLINE {
      return device::load_relaxed(&route.inbox->offer) == wanted || has_arrived(route, message);
    };
    // If that fails, so will the wait of the usual schedule. The message may be that of a peer that is done already.
    static_cast<void>(await(lane.context.status, route, heard));
    static_cast<void>(device::load_acquire(&route.inbox->flags[message % window_slots]));
    if (device::load_acquire(&route.inbox->offer) != wanted) state.declined = 1;
    state.in[peer] = device::load_relaxed(&route.inbox->offered_input);
    state.out[peer] = device::load_relaxed(&route.inbox->offered_output);
  });
  return device::uniform(state.declined) == 0;
}

/// An empty message each way says that a rank has finished with its peer's buffers.
WEFT_DEVICE inline void return_buffers(const device::Block& block, const Lane& lane) {
  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer >= lane.program.peers) return;
    const Route route = lane.route_to(peer);
    if (Bulk::claim(lane, route, lane.state.posted[peer])) Bulk::post(lane, route, lane.state.posted[peer]++, 0);
  });
  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer >= lane.program.peers) return;
    const Route route = lane.route_to(peer);
    if (Bulk::receive(lane, route, lane.state.released[peer])) Bulk::release(lane, route, lane.state.released[peer]++);
  });
}

}  // namespace weft::gpu
