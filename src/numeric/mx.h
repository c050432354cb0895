#pragma once

// The OCP microscaling formats. Like formats.h, this is the definition for the CPU and the GPU.
//
// In a message, a piece holds the codes of all its blocks and then their scales. A block's codes are packed from the
// lowest bit up. A block that the data ends in is filled with zeros.

#include "numeric/formats.h"

namespace weft::numeric {

/// The elements that share a scale.
inline constexpr std::uint32_t mx_block = 32;
/// The scale of a block that held a NaN or an infinity. All its elements come out as NaN.
inline constexpr std::uint8_t mx_nan_scale = 0xff;

/// The bytes of one block's codes.
constexpr std::uint32_t mx_code_bytes(Compression format) {
  return mx_block / 8 * (format == Compression::mxfp8 ? 8 : format == Compression::mxfp6 ? 6 : 4);
}

constexpr bool is_compressible(DataType type) {
  return type == DataType::float32 || type == DataType::float16 || type == DataType::bfloat16;
}

/// The E8M0 scale that puts a block's largest magnitude, given by its bits, into the top binade of `Element`.
template <typename Element>
constexpr std::uint8_t mx_scale(std::uint32_t largest_magnitude) {
  constexpr std::uint32_t top_exponent = (bits_of(Element::decode(Element::largest)) >> 23) - 127;
  const std::uint32_t exponent = largest_magnitude >> 23;
  return static_cast<std::uint8_t>(exponent == 0xff          ? mx_nan_scale
                                   : exponent > top_exponent ? exponent - top_exponent
                                                             : 0);
}

/// What a scale multiplies by.
constexpr float mx_factor(std::uint8_t scale) {
  return float_of(scale == mx_nan_scale ? float_nan : scale == 0 ? 1U << 22 : std::uint32_t{scale} << 23);
}

/// Its inverse. The codes under a NaN scale mean nothing.
constexpr float mx_inverse(std::uint8_t scale) { return scale == mx_nan_scale ? 0 : power_of_two(127 - scale); }

/// Calls `visit` with a value of the format of a block's elements.
template <typename Visit>
[[gnu::always_inline]] constexpr void with_mx_element(Compression format, const Visit& visit) {
  if (format == Compression::mxfp8) return visit(Float8E4M3{});
  if (format == Compression::mxfp6) return visit(Float6E2M3{});
  return visit(Float4E2M1{});
}

/// The same for the types that can be compressed.
template <typename Visit>
[[gnu::always_inline]] constexpr void with_compressible(DataType type, const Visit& visit) {
  if (type == DataType::float32) return visit(Native<float>{});
  if (type == DataType::bfloat16) return visit(BFloat16{});
  return visit(Float16{});
}

}  // namespace weft::numeric
