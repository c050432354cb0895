#pragma once

// The packet protocol: every 8-byte word holds four bytes of data and a flag, so data needs one trip and no fence. A
// platform's header must be included first. docs/gpu.md gives the memory-ordering argument.

#include "gpu/kernels/arithmetic.h"
#include "gpu/kernels/signals.h"

namespace weft::gpu {

// NOLINTBEGIN(modernize-avoid-c-arrays): these are registers

class Packets {
 public:
  static constexpr plan::Protocol protocol = plan::Protocol::packets;
  static constexpr bool shares_buffers = false;

  WEFT_DEVICE static bool claim(const Lane& lane, const Route& route, std::uint32_t message) {
    if (!await(lane.context.status, route, [&]() WEFT_INLINE { return has_room(route, message); })) return false;
    if (wipes(message - window_slots)) static_cast<void>(device::load_acquire(&route.inbox->released));
    return true;
  }
  WEFT_DEVICE static void post(const Lane&, const Route&, std::uint32_t /*message*/, std::uint32_t /*bytes*/) {}
  WEFT_DEVICE static bool receive(const Lane&, const Route&, std::uint32_t /*message*/) { return true; }

  WEFT_DEVICE static void release(const Lane& lane, const Route& route, std::uint32_t message) {
    if (!wipes(message)) return device::store_relaxed(&route.outbox->released, message + 1);
    auto* words =
        reinterpret_cast<std::uint64_t*>(slot_of(route.in, route, message));  // NOLINT(performance-no-int-to-ptr)
    for (std::uint32_t i = 0; i < route.slot_bytes / 8; ++i) device::store_relaxed(words + i, flag(lane, message));
    device::store_release(&route.outbox->released, message + 1);
  }

  WEFT_DEVICE static std::uint32_t tile_bytes(const Work&) { return wave_threads * data_bytes; }

  WEFT_DEVICE static void move(const Operands& operands, std::uint32_t begin, std::uint32_t end, std::uint32_t thread) {
    const std::uint32_t at = begin + thread * data_bytes;
    std::uint64_t data[plan::max_packet_sources]{};
    if (at >= end) return;
    if (!gather(operands, at, end - at, data)) {
      operands.lane.state.failed = 1;
      return;
    }
    std::uint64_t result = data[0];
    if (!operands.only_copies()) {
      numeric::with_format(operands.type(), [&]<typename Format>(Format) WEFT_INLINE {
        // Registers cannot be indexed, so they move up instead.
        reduce<Format>(operands, result, [&](plan::Operand, std::uint64_t& next) WEFT_INLINE {
          next = data[0];
          WEFT_UNROLL
          for (std::uint32_t i = 1; i < plan::max_packet_sources; ++i) data[i - 1] = data[i];
        });
      });
    }
    for (std::uint32_t i = 0; i < operands.step.destinations; ++i) {
      const plan::Operand destination = operands.destination(i);
      if (destination.peer == plan::Operand::local) {
        store_up_to(operands.to(destination) + at, end - at, result);
        continue;
      }
      auto* words = reinterpret_cast<std::uint64_t*>(operands.to(destination) + 2 * at);
      const std::uint64_t own = flag(operands.lane, operands.lane.state.posted[destination.peer]);
      device::store_relaxed(words, own | (result & 0xffff'ffff));
      device::store_relaxed(words + 1, own | result >> 32);
    }
  }

 private:
  static constexpr std::uint32_t data_bytes = 8;  ///< of a thread's two words
  /// A flag is this many bits of the message's number, and in the others the call's signature.
  static constexpr std::uint32_t number_bits = 12;
  static constexpr std::uint64_t number_mask = std::uint64_t{(1 << number_bits) - 1} << 32;

  WEFT_DEVICE static std::uint64_t flag(const Lane& lane, std::uint32_t message) {
    return std::uint64_t{lane.work.signature} << (32 + number_bits) | (std::uint64_t{message + 1} << 32 & number_mask);
  }

  /// Short messages leave old flags in the rest of a slot. The reader renews them all before the numbers come round.
  WEFT_DEVICE static bool wipes(std::uint32_t message) { return message % (1 << (number_bits - 1)) < window_slots; }

  /// Reads every source once, with all loads in flight together. Returns a peer whose words are not this call's, or -1.
  WEFT_DEVICE static std::int32_t poll(const Operands& operands, std::uint32_t at, std::uint32_t left,
                                       std::uint64_t (&data)[plan::max_packet_sources], bool& foreign) {
    std::uint64_t second[plan::max_packet_sources]{};
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < plan::max_packet_sources; ++i) {
      if (i >= operands.step.sources || operands.source(i).peer == plan::Operand::local) continue;
      const auto* words = reinterpret_cast<const std::uint64_t*>(operands.from(operands.source(i)) + 2 * at);
      data[i] = device::load_relaxed(words);
      second[i] = device::load_relaxed(words + 1);
    }
    std::uint64_t own = 0;
    for (std::uint32_t i = 0; i < operands.step.sources; ++i) {
      if (operands.source(i).peer == plan::Operand::local) {
        own = load_up_to<std::uint64_t>(operands.from(operands.source(i)) + at, left);
      }
    }
    std::int32_t missing = -1;
    WEFT_UNROLL
    for (std::uint32_t i = 0; i < plan::max_packet_sources; ++i) {
      if (i >= operands.step.sources) continue;
      const std::int32_t peer = operands.source(i).peer;
      if (peer == plan::Operand::local) {
        data[i] = own;
        continue;
      }
      const std::uint64_t wanted = flag(operands.lane, operands.lane.state.released[peer]);
      const std::uint64_t differences = (data[i] ^ wanted) | (second[i] ^ wanted);
      if (differences >> 32 != 0 && !foreign) {
        missing = peer;
        foreign = (differences & number_mask) == 0;
      }
      data[i] = (data[i] & 0xffff'ffff) | second[i] << 32;
    }
    return missing;
  }

  WEFT_DEVICE static bool gather(const Operands& operands, std::uint32_t at, std::uint32_t left,
                                 std::uint64_t (&data)[plan::max_packet_sources]) {
    Status* status = operands.lane.context.status;
    std::uint32_t since = 0;
    std::int32_t gone = -1;
    for (std::uint32_t polls = 1;; ++polls) {
      bool foreign = false;
      const std::int32_t missing = poll(operands, at, left, data, foreign);
      if (missing < 0) return true;
      device::back_off(polls);
      if (!foreign && missing != gone && polls % device::polls_between_checks != 0) continue;
      const Route route = operands.lane.route_to(missing);
      if (foreign || missing == gone) return report_fault(status, route, foreign ? Fault::mismatch : Fault::departure);
      if (!may_wait(status, route, since)) return false;
      if (device::load_acquire(route.gone) != 0) gone = missing;  // it may have sent its last words since the poll
    }
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
