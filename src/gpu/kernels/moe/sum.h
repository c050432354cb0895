#pragma once

// A wave's weighted sum of a token's rows, as numeric/moe.h defines it. A platform's header must be included first.

#include "gpu/kernels/tiles.h"
#include "numeric/mx.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers

/// Thread j has what belongs to a token's choice j.
struct MoeTerms {
  std::uint32_t threads;  ///< a bit for each that has a row to add
  std::uint64_t address;
  float weight;
};

/// Works on tiles of so many `sweeps`, and loads those of `at_once` rows together.
template <std::uint32_t sweeps, std::uint32_t at_once, bool is_weighted>
struct RowSum {
  using Tile = Packs<sweeps>;

  WEFT_DEVICE static std::uint32_t tiles_of(std::uint32_t bytes) { return (bytes + Tile::bytes - 1) / Tile::bytes; }

  /// Writes tile `part` of the sum, and every `parts`th after it.
  WEFT_DEVICE static void store(const MoeTerms& terms, DataType type, std::uint64_t to, std::uint32_t bytes,
                                std::uint32_t part, std::uint32_t parts) {
    numeric::with_compressible(type, [&]<typename Format>(Format) WEFT_INLINE {
      WEFT_ROLLED
      for (std::uint32_t at = part * Tile::bytes; at < bytes; at += parts * Tile::bytes) {
        add_up<Format>(terms, bytes, at + own_pack()).store({to, bytes}, at + own_pack());
      }
    });
  }

 private:
  template <typename Format>
  WEFT_DEVICE static Tile add_up(const MoeTerms& terms, std::uint32_t bytes, std::uint32_t at) {
    constexpr std::uint32_t count = sweeps * pack_bytes / sizeof(typename Format::Bits);
    float sums[count]{};
    WEFT_ROLLED
    for (std::uint32_t left = terms.threads; left != 0;) {
      Tile tiles[at_once];
      std::uint32_t loading = left;
      WEFT_UNROLL
      for (Tile& tile : tiles) {
        const std::uint32_t thread = device::lowest_bit(loading | 1U << 31);
        tile.load({value_of(thread, terms.address), loading != 0 ? bytes : 0}, at);
        loading &= loading - 1;
      }
      WEFT_UNROLL
      for (const Tile& tile : tiles) {
        tile.settle();
        if (left == 0) continue;
        float values[count];
        decode_all<Format>(tile.packs, values);
        if constexpr (is_weighted) {
          const float weight =
              numeric::float_of(device::value_of(device::lowest_bit(left), numeric::bits_of(terms.weight)));
          WEFT_UNROLL
          for (float& value : values) value *= weight;
        }
        fold<ReduceOp::sum>(sums, values);
        left &= left - 1;
      }
    }
    Tile result;
    encode_all<Format>(sums, result.packs);
    return result;
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
