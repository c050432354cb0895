#pragma once

#include <optional>

#include "device.h"
#include "harness.h"
#include "options.h"
#include "pattern.h"
#include "team.h"

namespace weft::perf {

/// One rank's means of running the collective.
struct Player {
  const Collective& collective;
  const Options& options;
  Team& team;
  int thread;
  Device& device;
  ncclComm_t comm;
  std::byte* first;  ///< each large enough for either buffer
  std::byte* second;
  std::uint64_t rounds = 0;
};

/// One row of the table.
struct Case {
  std::size_t count;  ///< of one block
  ncclDataType_t type;
  ncclRedOp_t op;
  int root;
};

/// For all ranks together.
struct Outcome {
  double microseconds = 0;
  std::optional<std::uint64_t> wrong;  ///< elements; empty if none was checked
};

/// Throws with the library's own words.
void check(ncclResult_t result);

/// The bytes of one element.
std::size_t bytes_of(ncclDataType_t type);

class Trial {
 public:
  Trial(Player& player, Pattern& pattern, const Case& row, bool in_place);

  /// As rccl-tests does: the mean of calls made back to back, then calls whose results are checked.
  Outcome measure(bool checkable);

  /// The library and MPI take turns. Each call has fresh input, is timed alone and is checked; the medians count.
  std::pair<Outcome, Outcome> compare_with_mpi();

 private:
  void call() const;
  void finish() const;
  void write_input();
  std::uint64_t count_wrong();
  Outcome agree(double microseconds, std::optional<std::uint64_t> wrong);

  Player& player_;
  Pattern& pattern_;
  Case row_;
  int rank_;
  std::size_t block_bytes_;
  int input_blocks_;
  int output_blocks_;
  std::byte* input_;
  std::byte* output_;
};

}  // namespace weft::perf
