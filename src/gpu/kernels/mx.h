#pragma once

// Steps whose messages are compressed, under the flags of the bulk protocol. A thread has one block of 32 elements at a
// time. A platform's header must be included first.

#include "gpu/kernels/bulk.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers

#ifndef WEFT_HAS_MX_INSTRUCTIONS
namespace device {

template <typename Element>
WEFT_DEVICE inline void encode_codes(Element, const float (&values)[32], std::uint32_t (&words)[8]) {
  WEFT_UNROLL
  for (std::uint32_t i = 0; i < 32; ++i) {
    const std::uint32_t bit = i * Element::width;
    const std::uint32_t code = Element::encode(values[i]);
    words[bit / 32] |= code << bit % 32;
    if (bit % 32 + Element::width > 32) words[bit / 32 + 1] |= code >> (32 - bit % 32);
  }
}

template <typename Element>
WEFT_DEVICE inline void decode_codes(Element, const std::uint32_t (&words)[8], float (&values)[32]) {
  WEFT_UNROLL
  for (std::uint32_t i = 0; i < 32; ++i) {
    const std::uint32_t bit = i * Element::width;
    std::uint32_t code = words[bit / 32] >> bit % 32;
    if (bit % 32 + Element::width > 32) code |= words[bit / 32 + 1] << (32 - bit % 32);
    values[i] = Element::decode(static_cast<std::uint8_t>(code & (2 * Element::sign - 1)));
  }
}

}  // namespace device
#endif

/// One block as it travels.
class MxBlock {
 public:
  using Values = float[numeric::mx_block];

  /// Number `index` of the step's pieces.
  WEFT_DEVICE MxBlock(const Operands& operands, std::uint32_t index)
      : format_{static_cast<Compression>(operands.lane.work.compression)},
        codes_at_{index * numeric::mx_code_bytes(format_)} {
    const std::uint32_t piece_bytes = operands.step.grains * operands.lane.work.pipeline.grain_bytes;
    scale_at_ = piece_bytes / bytes_of_block(operands.lane.work) * numeric::mx_code_bytes(format_) + index;
  }

  WEFT_DEVICE static std::uint32_t bytes_of_block(const Work& work) {
    return numeric::mx_block * (static_cast<DataType>(work.type) == DataType::float32 ? 4 : 2);
  }

  WEFT_DEVICE void load(const std::byte* piece) {
    WEFT_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      const std::uint64_t two =
          8 * i < numeric::mx_code_bytes(format_) ? device::load<std::uint64_t>(piece + codes_at_ + 8 * i) : 0;
      __builtin_memcpy(words_ + 2 * i, &two, sizeof two);
    }
    scale_ = device::load<std::uint8_t>(piece + scale_at_);
  }

  WEFT_DEVICE void store(std::byte* piece) const {
    WEFT_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      if (8 * i < numeric::mx_code_bytes(format_)) {
        device::store(piece + codes_at_ + 8 * i, words_[2 * i] | std::uint64_t{words_[2 * i + 1]} << 32);
      }
    }
    device::store(piece + scale_at_, scale_);
  }

  /// Spoils the values.
  WEFT_DEVICE void encode(Values& values) {
    std::uint32_t largest = 0;
    WEFT_UNROLL
    for (const float value : values) {
      largest = numeric::combine(ReduceOp::max, largest, numeric::bits_of(value) & 0x7fff'ffff);
    }
    WEFT_UNROLL
    for (std::uint32_t& word : words_) word = 0;
    numeric::with_mx_element(format_, [&]<typename Element>(Element) WEFT_INLINE {
      constexpr float limit = Element::decode(Element::largest);
      scale_ = numeric::mx_scale<Element>(largest);
      WEFT_UNROLL
      for (float& value : values) {
        value = __builtin_fminf(__builtin_fmaxf(value * numeric::mx_inverse(scale_), -limit), limit);
      }
      device::encode_codes(Element{}, values, words_);
    });
  }

  WEFT_DEVICE void decode(Values& values) const {
    numeric::with_mx_element(format_, [&](auto element) WEFT_INLINE { device::decode_codes(element, words_, values); });
    WEFT_UNROLL
    for (float& value : values) value *= numeric::mx_factor(scale_);
  }

 private:
  Compression format_;
  std::uint32_t codes_at_;
  std::uint32_t scale_at_;
  std::uint32_t words_[8]{};
  std::uint8_t scale_ = 0;
};

struct Compressed : BulkFlags {
  static constexpr bool shares_buffers = false;

  WEFT_DEVICE static std::uint32_t tile_bytes(const Work& work) { return wave_threads * MxBlock::bytes_of_block(work); }

  /// A relay forwards the codes that it got. A rank that quantises keeps the same values as its peers will decode.
  WEFT_DEVICE static void move(const Operands& operands, std::uint32_t begin, std::uint32_t end, std::uint32_t thread) {
    const std::uint32_t block_bytes = MxBlock::bytes_of_block(operands.lane.work);
    const std::uint32_t at = begin + thread * block_bytes;
    if (at >= end) return;
    const bool forwards = operands.step.sources == 1 && operands.source(0).peer != plan::Operand::local;
    const bool sends = operands.destination(0).peer != plan::Operand::local;
    const plan::Operand last = operands.destination(operands.step.destinations - 1);

    MxBlock block{operands, at / block_bytes};
    MxBlock::Values sums{};
    if (forwards) {
      block.load(operands.from(operands.source(0)));
    } else {
      combine_sources(operands, sums, [&](plan::Operand source, MxBlock::Values& values) WEFT_INLINE {
        if (source.peer == plan::Operand::local) return load_own(operands, source, at, end - at, values);
        block.load(operands.from(source));
        block.decode(values);
      });
      if (sends) block.encode(sums);
    }
    for (std::uint32_t i = 0; i < operands.step.destinations; ++i) {
      if (operands.destination(i).peer != plan::Operand::local) block.store(operands.to(operands.destination(i)));
    }
    if (last.peer != plan::Operand::local) return;
    if (forwards || sends) block.decode(sums);
    store_own(operands.type(), operands.to(last) + at, end - at, sums);
  }

 private:
  WEFT_DEVICE static void load_own(const Operands& operands, plan::Operand source, std::uint32_t at, std::uint32_t left,
                                   MxBlock::Values& values) {
    numeric::with_compressible(operands.type(), [&]<typename Format>(Format) WEFT_INLINE {
      device::Pack packs[2 * sizeof(typename Format::Bits)];
      WEFT_UNROLL
      for (std::uint32_t i = 0; i < numeric::mx_block * sizeof(typename Format::Bits); i += pack_bytes) {
        packs[i / pack_bytes] = load_up_to<device::Pack>(operands.from(source) + at + i, left > i ? left - i : 0);
      }
      decode_all<Format>(packs, values);
      if (operands.has_factor(source)) apply_factor<Format>(operands.lane.work.factor, values);
    });
  }

  WEFT_DEVICE static void store_own(DataType type, std::byte* to, std::uint32_t left, const MxBlock::Values& values) {
    numeric::with_compressible(type, [&]<typename Format>(Format) WEFT_INLINE {
      device::Pack packs[2 * sizeof(typename Format::Bits)];
      encode_all<Format>(values, packs);
      WEFT_UNROLL
      for (std::uint32_t i = 0; i < numeric::mx_block * sizeof(typename Format::Bits); i += pack_bytes) {
        store_up_to(to + i, left > i ? left - i : 0, packs[i / pack_bytes]);
      }
    });
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
