#pragma once

#include <string>

#include "weft/moe.h"

namespace weft::moe {

/// Checked `MoeOptions`.
struct Shape {
  int rank;
  int ranks;
  std::uint32_t experts;
  std::uint32_t top_k;
  std::uint32_t hidden;
  std::uint32_t max_tokens;
  std::uint32_t slots;  ///< of each rank
  DataType type;
  bool on_gpu;

  /// Throws `invalid_argument` with the cause.
  static Shape of(const MoeOptions& options, int rank, int ranks, bool on_gpu);

  /// Of a token that is not quantised.
  [[nodiscard]] std::uint32_t row_bytes() const { return hidden * static_cast<std::uint32_t>(size_of(type)); }
  [[nodiscard]] std::uint32_t all_slots() const { return slots * ranks; }
  /// As `Moe::max_rows`.
  [[nodiscard]] std::size_t max_rows(MoeLayout layout, std::size_t alignment) const;
  /// All that ranks must agree about.
  [[nodiscard]] std::string describe() const;
};

}  // namespace weft::moe
