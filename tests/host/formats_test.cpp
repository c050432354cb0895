#include "numeric/formats.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "numeric/reduction.h"

namespace weft::numeric {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Checks a format against its definition: each finite code's value, and the rounding at and around each midpoint.
template <typename Format>
void check_finite_range(int mantissa, int bias, unsigned largest_code, double largest_value) {
  using Bits = typename Format::Bits;
  constexpr unsigned sign = 1U << (8 * sizeof(Bits) - 1);
  const auto value_of = [&](unsigned code) {
    const auto exponent = static_cast<int>(code >> mantissa);
    const double fraction = (code & ((1U << mantissa) - 1)) + (exponent > 0 ? 1U << mantissa : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - mantissa);
  };
  ASSERT_EQ(value_of(largest_code), largest_value);
  for (unsigned code = 1; code <= largest_code; ++code) {
    const auto value = static_cast<float>(value_of(code));
    ASSERT_EQ(Format::decode(static_cast<Bits>(code)), value);
    ASSERT_EQ(Format::decode(static_cast<Bits>(code | sign)), -value);
    ASSERT_EQ(Format::encode(-value), code | sign);
    const auto midpoint = static_cast<float>((value_of(code - 1) + value_of(code)) / 2);
    ASSERT_EQ(Format::encode(midpoint), code & ~1U);
    ASSERT_EQ(Format::encode(std::nextafter(midpoint, infinity)), code);
    ASSERT_EQ(Format::encode(std::nextafter(midpoint, 0.0F)), code - 1);
  }
  EXPECT_TRUE(std::isnan(Format::decode(Format::encode(std::nanf("1")))));
  EXPECT_FALSE(std::isfinite(Format::decode(Format::encode(-infinity))));
}

TEST(Formats, RoundToNearestEvenOverTheirWholeRange) {
  check_finite_range<Float16>(10, 15, 0x7bff, 65504);
  check_finite_range<BFloat16>(7, 127, 0x7f7f, 0x1.fep127);
  check_finite_range<Float8E4M3>(3, 7, 0x7e, 448);
  check_finite_range<Float8E5M2>(2, 15, 0x7b, 57344);
  check_finite_range<Float8E4M3Fnuz>(3, 8, 0x7f, 240);
  check_finite_range<Float8E5M2Fnuz>(2, 16, 0x7f, 57344);
}

TEST(Formats, OverflowToInfinityIn16BitsAndSaturateIn8) {
  EXPECT_EQ(Float16::encode(65519), 0x7bff);
  EXPECT_EQ(Float16::encode(65520), 0x7c00);
  EXPECT_EQ(BFloat16::encode(std::numeric_limits<float>::max()), 0x7f80);
  EXPECT_EQ(Float8E4M3::encode(-1e9F), 0xfe);
  EXPECT_EQ(Float8E5M2::encode(1e9F), 0x7b);
  EXPECT_EQ(Float8E5M2::encode(infinity), 0x7c);
  EXPECT_EQ(Float8E4M3Fnuz::encode(1e9F), 0x7f);
}

TEST(Formats, HaveNoNegativeZeroInFnuz) {
  EXPECT_EQ(Float8E4M3Fnuz::encode(-1e-9F), 0);
  EXPECT_EQ(Float8E4M3::encode(-1e-9F), 0x80);
  EXPECT_TRUE(std::isnan(Float8E5M2Fnuz::decode(0x80)));
}

TEST(Reductions, WrapIntegersAndKeepNaN) {
  EXPECT_EQ(combine<std::int8_t>(ReduceOp::sum, 127, 1), -128);
  EXPECT_EQ(combine<std::int32_t>(ReduceOp::product, 65536, 65537), 65536);
  EXPECT_EQ(leaving<std::int32_t>(ReduceOp::average, -7, 2, 2), -3);
  EXPECT_EQ(leaving<std::uint8_t>(ReduceOp::average, 255, 256, 256), 0);
  for (const ReduceOp op : {ReduceOp::max, ReduceOp::min}) {
    EXPECT_TRUE(std::isnan(combine(op, 1.0F, std::nanf(""))));
    EXPECT_TRUE(std::isnan(combine(op, std::nanf(""), 1.0F)));
  }
}

}  // namespace
}  // namespace weft::numeric
