#pragma once

#include <algorithm>
#include <array>

#include "moe/hosts.h"
#include "moe/shape.h"
#include "plan/moe.h"

namespace weft::moe::cpu {

/// The slot that a choice goes to, or -1 for none.
using Slot = std::int16_t;
static_assert(plan::moe_max_slots <= INT16_MAX);

/// A list with at most one item for each of a token's choices.
template <typename Item>
class PerChoice {
 public:
  void add(const Item& item) { items_[size_++] = item; }
  [[nodiscard]] const Item* begin() const { return items_.data(); }
  [[nodiscard]] const Item* end() const { return begin() + size_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// `size()` if it is not there.
  [[nodiscard]] std::size_t index_of(const Item& item) const { return std::find(begin(), end(), item) - begin(); }
  [[nodiscard]] bool contains(const Item& item) const { return index_of(item) < size_; }

 private:
  std::array<Item, plan::moe_max_top_k> items_;
  std::size_t size_ = 0;
};

/// Where a token's choices lead, as one rank sees it. Ranks and hosts come once, in the order of their first choices.
struct Routes {
  Routes(const Shape& given_shape, Hosts given_hosts)
      : shape{given_shape},
        hosts{std::move(given_hosts)},
        host{hosts.host_of(shape.rank)},
        guests{hosts.guests_of(shape.rank)} {}

  [[nodiscard]] bool is_own(Slot slot) const { return slot - shape.rank * shape.slots < shape.slots; }
  /// -1 for none.
  [[nodiscard]] int host_of(Slot slot) const { return slot < 0 ? -1 : hosts.host_of(rank_of(slot)); }

  /// The ranks of this host that the token goes to.
  [[nodiscard]] PerChoice<int> neighbours_of(std::span<const Slot> choices) const {
    PerChoice<int> ranks;
    for (const Slot slot : choices) {
      if (host_of(slot) == host && !ranks.contains(rank_of(slot))) ranks.add(rank_of(slot));
    }
    return ranks;
  }
  [[nodiscard]] PerChoice<int> hosts_of(std::span<const Slot> choices) const {
    PerChoice<int> found;
    for (const Slot slot : choices) {
      if (slot >= 0 && !found.contains(host_of(slot))) found.add(host_of(slot));
    }
    return found;
  }

  /// One token's part of an array with an item for each choice.
  template <typename Item>
  [[nodiscard]] std::span<Item> of_token(Item* items, std::size_t token) const {
    return {items + token * shape.top_k, shape.top_k};
  }

  Shape shape;
  Hosts hosts;
  int host;
  std::vector<int> guests;

 private:
  [[nodiscard]] int rank_of(Slot slot) const { return static_cast<int>(slot / shape.slots); }
};

}  // namespace weft::moe::cpu
