// Merges the ranks' traces, and names the ranks that the others wait for.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/command_line.h"
#include "diag/fail.h"

#include "topology/views/table.h"

namespace weft::tools {
namespace {

using Json = nlohmann::json;
namespace fs = std::filesystem;

constexpr int newest_version = 1;
constexpr std::size_t longest_line = 4096;

struct Rank {
  std::string name;
  std::string gpu;
  std::map<std::uint64_t, double> waited_us;  ///< by the collective's number
};

struct Communicator {
  int size = 0;
  std::map<int, Rank> ranks;
};

/// Reads a trace a line at a time, since one can be larger than memory, and the last line may be cut short.
class Merger {
 public:
  explicit Merger(const std::string& output) {
    if (output.empty()) return;
    merged_.open(output);
    if (!merged_) fail_system(errno, "create " + printable(output, 400));
    merged_ << '[';
  }

  void read(const fs::path& path) {
    std::ifstream file{path};
    const std::string name = printable(path.string(), 400);
    if (!file) fail_system(errno, "open " + name);
    Rank* rank = nullptr;
    ++processes_;
    std::array<char, longest_line> buffer{};
    for (std::size_t number = 1; file.getline(buffer.data(), buffer.size()) || !file.eof(); ++number) {
      std::string_view line{buffer.data()};
      line = line.substr(std::min(line.find_first_not_of("\xef\xbb\xbf[ \t\r"), line.size()));
      line = line.substr(0, line.find_last_not_of(",] \t\r") + 1);
      if (line.empty() && file) continue;
      try {
        Json event = Json::parse(line);
        if (rank == nullptr) rank = &introduce(event.at("args"), name);
        add(*rank, event);
      } catch (const Json::exception&) {
        if (file.eof() && rank != nullptr) break;
        fail(ErrorCode::invalid_argument,
             "{}:{}: this is not an event of a trace that WEFT_TRACE wrote, with one on each line.", name, number);
      }
    }
    if (rank == nullptr) fail(ErrorCode::invalid_argument, "{} is empty.", name);
  }

  std::map<std::string, Communicator> finish() && {
    if (merged_.is_open() && !(merged_ << "]\n" << std::flush)) fail_system(errno, "write the merged trace");
    return std::move(communicators_);
  }

 private:
  Rank& introduce(const Json& facts, const std::string& name) {
    if (facts.at("weft_trace").get<int>() > newest_version) {
      fail(ErrorCode::invalid_argument, "{} is of a later version of Weft.", name);
    }
    Communicator& communicator = communicators_[printable(facts.at("communicator").get<std::string>())];
    communicator.size = facts.at("ranks");
    const auto [entry, is_new] = communicator.ranks.try_emplace(facts.at("rank"));
    if (!is_new) fail(ErrorCode::invalid_argument, "{} is a second trace of rank {}.", name, entry->first);
    return entry->second = {printable(facts.at("host").get<std::string>()),
                            printable(facts.at("gpu").get<std::string>())};
  }

  void add(Rank& rank, Json& event) {
    if (const auto number = event.at("args").value("number", std::uint64_t{0}); number > 0) {
      rank.waited_us[number] = event["args"].at("wait_us");
    }
    if (!merged_.is_open()) return;
    event["pid"] = processes_;
    merged_ << std::exchange(separator_, ",\n") << event.dump();
  }

  std::ofstream merged_;
  const char* separator_ = "";
  int processes_ = 0;
  std::map<std::string, Communicator> communicators_;
};

/// A rank that comes late makes the others wait, and does not wait itself. So its lateness is the longest wait of a
/// call less its own, which takes no clock that hosts agree on.
std::map<int, std::vector<double>> lateness_ms(const Communicator& communicator) {
  std::map<std::uint64_t, std::vector<double>> waits;
  for (const auto& [number, rank] : communicator.ranks) {
    for (const auto& [call, waited] : rank.waited_us) waits[call].push_back(waited);
  }
  std::map<int, std::vector<double>> lateness;
  for (const auto& [number, rank] : communicator.ranks) {
    for (const auto& [call, waited] : rank.waited_us) {
      if (waits[call].size() == communicator.ranks.size()) {
        lateness[number].push_back((std::ranges::max(waits[call]) - waited) / 1000);
      }
    }
    std::ranges::sort(lateness[number]);
  }
  return lateness;
}

std::string describe(const std::string& id, const Communicator& communicator, double late_ms) {
  std::vector<topology::Row> rows{{"rank", "host", "GPU", "collectives", "median late ms", "most late ms"}};
  std::string verdicts;
  for (const auto& [number, times] : lateness_ms(communicator)) {
    const Rank& rank = communicator.ranks.at(number);
    if (times.empty()) continue;
    const double median = times[times.size() / 2];
    rows.push_back({text("{}", number), rank.name, rank.gpu, text("{}", times.size()), text("{:.2f}", median),
                    text("{:.2f}", times.back())});
    // Ranks take turns to be last by chance, so only one that is late in most calls counts.
    const auto late_calls = times.end() - std::ranges::lower_bound(times, late_ms);
    if (median >= late_ms) {
      verdicts += text("Rank {} (host {}, GPU {}) is late: by {:.1f} ms at the median, in {} of {} collectives.\n",
                       number, rank.name, rank.gpu, median, late_calls, times.size());
    }
  }
  return text("Communicator {}: traces of {} of its {} ranks\n{}{}", id, communicator.ranks.size(), communicator.size,
              rows.size() > 1 ? topology::format_table(rows, 3) : "",
              verdicts.empty() ? text("No rank is usually {:g} ms late.\n", late_ms) : verdicts);
}

int run(int argc, char** argv) {
  std::string source;
  std::string output;
  int late_us = 2000;
  cli::CommandLine command{"Merges the traces that WEFT_TRACE has written, and names the ranks that come late.",
                           "Open the merged trace in Perfetto."};
  command.text("folder", source, "The folder with the ranks' weft-*.json files, or one of them");
  command.text("-o,--output", output, "Where to write the merged trace");
  command.number("--late-us", late_us, 1, INT32_MAX, "A rank that is this late in half of the collectives is named");
  if (const auto help = command.parse(argc, argv)) {
    cli::print(*help);
    return 0;
  }
  std::vector<fs::path> paths;
  std::error_code ignored;
  if (fs::is_regular_file(source, ignored)) paths.emplace_back(source);
  for (const fs::path& path : fs::directory_iterator{source, ignored}) {
    if (path.filename().string().starts_with("weft-") && path.extension() == ".json") paths.push_back(path);
  }
  if (paths.empty()) {
    fail(ErrorCode::invalid_argument,
         "'{}' has no weft-*.json file. Run the job with WEFT_TRACE set to a folder, and name that.",
         printable(source, 400));
  }
  if (std::ranges::any_of(paths, [&](const fs::path& path) { return fs::equivalent(path, output, ignored); })) {
    fail(ErrorCode::invalid_argument, "the output would overwrite one of the traces. Choose another name.");
  }
  std::ranges::sort(paths, {}, [](const fs::path& path) { return std::pair{path.string().size(), path}; });
  Merger merger{output};
  for (const fs::path& path : paths) merger.read(path);
  for (const auto& [id, communicator] : std::move(merger).finish()) {
    cli::print(describe(id, communicator, late_us / 1000.0));
  }
  return 0;
}

}  // namespace
}  // namespace weft::tools

int main(int argc, char** argv) { return weft::cli::run_program("trace_merge", weft::tools::run, argc, argv); }
