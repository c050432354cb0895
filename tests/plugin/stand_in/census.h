#pragma once

#include <cstdint>

namespace stand_in {

/// What the stand-in has seen in this process. Its library exports `void stand_in_census(Census*)`.
struct Census {
  int version = 0;  ///< of the table whose `getProperties` was called
  int contexts = 0;
  int endpoints = 0;  ///< that have ever been made
  int listens = 0;
  int flushes = 0;  ///< that have been posted
  int comms = 0;    ///< that are open, with the listeners
  int registrations = 0;
  int invalidations = 0;  ///< comms that were closed with requests in flight
  int misuses = 0;        ///< calls that broke the interface's rules
  std::uint64_t host_bytes_received = 0;
  std::uint64_t gpu_bytes_received = 0;

  [[nodiscard]] std::uint64_t bytes_received() const { return host_bytes_received + gpu_bytes_received; }
};

}  // namespace stand_in
