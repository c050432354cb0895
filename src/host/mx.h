#pragma once

#include "host/simd.h"

namespace weft::host {

/// A step whose messages are compressed, as numeric/mx.h defines. A relay forwards the codes that it got. A rank that
/// quantises keeps the same values as its peers will decode.
struct MxJob {
  std::span<const Job::Source> sources;
  std::size_t own_source;  ///< the one that is not a piece of a message, if it is less than their number
  std::span<std::byte* const> pieces;
  std::byte* output;  ///< or null
  std::size_t elements;
  std::size_t scales_at;  ///< in each piece
  DataType type;
  ReduceOp op;
  Compression format;
};

void run_compressed(const MxJob& job, std::uint32_t ranks);

}  // namespace weft::host
