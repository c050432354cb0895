#pragma once

#include "perf/moe/reference.h"
#include "support/errors.h"
#include "support/ranks.h"

namespace weft::test {

using perf::MoeWorkload;
using perf::Routing;

/// Three experts for each rank, and `tokens` short tokens that choose three each.
MoeWorkload small_workload(int ranks, std::size_t tokens = 5, Routing routing = Routing::ragged);

/// A workload, and the arguments that it leaves open.
struct MoeCase {
  MoeWorkload workload;
  MoeLayout layout = MoeLayout::packed;
  std::size_t alignment = 1;
  bool has_max_rows = false;     ///< otherwise the buffers have no row to spare
  bool has_token_count = false;  ///< and then room for `max_tokens`, with ids out of range beyond the count
  bool returns_values = false;
  bool has_optional_outputs = true;
  DataType id_type = DataType::int32;
  std::size_t misalignment = 0;  ///< of the buffers that need no alignment

  [[nodiscard]] std::string describe() const;
};

/// One rank's buffers for a dispatch and its combine, with guard bytes around each. The combine's rows come from the
/// reference, so a mistake of one call does not show in the other.
class Round {
 public:
  /// The calls that have run since the last check.
  enum Calls : std::uint8_t { neither = 0, dispatched = 1, combined = 2, both = 3 };

  /// Unless the workload names its hosts, they are the communicator's.
  Round(Communicator& rank, Moe& moe, MoeCase given);

  /// Puts another workload into the same buffers, and wipes all outputs but the handle.
  void load(MoeWorkload workload);
  /// Changes some of an input or the handle.
  void overwrite(const void* where, const void* data, std::size_t bytes);
  /// Makes both calls use the handle of `first`.
  void follow(const Round& first);

  /// Waits for the rank's calls, and checks their outputs, and that no other byte has changed.
  void check(Calls calls);
  /// After a failure: nothing has changed but within the capacities that `dispatch` and `combine` state.
  void check_guards();
  void run_and_check();

  MoeDispatch dispatch;
  MoeCombine combine;

 private:
  struct Region {
    const char* name;
    std::size_t first;
  };

  [[nodiscard]] perf::MoeReference reference_for(MoeWorkload workload) const;
  void lay_out(std::byte* base);
  void fill();
  /// Where `image` has the copy of a buffer. Null stays null.
  template <typename T>
  std::remove_const_t<T>* in(perf::Bytes& image, T* buffer);
  /// Accepts what has been `found` in some entries of a buffer.
  void accept(perf::Bytes& found, const void* buffer, std::size_t entry_bytes, std::size_t first, std::size_t count);
  void accept_rows(perf::Bytes& found, std::size_t first, std::size_t count);
  void accept_summaries(perf::Bytes& found);
  void accept_tokens(perf::Bytes& found, std::size_t count);
  void expect_no_other_change(perf::Bytes& found);

  Communicator& rank_;
  Moe& moe_;
  MoeCase case_;
  perf::MoeReference reference_;
  std::vector<Region> regions_;
  perf::Bytes image_;  ///< of `memory_`, as it should be
  std::unique_ptr<Buffer> memory_;
};

/// Runs and checks each case with seeds of its own. Those in a row that have the same options share a Moe.
void run_cases(Communicator& rank, std::vector<MoeCase> cases);
void run_cases(const Job& job, const std::vector<MoeCase>& cases);

/// Each layout, with a quantisation, uneven counts, values and replicas among them.
std::vector<MoeCase> mixed_cases(int ranks, std::size_t tokens = 6);

class OnBothBackends : public ::testing::TestWithParam<Memory> {
 protected:
  static Job job_of(int ranks) { return {.ranks = ranks, .memory = GetParam()}; }
  static Job job_on(const std::string& hosts) {
    return {.ranks = static_cast<int>(hosts.size()), .memory = GetParam(), .hosts = hosts};
  }
};

inline auto both_backends() { return ::testing::Values(Memory::host, Memory::device); }

}  // namespace weft::test
