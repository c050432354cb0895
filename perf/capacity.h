#pragma once

// Runs that would hang for want of a resource are refused before they start.

#include "device.h"
#include "team.h"

namespace weft::perf {

/// Throws if more of this process's ranks share a GPU than it has hardware queues. One rank's kernel would then be
/// queued behind another's that waits for it.
void check_hardware_queues(const Team& team, const Device& device);

/// The largest size of which every rank's GPU has room for two buffers. All ranks must call it.
std::uint64_t largest_gpu_buffer(Team& team, int thread, const Device& device);

/// Throws unless the host has this much memory free for each of its ranks. `malloc` would grant it all the same, and
/// the host would thrash once it was written. `size_flag` is the one to lower.
void check_host_memory(const Team& team, std::uint64_t bytes_for_each_rank, std::string_view size_flag = "-e");

}  // namespace weft::perf
