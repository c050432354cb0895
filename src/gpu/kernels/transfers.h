#pragma once

// Runs one lane of a launch's sends, receives and copies. A platform's header must be included first.
//
// Chunk c of a transfer belongs to lane c modulo the number of lanes, so both ends agree without knowing each other's
// launches. A block never waits for one peer: it looks at all its transfers, and moves those that are ready.

#include "gpu/kernels/bulk.h"

namespace weft::gpu {

/// In the block's shared memory. Thread t alone looks after transfer t.
struct TransferState {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  std::uint64_t offset[max_transfers];  ///< of the lane's next chunk
  std::uint64_t from[max_transfers];    ///< where that chunk is and goes, if it is ready
  std::uint64_t to[max_transfers];
  std::uint32_t bytes[max_transfers];  ///< of that chunk, or 0
  std::uint32_t since[max_transfers];  ///< as `may_wait` keeps it
  // NOLINTEND(modernize-avoid-c-arrays)
  std::uint32_t any_ready;
  std::uint32_t any_left;
  std::uint32_t failed;
  std::uint32_t go_on;
};

class TransferLane {
 public:
  WEFT_DEVICE TransferLane(const GroupLaunch& launch, TransferState& state, std::uint32_t lane, std::uint32_t index)
      : launch_{launch}, state_{state}, transfer_{launch.transfer(index)}, index_{index} {
    if (transfer_.kind == Transfer::Kind::copy) return;
    link_ = static_cast<Link*>(transfer_.other) + launch.context.first_transfer_lane + lane;
    route_ = device::constant(&link_->route);
  }

  WEFT_DEVICE void start(std::uint32_t lane) const {
    state_.offset[index_] = std::uint64_t{lane} * route_.slot_bytes;
    state_.since[index_] = 0;
  }

  /// Looks once. Now and then, it also looks whether there is any point in waiting.
  WEFT_DEVICE void poll(bool check) const {
    state_.bytes[index_] = 0;
    if (!is_left(index_)) return;
    state_.any_left = 1;
    // This lane may have had no chunk of the one just before, so that one's being done proves nothing about the others.
    for (std::uint32_t earlier = transfer_.after; earlier != no_transfer; earlier = launch_.transfer(earlier).after) {
      if (is_left(earlier)) return;
    }
    const std::uint64_t own = reinterpret_cast<std::uint64_t>(transfer_.data) + state_.offset[index_];
    std::uint64_t other = reinterpret_cast<std::uint64_t>(transfer_.other) + state_.offset[index_];
    if (link_ != nullptr && !find_slot(check, other)) return;
    const std::uint64_t left = transfer_.bytes - state_.offset[index_];
    state_.bytes[index_] = static_cast<std::uint32_t>(left < route_.slot_bytes ? left : route_.slot_bytes);
    state_.from[index_] = sends() ? own : other;
    state_.to[index_] = sends() ? other : own;
    state_.since[index_] = 0;
    state_.any_ready = 1;
  }

  /// Hands over the chunk that was moved.
  WEFT_DEVICE void finish() const {
    const Context& context = launch_.context;
    state_.offset[index_] += std::uint64_t{context.first_packet_lane - context.first_transfer_lane} * route_.slot_bytes;
    if (link_ == nullptr) return;
    const std::uint32_t message = (*device::global(own_count()))++;
    if (!sends()) return device::store_release(&route_.outbox->released, message + 1);
    post_message(route_, message, state_.bytes[index_], transfer_.signature);
    *device::global(&link_->counters.bytes_sent) += state_.bytes[index_];
  }

 private:
  [[nodiscard]] WEFT_DEVICE bool sends() const { return transfer_.kind == Transfer::Kind::send; }
  [[nodiscard]] WEFT_DEVICE bool is_left(std::uint32_t index) const {
    return state_.offset[index] < launch_.transfer(index).bytes;
  }
  [[nodiscard]] WEFT_DEVICE std::uint32_t* own_count() const {
    return sends() ? &link_->counters.posted : &link_->counters.released;
  }

  WEFT_DEVICE bool find_slot(bool check, std::uint64_t& slot) const {
    Status* status = launch_.context.status;
    const bool gone = check && device::load_acquire(route_.gone) != 0;
    const std::uint32_t message = *device::global(own_count());
    if (!(sends() ? has_room(route_, message) : has_arrived(route_, message))) {
      if (gone) report_fault(status, route_, Fault::departure);
      if (gone || (check && !may_wait(status, route_, state_.since[index_]))) state_.failed = 1;
      return false;
    }
    slot = slot_of(sends() ? route_.out : route_.in, route_, message);
    if (sends()) static_cast<void>(device::load_acquire(&route_.inbox->released));
    if (sends() || accept_message(status, route_, message, transfer_.signature)) return true;
    state_.failed = 1;
    return false;
  }

  const GroupLaunch& launch_;
  TransferState& state_;
  const Transfer& transfer_;
  std::uint32_t index_;
  Link* link_ = nullptr;
  Route route_{.slot_bytes = copy_chunk_bytes};
};

WEFT_DEVICE inline void move_chunks(std::uint32_t count, const TransferState& state, std::uint32_t thread) {
  const std::uint32_t wave = device::uniform(thread / wave_threads);
  for (std::uint32_t done = 0; done < count; ++done) {
    const std::uint32_t index = (done + wave) % count;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    const auto* from = reinterpret_cast<const std::byte*>(state.from[index]);
    auto* to = reinterpret_cast<std::byte*>(state.to[index]);
    // NOLINTEND(performance-no-int-to-ptr)
    for_each_tile(wave - index, bulk_tile_bytes, device::uniform(state.bytes[index]),
                  [&](std::uint32_t begin, std::uint32_t end) WEFT_INLINE {
                    std::uint32_t at = begin + thread % wave_threads * pack_bytes;
                    if (end - begin == bulk_tile_bytes) {
                      Packs packs;
                      packs.load(from + at);
                      return packs.store(to + at);
                    }
                    for (; at < end; at += sweep_bytes) {
                      store_up_to(to + at, end - at, load_up_to<device::Pack>(from + at, end - at));
                    }
                  });
  }
}

WEFT_DEVICE inline void run_transfers(const device::Block& block, const GroupLaunch& launch, std::uint32_t lane,
                                      TransferState& state) {
  Stopwatch watch{lane == 0 ? launch.transfer_timing : nullptr};
  block.phase([&](std::uint32_t thread) WEFT_INLINE {
    if (thread == 0) state.any_ready = state.any_left = state.failed = 0;
    if (thread < launch.transfers) TransferLane{launch, state, lane, thread}.start(lane);
  });
  std::uint32_t polls = 0;
  do {
    ++polls;
    const std::uint64_t turn = watch.now();
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (thread < launch.transfers) {
        TransferLane{launch, state, lane, thread}.poll(polls % device::polls_between_checks == 0);
      }
    });
    const bool moves = device::uniform(state.any_ready) != 0;
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (moves) move_chunks(launch.transfers, state, thread);
    });
    block.phase([&](std::uint32_t thread) WEFT_INLINE {
      if (thread < launch.transfers && state.bytes[thread] > 0) TransferLane{launch, state, lane, thread}.finish();
      if (thread != 0) return;
      state.go_on = state.any_left != 0 && state.failed == 0 ? 1 : 0;
      if (state.go_on != 0 && !moves) device::back_off(polls);
      state.any_ready = state.any_left = 0;
    });
    if (!moves) watch.has_waited_since(turn);
  } while (device::uniform(state.go_on) != 0);
  block.phase([&](std::uint32_t thread) WEFT_INLINE {
    if (thread == 0) watch.stop();
  });
}

}  // namespace weft::gpu
