#pragma once

// Runs one lane of a schedule on one block. A platform's header must be included first.
//
// A Mover is a protocol: Bulk, Packets or Compressed. It has a message's flags, and moves a tile.

#include "gpu/kernels/zero_copy.h"

namespace weft::gpu {

/// One lane's dealings with one peer in one tick.
template <typename Mover>
class PeerTick {
 public:
  WEFT_DEVICE PeerTick(const Lane& lane, std::uint32_t peer, plan::Stages active)
      : lane_{lane}, route_{lane.route_to(peer)}, peer_{peer} {
    const std::uint32_t row = peer * (lane.work.pipeline.stages + 1);
    const std::uint32_t grain = lane.work.pipeline.wire_grain_bytes;
    sent_before_ = device::constant(lane.program.sent + row + active.begin) * grain;
    out_bytes_ = device::constant(lane.program.sent + row + active.end) * grain - sent_before_;
    received_before_ = device::constant(lane.program.received + row + active.begin) * grain;
    in_bytes_ = device::constant(lane.program.received + row + active.end) * grain - received_before_;
  }

  /// Waits for a free slot and for the peer's message, as far as the tick needs them.
  [[nodiscard]] WEFT_DEVICE bool begin() const {
    LaneState& state = lane_.state;
    state.out[peer_] = slot_of(route_.out, route_, state.posted[peer_]) - sent_before_;
    state.in[peer_] = slot_of(route_.in, route_, state.released[peer_]) - received_before_;
    return (out_bytes_ == 0 || Mover::claim(lane_, route_, state.posted[peer_])) &&
           (in_bytes_ == 0 || Mover::receive(lane_, route_, state.released[peer_]));
  }

  /// Hands over the message that was written, and the slot that was read.
  WEFT_DEVICE void end() const {
    LaneState& state = lane_.state;
    state.bytes_sent[peer_] += out_bytes_;
    if (out_bytes_ > 0) Mover::post(lane_, route_, state.posted[peer_]++, out_bytes_);
    if (in_bytes_ > 0) Mover::release(lane_, route_, state.released[peer_]++);
  }

 private:
  const Lane& lane_;
  Route route_;
  std::uint32_t peer_;
  std::uint32_t sent_before_;
  std::uint32_t out_bytes_;
  std::uint32_t received_before_;
  std::uint32_t in_bytes_;
};

/// Packets need no wait for their stores.
template <typename Mover, typename Body>
WEFT_DEVICE inline void phase_of(const device::Block& block, const Body& body) {
  if constexpr (Mover::protocol == plan::Protocol::packets) {
    block.hasty_phase(body);
  } else {
    block.phase(body);
  }
}

/// The steps of a tick are independent, so each wave takes its own tiles of them, and starts at another step. That
/// keeps all links busy at once, with no wave waiting for another.
template <typename Mover>
WEFT_DEVICE inline void run_ticks(const device::Block& block, const Lane& lane, std::uint32_t number, bool zero_copy,
                                  Stopwatch& watch) {
  const plan::Pipeline& pipeline = lane.work.pipeline;
  const Program program = zero_copy ? device::constant(lane.program.zero_copy) : lane.program;
  const std::uint32_t peers = zero_copy ? 0 : program.peers;
  const std::uint64_t rounds = pipeline.rounds_of(number);
  for (std::uint64_t tick = 0; tick < pipeline.ticks(rounds); ++tick) {
    const plan::Stages active = pipeline.active(tick, rounds);
    const std::uint32_t first = device::constant(program.steps_before + active.begin);
    const std::uint32_t end = device::constant(program.steps_before + active.end);
    if (first >= end) continue;
    const std::uint64_t arrived = watch.now();
    phase_of<Mover>(block, [&](std::uint32_t peer) WEFT_INLINE {
      if (peer < peers && !PeerTick<Mover>{lane, peer, active}.begin()) lane.state.failed = 1;
    });
    if (Mover::protocol == plan::Protocol::bulk) watch.has_waited_since(arrived);
    const bool failed = device::uniform(lane.state.failed) != 0;
    if (Mover::protocol == plan::Protocol::packets)
      block.hasty_phase([](std::uint32_t) WEFT_INLINE {});  // its steps can fail
    if (failed) return;
    phase_of<Mover>(block, [&](std::uint32_t thread) WEFT_INLINE {
      const std::uint32_t wave = device::uniform(thread / wave_threads);
      const std::uint32_t count = end - first;
      std::uint32_t index = (number * block_waves + wave) % count;
      for (std::uint32_t done = 0; done < count; ++done, index = index + 1 == count ? 0 : index + 1) {
        const plan::Step step = device::constant(program.steps + first + index);
        const plan::Extent extent = pipeline.extent(step, number, tick);
        const Operands operands{lane, program.operands + step.first_operand, step, extent.offset, zero_copy};
        // In place, AllGather's own block is where it belongs, and peers are reading it.
        if (zero_copy && step.sources == 1 &&
            operands.from(operands.source(0)) == operands.to(operands.destination(0))) {
          continue;
        }
        for_each_tile(wave - index, Mover::tile_bytes(lane.work), static_cast<std::uint32_t>(extent.bytes),
                      [&](std::uint32_t from, std::uint32_t to)
                          WEFT_INLINE { Mover::move(operands, from, to, thread % wave_threads); });
      }
    });
    if (Mover::protocol == plan::Protocol::packets) watch.has_waited_since(arrived);
    phase_of<Mover>(block, [&](std::uint32_t peer) WEFT_INLINE {
      if (peer < peers) PeerTick<Mover>{lane, peer, active}.end();
    });
  }
}

template <typename Mover>
WEFT_DEVICE inline void run_lane(const device::Block& block, const Context& context, const Work& work,
                                 std::uint32_t number, LaneState& state) {
  Stopwatch watch{number == 0 ? work.timing : nullptr};
  const Program program = device::constant(work.program);
  const Lane lane{context, work, program, state,
                  (Mover::protocol == plan::Protocol::packets ? context.first_packet_lane : 0) + number};
  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer == 0) state.declined = state.failed = 0;
    if (peer >= program.peers) return;
    const auto* counters = device::global(&lane.link_to(peer)->counters);
    state.posted[peer] = counters->posted;
    state.released[peer] = counters->released;
    state.bytes_sent[peer] = counters->bytes_sent;
  });

  const bool offers = Mover::shares_buffers && work.shared_input != nullptr;
  const std::uint64_t arrived = watch.now();
  const bool zero_copy = offers && offer_buffers(block, lane);
  watch.has_waited_since(arrived);
  run_ticks<Mover>(block, lane, number, zero_copy, watch);
  if (zero_copy) return_buffers(block, lane);

  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer == 0) watch.stop();
    if (peer >= program.peers) return;
    auto* counters = device::global(&lane.link_to(peer)->counters);
    counters->posted = state.posted[peer];
    counters->released = state.released[peer];
    counters->bytes_sent = state.bytes_sent[peer];
    // Every peer has heard the offer by now. Left there, it would pass for a new one when the numbers came round.
    if (offers) device::store_relaxed(&lane.route_to(peer).outbox->offer, std::uint64_t{0});
  });
}

}  // namespace weft::gpu
