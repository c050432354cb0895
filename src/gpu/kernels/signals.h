#pragma once

// How a block signals to peers and to the host, and waits for them. A platform's header must be included first.

#include "gpu/kernels/launch.h"

namespace weft::gpu {

WEFT_DEVICE inline std::uint64_t slot_of(const std::byte* slots, const Route& route, std::uint32_t message) {
  return reinterpret_cast<std::uint64_t>(slots) + std::uint64_t{message % window_slots} * route.slot_bytes;
}

WEFT_DEVICE inline std::uint64_t flag_of(std::uint32_t signature, std::uint32_t message) {
  return std::uint64_t{signature} << 32 | (message + 1);
}

WEFT_DEVICE inline bool has_arrived(const Route& route, std::uint32_t message) {
  return static_cast<std::uint32_t>(device::load_relaxed(&route.inbox->flags[message % window_slots])) == message + 1;
}

/// The difference is signed, since a reader of packets does not wait for a message that has none.
WEFT_DEVICE inline bool has_room(const Route& route, std::uint32_t message) {
  return static_cast<std::int32_t>(message - device::load_relaxed(&route.inbox->released)) < std::int32_t{window_slots};
}

WEFT_DEVICE inline void post_message(const Route& route, std::uint32_t message, std::uint32_t bytes,
                                     std::uint32_t signature) {
  device::store_relaxed(&route.outbox->bytes[message % window_slots], bytes);
  device::store_release(&route.outbox->flags[message % window_slots], flag_of(signature, message));
}

/// Also stops the communicator's other blocks. Returns false.
WEFT_DEVICE inline bool report_fault(Status* status, const Route& route, Fault fault) {
  device::store_relaxed(&status->fault,
                        static_cast<std::uint64_t>(route.rank) << 32 | static_cast<std::uint32_t>(fault));
  device::store_release(&status->stop, 1U);
  return false;
}

/// Acquires a message that has arrived, and checks that it belongs to the same call.
WEFT_DEVICE inline bool accept_message(Status* status, const Route& route, std::uint32_t message,
                                       std::uint32_t signature) {
  return device::load_acquire(&route.inbox->flags[message % window_slots]) == flag_of(signature, message) ||
         report_fault(status, route, Fault::mismatch);
}

/// Whether the host still wants this wait, which it is told of if it lasts. `since` is 0 at its start.
WEFT_DEVICE inline bool may_wait(Status* status, const Route& route, std::uint32_t& since) {
  const std::uint32_t now = device::load_relaxed(&status->now);
  if (since == 0) since = now;
  if (now - since > 1) {
    device::store_relaxed(&status->stall, static_cast<std::uint64_t>(route.rank) << 32 | (now - since));
  }
  return device::load_relaxed(&status->stop) == 0;
}

/// `ready` polls relaxed, since every acquire empties the caches. The host's flags are a trip over PCIe away, so they
/// are read rarely.
template <typename Ready>
WEFT_DEVICE inline bool await(Status* status, const Route& route, const Ready& ready) {
  std::uint32_t since = 0;
  for (std::uint32_t polls = 1; !ready(); ++polls) {
    device::back_off(polls);
    if (polls % device::polls_between_checks != 0) continue;
    if (!may_wait(status, route, since)) return false;
    if (device::load_acquire(route.gone) != 0 && !ready()) return report_fault(status, route, Fault::departure);
  }
  return true;
}

/// Times a lane for the trace, or does nothing if `into` is null.
class Stopwatch {
 public:
  WEFT_DEVICE explicit Stopwatch(Timing* into) : into_{into}, start_{now()} {}

  [[nodiscard]] WEFT_DEVICE std::uint64_t now() const { return into_ != nullptr ? device::clock() : 0; }
  WEFT_DEVICE void has_waited_since(std::uint64_t then) { waited_ += now() - then; }

  /// For one thread.
  WEFT_DEVICE void stop() const {
    if (into_ == nullptr) return;
    device::store_relaxed(&into_->start, start_);
    device::store_relaxed(&into_->waited, waited_);
    device::store_release(&into_->end, now());
  }

 private:
  Timing* into_;
  std::uint64_t start_;
  std::uint64_t waited_ = 0;
};

}  // namespace weft::gpu
