#pragma once

// A step's arithmetic on one thread's registers, as src/numeric defines it. A platform's header must be included first.

#include "gpu/kernels/operands.h"
#include "numeric/reduction.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers

/// A format as the GPU converts it fastest. The bits are the same.
template <typename Format>
struct OnDevice : Format {};

template <>
struct OnDevice<numeric::Float16> : numeric::Float16 {
  WEFT_DEVICE static Wide decode(Bits bits) { return device::half_to_float(bits); }
  WEFT_DEVICE static Bits encode(Wide value) {
    return value != value ? static_cast<Bits>(nan) : device::float_to_half(value);
  }
};

template <typename Format, typename Units, std::uint32_t count>
WEFT_DEVICE inline void decode_all(const Units& units, typename Format::Wide (&values)[count]) {
  typename Format::Bits bits[count];
  __builtin_memcpy(bits, &units, sizeof bits);
  WEFT_UNROLL
  for (std::uint32_t i = 0; i < count; ++i) values[i] = OnDevice<Format>::decode(bits[i]);
}

template <typename Format, typename Units, std::uint32_t count>
WEFT_DEVICE inline void encode_all(const typename Format::Wide (&values)[count], Units& units) {
  typename Format::Bits bits[count];
  WEFT_UNROLL
  for (std::uint32_t i = 0; i < count; ++i) bits[i] = OnDevice<Format>::encode(values[i]);
  __builtin_memcpy(&units, bits, sizeof bits);
}

template <typename Format, std::uint32_t count>
WEFT_DEVICE inline void apply_factor(const plan::Factor& given, typename Format::Wide (&values)[count]) {
  using Fast = OnDevice<Format>;
  typename Format::Bits factor;
  __builtin_memcpy(&factor, &given.bits, sizeof factor);
  if (given.on_gpu != nullptr) factor = device::load<typename Format::Bits>(given.on_gpu);
  WEFT_UNROLL
  for (auto& value : values) {
    value = Fast::decode(Fast::encode(numeric::combine(ReduceOp::product, value, Fast::decode(factor))));
  }
}

template <ReduceOp op, typename Wide, std::uint32_t count>
WEFT_DEVICE inline void fold(Wide (&sums)[count], const Wide (&values)[count]) {
  WEFT_UNROLL
  for (std::uint32_t i = 0; i < count; ++i) sums[i] = numeric::combine(op, sums[i], values[i]);
}

/// Combines a step's sources, in order. `read` gives the values of one.
template <typename Wide, std::uint32_t count, typename Read>
WEFT_DEVICE inline void combine_sources(const Operands& operands, Wide (&sums)[count], const Read& read) {
  const ReduceOp op = operands.op();
  WEFT_ROLLED
  for (std::uint32_t index = 0; index < operands.step.sources; ++index) {
    const plan::Operand source = operands.source(index);
    Wide values[count];
    read(source, values);
    if (op == ReduceOp::average) {
      WEFT_UNROLL
      for (Wide& value : values) value = numeric::entering(ReduceOp::average, value, source.terms);
    }
    if (index == 0) {
      __builtin_memcpy(sums, values, sizeof values);
    } else if (op == ReduceOp::product) {
      fold<ReduceOp::product>(sums, values);
    } else if (op == ReduceOp::max) {
      fold<ReduceOp::max>(sums, values);
    } else if (op == ReduceOp::min) {
      fold<ReduceOp::min>(sums, values);
    } else {
      fold<ReduceOp::sum>(sums, values);
    }
  }
  if (op != ReduceOp::average || operands.step.sources == 1) return;
  WEFT_UNROLL
  for (Wide& sum : sums) {
    sum = numeric::leaving(ReduceOp::average, sum, operands.step.terms, operands.lane.context.ranks);
  }
}

/// The same from bits to bits. `read` gives those of one source.
template <typename Format, typename Units, typename Read>
WEFT_DEVICE inline void reduce(const Operands& operands, Units& result, const Read& read) {
  constexpr std::uint32_t count = sizeof(Units) / sizeof(typename Format::Bits);  // NOLINT(bugprone-sizeof-expression)
  typename Format::Wide sums[count]{};
  combine_sources(operands, sums, [&](plan::Operand source, auto& values) WEFT_INLINE {
    Units units;
    read(source, units);
    decode_all<Format>(units, values);
    if (operands.has_factor(source)) apply_factor<Format>(operands.lane.work.factor, values);
  });
  encode_all<Format>(sums, result);
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
