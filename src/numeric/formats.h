#pragma once

// How each DataType's bits map to the type that it is combined in. This is the definition: the GPU kernels compile it
// as it stands, and the SIMD code is tested against it bit for bit.

#include <cstdint>
#include <type_traits>

#include "weft/types.h"

namespace weft::numeric {

constexpr std::uint32_t bits_of(float value) { return __builtin_bit_cast(std::uint32_t, value); }
constexpr float float_of(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }
constexpr float power_of_two(int exponent) { return float_of(static_cast<std::uint32_t>(127 + exponent) << 23); }

inline constexpr std::uint32_t float_infinity = 0x7f80'0000;
/// Every NaN that a reduction produces is this one, since processors differ in which they pass on.
inline constexpr std::uint32_t float_nan = 0x7fc0'0000;
inline constexpr std::uint64_t double_nan = 0x7ff8'0000'0000'0000;

/// A type that the processor computes in.
template <typename T>
struct Native {
  using Bits = T;
  using Wide = T;

  static constexpr Wide decode(Bits bits) { return bits; }
  [[gnu::always_inline]] static constexpr Bits encode(Wide value) {
    if constexpr (std::is_same_v<T, float>) return value != value ? float_of(float_nan) : value;
    if constexpr (std::is_same_v<T, double>) return value != value ? __builtin_bit_cast(double, double_nan) : value;
    return value;
  }
};

struct BFloat16 {
  using Bits = std::uint16_t;
  using Wide = float;

  static constexpr Wide decode(Bits bits) { return float_of(std::uint32_t{bits} << 16); }
  [[gnu::always_inline]] static constexpr Bits encode(Wide value) {
    const std::uint32_t bits = value != value ? float_nan : bits_of(value);
    return static_cast<Bits>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};

enum class Specials : std::uint8_t {
  ieee,      ///< the top exponent holds infinity and NaNs
  nan_only,  ///< all ones is NaN
  fnuz,      ///< negative zero is NaN
  none,      ///< every code is a number, and only numbers may be encoded
};

/// A float with fewer exponent bits than fp32. Rounds to nearest even. Finite values that are too large become infinite
/// in 16 bits, and saturate in 8; an infinity that the format lacks becomes NaN.
template <typename Storage, int mantissa, int exponent_bias, Specials kind, int bit_count = 8 * sizeof(Storage)>
struct SmallFloat {
  using Bits = Storage;
  using Wide = float;

  static constexpr Specials specials = kind;
  static constexpr int width = bit_count;
  static constexpr int sign_shift = width - 1;
  static constexpr int dropped = 23 - mantissa;
  static constexpr std::uint32_t sign = 1U << sign_shift;
  static constexpr std::uint32_t least_normal = 1U << mantissa;
  static constexpr std::uint32_t top_exponent = sign - least_normal;
  static constexpr std::uint32_t nan = kind == Specials::ieee   ? top_exponent | least_normal >> 1
                                       : kind == Specials::fnuz ? sign
                                                                : sign - 1;
  static constexpr std::uint32_t largest = kind == Specials::ieee       ? top_exponent - 1
                                           : kind == Specials::nan_only ? sign - 2
                                                                        : sign - 1;
  static constexpr std::uint32_t overflow = sizeof(Bits) == 2 ? top_exponent : largest;
  static constexpr std::uint32_t rebias = static_cast<std::uint32_t>(127 - exponent_bias) << 23;
  static constexpr float subnormal_step = power_of_two(1 - exponent_bias - mantissa);
  /// Adding this leaves a subnormal's rounded mantissa in the low bits.
  static constexpr float subnormal_magic = power_of_two(24 - exponent_bias - mantissa);

  [[gnu::always_inline]] static constexpr Wide decode(Bits bits) {
    const std::uint32_t magnitude = bits & (sign - 1);
    std::uint32_t wide = magnitude < least_normal ? bits_of(static_cast<float>(magnitude) * subnormal_step)
                                                  : (magnitude << dropped) + rebias;
    if (kind == Specials::ieee && magnitude >= top_exponent) wide |= float_infinity;
    if (kind == Specials::fnuz ? bits == nan : kind == Specials::nan_only && magnitude == nan) wide = float_nan;
    return float_of(wide | (bits & sign) << (31 - sign_shift));
  }

  [[gnu::always_inline]] static constexpr Bits encode(Wide value) {
    const std::uint32_t wide = bits_of(value) & 0x7fff'ffff;
    std::uint32_t magnitude = wide < rebias + (1U << 23)
                                  ? bits_of(float_of(wide) + subnormal_magic) - bits_of(subnormal_magic)
                                  : (wide - rebias + (1U << (dropped - 1)) - 1 + (wide >> dropped & 1)) >> dropped;
    magnitude = magnitude > largest ? overflow : magnitude;
    if (kind == Specials::ieee && wide == float_infinity) magnitude = top_exponent;
    const std::uint32_t negative =
        kind == Specials::fnuz && magnitude == 0 ? 0 : bits_of(value) >> (31 - sign_shift) & sign;
    const bool is_nan = kind == Specials::ieee ? wide > float_infinity : wide >= float_infinity;
    return static_cast<Bits>(is_nan ? nan : magnitude | negative);
  }
};

using Float16 = SmallFloat<std::uint16_t, 10, 15, Specials::ieee>;
using Float8E4M3 = SmallFloat<std::uint8_t, 3, 7, Specials::nan_only>;
using Float8E5M2 = SmallFloat<std::uint8_t, 2, 15, Specials::ieee>;
using Float8E4M3Fnuz = SmallFloat<std::uint8_t, 3, 8, Specials::fnuz>;
using Float8E5M2Fnuz = SmallFloat<std::uint8_t, 2, 16, Specials::fnuz>;
using Float6E2M3 = SmallFloat<std::uint8_t, 3, 1, Specials::none, 6>;
using Float4E2M1 = SmallFloat<std::uint8_t, 1, 1, Specials::none, 4>;

/// Calls `visit` with a value of the format of `type`.
template <typename Visit>
[[gnu::always_inline]] constexpr void with_format(DataType type, const Visit& visit) {
  switch (type) {
    case DataType::int8: return visit(Native<std::int8_t>{});
    case DataType::uint8: return visit(Native<std::uint8_t>{});
    case DataType::int32: return visit(Native<std::int32_t>{});
    case DataType::uint32: return visit(Native<std::uint32_t>{});
    case DataType::int64: return visit(Native<std::int64_t>{});
    case DataType::uint64: return visit(Native<std::uint64_t>{});
    case DataType::float16: return visit(Float16{});
    case DataType::float32: return visit(Native<float>{});
    case DataType::float64: return visit(Native<double>{});
    case DataType::bfloat16: return visit(BFloat16{});
    case DataType::float8_e4m3: return visit(Float8E4M3{});
    case DataType::float8_e5m2: return visit(Float8E5M2{});
    case DataType::float8_e4m3_fnuz: return visit(Float8E4M3Fnuz{});
    case DataType::float8_e5m2_fnuz: return visit(Float8E5M2Fnuz{});
  }
}

}  // namespace weft::numeric
