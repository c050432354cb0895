#pragma once

// The arithmetic of expert dispatch and combine. Like formats.h, this is the definition for the CPU and the GPU.
//
// A dispatch that quantises gives each block of a token a scale, from the bits of the block's largest magnitude as
// fp32. An element's code is that of `clamped(element / scale, limit)`.
//
// A combine adds in fp32, from +0, and rounds to the payload's type after each of these sums:
//   1. a rank's rows of the token, each multiplied by its weight and rounded to fp32 first, in the order of the
//   choices;
//   2. the sums of one host's ranks, in the order of the first choice of each;
//   3. in a job of several hosts, the hosts' sums, likewise.

#include "numeric/rms_norm.h"

namespace weft::numeric {

/// The elements that share an FP8 scale.
inline constexpr std::uint32_t float8_block = 128;

constexpr bool is_mx(Quantization format) { return format == Quantization::mxfp4 || format == Quantization::mxfp8; }

/// As in vLLM's quantisation by groups. A NaN is the largest magnitude of all, and so becomes the scale.
constexpr float float8_block_scale(std::uint32_t largest_magnitude, Quantization format) {
  constexpr std::uint32_t least = bits_of(1e-10F);
  return Native<float>::encode(float_of(largest_magnitude < least ? least : largest_magnitude) / code_limit(format));
}

/// `element / scale` in three operations, given `1 / scale`. For a 16-bit element of a block with that finite FP8
/// scale, the bits are the same wherever the code is not 0, and so is the sign. A test tries all mantissas.
template <typename Float>
[[gnu::always_inline]] constexpr Float quotient(Float element, Float scale, Float inverse) {
  const Float estimate = element * inverse;
  return __builtin_fmaf(-__builtin_fmaf(estimate, scale, -element), inverse, estimate);
}

/// The E8M0 scale of an MX block, by which `mx_inverse` divides. For MXFP8 it is the least that clips no element, as in
/// aiter and DeepEP, and unlike `mx_scale`.
constexpr std::uint8_t mx_block_scale(std::uint32_t largest_magnitude, Quantization format) {
  if (format == Quantization::mxfp4) return rounded_mxfp4_scale(largest_magnitude);
  const std::uint32_t exponent = (largest_magnitude + (1U << 21) - 1) >> 23;  // 448 is 1.75 * 2^8
  return static_cast<std::uint8_t>(largest_magnitude >= float_infinity ? mx_nan_scale
                                   : exponent > 8                      ? exponent - 8
                                                                       : 0);
}

}  // namespace weft::numeric
