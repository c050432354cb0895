#pragma once

#include <deque>

#include "transport/plugin/api.h"
#include "transport/plugin/registry.h"

namespace weft::transport::plugin {

/// Owns one of a plug-in's comms, with its registrations and its requests, which end in order.
///
/// A request cannot be cancelled. Closing a comm that has any is how NCCL aborts, and aws-ofi-nccl then breaks every
/// comm that the same thread has made on that NIC.
class Comm {
 public:
  Comm(const Api& api, const Device& device, void* handle, Direction direction)
      : api_{api}, device_{device}, handle_{handle}, direction_{direction} {}
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm();

  [[nodiscard]] Direction direction() const { return direction_; }
  /// A request that has failed counts for ever, as do those after it: nothing tells that the NIC has let go of them.
  [[nodiscard]] std::size_t in_flight() const { return requests_.size() + (is_flushing() ? 1 : 0); }
  [[nodiscard]] bool is_flushing() const { return flush_.value_or(nullptr) != nullptr; }
  /// Whether any of those may still end.
  [[nodiscard]] bool is_busy() const { return !is_broken_ && !requests_.empty(); }
  /// Takes and ends no request any more.
  void give_up() { is_broken_ = true; }

  /// Registers the memory, unless that has been done.
  void* registration_of(const Memory& memory);
  void deregister(const Memory& memory);
  void deregister_all();

  /// Starts to send or receive one message. Returns false if that must wait.
  bool post(const Memory& memory, std::span<std::byte> data);
  /// The size of the oldest request's message, if that has just ended.
  std::optional<std::size_t> reap();
  /// The next `flush` must be for the same message.
  void start_flush(const Memory& memory, std::span<std::byte> data);
  /// Waits until the GPU can see a message that has been received.
  void flush(const Memory& memory, std::span<std::byte> data);

 private:
  void require_unbroken() const;

  const Api& api_;
  const Device& device_;
  void* handle_;
  Direction direction_;
  std::map<const Memory*, void*> registrations_;
  std::deque<void*> requests_;
  std::optional<void*> flush_;  ///< the request of one that has started; null if there is nothing to wait for
  bool is_broken_ = false;
};

}  // namespace weft::transport::plugin
