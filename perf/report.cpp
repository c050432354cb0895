#include "report.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/command_line.h"
#include "diag/fail.h"

namespace weft::perf {

Report::Report(const Collective& collective, const Options& options, int ranks, bool prints)
    : collective_{collective}, options_{options}, ranks_{ranks}, prints_{prints} {}

void Report::print(const std::string& lines) const {
  if (prints_ && options_.format == "table") cli::print(lines);
}

void Report::begin(const std::string& library, const std::string& what_runs_where,
                   const std::vector<std::string>& rank_lines) {
  const Options& o = options_;
  facts_ = {{"program", collective_.program}, {"library", library}, {"buffers", what_runs_where}};
  rank_lines_ = rank_lines;
  print(
      text("# nThread {} nGpus {} minBytes {} maxBytes {} step: {}({}) warmup iters: {} iters: {} agg iters: {} "
           "validation: {} graph: {}\n#\n",
           o.threads, o.gpus, o.min_bytes, o.max_bytes,
           o.step_factor > 1 ? static_cast<std::uint64_t>(o.step_factor) : o.step_bytes,
           o.step_factor > 1 ? "factor" : "bytes", o.warm_up, o.iterations, o.aggregated, o.checks, o.graph_launches));
  print(text("# Library: {}\n# Buffers: {}\n", library, what_runs_where));
  if (o.compare_mpi) {
    std::string version(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
    int length = 0;
    if (prints_) MPI_Get_library_version(version.data(), &length);
    version.resize(std::min(version.find_first_of(std::string_view{",\n\0", 3}), version.size()));
    std::ranges::replace(version, '\t', ' ');
    facts_.emplace_back("mpi", version);
    print(text("# Beside: {}. Medians of single calls, out of place, with the input rewritten before each\n", version));
  }
  print(text("# Using devices\n#   {}\n#\n", joined(rank_lines, "\n#   ")));
  print(text("# {:50}  {:^31}  {:^31}\n", "", o.compare_mpi ? "library" : "out-of-place",
             o.compare_mpi ? "MPI" : "in-place"));
  const std::string names = text("  {:>7}  {:>6}  {:>6} {:>6}", "time", "algbw", "busbw", "#wrong");
  const std::string units = text("  {:>7}  {:>6}  {:>6} {:>6}", "(us)", "(GB/s)", "(GB/s)", "");
  print(text("# {:>10}  {:>12}  {:>8}  {:>6}  {:>6}{}{}{}\n", "size", "count", "type", "redop", "root", names, names,
             o.compare_mpi ? "  speedup" : ""));
  print(text("# {:>10}  {:>12}  {:24}{}{}\n", "(B)", "(elements)", "", units, units));
}

void Report::add(const Case& row, const Outcome& left, const Outcome& right) {
  const std::size_t bytes = row.count * bytes_of(row.type) *
                            (collective_.input_for_each_rank || collective_.output_for_each_rank ? ranks_ : 1);
  std::string line = text("{:12}  {:12}  {:>8}  {:>6}  {:6}", bytes, row.count, type_names[row.type],
                          collective_.reduces ? op_names[row.op] : "none", collective_.has_root ? row.root : -1);
  Record& record = rows_.emplace_back(Record{{"bytes", static_cast<std::int64_t>(bytes)},
                                             {"count", static_cast<std::int64_t>(row.count)},
                                             {"type", type_names[row.type]},
                                             {"op", collective_.reduces ? op_names[row.op] : "none"},
                                             {"root", collective_.has_root ? Value{row.root} : Value{}}});
  for (const Outcome* outcome : {&left, &right}) {
    const double time = outcome->microseconds;
    const double gb_per_s = static_cast<double>(bytes) / time / 1000;
    const double bus = gb_per_s * collective_.bus_factor(ranks_);
    line += text("  {:7.{}f}  {:6.2f}  {:6.2f}  {:>5}", time,
                 time >= 10'000 ? 0
                 : time >= 100  ? 1
                                : 2,
                 gb_per_s, bus, outcome->wrong ? std::to_string(*outcome->wrong) : "N/A");
    const std::string prefix = outcome == &left ? "" : options_.compare_mpi ? "mpi_" : "in_place_";
    record.insert(record.end(),
                  {{prefix + "us", time},
                   {prefix + "gb_per_s", gb_per_s},
                   {prefix + "bus_gb_per_s", bus},
                   {prefix + "wrong", outcome->wrong ? Value{static_cast<std::int64_t>(*outcome->wrong)} : Value{}},
                   {prefix + "relative_rms_error", outcome->error ? Value{*outcome->error} : Value{}}});
    wrong_ += outcome->wrong.value_or(0);
    if (outcome == &left || !options_.compare_mpi) bus_gb_per_s_.push_back(bus);
  }
  if (options_.compare_mpi && bytes > 0) {
    line += text("  {:7.2f}", speed_ups_.emplace_back(right.microseconds / left.microseconds));
  }
  if (left.error) line += text("  # relative RMS error {:.2f}%", 100 * *left.error);
  print(line + '\n');
}

void Report::end() const {
  const auto mean = [](const std::vector<double>& values, auto of) {
    return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus{}, of) /
           static_cast<double>(values.size());
  };
  print(text("# Out of bounds values : {} {}\n", wrong_, all_right() ? "OK" : "FAILED"));
  print(text("# Avg bus bandwidth    : {:g}\n", mean(bus_gb_per_s_, std::identity{})));
  if (!speed_ups_.empty()) {
    print(text("# Speedup over MPI     : {:.2f} geometric mean, {:.2f} at least\n",
               std::exp(mean(speed_ups_, [](double ratio) { return std::log(ratio); })), std::ranges::min(speed_ups_)));
  }
  print("#\n");
  if (prints_ && options_.format != "table") {
    cli::print(options_.format == "json" ? to_json(facts_, rank_lines_, rows_) : to_csv(rows_));
  }
}

}  // namespace weft::perf
