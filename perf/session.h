#pragma once

// What every program here does around its measurements.

#include <functional>
#include <memory>

#include "device.h"
#include "rccl/rccl.h"
#include "team.h"

namespace weft::perf {

/// Throws with the library's own words.
void check(ncclResult_t result);

[[nodiscard]] bool library_is_weft();
std::string describe_library();
/// A line for each rank, with its process, host and device.
std::vector<std::string> describe_ranks(Team& team, int thread, const Device& device);

using Comm = std::unique_ptr<ncclComm, decltype(&ncclCommAbort)>;
Comm join(Team& team, int thread);
/// Waits for the stream, and throws what went wrong on it.
void finish(const Device& device, ncclComm_t comm);

/// Other ranks may be waiting in MPI, so an error has to end them all. mpirun does that when a process exits early.
[[noreturn]] void give_up(const char* program, const char* why) noexcept;

/// Runs `play` on each of a process's threads, with MPI started. Returns the exit status: 0 if the first returns true.
int run_ranks(const char* program, int threads, const std::function<bool(Team&, int thread)>& play);

}  // namespace weft::perf
