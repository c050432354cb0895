#pragma once

#include <vector>

#include "plan/engine.h"
#include "plan/transfer_routes.h"

namespace weft::gpu {

/// Where the window of each lane lies, for each ordered pair of a host's seats. Every seat holds as many bytes: first
/// all flags, then the slots of the bulk protocol.
class WindowLayout {
 public:
  struct Place {
    int holder;
    std::size_t mailbox;
    std::size_t slots;
    std::uint32_t slot_bytes;
  };

  WindowLayout(const plan::Engine& engine, int seats, const plan::TransferRoutes& routes);

  [[nodiscard]] int seats() const { return seats_; }
  [[nodiscard]] std::size_t flag_bytes() const { return collectives_at_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// A pair's slots for collectives are contiguous, in the order of their lanes.
  [[nodiscard]] Place place(int from, int to, std::uint32_t lane) const;

 private:
  struct Held {
    int holder;
    std::uint32_t index;
  };

  plan::Engine engine_;
  int seats_;
  std::vector<Held> transfer_windows_;  ///< by sender, receiver and lane
  std::uint32_t transfer_slot_bytes_;
  std::size_t transfer_mailboxes_at_;
  std::size_t packets_at_;
  std::size_t collectives_at_;
  std::size_t transfers_at_;
  std::size_t bytes_;
};

}  // namespace weft::gpu
