#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "comm/epilogue.h"
#include "settings/settings.h"

namespace weft::comm {

/// A collective as the application gave it.
struct Arguments {
  plan::PlanRequest request;
  const void* input;
  void* output;
  std::size_t count;
  DataType type;
  std::optional<ReduceOp> op;
  void* stream;
  const void* factor;
  bool factor_on_gpu;
  std::optional<Compression> compression;
  const Epilogue* epilogue;
};

/// A send or receive as the application gave it. `offset` is in elements.
struct TransferArguments {
  bool sends;
  int peer;
  const void* data;
  std::size_t offset;
  std::size_t count;
  DataType type;
  void* stream;
  std::optional<int> tag{};
  int* sender = nullptr;
};

/// How a communicator computes.
struct Numerics {
  bool deterministic;
  Compression compression;  ///< for calls that do not say
};

/// Throws for settings that exclude each other.
Numerics numerics_of(const Settings& settings);

using backend::Checked;

/// One communicator's part of a group, in the order of the calls.
struct Batch {
  std::vector<Checked<plan::Call>> collectives;
  std::vector<Checked<plan::PeerTransfer>> transfers;

  void append(const Batch& more);
};

/// Checks the arguments, and throws `invalid_argument` with the cause. A buffer that the rank does not use becomes
/// null. `block_bytes` is 0 if there is nothing to do.
Checked<plan::Call> check_call(const Arguments& arguments, int rank, int ranks, Numerics numerics);
Checked<plan::PeerTransfer> check_transfer(const TransferArguments& arguments, int rank, int ranks);

/// Pairs a rank's sends to itself with its receives from itself, in order. Throws unless they match.
std::vector<plan::OwnTransfer> pair_own_transfers(const Batch& batch, int rank, bool on_gpu);

}  // namespace weft::comm
