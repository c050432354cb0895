// Highway compiles this file once for each instruction set, and picks one when the program runs.

#include "host/rms_norm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "numeric/rms_norm.h"

#define HWY_DISABLED_TARGETS HWY_SSSE3
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/rms_norm.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "host/simd_formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::host::HWY_NAMESPACE {
namespace {

using numeric::mx_block;

constexpr hn::ScalableTag<float> float_lanes;
constexpr hn::ScalableTag<std::int32_t> word_lanes;
constexpr hn::Rebind<std::uint8_t, decltype(word_lanes)> code_lanes;

/// Adds neighbours, then neighbouring sums, and so on. The count is a power of two. It overwrites the first half.
float tree_sum(std::span<float> terms) {
  for (std::size_t sums = terms.size() / 2; sums > 0; sums /= 2) {
    std::size_t i = 0;
    for (; i + hn::Lanes(float_lanes) <= sums; i += hn::Lanes(float_lanes)) {
      Floats even;
      Floats odd;
      hn::LoadInterleaved2(float_lanes, &terms[2 * i], even, odd);
      hn::StoreU(hn::Add(even, odd), float_lanes, &terms[i]);
    }
    for (; i < sums; ++i) terms[i] = terms[2 * i] + terms[2 * i + 1];
  }
  return terms[0];
}

/// One token at a time, in passes that find it in the first- or second-level cache.
class Row {
 public:
  explicit Row(const plan::Norm& norm)
      : norm_{norm},
        squares_(std::max<std::size_t>(std::bit_ceil(norm.hidden), hn::Lanes(float_lanes))),
        elements_(2 * squares_.size()),
        values_(norm.quantized != nullptr ? squares_.size() : 0),
        codes_(values_.size()) {}

  template <typename Format>
  void normalize(std::byte* rows, std::uint64_t token) {
    // The compiler would load members again after each store of bytes.
    const std::size_t hidden = norm_.hidden;
    const std::uint64_t offset = token * norm_.row_bytes();
    const std::byte* residual = norm_.residual != nullptr ? norm_.residual + offset : nullptr;
    const std::byte* weight = norm_.weight;
    std::byte* elements = elements_.data();
    float* squares = squares_.data();
    float* values = values_.data();

    for (std::size_t i = 0; i < hidden; i += hn::Lanes(float_lanes)) {
      const Floats added = residual != nullptr ? load<Format>(residual, i, hidden) : floats(0);
      store_floats<Format>(hn::Add(load<Format>(rows + offset, i, hidden), added), elements + 2 * i);
      const Floats value = load_floats<Format>(elements + 2 * i);
      hn::StoreU(hn::Mul(value, value), float_lanes, squares + i);
    }
    if (norm_.residual_output != nullptr) std::memcpy(norm_.residual_output + offset, elements, 2 * hidden);
    const Floats inverse = floats(numeric::inverse_rms(tree_sum(squares_), hidden, norm_.epsilon));
    for (std::size_t i = 0; i < hidden; i += hn::Lanes(float_lanes)) {
      const Floats unit = hn::Mul(load_floats<Format>(elements + 2 * i), inverse);
      store_floats<Format>(hn::Mul(unit, load<Format>(weight, i, hidden)), elements + 2 * i);
    }
    std::memcpy(rows + offset, elements, 2 * hidden);
    for (std::size_t i = 0; norm_.quantized != nullptr && i < hidden; i += hn::Lanes(float_lanes)) {
      hn::StoreU(load_floats<Format>(elements + 2 * i), float_lanes, values + i);
    }
  }

  void quantize(std::uint64_t token) {
    switch (norm_.quantization) {
      case Quantization::none:
      case Quantization::mxfp8: return;
      case Quantization::float8_e4m3: return to_float8<numeric::Float8E4M3>(token);
      case Quantization::float8_e4m3_fnuz: return to_float8<numeric::Float8E4M3Fnuz>(token);
      case Quantization::mxfp4: return to_mxfp4(token);
    }
  }

 private:
  /// The vector that starts at element `i` of a row. Past the row's end it has zeros.
  template <typename Format>
  static HWY_INLINE Floats load(const std::byte* row, std::size_t i, std::size_t hidden) {
    if (HWY_LIKELY(i + hn::Lanes(float_lanes) <= hidden)) return load_floats<Format>(row + 2 * i);
    std::array<std::byte, HWY_MAX_BYTES> last{};
    std::memcpy(last.data(), row + 2 * i, 2 * (hidden - i));
    return load_floats<Format>(last.data());
  }

  [[nodiscard]] std::uint32_t largest_magnitude(std::size_t first, std::size_t count) const {
    Words largest = words(0);
    for (std::size_t i = first; i < first + count; i += hn::Lanes(float_lanes)) {
      largest = hn::Max(largest, hn::And(as_words(hn::LoadU(float_lanes, &values_[i])), words(0x7fff'ffff)));
    }
    return hn::GetLane(hn::MaxOfLanes(word_lanes, largest));
  }

  template <typename Element>
  HWY_INLINE void encode(Floats scaled, std::size_t i) {
    const Floats limit = floats(numeric::code_limit(norm_.quantization));
    const Floats clamped = hn::Max(hn::IfThenElse(hn::Lt(scaled, limit), scaled, limit), hn::Neg(limit));
    hn::StoreU(hn::DemoteTo(code_lanes, Codes<Element>::template encode<true>(clamped)), code_lanes, &codes_[i]);
  }

  template <typename Element>
  void to_float8(std::uint64_t token) {
    float scale = 0;
    if (norm_.has_token_scales()) {
      scale = numeric::token_scale(largest_magnitude(0, norm_.hidden), norm_.quantization);
      std::memcpy(norm_.scales + token * sizeof scale, &scale, sizeof scale);
    } else {
      std::memcpy(&scale, norm_.tensor_scale, sizeof scale);
    }
    const Floats inverse = floats(1 / scale);
    for (std::size_t i = 0; i < norm_.hidden; i += hn::Lanes(float_lanes)) {
      const Floats value = hn::LoadU(float_lanes, &values_[i]);
      encode<Element>(norm_.has_token_scales() ? hn::Div(value, floats(scale)) : hn::Mul(value, inverse), i);
    }
    std::memcpy(norm_.quantized + token * norm_.code_bytes(), codes_.data(), norm_.hidden);
  }

  void to_mxfp4(std::uint64_t token) {
    for (std::size_t first = 0; first < norm_.hidden; first += mx_block) {
      const std::uint8_t scale = numeric::rounded_mxfp4_scale(largest_magnitude(first, mx_block));
      norm_.scales[token * norm_.scale_bytes() + first / mx_block] = std::byte{scale};
      for (std::size_t i = first; i < first + mx_block; i += hn::Lanes(float_lanes)) {
        encode<numeric::Float4E2M1>(hn::Mul(hn::LoadU(float_lanes, &values_[i]), floats(numeric::mx_inverse(scale))),
                                    i);
      }
    }
    std::byte* pairs = norm_.quantized + token * norm_.code_bytes();
    const std::uint8_t* codes = codes_.data();
    for (std::size_t i = 0; i < norm_.code_bytes(); ++i) {
      pairs[i] = static_cast<std::byte>(codes[2 * i] | codes[2 * i + 1] << 4);
    }
  }

  const plan::Norm norm_;
  // Each has room for whole vectors.
  std::vector<float> squares_;       ///< those past the row's end stay 0
  std::vector<std::byte> elements_;  ///< the new residual, and then the output
  std::vector<float> values_;        ///< the output, to be quantised
  std::vector<std::uint8_t> codes_;
};

}  // namespace

void run_rows(const plan::Norm& norm, DataType type, std::byte* rows, std::uint64_t tokens) {
  Row row{norm};
  for (std::uint64_t token = 0; token < tokens; ++token) {
    numeric::with_normalizable(type, [&]<typename Format>(Format) { row.normalize<Format>(rows, token); });
    row.quantize(token);
  }
}

}  // namespace weft::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::host {

HWY_EXPORT(run_rows);

void normalize_rows(const plan::Norm& norm, DataType type, std::byte* rows, std::uint64_t tokens) {
  HWY_DYNAMIC_DISPATCH(run_rows)(norm, type, rows, tokens);
}

}  // namespace weft::host
#endif
