#pragma once

// A block sends chunks of one source's tokens, each token once to each rank or host that needs it. A token's place
// there is its own number, so no block waits for a count. A platform's header must be included first, and then its
// conversions.

#include "gpu/kernels/moe/quantize.h"
#include "gpu/kernels/moe/source.h"
#include "gpu/kernels/tiles.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are shared memory and registers

/// In the block's shared memory: where each wave gathers the scales of its tile. They fill one of a link's packets.
struct MoeSendState {
  static constexpr std::uint32_t sweeps = 4;  ///< of a tile
  static constexpr std::uint32_t scale_words = sweeps * sweep_bytes / 2 / numeric::float8_block;

  std::uint32_t scales[moe_block_waves][scale_words];
};

class MoeSender {
 public:
  WEFT_DEVICE MoeSender(const MoeDispatchLaunch& launch, const MoeMail& mail, MoeSendState& state, std::uint32_t guest)
      : launch_{launch},
        tables_{launch.call.tables},
        mail_{mail},
        state_{state},
        guest_{guest},
        source_{launch, mail, guest},
        format_{guest == 0 ? launch.quantization : Quantization::none},
        input_bytes_{format_ != Quantization::none ? tables_.row_bytes : launch.code_bytes} {}

  /// For all threads. Sends chunk `first` and every `step`th after it, and returns how far that has passed the end.
  WEFT_DEVICE std::uint32_t run(MoeCrew& crew, std::uint32_t first, std::uint32_t step) {
    const std::uint32_t shift = launch_.call.chunk_shift(source_.count());
    const std::uint32_t chunks = chunks_of(source_.count(), shift);
    const std::uint32_t own_chunks = share_of(chunks, first, step);
    const std::uint32_t tiles = (input_bytes_ + Tile::bytes - 1) / Tile::bytes;
    crew.run(
        launch_.call.context, own_chunks, tiles << shift,
        [&](std::uint32_t chunk, std::uint32_t tile) WEFT_INLINE {
          std::uint32_t token = (first + chunk * step) << shift;
          for (; tile >= tiles; tile -= tiles) ++token;
          if (token < source_.count()) send_tile(crew, token, tile, tile + 1 == tiles);
        },
        [&](std::uint32_t chunk) WEFT_INLINE {
          if (launch_.call.crosses_hosts == 0) mail_.send_flags(guest_, first + chunk * step);
        });
    return first + own_chunks * step - chunks;
  }

 private:
  using Tile = Packs<MoeSendState::sweeps>;

  /// Thread j has what belongs to a token's choice j.
  struct Destinations {
    std::uint32_t token;
    std::uint32_t threads;  ///< a bit for each that has an address
    std::uint64_t address;
    std::uint32_t slot;
  };

  /// The last tile takes what is left of the trailer. Loads come first, since a wait for one also waits for earlier
  /// stores.
  WEFT_DEVICE void send_tile(const MoeCrew& crew, std::uint32_t token, std::uint32_t tile, bool is_last) {
    const bool quantizes = format_ != Quantization::none;
    const std::uint32_t first_word = quantizes ? tile * MoeSendState::scale_words : 0;
    const std::uint32_t end_word = is_last     ? launch_.trailer_words
                                   : quantizes ? first_word + MoeSendState::scale_words
                                               : 0;
    const std::uint32_t at = tile * Tile::bytes + own_pack();
    const std::int32_t id = source_.load_id(token, thread_in_wave());
    Tile loaded;
    loaded.load({input_of(token), input_bytes_}, at);
    const Destinations to = destinations_of(token, id);
    std::uint32_t word = load_trailer_word(to, first_word + thread_in_wave(), end_word);
    loaded.settle();
    // Those that quantise have most of their work still to do. Few tokens end sooner if they go strictly in order.
    crew.await_turn(quantizes ? 4 : source_.count() > moe_few_tokens ? 2 : 1);

    if (quantizes) {
      std::uint32_t* scales = state_.scales[wave_in_block()];
      send_quantized(loaded, tile * Tile::bytes, to, scales);
      device::sync_wave();
      if (first_word + thread_in_wave() < lesser(end_word, launch_.scale_words())) word = scales[thread_in_wave()];
    } else {
      for_each(to, [&](std::uint64_t row) WEFT_INLINE { loaded.store({row, input_bytes_}, at); });
    }
    WEFT_ROLLED
    for (std::uint32_t first = first_word; first < end_word; first += wave_threads) {
      if (first != first_word) word = load_trailer_word(to, first + thread_in_wave(), end_word);
      for_each(to, [&](std::uint64_t row) WEFT_INLINE {
        device::Span{row + launch_.code_bytes, 4 * end_word}.store(4 * (first + thread_in_wave()), word);
      });
    }
  }

  [[nodiscard]] WEFT_DEVICE std::uint64_t input_of(std::uint32_t token) const {
    return guest_ != 0 ? mail_.guests_message(guest_, token)
                       : address_of(launch_.input) + std::uint64_t{token} * input_bytes_;
  }

  [[nodiscard]] WEFT_DEVICE Destinations destinations_of(std::uint32_t token, std::int32_t id) {
    const std::uint32_t choice = thread_in_wave();
    const MoePlace place = source_.place_of(id, token);
    Destinations to{.token = token, .slot = slot_id_of(place)};
    if (launch_.call.crosses_hosts != 0) {
      const std::uint32_t* entries = mail_.words(launch_.new_handle, tables_.handle.crossings);
      const bool crosses = place.host != MoePlace::nowhere && place.host != tables_.host;
      const std::uint32_t entry = crosses ? fetch(entries + (token << tables_.choice_shift) + choice) : MoeEntry::none;
      to.address = mail_.message(place.host, lesser(MoeEntry::position_of(entry), tables_.max_tokens - 1));
      to.threads = device::first_threads_where(entry != MoeEntry::none);
    } else {
      to.address = mail_.row(tables_.out_rows, place.host == tables_.host ? place.local_rank : 0, guest_, token);
      to.threads = first_of_each(device::first_threads_where(place.host == tables_.host), place.local_rank);
    }
    return to;
  }

  template <typename Store>
  WEFT_DEVICE static void for_each(const Destinations& to, const Store& store) {
    WEFT_ROLLED
    for (std::uint32_t left = to.threads; left != 0; left &= left - 1)
      store(value_of(device::lowest_bit(left), to.address));
  }

  WEFT_DEVICE void send_quantized(Tile& tile, std::uint32_t first_byte, const Destinations& to,
                                  std::uint32_t* scales) const {
    constexpr std::uint32_t sweeps = MoeSendState::sweeps;
    std::uint64_t codes[sweeps]{};
    WEFT_ROLLED
    for (std::uint32_t at = 0; at < Tile::bytes; at += sweep_bytes) {
      const device::Pack pack = take_first(tile.packs);
      take_first(codes);
      if (first_byte + at >= input_bytes_) continue;
      codes[sweeps - 1] = quantize_pack(pack, tables_.type, format_, scales, (at + own_pack()) / 2);
    }
    const std::uint32_t first = (first_byte + own_pack()) / 2;
    const std::uint32_t bytes = launch_.code_bytes;
    const auto store = [&]<typename Run>(Run) WEFT_INLINE {
      for_each(to, [&](std::uint64_t row) WEFT_INLINE {
        WEFT_UNROLL
        for (std::uint32_t i = 0; i < sweeps; ++i) {
          device::Span{row, bytes}.store((first / 8 + i * wave_threads) * sizeof(Run), static_cast<Run>(codes[i]));
        }
      });
    };
    format_ == Quantization::mxfp4 ? store(std::uint32_t{}) : store(std::uint64_t{});
  }

  /// For a whole wave. It gives nothing for the scales that the wave is to work out, or from word `end` on.
  [[nodiscard]] WEFT_DEVICE std::uint32_t load_trailer_word(const Destinations& to, std::uint32_t word,
                                                            std::uint32_t end) const {
    if (guest_ != 0)
      return device::Span{input_of(to.token) + launch_.code_bytes, 4 * end}.load<std::uint32_t>(4 * word);
    const std::uint32_t top_k = tables_.top_k;
    const std::uint32_t choice = word - launch_.scale_words();
    const std::uint32_t slot = device::shuffle(to.slot, (choice - top_k) % wave_threads);
    if (word >= end) return 0;
    if (word < launch_.scale_words()) {
      return Row<true>{launch_.input_scales, to.token, launch_.scale_bytes}.load<std::uint32_t>(4 * word);
    }
    if (choice >= top_k) return choice < 2 * top_k ? slot : to.token;
    if (launch_.weights == nullptr) return numeric::bits_of(1.0F);
    return fetch(reinterpret_cast<const std::uint32_t*>(launch_.weights) + to.token * top_k + choice);
  }

  const MoeDispatchLaunch& launch_;
  const MoeTables& tables_;
  const MoeMail& mail_;
  MoeSendState& state_;
  std::uint32_t guest_;
  MoeSource source_;
  Quantization format_;  ///< to apply
  std::uint32_t input_bytes_;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
