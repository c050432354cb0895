#pragma once

#include <optional>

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
};

/// Checks the arguments, and throws `invalid_argument` with the cause. A buffer that the rank does not use becomes
/// null. `block_bytes` is 0 if there is nothing to do.
plan::Call check_call(const Arguments& arguments, int rank, int ranks);

}  // namespace weft::comm
