#pragma once

#include <cstddef>
#include <optional>

#include "plan/collective.h"
#include "plan/norm.h"
#include "plan/step.h"
#include "weft/types.h"

namespace weft::plan {

/// Where all ranks of a host find one of this rank's buffers: for each other rank in order, what to add to an address
/// in it. The back end's kernels or its thread read this table. Null for a buffer that is not shared.
using Displacements = const std::uint64_t*;

/// One rank's call of a collective, checked and ready for a back end.
struct Call {
  PlanRequest request;
  const std::byte* input;
  std::byte* output;
  std::uint64_t block_bytes;  ///< more than 0
  DataType type;              ///< for collectives that only copy, it matters only if they are compressed
  ReduceOp op;
  bool in_place;

  Factor factor{};
  void* stream = nullptr;
  /// Equal on ranks that agree about this call and all before it. Every message carries it.
  std::uint32_t signature = 0;

  Displacements shared_input = nullptr;
  Displacements shared_output = nullptr;

  // An AllReduce may have one of these as its *epilogue*, which the rank applies to its own output.
  const std::byte* bias = nullptr;
  std::optional<Norm> norm{};

  [[nodiscard]] bool has_epilogue() const { return bias != nullptr || norm; }
  /// How the bias joins the result. As in RCCL, that is the call's operation without an average's division.
  [[nodiscard]] ReduceOp bias_op() const { return op == ReduceOp::average ? ReduceOp::sum : op; }

  /// Whether this rank can do its part of a zero-copy schedule, where the plan tries one.
  [[nodiscard]] bool can_share() const {
    const bool peers_write = request.collective == Collective::all_reduce;
    return shared_input != nullptr && (shared_output != nullptr || !peers_write) && !factor.applies &&
           !(in_place && request.collective == Collective::all_to_all);
  }
};

/// The peer of a tagged receive that takes a message from whichever rank sends one.
inline constexpr Rank any_rank = -1;

/// A send or a receive. It needs no plan.
struct PeerTransfer {
  bool sends;
  Rank peer;
  std::byte* data;  ///< only read, for a send
  std::uint64_t bytes;
  void* stream;
  std::uint32_t signature = 0;  ///< equal at both ends if they agree

  std::optional<int> tag{};  ///< only on the CPU. A transfer that has one may be empty.
  int* sender = nullptr;     ///< where a tagged receive says whose message it has taken

  /// Only on the GPU: `bytes` is the most, and the kernel reads the length from a word just before `data`.
  bool is_sized_on_gpu = false;
};

/// A rank's send to itself, with its receive.
struct OwnTransfer {
  PeerTransfer send;
  PeerTransfer receive;
};

}  // namespace weft::plan
