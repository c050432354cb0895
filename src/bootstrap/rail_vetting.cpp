#include "bootstrap/rail_vetting.h"

#include <algorithm>
#include <list>
#include <map>

#include "bootstrap/rail_verdicts.h"
#include "diag/log.h"
#include "transport/net/rail_matching.h"

namespace weft::bootstrap {
namespace {

using transport::ProbeReport;
using transport::Rail;
using transport::RailMatching;
using Outcomes = std::vector<std::array<ProbeReport, 2>>;

/// A rank's introduction is these strings.
enum Field : std::uint8_t { transport_field, host_field, ports_field, recalled_field, random_field, field_count };

std::string pack_ports(const std::vector<std::unique_ptr<Rail>>& rails) {
  Strings fields;
  for (const auto& rail : rails)
    fields.insert(fields.end(), {rail->name(), rail->position(), rail->is_up() ? "up" : ""});
  return pack(fields);
}

std::vector<RailMatching::Port> unpack_ports(std::string_view packed) {
  const Strings fields = unpack(packed);
  std::vector<RailMatching::Port> ports;
  for (std::size_t at = 0; at + 2 < fields.size() && std::ssize(ports) < transport::max_rails; at += 3) {
    ports.push_back({printable(fields[at]), fields[at + 1], !fields[at + 2].empty()});
  }
  return ports;
}

std::string pack_reports(const std::vector<ProbeReport>& reports) {
  Strings packed;
  for (const ProbeReport& report : reports) packed.push_back(static_cast<char>(report.state) + report.text);
  return pack(packed);
}

/// Each rank reports on its ends in the order of the probes.
Outcomes unpack_reports(const Strings& packed, const std::vector<RailMatching::Probe>& probes) {
  std::vector<Strings> reports;
  for (const std::string& own : packed) reports.push_back(unpack(own));
  std::vector<std::size_t> taken(packed.size());
  const auto next_of = [&](const RailMatching::End& end) {
    const std::size_t index = taken[end.rank]++;
    if (index >= reports[end.rank].size() || reports[end.rank][index].empty()) {
      fail(ErrorCode::remote, "another rank sent a message that is cut short.");
    }
    const std::string& report = reports[end.rank][index];
    return ProbeReport{static_cast<ProbeReport::State>(report[0]), report.substr(1)};
  };
  Outcomes outcomes;
  for (const RailMatching::Probe& probe : probes) outcomes.push_back({next_of(probe[0]), next_of(probe[1])});
  return outcomes;
}

std::string without(std::string sentence, const std::string& name) {
  const std::size_t at = sentence.find(name);
  return at == std::string::npos ? sentence : sentence.erase(at, name.size());
}

/// The ports that are left out for one cause.
struct Omission {
  void add(const std::string& name, int rank) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
    ranks.insert(rank);
  }
  void warn(const Bootstrap& bootstrap) const {
    const std::string which = names.size() == 1 ? text("rail {} is", names[0]) : text("rails {} are", joined(names));
    warn_once(which, text("{} left out on {}{}: {}", which, bootstrap.name_of(*ranks.begin()),
                          ranks.size() == 1 ? "" : text(" and {} more", ranks.size() - 1), cause));
  }

  std::string cause;  ///< as the first port met it
  Strings names;
  std::set<int> ranks;
};

/// Every rank takes the same steps. Ranks whose transports differ cannot talk, so each transport's are matched apart.
class Vetting {
 public:
  Vetting(Bootstrap& bootstrap, transport::Network& network, RailSetup setup, std::vector<RailVerdict> recalled,
          std::vector<Strings> introductions)
      : bootstrap_{bootstrap},
        network_{network},
        setup_{std::move(setup)},
        recalled_{std::move(recalled)},
        introductions_{std::move(introductions)} {
    for (int rank = 0; rank < bootstrap.size() && !network.rails().empty(); ++rank) {
      if (introductions_[rank][transport_field] == introductions_[bootstrap.rank()][transport_field]) {
        peers_.push_back(rank);
      }
    }
  }

  RailVerdict run() {
    const std::optional<RailVerdict> shared = peers_.empty() ? RailVerdict{} : shared_verdict(recalled_, vettings());
    if (!shared) matching_.emplace(sites());
    while (run_round()) {
    }
    RailVerdict verdict = matching_ ? judge(*matching_) : shared.value_or(RailVerdict{});
    leave_out_those_without_gpudirect(verdict);
    return verdict;
  }

 private:
  /// Those that each peer recalls.
  [[nodiscard]] std::vector<std::vector<std::uint64_t>> vettings() const {
    std::vector<std::vector<std::uint64_t>> all;
    all.reserve(peers_.size());
    for (const int rank : peers_) all.push_back(unpack_plain<std::uint64_t>(introductions_[rank][recalled_field]));
    return all;
  }

  [[nodiscard]] std::vector<RailMatching::Site> sites() const {
    std::vector<RailMatching::Site> sites;
    std::map<std::pair<std::string_view, std::string_view>, std::size_t> known;
    for (const int rank : peers_) {
      const Strings& fields = introductions_[rank];
      const auto [entry, is_new] = known.try_emplace({fields[host_field], fields[ports_field]}, sites.size());
      if (is_new) sites.push_back({unpack_ports(fields[ports_field])});
      sites[entry->second].ranks.push_back(rank);
    }
    return sites;
  }

  /// Returns false if no rank had anything to probe.
  bool run_round() {
    const auto probes = matching_ ? matching_->probes() : std::vector<RailMatching::Probe>{};
    std::vector<const Rail*> rails;
    std::vector<std::pair<std::size_t, int>> far_ends;
    for (std::size_t index = 0; index < probes.size(); ++index) {
      for (const int side : {0, 1}) {
        if (probes[index][side].rank != bootstrap_.rank()) continue;
        rails.push_back(network_.rails()[probes[index][side].port].get());
        far_ends.emplace_back(index, 1 - side);
      }
    }
    Strings packed =
        bootstrap_.all_gather([&] { return rails.empty() ? "" : pack_reports(rounds_.emplace_back(rails).reports()); });
    if (std::ranges::all_of(packed, &std::string::empty)) return false;
    for (const auto step : {&transport::RailProbes::connect, &transport::RailProbes::exchange}) {
      packed = bootstrap_.all_gather([&]() -> std::string {
        if (rails.empty()) return {};
        const Outcomes outcomes = unpack_reports(packed, probes);
        std::vector<ProbeReport> peers;
        peers.reserve(far_ends.size());
        for (const auto& [index, side] : far_ends) peers.push_back(outcomes[index][side]);
        (rounds_.back().*step)(peers);
        return pack_reports(rounds_.back().reports());
      });
    }
    if (matching_ && !probes.empty()) matching_->conclude(unpack_reports(packed, probes));
    return true;
  }

  [[nodiscard]] std::string cause_of(const RailMatching::Fault& fault, const RailMatching& matching) const {
    if (fault.report.state == ProbeReport::State::refused) return printable(fault.report.text, 400);
    std::string detail = printable(fault.report.text, 400);
    if (detail.ends_with('.')) detail.pop_back();
    return text("no traffic passes between {} and {} of {}{}. Check the network, or choose the rails with NCCL_IB_HCA.",
                matching.sites()[fault.site].ports[fault.port].name,
                matching.sites()[fault.peer.site].ports[fault.peer.port].name, bootstrap_.name_of(fault.peer.rank),
                detail.empty() ? "" : text(" ({})", detail));
  }

  /// The first rank warns for all.
  [[nodiscard]] RailVerdict judge(const RailMatching& matching) const {
    const auto& sites = matching.sites();
    const auto is_own = [&](const RailMatching::Site& site) {
      return std::ranges::count(site.ranks, bootstrap_.rank()) > 0;
    };
    const auto own = static_cast<int>(std::ranges::find_if(sites, is_own) - sites.begin());
    RailVerdict verdict{transport::from_bytes<std::uint64_t>(introductions_[peers_.front()][random_field]),
                        matching.numbers_of(own)};
    std::map<std::string, Omission> omissions;
    for (const RailMatching::Fault& fault : matching.faults()) {
      const std::string& name = sites[fault.site].ports[fault.port].name;
      const bool is_refusal = fault.report.state == ProbeReport::State::refused;
      Omission& omission = omissions[is_refusal ? without(fault.report.text, name) : ""];
      if (omission.cause.empty()) omission.cause = cause_of(fault, matching);
      omission.add(name, sites[fault.site].ranks.front());
      if (fault.site == own && verdict.fault.empty()) verdict.fault = cause_of(fault, matching);
    }
    if (bootstrap_.rank() == peers_.front()) {
      for (const auto& entry : omissions) entry.second.warn(bootstrap_);
    }
    remember(setup_, verdict);
    return verdict;
  }

  /// If most rails cannot register the GPU's memory, all stay, and carry staged data.
  void leave_out_those_without_gpudirect(RailVerdict& verdict) const {
    const Strings packed = bootstrap_.all_gather([&] {
      const std::shared_ptr<const transport::Region>& page = network_.options().gpu_page;
      std::vector<int> numbers = verdict.numbers;
      Strings refusals;  // a name, then its cause
      for (std::size_t port = 0; page && port < numbers.size(); ++port) {
        const Rail& rail = *network_.rails()[port];
        try {
          if (numbers[port] >= 0) static_cast<void>(rail.register_memory(*page, true));
        } catch (const Error& error) {
          refusals.insert(refusals.end(), {rail.name(), error.what()});
          numbers[port] = -1;
        }
      }
      const auto kept = std::ranges::count_if(numbers, [](int number) { return number >= 0; });
      if (kept < std::ssize(refusals) / 2) return std::string{};
      verdict.numbers = numbers;
      return pack(refusals);
    });
    Omission omission;
    for (int rank = 0; bootstrap_.rank() == 0 && rank < bootstrap_.size(); ++rank) {
      const Strings refusals = unpack(packed[rank]);
      for (std::size_t at = 0; at + 1 < refusals.size(); at += 2) {
        if (omission.cause.empty())
          omission.cause = "GPUDirect does not work there: " + printable(refusals[at + 1], 400);
        omission.add(printable(refusals[at]), rank);
      }
    }
    if (!omission.names.empty()) omission.warn(bootstrap_);
  }

  Bootstrap& bootstrap_;
  transport::Network& network_;
  RailSetup setup_;
  std::vector<RailVerdict> recalled_;
  std::vector<Strings> introductions_;
  std::vector<int> peers_;  ///< the ranks with this rank's transport; none if it has no rail
  std::optional<RailMatching> matching_;
  std::list<transport::RailProbes> rounds_;  ///< kept, so that an endpoint that is slow to connect delays no round
};

/// Gives nothing if no rank has a port.
std::optional<RailVerdict> vet(Bootstrap& bootstrap, const std::string& host,
                               const std::function<transport::Network&()>& open) {
  transport::Network* network = nullptr;
  RailSetup setup;
  std::vector<RailVerdict> recalled;
  const Strings packed = bootstrap.all_gather([&]() -> std::string {
    network = &open();
    if (network->rails().empty()) return {};
    Strings fields{transport::to_bytes(network->handle().transport), host, pack_ports(network->rails())};
    setup = {pack(fields), network->options().verbs};
    recalled = recall(setup);
    std::string vettings;
    for (const RailVerdict& verdict : recalled) vettings += transport::to_bytes(verdict.vetting);
    fields.insert(fields.end(), {vettings, transport::to_bytes(transport::random_secret()[0])});
    return pack(fields);
  });
  if (std::ranges::all_of(packed, &std::string::empty)) return std::nullopt;

  std::vector<Strings> introductions;
  for (const std::string& fields : packed) introductions.emplace_back(unpack(fields)).resize(field_count);
  return Vetting{bootstrap, *network, setup, recalled, std::move(introductions)}.run();
}

/// Whether some ranks use the transport, and none of them is left with a rail.
bool works_nowhere(std::uint32_t transport, Bootstrap& bootstrap, const transport::Network& network,
                   const RailVerdict& verdict) {
  const Strings states = bootstrap.all_gather([&]() -> std::string {
    if (network.handle().transport != transport) return {};
    return std::ranges::any_of(verdict.numbers, [](int number) { return number >= 0; }) ? "works" : "fails";
  });
  return std::ranges::count(states, "fails") > 0 && std::ranges::count(states, "works") == 0;
}

}  // namespace

std::unique_ptr<transport::Network> make_vetted_network(
    Bootstrap& bootstrap, const std::string& host, const std::function<std::unique_ptr<transport::Network>()>& make) {
  std::unique_ptr<transport::Network> network;
  std::optional<RailVerdict> verdict =
      vet(bootstrap, host, [&]() -> transport::Network& { return *(network = make()); });
  for (std::uint32_t tried = 0; verdict && tried + 1 < transport::transports().size(); ++tried) {
    if (!works_nowhere(tried, bootstrap, *network, *verdict)) continue;
    // Ranks that already use the next transport are vetted again, since they now have more peers.
    verdict = vet(bootstrap, host, [&]() -> transport::Network& {
      if (network->handle().transport == tried) network->open_rails_from(tried + 1);
      return *network;
    });
  }
  if (verdict) bootstrap.together([&] { network->renumber_rails(verdict->numbers, verdict->fault); });
  return network;
}

}  // namespace weft::bootstrap
