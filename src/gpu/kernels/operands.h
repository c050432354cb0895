#pragma once

// Where a step's data is, and how a thread reaches it. A platform's header must be included first.

#include <type_traits>

#include "gpu/kernels/launch.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers and shared memory

/// In the block's shared memory. Thread p alone looks after peer p.
struct LaneState {
  std::uint64_t in[max_peers];  ///< where the pieces of stage 0 would start or, without copies, the peer's input
  std::uint64_t out[max_peers];
  std::uint32_t posted[max_peers];
  std::uint32_t released[max_peers];
  std::uint64_t bytes_sent[max_peers];
  std::uint32_t declined;  ///< a peer does not offer its buffers
  std::uint32_t failed;
};
static_assert(max_peers <= block_threads);

/// What stays the same while a block runs a lane.
struct Lane {
  const Context& context;
  const Work& work;
  const Program& program;
  LaneState& state;
  std::uint32_t link;  ///< its number among a peer's links

  [[nodiscard]] WEFT_DEVICE Link* link_to(std::uint32_t peer) const {
    return device::constant(program.links + peer) + link;
  }
  [[nodiscard]] WEFT_DEVICE Route route_to(std::uint32_t peer) const { return device::constant(&link_to(peer)->route); }
};

/// One step in the current tick.
struct Operands {
  const Lane& lane;
  const plan::Operand* list;  ///< sources, then destinations
  plan::Step step;
  std::uint64_t offset;  ///< in a block
  bool zero_copy;

  [[nodiscard]] WEFT_DEVICE plan::Operand source(std::uint32_t index) const { return device::constant(list + index); }
  [[nodiscard]] WEFT_DEVICE plan::Operand destination(std::uint32_t index) const {
    return source(step.sources + index);
  }
  [[nodiscard]] WEFT_DEVICE const std::byte* from(plan::Operand operand) const {
    return address(operand, lane.work.input, lane.state.in);
  }
  [[nodiscard]] WEFT_DEVICE std::byte* to(plan::Operand operand) const {
    return address(operand, lane.work.output, lane.state.out);
  }
  [[nodiscard]] WEFT_DEVICE DataType type() const { return static_cast<DataType>(lane.work.type); }
  [[nodiscard]] WEFT_DEVICE ReduceOp op() const { return static_cast<ReduceOp>(lane.work.op); }
  [[nodiscard]] WEFT_DEVICE bool has_factor(plan::Operand operand) const {
    return lane.work.factor.applies && operand.peer == plan::Operand::local;
  }
  [[nodiscard]] WEFT_DEVICE bool only_copies() const { return step.sources == 1 && !has_factor(source(0)); }

 private:
  [[nodiscard]] WEFT_DEVICE std::byte* address(plan::Operand operand, const std::byte* own,
                                               const std::uint64_t* peers) const {
    const bool local = operand.peer == plan::Operand::local;
    const plan::Pipeline& pipeline = lane.work.pipeline;
    const std::uint64_t base = local ? reinterpret_cast<std::uint64_t>(own) : peers[operand.peer];
    const std::uint64_t within = local || zero_copy ? operand.where * pipeline.block_bytes + offset
                                                    : std::uint64_t{operand.where} * pipeline.wire_grain_bytes;
    return reinterpret_cast<std::byte*>(base + within);  // NOLINT(performance-no-int-to-ptr)
  }
};

template <typename Unit>
using BitsOf = std::conditional_t<sizeof(Unit) == 8, std::uint64_t, __uint128_t>;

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

inline constexpr std::uint32_t block_waves = block_threads / wave_threads;

/// Gives `visit` the start and end of one wave's tiles. The waves' turns must differ modulo their number.
template <typename Visit>
WEFT_DEVICE inline void for_each_tile(std::uint32_t turn, std::uint32_t tile, std::uint32_t bytes, const Visit& visit) {
  for (std::uint32_t begin = turn % block_waves * tile; begin < bytes; begin += block_waves * tile) {
    visit(begin, bytes - begin < tile ? bytes : begin + tile);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
