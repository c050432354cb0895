#pragma once

// Runs a batch of sends and receives. A platform's header must be included first.
//
// Chunk c of a transfer belongs to lane c modulo the number of lanes, so both ends agree without knowing each other's
// batches. A block never waits for one peer: it looks at all its transfers, and moves those that are ready.

#include "gpu/kernels/launch.h"
#include "gpu/kernels/move.h"
#include "gpu/kernels/signals.h"

namespace weft::gpu {

/// In the block's shared memory. Thread t alone looks after transfer t.
struct TransferState {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  std::uint64_t offset[max_transfers];  ///< of the lane's next chunk
  std::uint64_t slot[max_transfers];    ///< where that chunk is or goes, if it is ready
  std::uint32_t bytes[max_transfers];   ///< of that chunk, or 0
  // NOLINTEND(modernize-avoid-c-arrays)
  std::uint32_t lane;
  std::uint32_t any_ready;
  std::uint32_t any_left;
  std::uint32_t failed;
  std::uint32_t go_on;
};

class TransferLane {
 public:
  WEFT_DEVICE TransferLane(const TransferLaunch& launch, TransferState& state, std::uint32_t lane, std::uint32_t index)
      : launch_{launch},
        state_{state},
        transfer_{launch.transfers[index]},
        index_{index},
        connection_{device::constant(transfer_.connection)},
        lane_{launch.first_lane + lane},
        counters_{connection_.counters + lane_} {}

  WEFT_DEVICE void start() const {
    state_.offset[index_] = std::uint64_t{lane_ - launch_.first_lane} * connection_.slot_bytes;
  }

  /// Looks once. Now and then, it also looks whether there is any point in waiting.
  WEFT_DEVICE void poll(bool check) const {
    state_.bytes[index_] = 0;
    if (!is_left(index_)) return;
    state_.any_left = 1;
    // This lane may have had no chunk of the one just before, so that one's being done proves nothing about the others.
    for (std::uint32_t earlier = transfer_.after; earlier != no_transfer; earlier = launch_.transfers[earlier].after) {
      if (is_left(earlier)) return;
    }
    const bool gone = check && device::load_acquire(connection_.gone) != 0;
    const Mailbox* mailbox = connection_.in.mailboxes + lane_;
    const std::uint32_t count = *device::global(own_count());
    const std::uint64_t* flag = &mailbox->flags[count % window_slots];
    const bool ready = transfer_.sends ? count - device::load_relaxed(&mailbox->released) < window_slots
                                       : static_cast<std::uint32_t>(device::load_relaxed(flag)) == count + 1;
    if (!ready) {
      if (gone) report_fault(launch_.status, connection_.rank, Fault::departure);
      if (gone || (check && device::load_relaxed(&launch_.status->stop) != 0)) state_.failed = 1;
      return;
    }
    if (transfer_.sends) {
      static_cast<void>(device::load_acquire(&mailbox->released));
    } else if (device::load_acquire(flag) >> 32 != transfer_.signature) {
      report_fault(launch_.status, connection_.rank, Fault::mismatch);
      state_.failed = 1;
      return;
    }
    const std::uint64_t left = transfer_.bytes - state_.offset[index_];
    state_.bytes[index_] = static_cast<std::uint32_t>(left < connection_.slot_bytes ? left : connection_.slot_bytes);
    state_.slot[index_] =
        (transfer_.sends ? connection_.out : connection_.in).slot(lane_, count, connection_.slot_bytes);
    state_.any_ready = 1;
  }

  /// Hands over the chunk that was moved.
  WEFT_DEVICE void finish() const {
    const std::uint32_t bytes = state_.bytes[index_];
    Mailbox* mailbox = connection_.out.mailboxes + lane_;
    const std::uint32_t count = (*device::global(own_count()))++;
    if (transfer_.sends) {
      post_message(mailbox, count, bytes, transfer_.signature);
      *device::global(&counters_->bytes_sent) += bytes;
    } else {
      device::store_release(&mailbox->released, count + 1);
    }
    state_.offset[index_] += std::uint64_t{launch_.lanes} * connection_.slot_bytes;
  }

 private:
  [[nodiscard]] WEFT_DEVICE bool is_left(std::uint32_t index) const {
    return state_.offset[index] < launch_.transfers[index].bytes;
  }
  [[nodiscard]] WEFT_DEVICE std::uint32_t* own_count() const {
    return transfer_.sends ? &counters_->posted : &counters_->released;
  }

  const TransferLaunch& launch_;
  TransferState& state_;
  const Transfer& transfer_;
  std::uint32_t index_;
  Connection connection_;
  std::uint32_t lane_;
  Counters* counters_;
};

/// A copy from one address to another, in the form that `move_tile` takes.
struct Span {
  const std::byte* from;
  std::byte* to;
};

struct CopySpan {
  using Element = std::uint8_t;
  static constexpr std::uint32_t packs = packs_in_flight;

  template <typename Unit, std::uint32_t count>
  WEFT_DEVICE static void move(const Span& span, std::uint32_t at) {
    Unit units[count];  // NOLINT(modernize-avoid-c-arrays)
    load_units(span.from + at, units);
    store_units(span.to + at, units);
  }
};

WEFT_DEVICE inline void move_chunks(const TransferLaunch& launch, const TransferState& state, std::uint32_t thread) {
  const std::uint32_t wave = device::uniform(thread / wave_threads);
  for (std::uint32_t done = 0; done < launch.count; ++done) {
    const std::uint32_t index = (done + wave) % launch.count;
    const std::uint32_t bytes = device::uniform(state.bytes[index]);
    if (bytes == 0) continue;
    std::byte* own = launch.transfers[index].data + state.offset[index];
    auto* slot = reinterpret_cast<std::byte*>(state.slot[index]);  // NOLINT(performance-no-int-to-ptr)
    const Span span = launch.transfers[index].sends ? Span{own, slot} : Span{slot, own};
    for_each_tile(wave - index, bytes, [&](std::uint32_t begin, std::uint32_t end) WEFT_INLINE {
      move_tile<CopySpan>(span, begin, end, thread % wave_threads);
    });
  }
}

WEFT_DEVICE inline void run_transfers(const device::Block& block, const TransferLaunch& launch, TransferState& state) {
  block.phase([&](std::uint32_t thread) WEFT_INLINE {
    if (thread != 0) return;
    state.lane = take_lane(launch.next_lane, launch.blocks);
    state.any_ready = state.any_left = state.failed = 0;
  });
  const std::uint32_t lane = device::uniform(state.lane);
  block.phase([&](std::uint32_t thread) WEFT_INLINE {
    if (thread < launch.count) TransferLane{launch, state, lane, thread}.start();
  });
  std::uint32_t polls = 0;
  do {
    ++polls;
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (thread < launch.count) {
        TransferLane{launch, state, lane, thread}.poll(polls % device::polls_between_checks == 0);
      }
    });
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (state.any_ready != 0) move_chunks(launch, state, thread);
    });
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (thread < launch.count && state.bytes[thread] > 0) TransferLane{launch, state, lane, thread}.finish();
      if (thread != 0) return;
      state.go_on = state.any_left != 0 && state.failed == 0 ? 1 : 0;
      if (state.go_on != 0 && state.any_ready == 0) device::back_off(polls);
      state.any_ready = state.any_left = 0;
    });
  } while (device::uniform(state.go_on) != 0);
}

}  // namespace weft::gpu
