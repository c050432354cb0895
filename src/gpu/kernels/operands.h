#pragma once

// Where a step's data is, and how a thread reaches it. A platform's header must be included first.

#include <type_traits>

#include "gpu/kernels/waves.h"

namespace weft::gpu {

/// One step in the current tick.
struct Operands {
  const Context& context;
  const Work& work;
  const plan::Operand* list;  ///< sources, then destinations
  plan::Step step;
  std::uint64_t offset;  ///< in a block
  /// For each peer, in shared memory: where the pieces of stage 0 would start or, without copies, its buffer.
  const std::uint64_t* in;
  const std::uint64_t* out;
  bool zero_copy;

  [[nodiscard]] WEFT_DEVICE plan::Operand source(std::uint32_t index) const { return device::constant(list + index); }
  [[nodiscard]] WEFT_DEVICE plan::Operand destination(std::uint32_t index) const {
    return source(step.sources + index);
  }
  [[nodiscard]] WEFT_DEVICE std::uint64_t from(plan::Operand operand) const { return address(operand, work.input, in); }
  [[nodiscard]] WEFT_DEVICE std::uint64_t to(plan::Operand operand) const { return address(operand, work.output, out); }
  [[nodiscard]] WEFT_DEVICE DataType type() const { return mode_of(work).type; }
  [[nodiscard]] WEFT_DEVICE ReduceOp op() const { return mode_of(work).op; }
  [[nodiscard]] WEFT_DEVICE bool has_factor(plan::Operand operand) const {
    return work.factor.applies && operand.peer == plan::Operand::local;
  }
  [[nodiscard]] WEFT_DEVICE bool only_copies() const { return step.sources == 1 && !has_factor(source(0)); }

 private:
  [[nodiscard]] WEFT_DEVICE std::uint64_t address(plan::Operand operand, const std::byte* own,
                                                  const std::uint64_t* peers) const {
    const std::uint64_t in_buffer = operand.where * work.pipeline.block_bytes + offset;
    if (operand.peer == plan::Operand::local) return address_of(own) + in_buffer;
    return uniform(peers[operand.peer]) + (zero_copy ? in_buffer : operand.where * work.pipeline.wire_grain_bytes);
  }
};

/// A wave's share of a step: tile `index`, and every `stride`th after it.
struct Share {
  std::uint32_t index;
  std::uint32_t stride;
  std::uint32_t bytes;  ///< of the whole step

  /// Gives `visit` the start and the length of each.
  template <typename Visit>
  WEFT_DEVICE void for_each_tile(std::uint32_t tile_bytes, const Visit& visit) const {
    WEFT_ROLLED
    for (std::uint32_t at = index * tile_bytes; at < bytes; at += stride * tile_bytes) {
      visit(at, lesser(bytes - at, tile_bytes));
    }
  }
};

// NOLINTBEGIN(modernize-avoid-c-arrays)
/// Registers cannot be indexed, so the others move up instead.
template <typename T, std::uint32_t count>
WEFT_DEVICE inline T take_first(T (&queue)[count]) {
  const T first = queue[0];
  WEFT_UNROLL
  for (std::uint32_t i = 1; i < count; ++i) queue[i - 1] = queue[i];
  return first;
}
// NOLINTEND(modernize-avoid-c-arrays)

template <typename Unit>
using BitsOf = std::conditional_t<sizeof(Unit) == 4, std::uint32_t,
                                  std::conditional_t<sizeof(Unit) == 8, std::uint64_t, __uint128_t>>;

/// A unit of which only the first `bytes` exist, if that is less than all. The rest are 0.
template <typename Unit>
WEFT_DEVICE inline Unit load_up_to(const std::byte* at, std::uint32_t bytes) {
  if (bytes >= sizeof(Unit)) return device::load<Unit>(at);
  BitsOf<Unit> bits = 0;
  WEFT_ROLLED
  while (bytes > 0) bits = bits << 8 | device::load<std::uint8_t>(at + --bytes);
  return __builtin_bit_cast(Unit, bits);
}

template <typename Unit>
WEFT_DEVICE inline void store_up_to(std::byte* at, std::uint32_t bytes, Unit unit) {
  if (bytes >= sizeof(Unit)) return device::store(at, unit);
  auto bits = __builtin_bit_cast(BitsOf<Unit>, unit);
  WEFT_ROLLED
  for (std::uint32_t i = 0; i < bytes; ++i, bits >>= 8) device::store(at + i, static_cast<std::uint8_t>(bits));
}

}  // namespace weft::gpu
