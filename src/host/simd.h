#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/types.h"

namespace weft::host {

/// One step's work on real memory. Addresses need no alignment. A destination may be a source, but may not otherwise
/// overlap one.
struct Job {
  struct Source {
    const std::byte* data;
    std::uint32_t terms;
  };
  std::span<const Source> sources;
  std::span<std::byte* const> destinations;
  std::size_t bytes;
  /// How many of the last destinations to write past the caches, for results too large to stay in them.
  std::size_t streamed;
};

/// Copies the only source to every destination.
void copy(const Job& job);

/// Combines the sources, in order, as numeric/reduction.h defines, with the widest SIMD that the CPU has.
using Reducer = void (*)(const Job& job, std::uint32_t ranks);
Reducer reducer_for(DataType type, ReduceOp op);

}  // namespace weft::host
