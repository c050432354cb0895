#pragma once

// What a reduction does to one element. Like formats.h, this is the definition for the CPU and the GPU.

#include "numeric/formats.h"

namespace weft::numeric {

/// Integers wrap round. A NaN wins both max and min.
template <typename Wide>
[[gnu::always_inline]] constexpr Wide combine(ReduceOp op, Wide a, Wide b) {
  if (op == ReduceOp::max) return b > a || b != b ? b : a;
  if (op == ReduceOp::min) return b < a || b != b ? b : a;
  if constexpr (std::is_integral_v<Wide>) {
    using Unsigned = std::conditional_t<sizeof(Wide) == 8, std::uint64_t, std::uint32_t>;
    const auto x = static_cast<Unsigned>(a);
    const auto y = static_cast<Unsigned>(b);
    return static_cast<Wide>(op == ReduceOp::product ? x * y : x + y);
  } else {
    return op == ReduceOp::product ? a * b : a + b;
  }
}

/// A floating-point average's partial sum of `terms` inputs travels divided by this power of two. That is exact, and
/// keeps it from overflowing a narrow type when the average does not.
constexpr std::uint32_t partial_scale(std::uint32_t terms) {
  return terms <= 1 ? 1 : 2U << (31 - __builtin_clz(terms - 1));
}

/// A source of `terms` inputs as it enters a step.
template <typename Wide>
[[gnu::always_inline]] constexpr Wide entering(ReduceOp op, Wide value, std::uint32_t terms) {
  if constexpr (std::is_floating_point_v<Wide>) {
    if (op == ReduceOp::average) return value * static_cast<Wide>(partial_scale(terms));
  }
  return value;
}

/// What a floating-point average divides a step's sum of `terms` inputs by.
constexpr std::uint32_t average_divisor(std::uint32_t terms, std::uint32_t ranks) {
  return terms == ranks ? ranks : partial_scale(terms);
}

/// A step's result, which combines `terms` inputs, as it leaves. An integer average rounds towards zero.
template <typename Wide>
[[gnu::always_inline]] constexpr Wide leaving(ReduceOp op, Wide value, std::uint32_t terms, std::uint32_t ranks) {
  if (op != ReduceOp::average) return value;
  if constexpr (std::is_floating_point_v<Wide>) {
    return value / static_cast<Wide>(average_divisor(terms, ranks));
  } else {
    using Divisor = std::conditional_t<sizeof(Wide) == 1, std::int32_t, Wide>;
    return terms == ranks ? static_cast<Wide>(value / static_cast<Divisor>(ranks)) : value;
  }
}

}  // namespace weft::numeric
