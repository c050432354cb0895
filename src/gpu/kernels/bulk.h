#pragma once

// The bulk protocol: plain data in 16-byte accesses, and one flag for a whole message. A platform's header must be
// included first. docs/gpu.md gives the memory-ordering argument.

#include "gpu/kernels/arithmetic.h"
#include "gpu/kernels/signals.h"
#include "numeric/mx.h"

namespace weft::gpu {

/// Each thread has this many 16-byte loads in flight, so a wave moves a tile of 4 KiB at once.
inline constexpr std::uint32_t packs_in_flight = 4;
inline constexpr std::uint32_t pack_bytes = 16;
inline constexpr std::uint32_t sweep_bytes = wave_threads * pack_bytes;
inline constexpr std::uint32_t bulk_tile_bytes = packs_in_flight * sweep_bytes;

/// One thread's share of a whole tile: packs that lie a sweep apart.
struct Packs {
  device::Pack packs[packs_in_flight];  // NOLINT(modernize-avoid-c-arrays)

  WEFT_DEVICE void load(const std::byte* from) {
    WEFT_UNROLL
    for (std::size_t i = 0; i < packs_in_flight; ++i) packs[i] = device::load<device::Pack>(from + i * sweep_bytes);
  }
  WEFT_DEVICE void store(std::byte* to) const {
    WEFT_UNROLL
    for (std::size_t i = 0; i < packs_in_flight; ++i) device::store(to + i * sweep_bytes, packs[i]);
  }
};

/// The flags of the bulk protocol, for one peer's thread.
struct BulkFlags {
  static constexpr plan::Protocol protocol = plan::Protocol::bulk;

  WEFT_DEVICE static bool claim(const Lane& lane, const Route& route, std::uint32_t message) {
    if (!await(lane.context.status, route, [&]() WEFT_INLINE { return has_room(route, message); })) return false;
    static_cast<void>(device::load_acquire(&route.inbox->released));
    return true;
  }
  WEFT_DEVICE static void post(const Lane& lane, const Route& route, std::uint32_t message, std::uint32_t bytes) {
    post_message(route, message, bytes, lane.work.signature);
  }
  WEFT_DEVICE static bool receive(const Lane& lane, const Route& route, std::uint32_t message) {
    return await(lane.context.status, route, [&]() WEFT_INLINE { return has_arrived(route, message); }) &&
           accept_message(lane.context.status, route, message, lane.work.signature);
  }
  WEFT_DEVICE static void release(const Lane&, const Route& route, std::uint32_t message) {
    device::store_release(&route.outbox->released, message + 1);
  }
};

struct Bulk : BulkFlags {
  static constexpr bool shares_buffers = true;

  WEFT_DEVICE static std::uint32_t tile_bytes(const Work&) { return bulk_tile_bytes; }

  /// The types that models are made of have whole tiles in flight. The others go a pack at a time, which keeps the
  /// kernel small.
  WEFT_DEVICE static void move(const Operands& operands, std::uint32_t begin, std::uint32_t end, std::uint32_t thread) {
    const bool copies = operands.only_copies();
    if (end - begin == bulk_tile_bytes && (copies || numeric::is_compressible(operands.type()))) {
      return move_packs(operands, copies, begin + thread * pack_bytes);
    }
    for (std::uint32_t at = begin + thread * pack_bytes; at < end; at += sweep_bytes) {
      move_pack(operands, copies, at, end - at);
    }
  }

 private:
  WEFT_DEVICE static void move_packs(const Operands& operands, bool copies, std::uint32_t at) {
    const auto read = [&](plan::Operand source, Packs& packs) WEFT_INLINE { packs.load(operands.from(source) + at); };
    Packs result;
    if (copies) {
      read(operands.source(0), result);
    } else {
      numeric::with_compressible(operands.type(),
                                 [&]<typename Format>(Format) WEFT_INLINE { reduce<Format>(operands, result, read); });
    }
    for (std::uint32_t i = 0; i < operands.step.destinations; ++i) {
      result.store(operands.to(operands.destination(i)) + at);
    }
  }

  WEFT_DEVICE static void move_pack(const Operands& operands, bool copies, std::uint32_t at, std::uint32_t left) {
    const auto read = [&](plan::Operand source, device::Pack& pack)
                          WEFT_INLINE { pack = load_up_to<device::Pack>(operands.from(source) + at, left); };
    device::Pack result{};
    if (copies) {
      read(operands.source(0), result);
    } else {
      numeric::with_format(operands.type(),
                           [&]<typename Format>(Format) WEFT_INLINE { reduce<Format>(operands, result, read); });
    }
    for (std::uint32_t i = 0; i < operands.step.destinations; ++i) {
      store_up_to(operands.to(operands.destination(i)) + at, left, result);
    }
  }
};

}  // namespace weft::gpu
