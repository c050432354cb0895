#pragma once

// Copies and reductions, by one wave at a time. A platform's header must be included first.

#include "gpu/kernels/launch.h"
#include "numeric/reduction.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers

/// Each thread has this many 16-byte loads in flight, so a wave moves a tile of 4 KiB at once.
inline constexpr std::uint32_t packs_in_flight = 4;
inline constexpr std::uint32_t pack_bytes = 16;
inline constexpr std::uint32_t sweep_bytes = wave_threads * pack_bytes;
inline constexpr std::uint32_t tile_bytes = packs_in_flight * sweep_bytes;

/// `count` units, a sweep apart.
template <typename Unit, std::uint32_t count>
WEFT_DEVICE inline void load_units(const std::byte* from, Unit (&units)[count]) {
  WEFT_UNROLL
  for (std::size_t i = 0; i < count; ++i) units[i] = device::load<Unit>(from + i * sweep_bytes);
}

template <typename Unit, std::uint32_t count>
WEFT_DEVICE inline void store_units(std::byte* to, const Unit (&units)[count]) {
  WEFT_UNROLL
  for (std::size_t i = 0; i < count; ++i) device::store(to + i * sweep_bytes, units[i]);
}

/// Where one step's operands are in the current tick.
struct Operands {
  const Launch& launch;
  const std::uint64_t* in;  ///< for each peer, where the pieces of stage 0 would start
  const std::uint64_t* out;
  plan::Step step;
  std::uint64_t offset;

  [[nodiscard]] WEFT_DEVICE plan::Operand operand(std::uint32_t i) const {
    return device::constant(launch.program.operands + step.first_operand + i);
  }

  [[nodiscard]] WEFT_DEVICE std::byte* address(plan::Operand operand, const std::byte* own,
                                               const std::uint64_t* messages) const {
    const std::uint64_t at =
        operand.peer == plan::Operand::local
            ? reinterpret_cast<std::uint64_t>(own) + operand.where * launch.pipeline.block_bytes + offset
            : messages[operand.peer] + std::uint64_t{operand.where} * launch.pipeline.grain_bytes;
    return reinterpret_cast<std::byte*>(at);  // NOLINT(performance-no-int-to-ptr)
  }

  template <typename Unit, std::uint32_t count>
  WEFT_DEVICE void read(plan::Operand source, std::uint32_t at, Unit (&units)[count]) const {
    load_units(address(source, launch.input, in) + at, units);
  }

  template <typename Unit, std::uint32_t count>
  WEFT_DEVICE void write(std::uint32_t at, const Unit (&units)[count]) const {
    for (std::uint32_t destination = 0; destination < step.destinations; ++destination) {
      store_units(address(operand(step.sources + destination), launch.output, out) + at, units);
    }
  }

  [[nodiscard]] WEFT_DEVICE bool has_factor(plan::Operand source) const {
    return launch.factor.applies && source.peer == plan::Operand::local;
  }
};

struct Copy {
  using Element = std::uint8_t;
  static constexpr std::uint32_t packs = packs_in_flight;

  template <typename Unit, std::uint32_t count>
  WEFT_DEVICE static void move(const Operands& operands, std::uint32_t at) {
    Unit units[count];
    operands.read(operands.operand(0), at, units);
    operands.write(at, units);
  }
};

template <typename Format>
struct Reduce {
  using Element = typename Format::Bits;
  using Wide = typename Format::Wide;
  /// Narrow elements take a register each, and are bound by arithmetic rather than by loads.
  static constexpr std::uint32_t packs = sizeof(Element) == 1 ? 1 : packs_in_flight;

  template <ReduceOp op, std::uint32_t count>
  WEFT_DEVICE static void fold(Wide (&sums)[count], const Wide (&values)[count]) {
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < count; ++i) sums[i] = numeric::combine(op, sums[i], values[i]);
  }

  template <typename Unit, std::uint32_t count, std::uint32_t elements>
  WEFT_DEVICE static void read(const Operands& operands, std::uint32_t index, std::uint32_t at,
                               Wide (&values)[elements]) {
    const plan::Operand source = operands.operand(index);
    Unit units[count];
    operands.read(source, at, units);
    Element bits[elements];
    __builtin_memcpy(bits, units, sizeof bits);
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < elements; ++i) values[i] = Format::decode(bits[i]);
    if (operands.has_factor(source)) {
      const plan::Factor& given = operands.launch.factor;
      Element factor;
      __builtin_memcpy(&factor, &given.bits, sizeof factor);
      if (given.on_gpu != nullptr) factor = device::load<Element>(given.on_gpu);
      WEFT_UNROLL
      for (Wide& value : values) {
        value = Format::decode(Format::encode(numeric::combine(ReduceOp::product, value, Format::decode(factor))));
      }
    }
    if (operands.launch.op != ReduceOp::average) return;
    WEFT_UNROLL
    for (Wide& value : values) value = numeric::entering(ReduceOp::average, value, source.terms);
  }

  template <typename Unit, std::uint32_t count>
  WEFT_DEVICE static void move(const Operands& operands, std::uint32_t at) {
    constexpr std::uint32_t elements = count * sizeof(Unit) / sizeof(Element);  // NOLINT(bugprone-sizeof-expression)
    const ReduceOp op = operands.launch.op;
    Wide sums[elements];
    read<Unit, count>(operands, 0, at, sums);
    for (std::uint32_t index = 1; index < operands.step.sources; ++index) {
      Wide values[elements];
      read<Unit, count>(operands, index, at, values);
      switch (op) {
        case ReduceOp::product: fold<ReduceOp::product>(sums, values); break;
        case ReduceOp::max: fold<ReduceOp::max>(sums, values); break;
        case ReduceOp::min: fold<ReduceOp::min>(sums, values); break;
        default: fold<ReduceOp::sum>(sums, values);
      }
    }
    if (op == ReduceOp::average) {
      WEFT_UNROLL
      for (Wide& sum : sums) sum = numeric::leaving(ReduceOp::average, sum, operands.step.terms, operands.launch.ranks);
    }
    Element bits[elements];
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < elements; ++i) bits[i] = Format::encode(sums[i]);
    Unit units[count];
    __builtin_memcpy(units, bits, sizeof bits);
    operands.write(at, units);
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

inline constexpr std::uint32_t block_waves = block_threads / wave_threads;

/// Gives `visit` the start and end of one wave's tiles. The waves' turns must differ modulo their number.
template <typename Visit>
WEFT_DEVICE inline void for_each_tile(std::uint32_t turn, std::uint32_t bytes, const Visit& visit) {
  for (std::uint32_t begin = turn % block_waves * tile_bytes; begin < bytes; begin += block_waves * tile_bytes) {
    visit(begin, bytes - begin < tile_bytes ? bytes : begin + tile_bytes);
  }
}

/// One thread's share of the tile from `begin` to `end`: whole packs, then the elements that are left.
template <typename Mover, typename Where>
WEFT_DEVICE inline void move_tile(const Where& operands, std::uint32_t begin, std::uint32_t end, std::uint32_t thread) {
  using Element = typename Mover::Element;
  if (Mover::packs == packs_in_flight && end - begin == tile_bytes) {
    Mover::template move<device::Pack, Mover::packs>(operands, begin + thread * pack_bytes);
    return;
  }
  const std::uint32_t packed_end = end / pack_bytes * pack_bytes;
  for (std::uint32_t at = begin + thread * pack_bytes; at < packed_end; at += sweep_bytes) {
    Mover::template move<device::Pack, 1>(operands, at);
  }
  const auto at = static_cast<std::uint32_t>(packed_end + thread * sizeof(Element));
  if (at < end) Mover::template move<Element, 1>(operands, at);
}

WEFT_DEVICE inline void move_tile(const Operands& operands, std::uint32_t begin, std::uint32_t end,
                                  std::uint32_t thread) {
  if (operands.step.sources == 1 && !operands.has_factor(operands.operand(0))) {
    move_tile<Copy>(operands, begin, end, thread);
  } else {
    numeric::with_format(operands.launch.type, [&]<typename Format>(Format) WEFT_INLINE {
      move_tile<Reduce<Format>>(operands, begin, end, thread);
    });
  }
}

}  // namespace weft::gpu
