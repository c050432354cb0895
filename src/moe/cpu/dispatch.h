#pragma once

#include "moe/cpu/station.h"

namespace weft::moe::cpu {

/// A rank writes each token once into its own box, and once into a parcel for each other host that needs it. Gateways
/// receive those into their guests' boxes. Then every rank copies its rows straight out of the host's boxes.
class Dispatch {
 public:
  explicit Dispatch(Station& station);

  void place(const Placement& placement) { placement_ = placement; }

  void send(const DispatchCall& call);
  /// Only in a job of several hosts, and before the post.
  void cross();
  /// Counts the guests' tokens as sent to this host's other ranks, once those have posted.
  void count_forwarded();
  void receive(const DispatchCall& call);

 private:
  /// The rows that a group has yet to fill.
  struct Group {
    std::size_t next;
    std::size_t end;
  };

  [[nodiscard]] Parcel parcel_in(Box box) const { return {box, shape_, code_bytes_}; }
  [[nodiscard]] const std::byte* codes_of(const DispatchCall& call, int source) const;
  std::span<const Slot> route(const DispatchCall& call);
  [[nodiscard]] Slot slot_of(const DispatchCall& call, std::size_t token, std::size_t choice) const;
  /// Returns whether the token goes to another rank of this host.
  bool count_sent(std::span<const Slot> choices);
  void fill_own_box(const DispatchCall& call, std::span<const Slot> routing);
  void fill_parcels(const DispatchCall& call, std::span<const Slot> routing);
  /// Returns the number of rows.
  std::size_t arrange_groups(const DispatchCall& call);
  void deliver(const DispatchCall& call, int source, bool streaming);
  void seal_handle(const DispatchCall& call) const;

  Station& station_;
  const Routes& routes_;
  const Shape& shape_;
  Placement placement_;
  std::uint64_t dispatches_ = 0;  ///< that have made a handle

  // Of the current call.
  std::size_t code_bytes_ = 0;
  std::size_t scale_bytes_ = 0;
  std::size_t arrivals_ = 0;
  std::vector<std::size_t> filled_;  ///< the tokens so far in each host's parcel
  std::vector<Crossing::End> guest_boxes_;
  std::vector<Group> groups_;
};

}  // namespace weft::moe::cpu
