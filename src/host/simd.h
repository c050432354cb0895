#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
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

/// Up to this, the C library's copy is the fastest.
inline constexpr std::size_t most_short_copy_bytes = 2048;
void copy_long(std::byte* to, const std::byte* from, std::size_t bytes, bool streaming);

/// The two may be the same. `streaming` writes past the caches.
inline void copy(std::byte* to, const std::byte* from, std::size_t bytes, bool streaming) {
  if (to == from) return;
  if (bytes > most_short_copy_bytes) return copy_long(to, from, bytes, streaming);
  std::memcpy(to, from, bytes);
}

/// Copies the only source to every destination.
inline void copy(const Job& job) {
  for (std::size_t i = 0; i < job.destinations.size(); ++i) {
    copy(job.destinations[i], job.sources[0].data, job.bytes, job.destinations.size() - i <= job.streamed);
  }
}

/// Combines the sources, in order, as numeric/reduction.h defines, with the widest SIMD that the CPU has.
using Reducer = void (*)(const Job& job, std::uint32_t ranks);
Reducer reducer_for(DataType type, ReduceOp op);

}  // namespace weft::host
