#pragma once

#include <optional>
#include <vector>

#include "plan/call.h"

namespace weft::comm {

/// A collective as the application gave it.
struct Arguments {
  plan::Request request;
  const void* input;
  void* output;
  std::size_t count;
  DataType type;
  std::optional<ReduceOp> op;
  void* stream;
  const void* factor;
  bool factor_on_gpu;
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
};

/// One communicator's part of a group.
struct Batch {
  struct Side {
    std::vector<plan::Call> collectives;
    std::vector<plan::PeerTransfer> transfers;
    std::vector<plan::PeerTransfer> own_transfers;  ///< of the rank with itself

    [[nodiscard]] bool empty() const { return collectives.empty() && transfers.empty() && own_transfers.empty(); }
  };
  Side cpu;
  Side gpu;

  void append(const Batch& more);
};

/// Checks the arguments, and throws `invalid_argument` with the cause. A buffer that the rank does not use becomes
/// null. `block_bytes` is 0 if there is nothing to do.
plan::Call check_call(const Arguments& arguments, int rank, int ranks);
plan::PeerTransfer check_transfer(const TransferArguments& arguments, int rank, int ranks);

}  // namespace weft::comm
