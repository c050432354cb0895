#pragma once

#include <string>
#include <vector>

#include "records.h"
#include "trial.h"

namespace weft::perf {

/// The table, in rccl-tests' layout, or the same as JSON or CSV. Every rank keeps one, and only rank 0's prints.
class Report {
 public:
  Report(const Collective& collective, const Options& options, int ranks, bool prints);

  void begin(const std::string& library, const std::string& what_runs_where,
             const std::vector<std::string>& rank_lines);
  /// The outcomes are out of place and in place, or with --compare-mpi the library's and MPI's.
  void add(const Case& row, const Outcome& left, const Outcome& right);
  void end() const;

  [[nodiscard]] bool all_right() const { return wrong_ == 0; }

 private:
  void print(const std::string& lines) const;

  const Collective& collective_;
  const Options& options_;
  int ranks_;
  bool prints_;
  std::uint64_t wrong_ = 0;
  std::vector<double> bus_gb_per_s_;
  std::vector<double> speed_ups_;
  Record facts_;
  std::vector<std::string> rank_lines_;
  std::vector<Record> rows_;
};

}  // namespace weft::perf
