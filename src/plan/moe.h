#pragma once

// What the layers below src/moe know of expert dispatch and combine. GPU kernels include this file, so it holds plain
// data only.

#include <cstdint>

namespace weft {
class Error;
}

namespace weft::plan {

// Limits
inline constexpr std::uint32_t moe_max_top_k = 32;
inline constexpr std::uint32_t moe_max_hidden = 65536;
inline constexpr std::uint32_t moe_max_tokens = 65535;
inline constexpr std::uint32_t moe_max_slots = 8192;  ///< of all ranks together

/// What ranks must agree about in a dispatch or a combine, beside a token's length.
struct MoeForm {
  std::uint8_t quantization : 5;
  std::uint8_t is_by_token : 1;
  std::uint8_t follows_handle : 1;
  std::uint8_t returns_values : 1;
};

/// A mistake that shows only when a call runs. It is one word, so that the reports of several threads cannot mix.
struct MoeFault {
  enum class Kind : std::uint8_t {
    none,
    bad_id,           ///< `value` is the id, clamped to 32 bits
    unplaced_expert,  ///< `value` is an expert that no slot holds
    bad_token_count,  ///< `value` is the count, and `token` the first for which there is no room
    no_row,           ///< `value` is the number of rows that the token's group or buffer has room for
    bad_handle,       ///< `rank` has a handle that no dispatch of this Moe has written
    other_handle,     ///< `rank` has the handle of another dispatch than the reporter
    missing_half,     ///< `rank` has begun a call before the last one's receive half
  };

  Kind kind : 3;
  std::uint64_t rank : 13;  ///< whose token it is
  std::uint64_t token : 16;
  std::int64_t value : 32;

  /// As the rank `reporter` has found it.
  [[nodiscard]] Error explain(int reporter) const;
};
static_assert(sizeof(MoeFault) == 8);

}  // namespace weft::plan
