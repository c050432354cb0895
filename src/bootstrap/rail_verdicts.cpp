#include "bootstrap/rail_verdicts.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <mutex>

#include "os/fork.h"

namespace weft::bootstrap {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::minutes kept_for{1};
constexpr std::size_t most_recalled = 8;

struct Records {
  struct Record {
    RailSetup setup;
    RailVerdict verdict;
    Clock::time_point made;
  };

  std::mutex mutex;
  std::deque<Record> newest_first;
};

constinit os::PerProcess<Records> all_records;

}  // namespace

void remember(const RailSetup& setup, const RailVerdict& verdict) {
  Records& records = all_records.get();
  const std::scoped_lock lock{records.mutex};
  const bool is_known = std::ranges::any_of(records.newest_first, [&](const Records::Record& record) {
    return record.verdict.vetting == verdict.vetting && record.setup == setup;
  });
  if (!is_known) records.newest_first.push_front({setup, verdict, Clock::now()});
}

std::vector<RailVerdict> recall(const RailSetup& setup) {
  Records& records = all_records.get();
  const std::scoped_lock lock{records.mutex};
  const Clock::time_point oldest = Clock::now() - kept_for;
  std::erase_if(records.newest_first, [&](const Records::Record& record) { return record.made < oldest; });
  std::vector<RailVerdict> verdicts;
  for (const Records::Record& record : records.newest_first) {
    if (record.setup == setup && verdicts.size() < most_recalled) verdicts.push_back(record.verdict);
  }
  return verdicts;
}

std::optional<RailVerdict> shared_verdict(const std::vector<RailVerdict>& own,
                                          const std::vector<std::vector<std::uint64_t>>& vettings_by_rank) {
  for (const std::uint64_t vetting : vettings_by_rank.front()) {
    const auto recalls = [&](const auto& vettings) { return std::ranges::count(vettings, vetting) > 0; };
    const auto found = std::ranges::find(own, vetting, &RailVerdict::vetting);
    if (found != own.end() && std::ranges::all_of(vettings_by_rank, recalls)) return *found;
  }
  return std::nullopt;
}

}  // namespace weft::bootstrap
