#pragma once

// The scalars of RMSNorm and of its quantisation. Like formats.h, this is the definition for the CPU and the GPU.
//
// A row's squares are added as a perfect binary tree over the elements' indices, with zeros past the row's end. So the
// sum is the same however the row is shared among threads, waves or SIMD lanes.

#include <array>

#include "numeric/mx.h"
#include "weft/rms_norm.h"

namespace weft::numeric {

inline constexpr std::array quantization_names{"none", "float8_e4m3", "float8_e4m3_fnuz", "mxfp4"};

constexpr bool can_normalize(DataType type) { return type == DataType::float16 || type == DataType::bfloat16; }

/// Calls `visit` with a value of the format of such a type.
template <typename Visit>
[[gnu::always_inline]] constexpr void with_normalizable(DataType type, const Visit& visit) {
  if (type == DataType::bfloat16) return visit(BFloat16{});
  return visit(Float16{});
}

/// What a row's elements are multiplied by. Each operation rounds as IEEE 754 says.
template <typename Count>
[[gnu::always_inline]] constexpr float inverse_rms(float squares, Count hidden, float epsilon) {
  return 1 / __builtin_sqrtf(squares / static_cast<float>(hidden) + epsilon);
}

/// The largest magnitude that gets a code. vLLM leaves out FNUZ's last code, 240.
constexpr float code_limit(Quantization format) {
  return format == Quantization::mxfp4 ? 6 : format == Quantization::float8_e4m3_fnuz ? 224 : 448;
}

/// A NaN becomes `limit`.
constexpr float clamped(float value, float limit) {
  const float below = value < limit ? value : limit;
  return below > -limit ? below : -limit;
}

/// A token's FP8 scale, from the bits of its largest magnitude. A NaN is the largest of all.
constexpr float token_scale(std::uint32_t largest_magnitude, Quantization format) {
  const float least = format == Quantization::float8_e4m3 ? 1 / (448 * 512.0F) : 1 / (224 * 512.0F);
  const float scale = float_of(largest_magnitude) / code_limit(format);
  return Native<float>::encode(scale < least ? least : scale);
}

/// A block's MXFP4 scale as in aiter's Triton quantiser. Unlike `mx_scale`, it first rounds the largest magnitude to
/// one bit of mantissa.
constexpr std::uint8_t rounded_mxfp4_scale(std::uint32_t largest_magnitude) {
  const std::uint32_t exponent = (largest_magnitude + (1U << 21)) >> 23;
  return static_cast<std::uint8_t>(largest_magnitude >= float_infinity ? mx_nan_scale
                                   : exponent > 2                      ? exponent - 2
                                                                       : 0);
}

}  // namespace weft::numeric
