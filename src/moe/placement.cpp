#include "moe/placement.h"

#include <utility>

#include "diag/fail.h"

namespace weft::moe {

Placement::Placement(const Shape& shape) : slots_(shape.experts) {
  for (std::uint32_t slot = 0; slot < std::min(shape.experts, shape.all_slots()); ++slot) slots_[slot] = {slot};
}

Placement::Placement(const Shape& shape, std::span<const int> experts_by_slot) : slots_(shape.experts) {
  if (experts_by_slot.size() != shape.all_slots()) {
    fail(ErrorCode::invalid_argument, "place on rank {}: the table has {} entries, but {} ranks of {} slots need {}.",
         shape.rank, experts_by_slot.size(), shape.ranks, shape.slots, shape.all_slots());
  }
  for (std::uint32_t slot = 0; slot < experts_by_slot.size(); ++slot) {
    const int expert = experts_by_slot[slot];
    if (expert < -1 || std::cmp_greater_equal(expert, shape.experts)) {
      fail(ErrorCode::invalid_argument,
           "place on rank {}: slot {} of rank {} is to hold expert {}, but the experts go from 0 to {}.", shape.rank,
           slot % shape.slots, slot / shape.slots, expert, shape.experts - 1);
    }
    if (expert >= 0) slots_[expert].push_back(slot);
  }
}

}  // namespace weft::moe
