#pragma once

#include <span>
#include <vector>

#include "moe/shape.h"

namespace weft::moe {

/// Which slots hold each expert. A slot's number is its rank * `Shape::slots` + its place on that rank.
class Placement {
 public:
  /// Slot e holds expert e.
  explicit Placement(const Shape& shape);
  /// Throws `invalid_argument` with the cause.
  Placement(const Shape& shape, std::span<const int> experts_by_slot);

  /// In ascending order. Token t of rank r takes number (t + r) modulo their count.
  [[nodiscard]] const std::vector<std::uint32_t>& slots_of(std::uint32_t expert) const { return slots_[expert]; }

 private:
  std::vector<std::vector<std::uint32_t>> slots_;
};

}  // namespace weft::moe
