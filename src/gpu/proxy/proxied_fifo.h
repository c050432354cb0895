#pragma once

#include <atomic>

#include "gpu/kernels/launch.h"
#include "transport/net/connection.h"

namespace weft::gpu {

/// The proxy acquires and releases the words that it shares with a kernel, just as a kernel on another GPU would.
template <typename T>
T acquire(T& word) {
  return std::atomic_ref{word}.load(std::memory_order_acquire);
}

template <typename T>
void release(T& word, T value) {
  std::atomic_ref{word}.store(value, std::memory_order_release);
}

/// The proxy's end of one channel's FIFO to a peer on another host.
///
/// Its slots are lent to it for a call, and serve other peers afterwards. So the kernel gets credit, and the peer gets
/// grants, for just the messages that the call is known to have.
class ProxiedFifo {
 public:
  /// The connection's queue must carry no other messages in a direction while this FIFO has any.
  ProxiedFifo(Mailbox& inbox, Mailbox& outbox, transport::Connection& connection, std::uint32_t queue,
              std::uint32_t slot_bytes);

  [[nodiscard]] transport::Connection& connection() const { return *connection_; }
  [[nodiscard]] std::uint32_t queue() const { return queue_; }
  [[nodiscard]] Mailbox& inbox() const { return *inbox_; }
  [[nodiscard]] Mailbox& outbox() const { return *outbox_; }

  void expect_sends(std::uint32_t messages) { to_send_ += messages; }
  void expect_receives(std::uint32_t messages) { to_receive_ += messages; }

  /// Each returns whether anything moved.
  bool carry_out(const std::byte* slots);
  bool carry_in(std::byte* slots);

  /// These say whether the slots are free again.
  [[nodiscard]] bool has_sent_all() const {
    return delivered_ == to_send_ || (connection_->peer_is_gone() && posted_ == to_send_);
  }
  [[nodiscard]] bool has_received_all() const { return released_ == to_receive_; }

  /// Whether the slots to send from will come free without any further call of either rank.
  [[nodiscard]] bool is_finishing_sends() const { return posted_ == to_send_ && connection_->has_all_grants(queue_); }

  /// Frees the slots to send from, if all that is in them only waits for grants. Returns whether it did.
  [[nodiscard]] bool send_rest_early() { return posted_ == to_send_ && connection_->send_early(queue_); }

  /// A transfer in place counts as one empty message. These let the kernel have it, once the data has moved.
  void expect_empty_send();
  void announce_empty(std::uint32_t signature);

 private:
  void announce(std::uint32_t signature);

  Mailbox* inbox_;
  Mailbox* outbox_;
  transport::Connection* connection_;
  std::uint32_t queue_;
  std::uint32_t slot_bytes_;
  // Counts of messages.
  std::uint32_t to_send_ = first_message;
  std::uint32_t posted_ = first_message;
  std::uint32_t delivered_ = first_message;
  std::uint32_t to_receive_ = first_message;
  std::uint32_t granted_ = first_message;
  std::uint32_t announced_ = first_message;
  std::uint32_t released_ = first_message;
  bool next_send_is_empty_ = false;
  bool next_release_is_empty_ = false;
};

}  // namespace weft::gpu
