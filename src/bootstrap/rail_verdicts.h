#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transport/verbs/options.h"

namespace weft::bootstrap {

/// What a vetting has found out about one rank's ports.
struct RailVerdict {
  std::uint64_t vetting = 0;  ///< the same on all ranks that took part, and random
  std::vector<int> numbers;   ///< of each port's rail, or -1
  std::string fault;          ///< the first, if there is any
};

/// What a verdict was about. It holds only while all this stays the same.
struct RailSetup {
  bool operator==(const RailSetup&) const = default;

  std::string host_and_ports;
  transport::VerbsOptions options;
};

/// A process keeps its latest verdicts for a minute, so that a burst of communicators pays for one vetting, and a later
/// one sees a repaired rail.
void remember(const RailSetup& setup, const RailVerdict& verdict);
/// The newest first.
std::vector<RailVerdict> recall(const RailSetup& setup);

/// This rank's verdict of a vetting that all ranks recall. Concurrent vettings may have ended in another order on each,
/// so the first rank's order decides.
std::optional<RailVerdict> shared_verdict(const std::vector<RailVerdict>& own,
                                          const std::vector<std::vector<std::uint64_t>>& vettings_by_rank);

}  // namespace weft::bootstrap
