#pragma once

#include <cstddef>

#include "plan/collective.h"
#include "weft/types.h"

namespace weft::plan {

/// One rank's call of a collective, checked and ready for an executor.
struct Call {
  Request request;
  const std::byte* input;
  std::byte* output;
  std::uint64_t block_bytes;  ///< more than 0
  DataType type;              ///< uint8 for collectives that only copy
  ReduceOp op;
  bool in_place;

  /// Equal on ranks that agree about the call. Every message carries it.
  [[nodiscard]] std::uint32_t signature() const {
    const std::uint64_t kind = static_cast<std::uint64_t>(request.root) << 24 |
                               static_cast<std::uint64_t>(request.collective) << 16 |
                               static_cast<std::uint64_t>(type) << 8 | static_cast<std::uint64_t>(op);
    const std::uint64_t mixed = (block_bytes * 0x9e37'79b9'7f4a'7c15 ^ kind) * 0xbf58'476d'1ce4'e5b9;
    return static_cast<std::uint32_t>(mixed >> 32);
  }
};

}  // namespace weft::plan
