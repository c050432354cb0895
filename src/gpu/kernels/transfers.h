#pragma once

// Runs one channel of a launch's sends, receives and copies. A platform's header must be included first.
//
// Chunk c of a transfer belongs to channel c modulo the number of channels, so both ends agree without knowing each
// other's launches. A block never waits for one peer: in each turn it looks at all its transfers, and moves those that
// are ready.

#include "gpu/kernels/signals.h"
#include "gpu/kernels/tiles.h"

namespace weft::gpu {

/// In the block's shared memory. Thread t alone looks after transfer t.
struct TransferState {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  std::uint64_t offset[max_transfers];  ///< of the channel's next chunk
  std::uint64_t from[max_transfers];    ///< where that chunk is and goes, if it is ready
  std::uint64_t to[max_transfers];
  std::uint32_t bytes[max_transfers];  ///< of that chunk, or 0
  // NOLINTEND(modernize-avoid-c-arrays)
  /// The latest turn in which that was so, which spares clearing them.
  std::uint32_t any_ready;
  std::uint32_t any_left;
  std::uint32_t failed;
};
static_assert(max_transfers <= block_threads);

/// One thread's transfer. A thread past the last has one of no bytes.
class TransferChannel {
 public:
  WEFT_DEVICE TransferChannel(const GroupLaunch& launch, TransferState& state, std::uint32_t channel)
      : launch_{launch}, state_{state}, index_{device::thread()} {
    if (index_ >= launch.transfers) return;
    transfer_ = launch.transfer(index_);
    if (transfer_.is_sized_on_gpu) {
      const auto size = __builtin_bit_cast(SizeOnGpu, device::load<std::uint64_t>(transfer_.data - 8));
      // What a failed kernel has left must go no further.
      const bool is_stopped = device::load_relaxed(&launch.context.status->stop) != 0;
      transfer_.bytes = is_stopped ? 0 : lesser<std::uint64_t>(transfer_.bytes, size.bytes);
      transfer_.signature ^= size.dispatch;
    }
    if (transfer_.kind != Transfer::Kind::copy) {
      link_ = static_cast<Link*>(transfer_.other) + channel;
      fifos_ = device::constant(&link_->fifos);
    }
    state_.offset[index_] = offset_ = std::uint64_t{channel} * fifos_.slot_bytes;
  }

  /// Looks once, and returns whether a chunk is ready. Now and then, it also looks whether there is any point in
  /// waiting.
  [[nodiscard]] WEFT_DEVICE bool poll(std::uint32_t turn) {
    if (index_ < launch_.transfers) state_.bytes[index_] = 0;
    if (offset_ >= transfer_.bytes) return false;
    state_.any_left = turn;
    // This channel may have had no chunk of the one just before, so that one's being done proves nothing about the
    // others.
    for (std::uint32_t earlier = transfer_.after; earlier != no_transfer; earlier = launch_.transfer(earlier).after) {
      if (state_.offset[earlier] < launch_.transfer(earlier).bytes) return false;
    }
    const std::uint64_t own = address_of(transfer_.data) + offset_;
    std::uint64_t other = address_of(transfer_.other) + offset_;
    if (link_ != nullptr && !find_slot(turn, other)) return false;
    bytes_ = static_cast<std::uint32_t>(lesser<std::uint64_t>(transfer_.bytes - offset_, fifos_.slot_bytes));
    state_.bytes[index_] = transfer_.is_in_place ? 0 : bytes_;
    state_.from[index_] = sends() ? own : other;
    state_.to[index_] = sends() ? other : own;
    state_.any_ready = turn;
    since_ = 0;
    return true;
  }

  /// Counts the chunk that is being moved, while no thread polls.
  WEFT_DEVICE void advance() {
    const Context& context = launch_.context;
    // In place, the first channel counts the bytes of all.
    const std::uint64_t moved = !transfer_.is_in_place ? bytes_ : offset_ == 0 ? transfer_.bytes : 0;
    offset_ += transfer_.is_in_place
                   ? transfer_.bytes
                   : std::uint64_t{context.first_ll_channel - context.first_transfer_channel} * fifos_.slot_bytes;
    state_.offset[index_] = offset_;
    if (link_ == nullptr) return;
    *device::global(own_count()) = message_ + 1;
    if (sends()) *device::global(&link_->counters.bytes_sent) += moved;
  }

  /// Hands over the chunk that was moved, or its slot.
  WEFT_DEVICE void hand_over() const {
    if (link_ == nullptr) return;
    if (sends() && launch_.context.has_proxy) device::store_relaxed(&fifos_.outbox->bytes[slots_.of(message_)], bytes_);
    if (sends() || must_release(launch_.context, false)) device::release();
    if (!sends()) return device::store_relaxed(&fifos_.outbox->released, message_ + 1);
    device::store_relaxed(&fifos_.outbox->flags[slots_.of(message_)], flag_of(transfer_.signature, message_));
  }

 private:
  const Slots slots_{short_fifo_slots};

  [[nodiscard]] WEFT_DEVICE bool sends() const { return transfer_.kind == Transfer::Kind::send; }
  [[nodiscard]] WEFT_DEVICE std::uint32_t* own_count() const {
    return sends() ? &link_->counters.posted : &link_->counters.released;
  }

  /// Until the proxy knows of the transfer, a peer on another host has no slot.
  WEFT_DEVICE void ring_bell() const {
    TransferBell* bell = device::constant(&link_->bells) + transfer_.bell;
    if (transfer_.is_in_place) device::release();  // the NIC does not see this GPU's cache
    device::store_relaxed(&bell->data, address_of(transfer_.data));
    device::store_relaxed(&bell->bytes, transfer_.bytes);
    device::store_relaxed(&bell->what, std::uint64_t{transfer_.signature} << 32 |
                                           static_cast<std::uint32_t>(fifos_.rank) << TransferBell::peer_shift |
                                           (sends() ? TransferBell::sends : TransferBell::receives) |
                                           (transfer_.is_in_place ? TransferBell::in_place : 0));
  }

  [[nodiscard]] WEFT_DEVICE bool find_slot(std::uint32_t turn, std::uint64_t& slot) {
    HostStatus* status = launch_.context.status;
    if (fifos_.is_proxied && !has_rung_) ring_bell();
    has_rung_ = true;
    message_ = *device::global(own_count());
    const std::uint32_t credit = device::load_relaxed(&fifos_.inbox->released);
    const std::uint64_t flag = device::load_relaxed(&fifos_.inbox->flags[slots_.of(message_)]);
    if (!(sends() ? slots_.have_room(message_, credit) : announces(flag, message_))) {
      // A peer may have sent its last flag just before it left, so one more poll follows the news of that.
      if (gone_) report_fault(status, fifos_, Fault::departure);
      const bool checks = (turn / 2 + 1) % polls_between_checks == 0;
      if (gone_ || (checks && !may_wait(status, fifos_, since_))) state_.failed = turn;
      if (checks) gone_ = device::load_relaxed(fifos_.gone) != 0;
      return false;
    }
    gone_ = false;
    if (must_acquire(launch_.context, !sends())) device::acquire();
    if (fifos_.is_proxied && bytes_ == 0) {
      lent_offset_ =
          sends() ? device::load_relaxed(&fifos_.inbox->out_offset) : device::load_relaxed(&fifos_.inbox->in_offset);
    }
    slot = slots_.address(sends() ? fifos_.out : fifos_.in, fifos_, message_) + lent_offset_;
    if (sends() || flag == flag_of(transfer_.signature, message_)) return true;
    state_.failed = turn;
    const bool is_same_call = transfer_.is_sized_on_gpu && flag >> 48 == transfer_.signature >> 16;
    return report_fault(status, fifos_, is_same_call ? Fault::other_handle : Fault::mismatch);
  }

  const GroupLaunch& launch_;
  TransferState& state_;
  std::uint32_t index_;
  Transfer transfer_{};
  Link* link_ = nullptr;
  FifoPair fifos_{.slot_bytes = copy_chunk_bytes};
  std::uint64_t offset_ = 0;
  std::uint64_t lent_offset_ = 0;
  std::uint32_t bytes_ = 0;  ///< of the latest chunk
  std::uint32_t message_ = 0;
  std::uint32_t since_ = 0;  ///< as `may_wait` keeps it
  bool gone_ = false;
  bool has_rung_ = false;
};

/// Waves start at different chunks, and so at different links.
WEFT_DEVICE inline void move_chunks(std::uint32_t count, const TransferState& state) {
  using Tile = Packs<packs_in_flight>;
  const std::uint32_t wave = wave_in_block();
  std::uint32_t index = device::uniform(wave % count);
  WEFT_ROLLED
  for (std::uint32_t done = 0; done < count; ++done, index = index + 1 == count ? 0 : index + 1) {
    const Share share{(wave + index) % block_waves, block_waves, device::uniform(state.bytes[index])};
    share.for_each_tile(Tile::bytes, [&](std::uint32_t at, std::uint32_t bytes) WEFT_INLINE {
      const std::uint64_t from = uniform(state.from[index]) + at;
      const std::uint64_t to = uniform(state.to[index]) + at;
      const std::uint32_t whole = whole_packs_of(bytes);
      Tile tile;
      const std::uint32_t own = own_pack();
      tile.load({from, whole}, own);
      tile.store({to, whole}, own);
      const std::uint32_t last = whole + thread_in_wave();
      if (last < bytes) device::store(pointer_to(to + last), device::load<std::uint8_t>(pointer_to(from + last)));
    });
  }
}

WEFT_DEVICE inline void run_transfers(const GroupLaunch& launch, std::uint32_t channel, TransferState& state) {
  Stopwatch watch{channel == 0 ? launch.transfer_timing : nullptr};
  TransferChannel own{launch, state, channel};
  if (device::thread() == 0) state.any_ready = state.any_left = state.failed = 0;
  device::barrier();
  // Turns are odd, so that none is 0 when they come round.
  WEFT_ROLLED
  for (std::uint32_t turn = 1;; turn += 2) {
    const std::uint64_t start = watch.now();
    const bool is_ready = own.poll(turn);
    device::barrier();
    if (device::uniform(state.any_left) != turn || device::uniform(state.failed) == turn) break;
    const bool moves = device::uniform(state.any_ready) == turn;
    if (is_ready) own.advance();
    moves ? move_chunks(launch.transfers, state) : device::back_off(turn / 2);
    device::finish_accesses();
    device::barrier();
    if (is_ready) own.hand_over();
    if (!moves) watch.has_waited_since(start);
  }
  if (device::thread() == 0) watch.stop();
}

}  // namespace weft::gpu
