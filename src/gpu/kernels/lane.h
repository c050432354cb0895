#pragma once

// Runs one lane of a schedule on one block. A platform's header must be included first. docs/gpu.md gives the
// memory-ordering argument.

#include "gpu/kernels/launch.h"
#include "gpu/kernels/move.h"
#include "gpu/kernels/signals.h"

namespace weft::gpu {

/// In the block's shared memory. Thread p alone looks after peer p.
struct LaneState {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  std::uint64_t in[max_peers];
  std::uint64_t out[max_peers];
  Counters counters[max_peers];
  // NOLINTEND(modernize-avoid-c-arrays)
  std::uint32_t lane;
  std::uint32_t failed;
};
static_assert(max_peers <= block_threads);

/// One lane's dealings with one peer in one tick.
class PeerTick {
 public:
  WEFT_DEVICE PeerTick(const Launch& launch, LaneState& state, std::uint32_t lane, std::uint32_t peer,
                       plan::Stages active)
      : launch_{launch},
        state_{state},
        connection_{device::constant(launch.program.connections + peer)},
        lane_{lane},
        peer_{peer} {
    const std::uint32_t row = peer * (launch.pipeline.stages + 1);
    const std::uint32_t grain = launch.pipeline.grain_bytes;
    sent_before_ = device::constant(launch.program.sent + row + active.begin) * grain;
    out_bytes_ = device::constant(launch.program.sent + row + active.end) * grain - sent_before_;
    received_before_ = device::constant(launch.program.received + row + active.begin) * grain;
    in_bytes_ = device::constant(launch.program.received + row + active.end) * grain - received_before_;
  }

  /// Waits for a free slot and for the peer's message, as far as the tick needs them.
  [[nodiscard]] WEFT_DEVICE bool begin() const {
    const Counters counters = state_.counters[peer_];
    const Mailbox* mailbox = mailbox_in(connection_.in);
    if (out_bytes_ > 0) {
      const auto has_room = [&](std::uint32_t released) { return counters.posted - released < window_slots; };
      if (!await(&mailbox->released, has_room)) return false;
      state_.out[peer_] = slot_in(connection_.out, counters.posted) - sent_before_;
    }
    if (in_bytes_ > 0) {
      const std::uint64_t* flag = &mailbox->flags[counters.released % window_slots];
      std::uint64_t seen = 0;
      const auto is_next = [&](std::uint64_t value) {
        return static_cast<std::uint32_t>(seen = value) == counters.released + 1;
      };
      if (!await(flag, is_next)) return false;
      if (seen >> 32 != launch_.signature) return report(Fault::mismatch);
      state_.in[peer_] = slot_in(connection_.in, counters.released) - received_before_;
    }
    return true;
  }

  /// Hands over the message that was written, and the slot that was read.
  WEFT_DEVICE void end() const {
    Counters& counters = state_.counters[peer_];
    Mailbox* mailbox = mailbox_in(connection_.out);
    if (out_bytes_ > 0) {
      post_message(mailbox, counters.posted++, out_bytes_, launch_.signature);
      counters.bytes_sent += out_bytes_;
    }
    if (in_bytes_ > 0) device::store_release(&mailbox->released, ++counters.released);
  }

 private:
  [[nodiscard]] WEFT_DEVICE Mailbox* mailbox_in(Window window) const { return window.mailboxes + lane_; }

  [[nodiscard]] WEFT_DEVICE std::uint64_t slot_in(Window window, std::uint32_t message) const {
    return window.slot(lane_, message, connection_.slot_bytes);
  }

  [[nodiscard]] WEFT_DEVICE bool report(Fault fault) const {
    report_fault(launch_.status, connection_.rank, fault);
    return false;
  }

  /// Polls relaxed and acquires once, since every acquire empties the caches. The host's flags are a trip over PCIe
  /// away, so they are read rarely.
  template <typename T, typename Ready>
  [[nodiscard]] WEFT_DEVICE bool await(const T* flag, const Ready& ready) const {
    for (std::uint32_t polls = 1; !ready(device::load_relaxed(flag)); ++polls) {
      device::back_off(polls);
      if (polls % device::polls_between_checks != 0) continue;
      if (device::load_relaxed(&launch_.status->stop) != 0) return false;
      if (device::load_acquire(connection_.gone) != 0 && !ready(device::load_relaxed(flag))) {
        return report(Fault::departure);
      }
    }
    static_cast<void>(device::load_acquire(flag));
    return true;
  }

  const Launch& launch_;
  LaneState& state_;
  Connection connection_;
  std::uint32_t lane_;
  std::uint32_t peer_;
  std::uint32_t sent_before_;
  std::uint32_t out_bytes_;
  std::uint32_t received_before_;
  std::uint32_t in_bytes_;
};

/// The steps of a tick are independent, so each wave takes its own tiles of them, and starts at another step. That
/// keeps all links busy at once, with no wave waiting for another.
WEFT_DEVICE inline void run_steps(const Launch& launch, const LaneState& state, std::uint32_t lane, std::uint64_t tick,
                                  std::uint32_t first, std::uint32_t count, std::uint32_t thread) {
  const std::uint32_t wave = device::uniform(thread / wave_threads);
  std::uint32_t index = (lane * block_waves + wave) % count;
  for (std::uint32_t done = 0; done < count; ++done, index = index + 1 == count ? 0 : index + 1) {
    const plan::Step step = device::constant(launch.program.steps + first + index);
    const plan::Extent extent = launch.pipeline.extent(step, lane, tick);
    const auto bytes = static_cast<std::uint32_t>(extent.bytes);
    const Operands operands{launch, state.in, state.out, step, extent.offset};
    for_each_tile(wave - index, bytes, [&](std::uint32_t begin, std::uint32_t end) WEFT_INLINE {
      move_tile(operands, begin, end, thread % wave_threads);
    });
  }
}

WEFT_DEVICE inline void run_lane(const device::Block& block, const Launch& launch, LaneState& state) {
  const Program& program = launch.program;
  block.phase([&](std::uint32_t thread) WEFT_INLINE {
    if (thread != 0) return;
    state.lane = take_lane(launch.next_lane, launch.pipeline.lanes);
    state.failed = 0;
  });
  const std::uint32_t lane = device::uniform(state.lane);
  const auto counters_of = [&](std::uint32_t peer) WEFT_INLINE {
    return device::global(device::constant(program.connections + peer).counters + lane);
  };
  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer < program.peers) __builtin_memcpy(&state.counters[peer], counters_of(peer), sizeof(Counters));
  });

  const std::uint64_t rounds = launch.pipeline.rounds_of(lane);
  for (std::uint64_t tick = 0; tick < launch.pipeline.ticks(rounds); ++tick) {
    const plan::Stages active = launch.pipeline.active(tick, rounds);
    const std::uint32_t first = device::constant(program.steps_before + active.begin);
    const std::uint32_t end = device::constant(program.steps_before + active.end);
    if (first >= end) continue;
    block.phase([&](std::uint32_t peer) WEFT_INLINE {
      if (peer < program.peers && !PeerTick{launch, state, lane, peer, active}.begin()) state.failed = 1;
    });
    if (device::uniform(state.failed) != 0) return;
    block.phase([&](std::uint32_t thread)
                    WEFT_INLINE { run_steps(launch, state, lane, tick, first, end - first, thread); });
    block.phase([&](std::uint32_t peer) WEFT_INLINE {
      if (peer < program.peers) PeerTick{launch, state, lane, peer, active}.end();
    });
  }
  block.phase([&](std::uint32_t peer) WEFT_INLINE {
    if (peer < program.peers) __builtin_memcpy(counters_of(peer), &state.counters[peer], sizeof(Counters));
  });
}

}  // namespace weft::gpu
