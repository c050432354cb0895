#pragma once

// One thread's part of an RMSNorm, as numeric/rms_norm.h defines it. A platform's header must be included first, and
// then its conversions.

#include "gpu/kernels/arithmetic.h"
#include "numeric/rms_norm.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers

// How threads combine what they know of a row. Zero bits change neither result.
struct AddFloats {
  WEFT_DEVICE std::uint32_t operator()(std::uint32_t a, std::uint32_t b) const {
    return numeric::bits_of(numeric::float_of(a) + numeric::float_of(b));
  }
};
struct TakeLarger {
  WEFT_DEVICE std::uint32_t operator()(std::uint32_t a, std::uint32_t b) const { return a > b ? a : b; }
};

/// Combines neighbours, then neighbouring results, and so on.
template <std::uint32_t count, typename Combine>
WEFT_DEVICE inline std::uint32_t combine_tree(const std::uint32_t* terms, Combine combine) {
  if constexpr (count == 1) {
    return terms[0];
  } else {
    return combine(combine_tree<count / 2>(terms, combine), combine_tree<count / 2>(terms + count / 2, combine));
  }
}

/// The same over each run of `threads` in a wave. All of them get the result.
template <std::uint32_t threads, typename Combine>
WEFT_DEVICE inline std::uint32_t combine_threads(std::uint32_t own, Combine combine) {
  if constexpr (threads == 1) {
    return own;
  } else if constexpr (threads <= 16) {
    const std::uint32_t half = combine_threads<threads / 2>(own, combine);
    return combine(half, device::from_next_run<threads / 2>(half));
  } else {
    static_assert(threads == wave_threads);
    const std::uint32_t run = combine_threads<16>(own, combine);
    std::uint32_t runs[threads / 16];
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < threads / 16; ++i) runs[i] = device::value_of(16 * i, run);
    return combine_tree<threads / 16>(runs, combine);
  }
}

/// Gives runs of eight codes, and fills the last with zeros.
template <typename Element, std::uint32_t elements, int runs>
WEFT_DEVICE inline void encode_clamped(const float (&values)[elements], float factor, std::uint64_t (&codes)[runs]) {
  constexpr float limit = Element::decode(Element::largest);
  float scaled[8 * runs]{};
  WEFT_UNROLL
  for (std::uint32_t i = 0; i < elements; ++i) scaled[i] = numeric::clamped(values[i] * factor, limit);
  device::encode_codes(Element{}, scaled, codes);
}

WEFT_DEVICE inline std::uint64_t without_negative_zeros(std::uint64_t run) {
  constexpr std::uint64_t magnitudes = 0x7f7f'7f7f'7f7f'7f7f;
  return run & (((run & magnitudes) + magnitudes) | magnitudes);
}

/// FNUZ has the code that OCP has for twice the value, but no negative zero.
template <std::uint32_t elements, int runs>
WEFT_DEVICE inline void encode_float8(const float (&values)[elements], bool is_fnuz, std::uint64_t (&codes)[runs]) {
  encode_clamped<numeric::Float8E4M3>(values, is_fnuz ? 2 : 1, codes);
  WEFT_UNROLL
  for (std::uint64_t& run : codes) run = is_fnuz ? without_negative_zeros(run) : run;
}

/// A token's row of a buffer. Past its end, or if the buffer is null, a load gives 0 and a store does nothing. Unless
/// it is `ragged`, it must end where an access does.
template <bool ragged>
class Row {
 public:
  WEFT_DEVICE Row(const std::byte* buffer, std::uint64_t token, std::uint32_t bytes)
      : data_{address_of(buffer) + token * bytes}, bytes_{buffer != nullptr ? bytes : 0} {}

  template <typename Unit>
  [[nodiscard]] WEFT_DEVICE Unit load(std::uint32_t at) const {
    Unit unit = device::Span{data_, whole_bytes<Unit>()}.template load<Unit>(at);
    if constexpr (ragged) {
      if (is_tail<Unit>(at)) [[unlikely]]
        unit = load_up_to<Unit>(pointer_to(data_ + at), bytes_ - at);
    }
    return unit;
  }

  template <typename Unit>
  WEFT_DEVICE void store(std::uint32_t at, Unit unit) const {
    device::Span{data_, whole_bytes<Unit>()}.store(at, unit);
    if constexpr (ragged) {
      if (is_tail<Unit>(at)) [[unlikely]]
        store_up_to(pointer_to(data_ + at), bytes_ - at, unit);
    }
  }

 private:
  template <typename Unit>
  [[nodiscard]] WEFT_DEVICE std::uint32_t whole_bytes() const {
    return ragged ? bytes_ / sizeof(Unit) * sizeof(Unit) : bytes_;
  }
  template <typename Unit>
  [[nodiscard]] WEFT_DEVICE bool is_tail(std::uint32_t at) const {
    return at == whole_bytes<Unit>() && at < bytes_;
  }

  std::uint64_t data_;
  std::uint32_t bytes_;
};

/// The `2 * words` neighbouring elements of a token that one thread has. Unless the row is `ragged`, its length is a
/// multiple of 8. All threads of a wave must have the same token, and make the same calls.
template <std::uint32_t words, bool ragged>
class NormShare {
 public:
  static constexpr std::uint32_t elements = 2 * words;
  struct Bits {
    std::uint32_t pairs[words];
  };

  /// `place` counts the threads of the row.
  WEFT_DEVICE NormShare(const plan::Norm& norm, DataType type, std::uint64_t token, std::uint32_t place)
      : norm_{norm}, type_{type}, token_{token}, first_{place * elements} {}

  [[nodiscard]] WEFT_DEVICE Bits load(const std::byte* rows) const {
    return load_from({rows, token_, norm_.row_bytes()});
  }
  [[nodiscard]] WEFT_DEVICE Bits load_weight() const { return load_from({norm_.weight, 0, norm_.row_bytes()}); }
  [[nodiscard]] WEFT_DEVICE float load_tensor_scale() const {
    return numeric::float_of(Row<false>{norm_.tensor_scale, 0, 4}.load<std::uint32_t>(0));
  }

  WEFT_DEVICE void store(std::byte* rows, const Bits& bits) const {
    const Row<ragged> row{rows, token_, norm_.row_bytes()};
    Unit each[units];
    __builtin_memcpy(each, &bits, sizeof bits);
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < units; ++i) row.store(2 * first_ + i * sizeof(Unit), each[i]);
  }

  /// Returns the bits of the sum of the results' squares.
  WEFT_DEVICE std::uint32_t add(Bits& bits, const Bits& residual) const {
    std::uint32_t squares[elements];
    numeric::with_normalizable(type_, [&]<typename Format>(Format) WEFT_INLINE {
      Values values;
      Values added;
      unpack<Format>(bits, values);
      unpack<Format>(residual, added);
      fold<ReduceOp::sum>(values, added);
      bits = pack<Format>(values);
      unpack<Format>(bits, values);
      WEFT_UNROLL
      for (std::uint32_t i = 0; i < elements; ++i) squares[i] = numeric::bits_of(values[i] * values[i]);
    });
    return combine_tree<elements>(squares, AddFloats{});
  }

  /// `squares` has the bits of the whole row's sum of them.
  WEFT_DEVICE void normalize(Bits& bits, std::uint32_t squares, const Bits& weight) const {
    const float inverse = numeric::inverse_rms(numeric::float_of(squares), norm_.hidden, norm_.epsilon);
    numeric::with_normalizable(type_, [&]<typename Format>(Format) WEFT_INLINE {
      Values values;
      Values weights;
      unpack<Format>(bits, values);
      WEFT_UNROLL
      for (float& value : values) value *= inverse;
      unpack<Format>(weight, weights);
      fold<ReduceOp::product>(values, weights);
      bits = pack<Format>(values);
    });
  }

  /// As the bits of a float.
  [[nodiscard]] WEFT_DEVICE std::uint32_t largest_magnitude(const Bits& bits) const {
    Values values;
    decode(bits, values);
    std::uint32_t largest = 0;
    WEFT_UNROLL
    for (const float value : values) largest = TakeLarger{}(largest, numeric::bits_of(value) & 0x7fff'ffff);
    return largest;
  }

  /// Returns the token's scale, given the whole row's largest magnitude.
  [[nodiscard]] WEFT_DEVICE float store_token_scale(std::uint32_t largest) const {
    const float scale = numeric::token_scale(largest, norm_.quantization);
    Row<false>{norm_.scales, token_, 4}.store(2 * first_, numeric::bits_of(scale));
    return scale;
  }

  /// `scale` is the tensor's or the token's. MXFP4 finds its own.
  WEFT_DEVICE void quantize(const Bits& bits, float scale) const {
    if (norm_.quantization == Quantization::none) return;
    Values values;
    decode(bits, values);
    if (norm_.is_mx()) return store_mxfp4(values, largest_magnitude(bits));
    if (norm_.has_token_scales()) {
      WEFT_UNROLL
      for (float& value : values) value /= scale;
    } else {
      const float inverse = 1 / scale;
      WEFT_UNROLL
      for (float& value : values) value *= inverse;
    }
    store_float8(values);
  }

 private:
  using Values = float[elements];
  using Unit = std::conditional_t<words == 1, std::uint32_t, device::Pack>;
  static constexpr std::uint32_t units = sizeof(Bits) / sizeof(Unit);
  static constexpr int runs = (elements + 7) / 8;

  [[nodiscard]] WEFT_DEVICE Bits load_from(const Row<ragged>& row) const {
    Unit each[units];
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < units; ++i) each[i] = row.template load<Unit>(2 * first_ + i * sizeof(Unit));
    Bits bits;
    __builtin_memcpy(&bits, each, sizeof bits);
    return bits;
  }

  // A word at a time, or the compiler would keep each half in a register of its own.
  template <typename Format>
  WEFT_DEVICE static void unpack(const Bits& bits, Values& values) {
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < words; ++i) {
      values[2 * i] = OnDevice<Format>::decode(static_cast<std::uint16_t>(bits.pairs[i]));
      values[2 * i + 1] = OnDevice<Format>::decode(static_cast<std::uint16_t>(bits.pairs[i] >> 16));
    }
  }
  template <typename Format>
  WEFT_DEVICE static Bits pack(const Values& values) {
    Bits bits;
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < words; ++i) {
      const float pair[]{values[2 * i], values[2 * i + 1]};
      std::uint32_t word = 0;
      encode_all<Format>(pair, word);
      bits.pairs[i] = word;
    }
    return bits;
  }

  WEFT_DEVICE void decode(const Bits& bits, Values& values) const {
    numeric::with_normalizable(type_, [&]<typename Format>(Format) WEFT_INLINE { unpack<Format>(bits, values); });
  }

  WEFT_DEVICE void store_float8(const Values& values) const {
    std::uint64_t codes[runs];
    encode_float8(values, norm_.quantization == Quantization::float8_e4m3_fnuz, codes);
    const Row<ragged> row{norm_.quantized, token_, norm_.hidden};
    WEFT_UNROLL
    for (int run = 0; run < runs; ++run) {
      if constexpr (words == 1) {
        row.store(first_, static_cast<std::uint8_t>(codes[run]));
        row.store(first_ + 1, static_cast<std::uint8_t>(codes[run] >> 8));
      } else {
        row.store(first_ + 8 * run, codes[run]);
      }
    }
  }

  WEFT_DEVICE void store_mxfp4(const Values& values, std::uint32_t own_largest) const {
    const std::uint8_t scale =
        numeric::rounded_mxfp4_scale(combine_threads<numeric::mx_block / elements>(own_largest, TakeLarger{}));
    if (first_ % numeric::mx_block == 0) {
      Row<false>{norm_.scales, token_, norm_.hidden / numeric::mx_block}.store(first_ / numeric::mx_block, scale);
    }
    std::uint64_t codes[runs];
    encode_clamped<numeric::Float4E2M1>(values, numeric::mx_inverse(scale), codes);
    const Row<false> row{norm_.quantized, token_, norm_.hidden / 2};
    WEFT_UNROLL
    for (int run = 0; run < runs; ++run) {
      row.store(first_ / 2 + 4 * run,
                static_cast<std::conditional_t<words == 1, std::uint8_t, std::uint32_t>>(codes[run]));
    }
  }

  const plan::Norm& norm_;
  DataType type_;
  std::uint64_t token_;
  std::uint32_t first_;  ///< of the thread's elements in the row
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
