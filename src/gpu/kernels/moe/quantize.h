#pragma once

// Quantises a token on its way, as numeric/moe.h defines it. A platform's header must be included first, and then its
// conversions.

#include "gpu/kernels/norm.h"
#include "numeric/moe.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers

/// For a whole wave, whose threads have eight elements each, in order. Returns the thread's codes. `scales` is in
/// shared memory, where the thread's elements are those from `first` on.
WEFT_DEVICE inline std::uint64_t quantize_pack(device::Pack pack, DataType type, Quantization format,
                                               std::uint32_t* scales, std::uint32_t first) {
  float values[8];
  numeric::with_normalizable(type, [&]<typename Format>(Format) WEFT_INLINE { decode_all<Format>(pack, values); });
  std::uint32_t largest = 0;
  WEFT_UNROLL
  for (const float value : values) largest = TakeLarger{}(largest, numeric::bits_of(value) & 0x7fff'ffff);

  std::uint64_t codes[1];
  if (numeric::is_mx(format)) {
    const std::uint8_t scale =
        numeric::mx_block_scale(combine_threads<numeric::mx_block / 8>(largest, TakeLarger{}), format);
    reinterpret_cast<std::uint8_t*>(scales)[first / numeric::mx_block] = scale;
    format == Quantization::mxfp4 ? encode_clamped<numeric::Float4E2M1>(values, numeric::mx_inverse(scale), codes)
                                  : encode_clamped<numeric::Float8E4M3>(values, numeric::mx_inverse(scale), codes);
    return codes[0];
  }

  largest = combine_threads<numeric::float8_block / 8>(largest, TakeLarger{});
  const float scale = numeric::float8_block_scale(largest, format);
  scales[first / numeric::float8_block] = numeric::bits_of(scale);
  const bool is_fnuz = format == Quantization::float8_e4m3_fnuz;
  if (device::any_in_wave(largest >= numeric::float_infinity)) [[unlikely]] {
    WEFT_UNROLL
    for (float& value : values) value /= scale;
    encode_float8(values, is_fnuz, codes);
  } else {
    const float divisor = is_fnuz ? scale / 2 : scale;
    const float inverse = 1 / divisor;
    WEFT_UNROLL
    for (float& value : values) value = numeric::quotient(value, divisor, inverse);
    device::encode_codes(numeric::Float8E4M3{}, values, codes);
    if (is_fnuz) codes[0] = without_negative_zeros(codes[0]);
  }
  return codes[0];
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
