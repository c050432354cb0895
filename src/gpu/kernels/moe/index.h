#pragma once

// A block numbers one source's choices by their keys, in order, while other blocks send the tokens. The receivers work
// out each choice's row from those numbers and all sources' counts. A platform's header must be included first.

#include "gpu/kernels/moe/source.h"
#include "gpu/kernels/tiles.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are shared memory and registers

/// In the block's shared memory. Each of the first waves has a segment of the choices.
struct MoeIndexState {
  static constexpr std::uint32_t segments = 8;

  std::uint32_t counts[segments][moe_max_keys];  ///< first within each segment, and then of those before it
  std::uint32_t totals[moe_max_keys];
};

class MoeIndexer {
 public:
  WEFT_DEVICE MoeIndexer(const MoeDispatchLaunch& launch, const MoeMail& mail, MoeIndexState& state,
                         std::uint32_t guest)
      : launch_{launch},
        tables_{launch.call.tables},
        mail_{mail},
        state_{state},
        guest_{guest},
        source_{launch, mail, guest},
        keys_{crosses_hosts() ? tables_.hosts : tables_.local_ranks * launch.groups},
        scratch_{tables_.scratch + std::uint64_t{guest} * tables_.choice_room} {
    const std::uint32_t choices = source_.count() << tables_.choice_shift;
    constexpr std::uint32_t step = MoeIndexState::segments * wave_threads;
    const std::uint32_t segment = (choices + step - 1) / step * wave_threads;
    first_ = wave_in_block() * segment;
    end_ = lesser(first_ + segment, (choices + 3) / 4 * 4);
  }

  /// For all threads.
  WEFT_DEVICE void run(MoeCrew& crew) {
    if (wave_in_block() < MoeIndexState::segments) number_segment();
    crew.note_mistake_if(!source_.is_sound());
    device::barrier();
    add_up_segments();
    device::barrier();
    // A load would wait for earlier stores, and those queue behind the tokens. So all stores go at once.
    send_entries();
    send_counts();
    const std::uint32_t dispatch = launch_.id_bytes == 0 ? mail_.open_handle().dispatch : 0;
    if (crosses_hosts()) size_envelopes(dispatch);
    device::finish_accesses();
    device::barrier();
    if (wave_in_block() != 0 || crosses_hosts() || crew.has_erred()) return;
    if (must_release(launch_.call.context, true)) device::release();
    mail_.send_headers(guest_, source_.count(), dispatch);
  }

 private:
  [[nodiscard]] WEFT_DEVICE bool crosses_hosts() const { return launch_.call.crosses_hosts != 0; }

  /// A bit for each of the wave's threads that takes part and has this one's key.
  [[nodiscard]] WEFT_DEVICE std::uint64_t threads_with(std::uint32_t key, bool takes_part) const {
    std::uint64_t same = device::threads_where(takes_part);
    WEFT_ROLLED
    for (std::uint32_t bit = 1; bit < keys_; bit *= 2) {
      const std::uint64_t set = device::threads_where((key & bit) != 0);
      same &= (key & bit) != 0 ? set : ~set;
    }
    return same;
  }

  WEFT_DEVICE void number_segment() {
    const std::uint32_t own = thread_in_wave();
    const std::uint32_t shift = tables_.choice_shift;
    const std::uint32_t choice = own & ((1U << shift) - 1);
    const std::uint64_t lower = (std::uint64_t{1} << own) - 1;
    const bool is_by_token = crosses_hosts() || launch_.layout == MoeLayout::by_token;
    std::uint32_t* counts = state_.counts[wave_in_block()];
    for (std::uint32_t key = own; key < keys_; key += wave_threads) counts[key] = 0;

    std::int32_t next_id = source_.load_id((first_ + own) >> shift, choice);
    WEFT_ROLLED
    for (std::uint32_t at = first_ + own; at - own < end_; at += wave_threads) {
      const std::int32_t id = next_id;
      next_id = source_.load_id((at + wave_threads) >> shift, choice);
      const MoePlace place = source_.place_of(id, at >> shift);
      bool counts_here = crosses_hosts() ? place.host != MoePlace::nowhere : place.host == tables_.host;
      const std::uint32_t key = !counts_here      ? 0
                                : crosses_hosts() ? place.host
                                : is_by_token     ? place.local_rank
                                                  : place.local_rank * launch_.groups + place.local_slot;
      std::uint64_t same = threads_with(key, counts_here);
      if (is_by_token) {
        counts_here = counts_here && (same & lower) >> (own - choice) == 0;
        same &= device::threads_where(counts_here);
      }
      device::sync_wave();
      const std::uint32_t before = counts[key];
      device::sync_wave();
      if (counts_here) counts[key] = before + device::count_bits(same);
      if (at >= end_) continue;
      *device::global(scratch_ + at) =
          counts_here ? key << MoeEntry::key_shift | (before + device::count_bits(same & lower)) : MoeEntry::none;
      if (crosses_hosts()) continue;
      *device::global(mail_.words(launch_.new_handle, tables_.handle.slots, guest_) + at) = slot_id_of(place);
    }
  }

  WEFT_DEVICE void add_up_segments() const {
    WEFT_ROLLED
    for (std::uint32_t key = device::thread(); key < keys_; key += moe_block_threads) {
      std::uint32_t total = 0;
      WEFT_UNROLL
      for (auto& counts : state_.counts) {
        const std::uint32_t count = counts[key];
        counts[key] = total;
        total += count;
      }
      state_.totals[key] = total;
    }
  }

  WEFT_DEVICE void send_counts() const {
    if (crosses_hosts()) {
      WEFT_ROLLED
      for (std::uint32_t host = device::thread(); host < keys_; host += moe_block_threads) {
        const std::uint32_t total = state_.totals[host];
        put(&mail_.envelope(host)->tokens, std::uint64_t{total});
        put(&mail_.envelope(host)->size, {std::uint64_t{total} * launch_.call.message_stride});
        put(mail_.words(launch_.new_handle, tables_.handle.crossed_tokens) + host, total);
      }
      return;
    }
    WEFT_ROLLED
    for (std::uint32_t to = wave_in_block(); to < tables_.local_ranks; to += moe_block_waves) {
      WEFT_ROLLED
      for (std::uint32_t group = thread_in_wave(); group < launch_.groups; group += wave_threads) {
        device::store(pointer_to(box_for(to) + tables_.box.counts + 4 * group),
                      state_.totals[to * launch_.groups + group]);
      }
    }
  }

  /// For a whole wave.
  [[nodiscard]] WEFT_DEVICE std::uint64_t box_for(std::uint32_t local_rank) const {
    return mail_.box(device::constant(&tables_.neighbours[local_rank].out_boxes), guest_);
  }

  WEFT_DEVICE void size_envelopes(std::uint32_t dispatch) const {
    WEFT_ROLLED
    for (std::uint32_t message = device::thread(); message < mail_.messages(); message += moe_block_threads) {
      put(&mail_.envelope(message)->own_size, {MoeEnvelope::sent_bytes, dispatch});
    }
  }

  WEFT_DEVICE void send_entries() const {
    WEFT_ROLLED
    for (std::uint32_t at = first_ + 4 * thread_in_wave(); at < end_; at += 4 * wave_threads) {
      auto pack = device::load<device::Pack>(reinterpret_cast<const std::byte*>(scratch_ + at));
      std::uint32_t entries[4];
      __builtin_memcpy(entries, &pack, sizeof pack);
      WEFT_UNROLL
      for (std::uint32_t& entry : entries) {
        const std::uint32_t before = state_.counts[wave_in_block()][MoeEntry::key_of(entry)];
        entry += entry == MoeEntry::none ? 0 : before;
      }
      __builtin_memcpy(&pack, entries, sizeof pack);
      if (crosses_hosts()) {
        device::store(reinterpret_cast<std::byte*>(mail_.words(launch_.new_handle, tables_.handle.crossings) + at),
                      pack);
        continue;
      }
      WEFT_ROLLED
      for (std::uint32_t to = 0; to < tables_.local_ranks; ++to) {
        device::store(pointer_to(box_for(to) + tables_.box.entries + 4 * at), pack);
      }
    }
  }

  const MoeDispatchLaunch& launch_;
  const MoeTables& tables_;
  const MoeMail& mail_;
  MoeIndexState& state_;
  std::uint32_t guest_;
  MoeSource source_;
  std::uint32_t keys_;
  std::uint32_t* scratch_;
  std::uint32_t first_ = 0;  ///< of the wave's choices
  std::uint32_t end_ = 0;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
