#pragma once

#include "gpu/kernels/moe/launch.h"
#include "moe/hosts.h"
#include "moe/shape.h"
#include "plan/fabric.h"
#include "plan/transfer_routes.h"

namespace weft::moe {

/// Where the rows and boxes that a host's ranks send each other lie, in the *inboxes* of all of them. Every rank of the
/// host works out the same.
class InboxLayout {
 public:
  /// A pair's tokens take turns on so many of the planner's routes, unless all of those are direct.
  static constexpr std::uint32_t most_routes = 32;

  struct Spot {
    int holder;  ///< a local rank
    std::size_t offset;
  };

  /// `routes` has `most_routes` channels. Like `fabric`, it is used only if the host has several ranks.
  InboxLayout(const Shape& shape, const Hosts& hosts, const plan::Fabric& fabric, const plan::TransferRoutes& routes);

  [[nodiscard]] Spot boxes(int from, int to) const { return boxes_[from * local_ranks_ + to]; }
  [[nodiscard]] Spot rows(int from, int to, std::uint32_t route) const {
    return rows_[(from * local_ranks_ + to) * routes() + route];
  }
  /// An inbox starts with its boxes, which must be cleared.
  [[nodiscard]] std::size_t box_bytes_of(int holder) const { return box_bytes_[holder]; }
  [[nodiscard]] std::size_t bytes_of(int holder) const { return bytes_[holder]; }

  [[nodiscard]] std::uint32_t routes() const { return routes_; }
  /// Whether some data lies on a third GPU.
  [[nodiscard]] bool relays() const { return routes_ > 1; }
  [[nodiscard]] const gpu::MoeBox& box() const { return box_; }
  [[nodiscard]] std::uint32_t route_rows() const { return route_rows_; }
  [[nodiscard]] std::size_t turn_bytes() const { return turn_bytes_; }

 private:
  std::size_t local_ranks_;
  std::uint32_t routes_ = 1;
  std::uint32_t route_rows_ = 0;
  std::size_t turn_bytes_ = 0;
  gpu::MoeBox box_{};
  std::vector<Spot> boxes_;
  std::vector<Spot> rows_;
  std::vector<std::size_t> box_bytes_;
  std::vector<std::size_t> bytes_;
};

/// Rows within a host start on a cache line.
inline constexpr std::uint32_t line_bytes = 128;

constexpr std::size_t rounded_up(std::size_t value, std::size_t unit) { return (value + unit - 1) / unit * unit; }

/// As in `gpu::MoeTables`.
std::uint32_t choice_shift_of(const Shape& shape);
std::uint32_t choice_room_of(const Shape& shape);
/// The most that a token takes on its way, with its trailer, in whole lines.
std::uint32_t longest_row_of(const Shape& shape);
gpu::MoeHandleLayout handle_layout_of(const Shape& shape, const Hosts& hosts);

}  // namespace weft::moe
