#pragma once

// The kernels' bodies. A platform's header must be included first.
//
// Blocks take lanes by ticket, in the order in which they start. However few are resident, every rank is then running
// the lowest unfinished lane, and lanes do not depend on each other, so a launch makes progress.

#include "gpu/kernels/bulk.h"
#include "gpu/kernels/lane.h"
#include "gpu/kernels/mx.h"
#include "gpu/kernels/packets.h"
#include "gpu/kernels/transfers.h"

namespace weft::gpu {

struct SoloState {
  LaneState lane;
  std::uint32_t ticket;
};

struct GroupState {
  LaneState lane;
  TransferState transfers;
  std::uint32_t ticket;
};

template <typename Mover>
WEFT_DEVICE inline void run_solo(const device::Block& block, const SoloLaunch& launch, SoloState& state) {
  const std::uint32_t lanes = launch.work.pipeline.lanes;
  if (lanes > 1) {
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (thread != 0) return;
      state.ticket = device::fetch_increment(&launch.context.tickets->taken);
      if (state.ticket + 1 == lanes) device::store_relaxed(&launch.context.tickets->taken, 0U);
    });
  }
  run_lane<Mover>(block, launch.context, launch.work, lanes > 1 ? device::uniform(state.ticket) : 0, state.lane);
}

/// Each block ends with a ticket past the last, and the very last of those clears the counts.
WEFT_DEVICE inline std::uint32_t take_ticket(const GroupLaunch& launch) {
  Tickets* tickets = launch.context.tickets;
  const std::uint32_t ticket = device::fetch_increment_in_order(&tickets->taken);
  if (ticket + 1 == launch.tickets + launch.blocks) {
    device::store_relaxed(&tickets->taken, 0U);
    device::store_relaxed(&tickets->finished, 0U);
  }
  return ticket;
}

/// A call starts when all lanes of those before it have finished, so it may use their results. Their tickets are held
/// by blocks that are running, so this is no wait for a block that is not resident.
WEFT_DEVICE inline void run_group(const device::Block& block, const GroupLaunch& launch, GroupState& state) {
  std::uint32_t* finished = &launch.context.tickets->finished;
  std::uint32_t index = 0;
  std::uint32_t tickets_before = 0;
  for (bool has_run = false;; has_run = true) {
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (thread != 0) return;
      if (has_run) device::fetch_increment_in_order(finished);
      state.ticket = take_ticket(launch);
    });
    const std::uint32_t ticket = device::uniform(state.ticket);
    if (ticket >= launch.tickets) return;
    while (index < launch.works && ticket >= tickets_before + launch.items[index].work.pipeline.lanes) {
      tickets_before += launch.items[index++].work.pipeline.lanes;
    }
    if (index > 0) {
      block.phase([&](std::uint32_t thread) WEFT_INLINE {
        if (thread != 0) return;
        for (std::uint32_t polls = 1; device::load_relaxed(finished) < tickets_before; ++polls) device::back_off(polls);
        static_cast<void>(device::load_acquire(finished));
      });
    }
    const std::uint32_t lane = ticket - tickets_before;
    if (index == launch.works) {
      run_transfers(block, launch, lane, state.transfers);
    } else if (launch.items[index].work.protocol == plan::Protocol::packets) {
      run_lane<Packets>(block, launch.context, launch.items[index].work, lane, state.lane);
    } else {
      run_lane<Bulk>(block, launch.context, launch.items[index].work, lane, state.lane);
    }
  }
}

}  // namespace weft::gpu
