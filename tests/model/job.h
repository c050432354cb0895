#pragma once

#include "model/ranks.h"

namespace weft::model {

/// One collective on the timing model.
struct Run : Timing {
  double planned_us = 0;
  std::uint64_t wrong = 0;
  plan::Pipeline pipeline{};          ///< as the library launched it
  std::uint64_t block_bytes_run = 0;  ///< fewer than the pipeline's if the call was shortened
};

/// Runs a scenario's collective on ranks of its own.
class Job {
 public:
  explicit Job(const Scenario& scenario) : scenario_{scenario}, ranks_{scenario} {}

  /// Runs a warm-up and then the call, on other buffers. A warm-up of the call's own size runs one round on each
  /// channel. A call with blocks of more than `most_block_bytes` is shortened.
  Run run(std::uint64_t warm_up_block_bytes, std::uint64_t block_bytes, std::uint64_t most_block_bytes,
          wave::timing::Options options);

 private:
  struct Buffers {
    hip::Memory input;
    hip::Memory output;
    std::span<std::byte> input_bytes;  ///< as the CPU sees them
    std::span<std::byte> output_bytes;
    hip::Memory for_norm;  ///< its other buffers
  };

  /// Returns each rank's buffers, once the call's launches have been recorded.
  std::vector<Buffers> enqueue(std::uint64_t block_bytes, Run& run);
  void deregister(const std::vector<Buffers>& buffers) const;

  const Scenario& scenario_;
  Ranks ranks_;
};

}  // namespace weft::model
