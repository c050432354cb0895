#pragma once

#include "rails/mock_verbs/mock_verbs.h"
#include "support/errors.h"
#include "support/ranks.h"

namespace weft::test {

using mock_verbs::counts_of;
using mock_verbs::Link;
using mock_verbs::Port;

/// Stands for the GPU's number in the counts, where memory is imported.
inline constexpr int gpu_of_another_process = -1;

/// Hosts with made-up NICs. A process warns once about a rail and remembers its vetting, so each test has its own
/// device names.
class Cluster : public ::testing::Test {
 protected:
  ~Cluster() override;

  static void install(const std::vector<Port>& ports);
  /// These ports on each of `hosts`.
  static std::vector<Port> on_each(std::string_view hosts, const std::vector<Port>& ports);

  /// With a rank for each letter of `hosts`.
  static Job job(const std::string& hosts, Variables settings = {}, Memory memory = Memory::host);
  /// Checks an AllReduce and an AllToAll of `payload_bytes` for each pair.
  static void exercise(Communicator& rank);
  /// The lines that Weft logs while the job runs `body`.
  static std::vector<std::string> warnings_of(const Job& job,
                                              const std::function<void(Communicator&)>& body = exercise);
  static std::uint64_t bytes_sent_by(char host, const std::string& device);

  static constexpr std::size_t payload_bytes = 400'000;
  /// More than probes and flushes come to, and less than any rail's share of `exercise`.
  static constexpr std::uint64_t some_data = 64 << 10;

 private:
  Variable peer_memory_{"HIPSIM_PEER_MEMORY", "1"};
};

}  // namespace weft::test
