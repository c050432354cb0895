#pragma once

#include "transport/plugin/comm.h"

namespace weft::transport::plugin {

/// Payloads that go one way, in order, straight from or to registered memory. Both ends cut them into the same
/// messages.
class PayloadQueue {
 public:
  struct Transfer {
    const Memory* memory;
    std::span<std::byte> data;
    Frame frame;
    std::uint64_t number;  ///< of the frame, among all that go this way
  };

  PayloadQueue(std::unique_ptr<Comm> comm, std::size_t message_bytes)
      : comm_{std::move(comm)}, message_bytes_{message_bytes} {}

  void push(const Transfer& transfer) { transfers_.push_back(transfer); }
  /// Starts as many messages as the comm takes. Returns whether there were any.
  bool post();
  /// Appends the frames whose payloads have been received. Returns whether any message has ended.
  bool reap(std::vector<Frame>& ended);
  void start_flush();
  /// Makes what has been received visible to the GPU.
  void flush();

  /// Null if all have ended.
  [[nodiscard]] const Transfer* oldest() const { return transfers_.empty() ? nullptr : &transfers_.front(); }
  [[nodiscard]] bool uses(const Memory& memory) const;
  /// For memory that no transfer `uses`.
  void forget(const Memory& memory);
  [[nodiscard]] Comm& comm() const { return *comm_; }

 private:
  [[nodiscard]] std::span<std::byte> message_at(const Transfer& transfer, std::size_t offset) const;

  std::unique_ptr<Comm> comm_;
  std::size_t message_bytes_;
  std::deque<Transfer> transfers_;
  std::size_t posted_transfers_ = 0;
  std::size_t posted_bytes_ = 0;  ///< of the first transfer that is not all posted
  std::size_t ended_bytes_ = 0;   ///< of the oldest
  /// The last message in each GPU memory. A flush of it covers those before.
  std::vector<std::pair<const Memory*, std::span<std::byte>>> unflushed_;
};

}  // namespace weft::transport::plugin
