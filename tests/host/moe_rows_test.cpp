#include "host/moe_rows.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "host/instruction_sets.h"
#include "numeric/moe.h"

namespace weft::host {
namespace {

using Bytes = std::vector<std::byte>;

/// Room for a result at some distance from the start of a cache line, between bytes that must stay as they are.
class Guarded {
 public:
  Guarded(std::size_t bytes, std::size_t offset) : all_(bytes + 256, guard) {
    result = std::span{all_}.subspan(64 + -reinterpret_cast<std::uintptr_t>(all_.data()) % 64 + offset, bytes);
  }

  [[nodiscard]] bool holds(const Bytes& expected) const {
    Bytes whole(all_.size(), guard);
    std::ranges::copy(expected, whole.begin() + (result.data() - all_.data()));
    return all_ == whole;
  }

  std::span<std::byte> result;

 private:
  static constexpr std::byte guard{0xa5};
  Bytes all_;
};

/// Every bit pattern in blocks of its neighbours, and then blocks of magnitudes up to a random one.
std::vector<std::uint16_t> row_to_quantize() {
  std::vector<std::uint16_t> row(1 << 17);
  std::iota(row.begin(), row.end(), 0);
  std::mt19937 random{1};
  for (std::size_t first = 1 << 16; first < row.size(); first += numeric::float8_block) {
    const std::uint32_t top = random() % 0x8000;
    const std::uint32_t range = std::min<std::uint32_t>(top + 1, 16U << random() % 12);
    for (std::size_t i = 0; i < numeric::float8_block; ++i) {
      row[first + i] = (top - random() % range) | (random() & 0x8000);
    }
  }
  std::fill_n(row.end() - numeric::float8_block, numeric::float8_block, 0);
  row[1 << 16] = 0x7f80;          // an infinity among numbers in bfloat16
  row[(1 << 16) + 128] = 0xfc00;  // and in float16
  return row;
}

template <typename Format, typename Element>
void expect_codes_as_defined(DataType type, Quantization format) {
  using namespace numeric;
  const std::vector row = row_to_quantize();
  const std::size_t block = is_mx(format) ? mx_block : float8_block;
  Bytes codes(row.size() * Element::width / 8);
  Bytes scales(row.size() / block * (is_mx(format) ? 1 : sizeof(float)));
  for (std::size_t number = 0; number < row.size() / block; ++number) {
    std::uint32_t largest = 0;
    for (const std::uint16_t bits : std::span{row}.subspan(number * block, block)) {
      largest = std::max(largest, bits_of(Format::decode(bits)) & 0x7fff'ffff);
    }
    const std::uint8_t exponent = mx_block_scale(largest, format);
    const float scale = float8_block_scale(largest, format);
    if (is_mx(format)) scales[number] = std::byte{exponent};
    if (!is_mx(format)) std::memcpy(&scales[number * sizeof scale], &scale, sizeof scale);
    for (std::size_t i = number * block; i < (number + 1) * block; ++i) {
      const float value = Format::decode(row[i]);
      const float scaled = is_mx(format) ? value * mx_inverse(exponent) : value / scale;
      codes[i * Element::width / 8] |= std::byte{Element::encode(clamped(scaled, code_limit(format)))}
                                       << (i * Element::width % 8);
    }
  }
  on_every_instruction_set([&] {
    const Guarded found_codes{codes.size(), 1};
    const Guarded found_scales{scales.size(), 3};
    quantize_row(std::as_bytes(std::span{row}), type, format, found_codes.result.data(), found_scales.result.data());
    EXPECT_TRUE(found_codes.holds(codes)) << static_cast<int>(type) << " to " << static_cast<int>(format);
    EXPECT_TRUE(found_scales.holds(scales)) << static_cast<int>(type) << " to " << static_cast<int>(format);
  });
}

TEST(MoeRows, AreQuantizedAsDefined) {
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    numeric::with_normalizable(type, [&]<typename Format>(Format) {
      expect_codes_as_defined<Format, numeric::Float8E4M3>(type, Quantization::float8_e4m3);
      expect_codes_as_defined<Format, numeric::Float8E4M3Fnuz>(type, Quantization::float8_e4m3_fnuz);
      expect_codes_as_defined<Format, numeric::Float8E4M3>(type, Quantization::mxfp8);
      expect_codes_as_defined<Format, numeric::Float4E2M1>(type, Quantization::mxfp4);
    });
  }
}

/// Two elements in three are near 1, so that their sums round. The others have any bits.
template <typename Format>
void expect_sum_as_defined(DataType type, std::size_t hidden, std::size_t count) {
  using Bits = typename Format::Bits;
  std::mt19937 random{static_cast<std::uint32_t>(hidden + count)};
  std::uniform_real_distribution<float> near_one{-2, 2};
  std::vector<Bits> elements(count * hidden);
  std::vector<WeightedRow> rows;
  std::vector<float> sums(hidden);
  for (std::size_t row = 0; row < count; ++row) {
    rows.push_back({reinterpret_cast<const std::byte*>(&elements[row * hidden]), near_one(random)});
    for (std::size_t i = 0; i < hidden; ++i) {
      Bits& bits = elements[row * hidden + i];
      bits = Format::encode(i % 3 == 0 ? numeric::float_of(random()) : i % 7 == 1 ? -0.0F : near_one(random));
      sums[i] += Format::decode(bits) * rows.back().weight;
    }
  }
  Bytes expected(hidden * sizeof(Bits));
  for (std::size_t i = 0; i < hidden; ++i) {
    const Bits bits = Format::encode(sums[i]);
    std::memcpy(&expected[i * sizeof bits], &bits, sizeof bits);
  }
  on_every_instruction_set([&] {
    for (const std::size_t offset : {0, 1, 4, 48}) {
      for (const bool streaming : {false, true}) {
        const Guarded sum{expected.size(), offset};
        sum_rows(rows, type, sum.result, streaming);
        finish_streaming();
        EXPECT_TRUE(sum.holds(expected)) << count << " rows of " << hidden << " at " << offset << ", " << streaming;
      }
    }
  });
}

TEST(MoeRows, AreSummedAsDefined) {
  for (const DataType type : {DataType::bfloat16, DataType::float16, DataType::float32}) {
    for (const std::size_t hidden : {8, 40, 64, 72, 136, 4104}) {
      for (const std::size_t count : {0, 1, 2, 5, 32}) {
        numeric::with_compressible(
            type, [&]<typename Format>(Format) { expect_sum_as_defined<Format>(type, hidden, count); });
      }
    }
  }
}

TEST(MoeRows, AreSpreadToAnyAddresses) {
  for (const std::size_t bytes : {16, 48, 64, 144, 7168}) {
    Bytes row(bytes);
    std::ranges::generate(row, [random = std::mt19937{2}]() mutable { return static_cast<std::byte>(random()); });
    on_every_instruction_set([&] {
      for (const bool streaming : {false, true}) {
        const std::array<Guarded, 3> copies{{{bytes, 0}, {bytes, 1}, {bytes, 48}}};
        spread_row(row, std::array{copies[0].result.data(), copies[1].result.data(), copies[2].result.data()},
                   streaming);
        finish_streaming();
        for (const Guarded& copy : copies) EXPECT_TRUE(copy.holds(row)) << bytes << ", " << streaming;
      }
    });
  }
}

// Powers of two only move the exponents, and fp16's mantissas include bf16's.
TEST(MoeArithmetic, TheShortQuotientIsTheDivisionsForAllMantissas) {
  const auto with_mantissa = [](std::uint32_t bits) { return numeric::Float16::decode(0x3c00 | bits); };
  std::vector<float> scales{numeric::float8_block_scale(0, Quantization::float8_e4m3)};
  for (std::uint32_t bits = 0; bits < 1024; ++bits) {
    scales.push_back(numeric::float8_block_scale(numeric::bits_of(with_mantissa(bits)), Quantization::float8_e4m3));
  }
  int wrong = 0;
  for (const float scale : scales) {
    const auto differs = [&](float element) {
      return numeric::bits_of(numeric::quotient(element, scale, 1 / scale)) != numeric::bits_of(element / scale);
    };
    wrong += differs(0.0F) + differs(-0.0F);
    for (std::uint32_t bits = 0; bits < 1024; ++bits) wrong += differs(with_mantissa(bits));
  }
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace weft::host
