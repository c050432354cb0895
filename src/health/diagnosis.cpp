#include "health/diagnosis.h"

#include <algorithm>
#include <set>
#include <span>

#include "diag/fail.h"

namespace weft::health {
namespace {

/// A message names this many ranks in a list.
constexpr std::size_t most_named = 6;

/// One rank's view of a call.
struct Sighting {
  std::tuple<bool, int, int, std::uint64_t> call;  ///< captured, a transfer's sender and receiver or -1, and its number
  int rank;
  const CallRecord* record;
};

struct Field {
  std::string_view name;
  std::uint64_t (*value)(const CallRecord&);
  std::string (*show)(const CallRecord&);
};

// A difference in an earlier field can cause one in a later field, so the earliest is reported.
constexpr std::array fields{
    Field{"the collective is",
          [](const CallRecord& c) -> std::uint64_t { return c.is_transfer() ? 0 : static_cast<int>(c.kind); },
          [](const CallRecord& c) { return std::string{c.name()}; }},
    Field{"the buffers are for the", [](const CallRecord& c) -> std::uint64_t { return c.on_gpu; },
          [](const CallRecord& c) { return std::string{c.on_gpu ? "GPU" : "CPU"}; }},
    Field{"the type is", [](const CallRecord& c) -> std::uint64_t { return c.reduces() ? c.type : 0; },
          [](const CallRecord& c) { return std::string{c.type_name()}; }},
    Field{"the Moe is number", [](const CallRecord& c) -> std::uint64_t { return c.moves_tokens() ? c.other : 0; },
          [](const CallRecord& c) { return std::to_string(c.other); }},
    Field{"the tokens are", [](const CallRecord& c) { return c.moves_tokens() ? c.count << 8 | c.op : 0; },
          [](const CallRecord& c) { return text("{} bytes ({})", c.count, c.form_name()); }},
    Field{"the count is", [](const CallRecord& c) { return c.bytes(); },
          [](const CallRecord& c) {
            return c.reduces() ? std::to_string(c.count) : text("{} {} ({} bytes)", c.count, c.type_name(), c.bytes());
          }},
    Field{"the operation is", [](const CallRecord& c) -> std::uint64_t { return c.reduces() ? c.op : 0; },
          [](const CallRecord& c) { return std::string{c.op_name()}; }},
    Field{"the RMSNorm's hidden size is", [](const CallRecord& c) -> std::uint64_t { return c.hidden(); },
          [](const CallRecord& c) { return c.hidden() != 0 ? std::to_string(c.hidden()) : "none"; }},
    Field{"the root is", [](const CallRecord& c) -> std::uint64_t { return c.is_transfer() ? 0 : c.other; },
          [](const CallRecord& c) { return std::to_string(c.other); }},
    Field{"the compression is",
          [](const CallRecord& c) -> std::uint64_t { return c.compression == 0 ? 0 : c.compression << 8 | c.type; },
          [](const CallRecord& c) {
            return text("{} of {}", plan::compression_names[c.compression % 4], c.type_name());
          }},
};

/// Only the first rank is named with its host and process, since the user will look at that one.
std::string list_of(const std::set<int>& ranks, const transport::Health& names) {
  std::string list;
  std::size_t named = 0;
  for (const int rank : ranks) {
    if (named == most_named) return text("{} and {} more", list, ranks.size() - named);
    list += named++ == 0 ? names.name_of(rank) : text(", rank {}", rank);
  }
  return list;
}

std::string describe(std::span<const Sighting> sightings, const Field& field, const transport::Health& names) {
  std::map<std::uint64_t, std::pair<const CallRecord*, std::set<int>>> by_value;
  for (const Sighting& sighting : sightings) {
    auto& [record, ranks] = by_value[field.value(*sighting.record)];
    record = sighting.record;
    ranks.insert(sighting.rank);
  }
  std::vector<std::pair<const CallRecord*, std::set<int>>> parties;
  for (const auto& entry : by_value) parties.push_back(entry.second);
  std::ranges::sort(parties, {},
                    [](const auto& party) { return std::pair{-std::ssize(party.second), *party.second.begin()}; });
  parties.resize(std::min<std::size_t>(parties.size(), 4));
  std::vector<std::string> views;
  for (const auto& [record, ranks] : parties) {
    views.push_back(text("{} on {}", field.show(*record), list_of(ranks, names)));
  }

  const auto& [captured, sender, receiver, number] = sightings.front().call;
  const std::string call = sender >= 0
                               ? text("send #{} from rank {} to rank {} and its receive", number, sender, receiver)
                               : text("{} #{}", parties[0].first->name(), number);
  return text("ranks disagree about {}{}: {} {}.", captured ? "the captured " : "", call, field.name,
              joined(views, " but "));
}

std::string last_call_of(const RankStatus& status) {
  const std::string last = status.calls.empty() ? "" : status.calls.back().describe();
  if (status.state == RankStatus::State::answers) {
    return last.empty() ? "which has made no call" : "whose last call is " + last;
  }
  return text("which {}{}",
              status.state == RankStatus::State::silent ? "does not answer and may be stopped" : "has left",
              last.empty() ? "" : ", and whose last known call is " + last);
}

std::uint64_t collectives_of(const RankStatus& status) {
  std::uint64_t made = 0;
  for (const CallRecord& call : status.calls) {
    made = call.is_transfer() || call.follows_capture ? made : std::max(made, call.number);
  }
  return made;
}

}  // namespace

std::optional<std::string> find_disagreement(const RankStatuses& statuses, const transport::Health& names,
                                             bool after_captures) {
  std::vector<Sighting> sightings;
  for (const auto& [rank, status] : statuses) {
    for (const CallRecord& call : status.calls) {
      if (call.tagged || (call.follows_capture && !after_captures)) continue;
      const bool sends = call.kind == CallRecord::Kind::send;
      const auto [sender, receiver] = !call.is_transfer() ? std::pair{-1, -1}
                                      : sends             ? std::pair{rank, call.other}
                                                          : std::pair{call.other, rank};
      sightings.push_back({{call.captured, sender, receiver, call.number}, rank, &call});
    }
  }
  std::ranges::sort(sightings, {}, &Sighting::call);
  std::optional<std::string> forgotten;
  for (auto first = sightings.begin(); first != sightings.end();) {
    const std::span<const Sighting> same{
        first, std::ranges::upper_bound(first, sightings.end(), first->call, {}, &Sighting::call)};
    first += std::ssize(same);
    const auto other =
        std::ranges::find_if(same, [&](const Sighting& s) { return s.record->digest != same[0].record->digest; });
    if (other == same.end()) continue;
    for (const Field& field : fields) {
      const auto differs = [&](const Sighting& s) { return field.value(*s.record) != field.value(*same[0].record); };
      if (std::ranges::any_of(same, differs)) return describe(same, field, names);
    }
    if (!forgotten) {
      forgotten = text("{} and {} disagree about a call before {}.", names.name_of(same[0].rank),
                       names.name_of(other->rank), other->record->describe());
    }
  }
  return forgotten;
}

std::string name_stragglers(const RankStatuses& statuses, const transport::Health& names, int waiter) {
  const auto status_of = [&](int rank) -> const RankStatus& {
    static const RankStatus unknown{.state = RankStatus::State::silent};
    return statuses.contains(rank) ? statuses.at(rank) : unknown;
  };
  // Ranks that wait themselves are not to blame, unless they wait for each other.
  std::vector<int> chain{waiter};
  while (status_of(chain.back()).awaits >= 0 && std::ranges::count(chain, chain.back()) == 1) {
    chain.push_back(status_of(chain.back()).awaits);
  }
  const std::set<int> at_the_end{std::ranges::find(chain, chain.back()), chain.end()};
  std::set<int> stragglers = at_the_end;
  const RankStatus& own = status_of(waiter);
  for (const auto& [rank, status] : statuses) {
    const bool is_behind = status.state == RankStatus::State::silent || collectives_of(status) < collectives_of(own);
    if (is_behind && status.awaits < 0 && !own.calls.empty() && !own.calls.back().is_transfer()) {
      stragglers.insert(rank);
    }
  }

  std::vector<std::string> lines;
  for (const int rank : stragglers) {
    if (lines.size() < most_named) {
      lines.push_back(text("{}, {}", names.name_of(rank), last_call_of(status_of(rank))));
    }
  }
  if (stragglers.size() > lines.size()) lines.push_back(text("and {} more", stragglers.size() - lines.size()));
  if (status_of(chain.back()).awaits == chain.back()) {
    return text("{}. The kernel of rank {} waits for its own blocks, which may have no room on the GPU",
                joined(lines, "; "), chain.back());
  }
  return joined(lines, "; ") + (at_the_end.size() > 1 ? ". These ranks wait for each other" : "");
}

}  // namespace weft::health
