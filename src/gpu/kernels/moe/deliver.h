#pragma once

// A block copies tokens to their rows as they arrive. Each wave takes one chunk of one source at a time. A platform's
// header must be included first, and then its conversions.

#include "gpu/kernels/moe/mail.h"
#include "gpu/kernels/norm.h"
#include "gpu/kernels/tiles.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): this is shared memory

/// In the block's shared memory. Every block works it out for itself.
struct MoeDeliveryState {
  std::uint32_t before[plan::moe_max_slots];  ///< [source][group]: the group's rows from earlier sources
  std::uint32_t tokens[moe_max_keys];         ///< of each source
  std::uint32_t totals[moe_max_keys];         ///< of each group's rows
  std::uint32_t firsts[moe_max_keys];         ///< each group's first row
};

// NOLINTEND(modernize-avoid-c-arrays)

class MoeDelivery {
 public:
  WEFT_DEVICE MoeDelivery(const MoeDispatchLaunch& launch, const MoeMail& mail, MoeDeliveryState& state)
      : launch_{launch},
        tables_{launch.call.tables},
        mail_{mail},
        state_{state},
        room_{launch.layout == MoeLayout::batched ? launch.call.row_capacity / launch.groups
                                                  : launch.call.row_capacity} {}

  /// For all threads. A source whose header does not come has no rows, so the counts are always safe to use.
  WEFT_DEVICE void await_counts() const {
    const std::uint32_t dispatch = launch_.id_bytes == 0 ? mail_.open_handle().dispatch : 0;
    WEFT_ROLLED
    for (std::uint32_t source = device::thread(); source < tables_.ranks; source += moe_block_threads) {
      state_.tokens[source] = mail_.await_header(fetch(tables_.servers + source), dispatch);
      device::acquire();
    }
    device::barrier();
    const std::uint32_t groups = launch_.groups;
    WEFT_ROLLED
    for (std::uint32_t i = device::thread(); i < tables_.ranks * groups; i += moe_block_threads) {
      const MoeServer server = fetch(tables_.servers + i / groups);
      const std::uint64_t count = mail_.box(server.in_boxes, server.guest) + tables_.box.counts + 4 * (i % groups);
      state_.before[i] = state_.tokens[i / groups] != 0 ? device::load<std::uint32_t>(pointer_to(count)) : 0;
    }
    device::barrier();
    for_each_group([&](std::uint32_t group) WEFT_INLINE {
      std::uint32_t total = 0;
      WEFT_ROLLED
      for (std::uint32_t i = group; i < tables_.ranks * groups; i += groups) {
        const std::uint32_t count = state_.before[i];
        state_.before[i] = total;
        total += count;
      }
      state_.totals[group] = total;
    });
    device::barrier();
    for_each_group([&](std::uint32_t group) WEFT_INLINE { place_group(group); });
    device::barrier();
  }

  /// For all threads. Chunks are taken in the order in which they are sent.
  WEFT_DEVICE void run() const {
    std::uint32_t most_tokens = 0;
    std::uint32_t most_chunks = 0;
    WEFT_ROLLED
    for (std::uint32_t source = thread_in_wave(); source < tables_.ranks; source += wave_threads) {
      const std::uint32_t tokens = state_.tokens[source];
      most_tokens = TakeLarger{}(most_tokens, tokens);
      most_chunks = TakeLarger{}(most_chunks, chunks_of(tokens, launch_.call.chunk_shift(tokens)));
      if (is_first_wave()) *device::global(mail_.words(launch_.new_handle, tables_.handle.tokens) + source) = tokens;
    }
    most_tokens = combine_threads<wave_threads>(most_tokens, TakeLarger{});
    most_chunks = device::uniform(combine_threads<wave_threads>(most_chunks, TakeLarger{}));
    if (is_first_wave() && thread_in_wave() == 0) {
      auto* handle = device::global(reinterpret_cast<MoeHandle*>(launch_.new_handle));
      handle->owner = tables_.owner;
      handle->dispatch = mail_.call();
      handle->most_tokens = most_tokens;
    }
    // Neighbouring items go to different blocks, so the chunks that come last are spread over all of them.
    const std::uint32_t blocks = launch_.call.receivers;
    WEFT_ROLLED
    for (std::uint32_t item = wave_in_block() * blocks + mail_.block(); item < most_chunks * tables_.ranks;
         item += blocks * moe_block_waves) {
      const std::uint32_t chunk = device::uniform(item / tables_.ranks);
      if (!deliver_chunk(item - chunk * tables_.ranks, chunk)) return;
    }
  }

 private:
  static constexpr std::uint32_t no_row = UINT32_MAX;

  [[nodiscard]] WEFT_DEVICE bool is_first_wave() const { return mail_.block() == 0 && wave_in_block() == 0; }

  template <typename Visit>
  WEFT_DEVICE void for_each_group(const Visit& visit) const {
    WEFT_ROLLED
    for (std::uint32_t group = device::thread(); group < launch_.groups; group += moe_block_threads) visit(group);
  }

  /// The rows that a group has room for.
  [[nodiscard]] WEFT_DEVICE std::uint32_t room_from(std::uint32_t first) const {
    return launch_.layout == MoeLayout::batched ? room_ : left_of(room_, first);
  }

  WEFT_DEVICE void place_group(std::uint32_t group) const {
    std::uint32_t first = 0;
    if (launch_.layout == MoeLayout::batched) {
      first = group * room_;
    } else {
      const std::uint32_t spare = launch_.alignment - 1;
      for (std::uint32_t other = 0; other < group; ++other) first += (state_.totals[other] + spare) & ~spare;
    }
    state_.firsts[group] = first;
    if (mail_.block() != 0) return;
    *device::global(launch_.counts + group) = static_cast<std::int32_t>(lesser(state_.totals[group], room_from(first)));
    if (launch_.offsets != nullptr) *device::global(launch_.offsets + group) = static_cast<std::int32_t>(first);
  }

  /// Returns false if the call has failed.
  [[nodiscard]] WEFT_DEVICE bool deliver_chunk(std::uint32_t source, std::uint32_t chunk) const {
    const std::uint32_t tokens = device::uniform(state_.tokens[source]);
    const std::uint32_t shift = launch_.call.chunk_shift(tokens);
    const MoeServer server = device::constant(tables_.servers + source);
    const std::uint64_t entries = mail_.box(server.in_boxes, server.guest) + tables_.box.entries;
    const std::uint32_t choice = thread_in_wave();
    bool has_come = false;
    WEFT_ROLLED
    for (std::uint32_t token = chunk << shift; token < lesser(tokens, (chunk + 1) << shift); ++token) {
      const std::uint32_t at = (token << tables_.choice_shift) + choice;
      const std::uint64_t from = uniform(mail_.row(tables_.in_rows, server.local_rank, server.guest, token));
      const std::uint32_t entry =
          choice < tables_.top_k ? device::load<std::uint32_t>(pointer_to(entries + 4 * at)) : MoeEntry::none;
      const std::uint32_t group = MoeEntry::key_of(entry) - tables_.local_rank * launch_.groups;
      const bool is_here = entry != MoeEntry::none && group < launch_.groups;
      const std::uint32_t first = state_.firsts[is_here ? group : 0];
      const std::uint32_t position =
          state_.before[is_here ? source * launch_.groups + group : 0] + MoeEntry::position_of(entry);
      const bool fits = position < room_from(first);
      const std::uint32_t row = is_here && fits ? first + position : no_row;

      if (device::any_in_wave(is_here)) {
        if (!has_come) {
          if (device::any_in_wave(!mail_.await_chunk(server, server.guest, chunk))) return false;
          device::acquire();
          has_come = true;
        }
        const std::uint32_t number = number_of(source, token, from);
        if (is_here && !fits)
          mail_.report(plan::MoeFault::Kind::no_row, source, number, static_cast<std::int32_t>(room_));
        deliver_token(from, row);
      }
      if (choice < tables_.top_k)
        *device::global(mail_.words(launch_.new_handle, tables_.handle.rows, source) + at) = row;
    }
    return true;
  }

  /// Only some of a source's tokens cross to another host, so each brings its own number. The handle keeps that too.
  [[nodiscard]] WEFT_DEVICE std::uint32_t number_of(std::uint32_t source, std::uint32_t token,
                                                    std::uint64_t from) const {
    if (tables_.hosts == 1) return token;
    const auto number =
        device::load<std::uint32_t>(pointer_to(from + launch_.code_bytes + 4 * (launch_.trailer_words - 1)));
    put(mail_.words(launch_.new_handle, tables_.handle.numbers) + source * tables_.max_tokens + token, number);
    return number;
  }

  /// Thread j has the row of choice j.
  WEFT_DEVICE void deliver_token(std::uint64_t from, std::uint32_t row) const {
    using Tile = Packs<packs_in_flight>;
    const std::uint32_t rows = device::first_threads_where(row != no_row);
    const auto for_each_row = [&](const auto& store) WEFT_INLINE {
      WEFT_ROLLED
      for (std::uint32_t left = rows; left != 0; left &= left - 1)
        store(device::value_of(device::lowest_bit(left), row));
    };
    const std::uint32_t own = thread_in_wave();
    const std::uint32_t top_k = tables_.top_k;
    const device::Span trailer{from + launch_.code_bytes, 4 * launch_.trailer_words};
    const auto weight = trailer.load<std::uint32_t>(4 * (launch_.scale_words() + own));
    const auto slot = trailer.load<std::uint32_t>(4 * (launch_.scale_words() + top_k + own));
    auto scales = trailer.load<std::uint32_t>(4 * own);

    WEFT_ROLLED
    for (std::uint32_t at = 0; at < launch_.code_bytes; at += Tile::bytes) {
      Tile tile;
      tile.load({from, launch_.code_bytes}, at + own_pack());
      tile.settle();
      for_each_row([&](std::uint64_t to) WEFT_INLINE {
        tile.store({address_of(launch_.rows) + to * launch_.code_bytes, launch_.code_bytes}, at + own_pack());
      });
    }
    WEFT_ROLLED
    for (std::uint32_t first = 0; first < launch_.scale_words(); first += wave_threads) {
      if (first != 0) scales = trailer.load<std::uint32_t>(4 * (first + own));
      for_each_row([&](std::uint32_t to) WEFT_INLINE {
        Row<true>{launch_.row_scales, to, launch_.scale_bytes}.store(4 * (first + own), scales);
      });
    }
    if (launch_.layout == MoeLayout::by_token) {
      for_each_row([&](std::uint32_t to) WEFT_INLINE {
        Row<false>{reinterpret_cast<std::byte*>(launch_.row_weights), to, 4 * top_k}.store(4 * own, weight);
        Row<false>{reinterpret_cast<std::byte*>(launch_.row_slots), to, 4 * top_k}.store(4 * own, slot);
      });
    } else if (row != no_row && launch_.row_weights != nullptr) {
      *device::global(launch_.row_weights + row) = numeric::float_of(weight);
    }
  }

  const MoeDispatchLaunch& launch_;
  const MoeTables& tables_;
  const MoeMail& mail_;
  MoeDeliveryState& state_;
  std::uint32_t room_;  ///< for all groups' rows, or for each one's if they are batched
};

}  // namespace weft::gpu
