#pragma once

#include <cstddef>

#include "plan/collective.h"
#include "plan/step.h"
#include "weft/types.h"

namespace weft::plan {

/// Equal on ranks that agree about a call. Every message carries it.
constexpr std::uint32_t signature_of(std::uint64_t bytes, std::uint64_t kind) {
  return static_cast<std::uint32_t>((bytes * 0x9e37'79b9'7f4a'7c15 ^ kind) * 0xbf58'476d'1ce4'e5b9 >> 32);
}

/// One rank's call of a collective, checked and ready for an executor.
struct Call {
  Request request;
  const std::byte* input;
  std::byte* output;
  std::uint64_t block_bytes;  ///< more than 0
  DataType type;              ///< uint8 for collectives that only copy
  ReduceOp op;
  bool in_place;

  Factor factor{};
  void* stream = nullptr;

  [[nodiscard]] std::uint32_t signature() const {
    return signature_of(block_bytes, static_cast<std::uint64_t>(request.root) << 24 |
                                         static_cast<std::uint64_t>(request.collective) << 16 |
                                         static_cast<std::uint64_t>(type) << 8 | static_cast<std::uint64_t>(op));
  }
};

/// A send or a receive. It needs no plan.
struct PeerTransfer {
  bool sends;
  Rank peer;
  std::byte* data;  ///< only read, for a send
  std::uint64_t bytes;
  void* stream;

  [[nodiscard]] std::uint32_t signature() const { return signature_of(bytes, UINT64_MAX); }
};

}  // namespace weft::plan
