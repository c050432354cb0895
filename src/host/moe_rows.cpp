// Highway compiles this file once for each instruction set, and picks one when the program runs.

#include "host/moe_rows.h"

#include <bit>
#include <cstring>
#include <utility>

#include "numeric/moe.h"

#define HWY_DISABLED_TARGETS HWY_SSSE3
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/moe_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "host/simd_formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::host::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<std::int32_t> word_lanes;
constexpr std::size_t line_bytes = 64;
/// The processor's own prefetcher starts afresh in each page, and a row has only a few.
constexpr std::size_t ahead_bytes = 2048;

/// The place may be beyond the row, and need not exist.
HWY_INLINE void prefetch(const std::byte* row, std::size_t at) {
  __builtin_prefetch(std::bit_cast<const void*>(reinterpret_cast<std::uintptr_t>(row) + at), 0, 2);
}

/// The bytes before `address` reaches the alignment that streaming stores need.
std::size_t bytes_to_line(const std::byte* address) { return -reinterpret_cast<std::uintptr_t>(address) % line_bytes; }

/// As fp32's bits. Magnitudes of 16 bits are ordered like their bits, so they need no decoding to be compared.
template <typename Format>
HWY_INLINE std::uint32_t largest_magnitude(const std::byte* block, std::size_t elements) {
  constexpr hn::CappedTag<std::int16_t, numeric::mx_block> lanes;
  auto largest = hn::Zero(lanes);
  for (std::size_t i = 0; i < elements; i += hn::Lanes(lanes)) {
    largest = hn::Max(largest, hn::And(load_vector(lanes, block + 2 * i), hn::Set(lanes, 0x7fff)));
  }
  return numeric::bits_of(Format::decode(hn::GetLane(hn::MaxOfLanes(lanes, largest))));
}

/// The first or the second element of each word.
template <typename Format>
HWY_INLINE Floats half_of_pairs(const std::byte* at, int part) {
  if constexpr (std::is_same_v<Format, numeric::BFloat16>) {
    return VectorFormat<Format>::unpack(at, part);
  } else {
    const Words pairs = load_vector(word_lanes, at);
    return Codes<Format>::decode(hn::And(part == 0 ? pairs : hn::ShiftRight<16>(pairs), words(0xffff)));
  }
}

/// `factor` is the scale's inverse for MX, and the scale itself for FP8.
template <typename Format, typename Element, bool is_mx>
HWY_INLINE Words codes_of(const std::byte* at, int part, Floats factor, Floats limit) {
  const Floats values = half_of_pairs<Format>(at, part);
  const Floats scaled = is_mx ? hn::Mul(values, factor) : hn::Div(values, factor);
  return Codes<Element>::template encode<true>(
      hn::Max(hn::IfThenElse(hn::Lt(scaled, limit), scaled, limit), hn::Neg(limit)));
}

/// The scales come in a pass of their own, so that no block's codes wait for a chain of scalar work.
template <typename Format, typename Element, Quantization format>
HWY_NOINLINE void quantize(const std::byte* row, std::size_t hidden, std::byte* codes, std::byte* scales) {
  constexpr bool is_mx = numeric::is_mx(format);
  constexpr std::size_t block = is_mx ? numeric::mx_block : numeric::float8_block;
  constexpr hn::RebindToUnsigned<decltype(word_lanes)> unsigned_lanes;
  constexpr hn::Rebind<hwy::UnsignedFromSize<Element::width / 4>, decltype(word_lanes)> pair_lanes;

  for (std::size_t number = 0; number < hidden / block; ++number) {
    const std::uint32_t largest = largest_magnitude<Format>(row + 2 * number * block, block);
    if constexpr (is_mx) {
      scales[number] = std::byte{numeric::mx_block_scale(largest, format)};
    } else {
      const float scale = numeric::float8_block_scale(largest, format);
      std::memcpy(scales + number * sizeof scale, &scale, sizeof scale);
    }
  }
  const Floats limit = floats(numeric::code_limit(format));
  for (std::size_t number = 0; number < hidden / block; ++number) {
    float factor = 0;
    if constexpr (is_mx) {
      factor = numeric::mx_inverse(static_cast<std::uint8_t>(scales[number]));
    } else {
      std::memcpy(&factor, scales + number * sizeof factor, sizeof factor);
    }
    for (std::size_t i = number * block; i < (number + 1) * block; i += 2 * hn::Lanes(word_lanes)) {
      prefetch(row, 2 * (hidden + i));  // the next token arrives during this one's arithmetic
      const Words first = codes_of<Format, Element, is_mx>(row + 2 * i, 0, floats(factor), limit);
      const Words second = codes_of<Format, Element, is_mx>(row + 2 * i, 1, floats(factor), limit);
      const auto pairs = hn::BitCast(unsigned_lanes, hn::Or(first, hn::ShiftLeft<Element::width>(second)));
      store_vector(pair_lanes, hn::TruncateTo(pair_lanes, pairs), codes + i * Element::width / 8, false);
    }
  }
}

template <typename Format>
void sum_one_by_one(std::span<const WeightedRow> rows, std::span<std::byte> result) {
  typename Format::Bits bits{};
  for (std::size_t at = 0; at < result.size(); at += sizeof bits) {
    float sum = 0;
    for (const WeightedRow& row : rows) {
      std::memcpy(&bits, row.data + at, sizeof bits);
      sum += Format::decode(bits) * row.weight;
    }
    bits = Format::encode(sum);
    std::memcpy(&result[at], &bits, sizeof bits);
  }
}

template <typename Format>
HWY_INLINE void sum_vector(std::span<const WeightedRow> rows, std::span<const WeightedRow> next, std::byte* result,
                           std::size_t at, bool stream) {
  using Lanes = VectorFormat<Format>;
  for (const WeightedRow& row : next) prefetch(row.data, at);
  Floats first = floats(0);
  Floats second = floats(0);
  for (const WeightedRow& row : rows) {
    prefetch(row.data, at + ahead_bytes);
    const Floats weight = floats(row.weight);
    first = hn::Add(first, hn::Mul(Lanes::unpack(row.data + at, 0), weight));
    if constexpr (Lanes::parts == 2) second = hn::Add(second, hn::Mul(Lanes::unpack(row.data + at, 1), weight));
  }
  const auto packed = Lanes::pack(Lanes::empty(), first, 0);
  Lanes::store(Lanes::parts == 2 ? Lanes::pack(packed, second, 1) : packed, result + at, stream);
}

/// The vectors at both ends may overlap those between them.
template <typename Format>
HWY_NOINLINE void sum(std::span<const WeightedRow> rows, std::span<std::byte> result, bool streaming,
                      std::span<const WeightedRow> next) {
  const std::size_t step = VectorFormat<Format>::bytes();
  if (result.size() < line_bytes + step) return sum_one_by_one<Format>(rows, result);
  const std::size_t head = bytes_to_line(result.data());
  std::size_t at = 0;
  if (streaming && head % sizeof(typename Format::Bits) == 0) {
    for (; at < head; at += step) sum_vector<Format>(rows, next, result.data(), at, false);
    for (at = head; at + step <= result.size(); at += step) sum_vector<Format>(rows, next, result.data(), at, true);
  }
  for (; at < result.size(); at += step) {
    sum_vector<Format>(rows, next, result.data(), HWY_MIN(at, result.size() - step), false);
  }
}

}  // namespace

void quantize_vectors(std::span<const std::byte> row, DataType type, Quantization format, std::byte* codes,
                      std::byte* scales) {
  using enum Quantization;
  using namespace numeric;
  with_normalizable(type, [&]<typename Format>(Format) {
    const auto run = format == float8_e4m3        ? quantize<Format, Float8E4M3, float8_e4m3>
                     : format == float8_e4m3_fnuz ? quantize<Format, Float8E4M3Fnuz, float8_e4m3_fnuz>
                     : format == mxfp8            ? quantize<Format, Float8E4M3, mxfp8>
                                                  : quantize<Format, Float4E2M1, mxfp4>;
    run(row.data(), row.size() / 2, codes, scales);
  });
}

/// All copies advance together, so that the row is read while they are written.
void spread_vectors(std::span<const std::byte> row, std::span<std::byte* const> copies, bool streaming) {
  constexpr std::size_t stride = 4 * line_bytes;
  const auto whole_lines_of = [&](const std::byte* copy) {
    const std::size_t head = HWY_MIN(bytes_to_line(copy), row.size());
    return std::pair{head, head + (row.size() - head) / line_bytes * line_bytes};
  };
  for (std::size_t done = 0; done < row.size(); done += stride) {
    for (std::size_t at = done; at < done + stride; at += line_bytes) prefetch(row.data(), at + ahead_bytes);
    for (std::byte* copy : copies) {
      const auto [first, end] = whole_lines_of(copy);
      for (std::size_t at = first + done; at < HWY_MIN(first + done + stride, end); at += 4 * hn::Lanes(word_lanes)) {
        store_vector(word_lanes, load_vector(word_lanes, row.data() + at), copy + at, streaming);
      }
    }
  }
  for (std::byte* copy : copies) {
    const auto [first, end] = whole_lines_of(copy);
    if (first > 0) std::memcpy(copy, row.data(), first);
    if (end < row.size()) std::memcpy(copy + end, row.data() + end, row.size() - end);
  }
}

void sum_vectors(std::span<const WeightedRow> rows, DataType type, std::span<std::byte> result, bool streaming,
                 std::span<const WeightedRow> next) {
  numeric::with_compressible(type, [&]<typename Format>(Format) { sum<Format>(rows, result, streaming, next); });
}

}  // namespace weft::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::host {

HWY_EXPORT(quantize_vectors);
HWY_EXPORT(spread_vectors);
HWY_EXPORT(sum_vectors);

void quantize_row(std::span<const std::byte> row, DataType type, Quantization format, std::byte* codes,
                  std::byte* scales) {
  HWY_DYNAMIC_DISPATCH(quantize_vectors)(row, type, format, codes, scales);
}

void spread_row(std::span<const std::byte> row, std::span<std::byte* const> copies, bool streaming) {
  HWY_DYNAMIC_DISPATCH(spread_vectors)(row, copies, streaming);
}

void sum_rows(std::span<const WeightedRow> rows, DataType type, std::span<std::byte> sum, bool streaming,
              std::span<const WeightedRow> next) {
  HWY_DYNAMIC_DISPATCH(sum_vectors)(rows, type, sum, streaming, next);
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace weft::host
#endif
