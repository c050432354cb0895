#include "model/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "topology/views/table.h"

namespace weft::model {
namespace {

using Json = nlohmann::ordered_json;
using wave::timing::Hotspot;
using wave::timing::LinkUse;

constexpr std::size_t most_columns = 100;
/// Places that take less of the waves' time are left out.
constexpr double least_share = 0.002;

std::uint64_t input_bytes(const Scenario& scenario, const Measurement& measurement) {
  return scenario.layout(0).input_blocks * measurement.block_bytes;
}

double bus_gb_per_s(const Scenario& scenario, const Measurement& measurement) {
  return plan::bus_factor(scenario.collective, scenario.ranks()) *
         static_cast<double>(scenario.message_blocks() * measurement.block_bytes) / measurement.run.modelled_us / 1000;
}

double bus_gb_per_s(const MoeRun& run) { return run.mean_bytes_to_others / run.modelled_us / 1000; }

std::string_view name_of(plan::Protocol protocol) { return protocol == plan::Protocol::ll ? "packets" : "bulk"; }

double total_us(const Hotspot& spot) { return spot.issue_us + spot.memory_us + spot.barrier_us + spot.sleep_us; }

std::string describe_links(const Timing& run) {
  const auto begin = static_cast<std::size_t>(run.begin_us);
  const auto end = static_cast<std::size_t>(std::ceil(run.result.end_us));
  const std::size_t width = (end - begin + most_columns - 1) / most_columns;
  std::string out = text("\nLinks, {} us a column. A digit is tenths of the rate, and # is more than 95%.\n", width);
  for (const LinkUse& link : run.result.links) {
    if (link.bytes == 0) continue;
    std::string row;
    double all_bytes = 0;
    for (std::size_t first = begin; first < end; first += width) {
      double bytes = 0;
      for (std::size_t us = first; us < std::min({first + width, end, link.bytes_by_interval.size()}); ++us) {
        bytes += static_cast<double>(link.bytes_by_interval[us]);
      }
      all_bytes += bytes;
      const double share = bytes / (link.gb_per_s * 1000 * static_cast<double>(width));
      row += share > 0.95 ? '#' : bytes == 0 ? ' ' : static_cast<char>('0' + static_cast<int>(share * 10));
    }
    out += text("  {:2}>{:<2} {:5.1f}% |{}|\n", link.from, link.to,
                all_bytes / (link.gb_per_s * 10 * (run.result.end_us - run.begin_us)), row);
  }
  return out;
}

std::string describe_waves(const Timing& run) {
  Hotspot all;
  for (const Hotspot& spot : run.result.hotspots) {
    all.instructions += spot.instructions;
    all.issue_us += spot.issue_us;
    all.memory_us += spot.memory_us;
    all.barrier_us += spot.barrier_us;
    all.sleep_us += spot.sleep_us;
  }
  const auto row_of = [&](const Hotspot& spot, const std::string& place, std::string_view instruction) {
    const auto percent = [&](double us) { return text("{:.1f}%", 100 * us / total_us(all)); };
    return topology::Row{place,
                         std::string{instruction},
                         spot.visits == 0 ? "" : text("{}", spot.visits),
                         text("{}", spot.instructions),
                         percent(spot.issue_us),
                         percent(spot.memory_us),
                         percent(spot.barrier_us),
                         percent(spot.sleep_us)};
  };
  std::vector<topology::Row> rows{
      {"address", "instruction", "visits", "instructions", "issue", "memory", "barrier", "sleep"}};
  std::string kernel;
  std::vector<wave::CodeObject::Line> listing;
  for (const Hotspot& spot : run.result.hotspots) {
    if (total_us(spot) < least_share * total_us(all)) continue;
    if (std::exchange(kernel, spot.kernel) != spot.kernel) {
      listing = run.dispatches.front().kernel.code->listing(kernel);
      rows.push_back({"", kernel + ":", "", "", "", "", "", ""});
    }
    const auto after = std::ranges::lower_bound(listing, spot.address, {}, &wave::CodeObject::Line::address);
    const wave::CodeObject::Line& line = after == listing.begin() ? *after : *std::prev(after);
    rows.push_back(row_of(spot, text("{:x}", line.address), line.text));
  }
  rows.push_back(row_of(all, "all", ""));
  return "\nThe time of all waves. A row is a place where they stop, with the instructions since their last stop.\n" +
         topology::format_table(rows, 2);
}

}  // namespace

std::string to_json(const Scenario& scenario, const Measurement& measurement) {
  const Run& run = measurement.run;
  const auto& [algorithm, protocol] = measurement.chosen;
  const plan::Pipeline& pipeline = run.pipeline;
  const Json object{{"collective", plan::name_of(scenario.collective)},
                    {"ranks", scenario.ranks()},
                    {"bytes", input_bytes(scenario, measurement)},
                    {"wrong", run.wrong},
                    {"modelled_us", run.modelled_us},
                    {"planned_us", run.planned_us},
                    {"link_limit_us", measurement.link_limit_us},
                    {"modelled_bus_gb_per_s", bus_gb_per_s(scenario, measurement)},
                    {"instructions", run.instructions},
                    {"cold_trips_to_first_put", run.cold_trips_to_first_put},
                    {"algorithm", algorithm->name},
                    {"protocol", name_of(protocol)},
                    {"kernel", run.dispatches.front().kernel.name},
                    {"workgroups", run.dispatches.front().blocks},
                    {"grain_bytes", pipeline.grain_bytes},
                    {"last_grain_bytes", pipeline.grain_bytes - pipeline.taper_bytes},
                    {"grains", pipeline.grains},
                    {"rounds", pipeline.rounds},
                    {"stages", pipeline.stages},
                    {"lag", pipeline.lag},
                    {"extrapolated", measurement.unsteadiness.has_value()},
                    {"unsteadiness", measurement.unsteadiness ? Json(*measurement.unsteadiness) : Json()}};
  return object.dump() + '\n';
}

std::string to_text(const Scenario& scenario, const Measurement& measurement) {
  const Run& run = measurement.run;
  const auto& [algorithm, protocol] = measurement.chosen;
  const plan::Pipeline& pipeline = run.pipeline;
  return text(
      "{} of {} bytes on {} GPUs: modelled {:.2f} us ({:.1f} GB/s), planned {:.2f}, link limit {:.2f} ({:.1f}%)\n"
      "  {}, {}, {} workgroups, {} rounds, grains of {} bytes; {} instructions, {} cold trips to the first put; "
      "{} wrong{}\n",
      plan::name_of(scenario.collective), input_bytes(scenario, measurement), scenario.ranks(), run.modelled_us,
      bus_gb_per_s(scenario, measurement), run.planned_us, measurement.link_limit_us,
      100 * measurement.link_limit_us / run.modelled_us, algorithm->name, name_of(protocol),
      run.dispatches.front().blocks, pipeline.rounds, pipeline.grain_bytes, run.instructions,
      run.cold_trips_to_first_put, run.wrong,
      measurement.unsteadiness ? text("; extrapolated, steady to {:.1f}%", 100 * *measurement.unsteadiness) : "");
}

std::string to_json(const MoeCall& call, const MoeRun& run) {
  Json object{{"collective", call.name()},
              {"ranks", call.workload.ranks()},
              {"tokens", call.tokens()},
              {"bytes", call.tokens() * call.token_bytes()},
              {"wrong", run.wrong},
              {"modelled_us", run.modelled_us},
              {"planned_us", nullptr},
              {"link_limit_us", run.link_limit_us},
              {"modelled_bus_gb_per_s", bus_gb_per_s(run)},
              {"instructions", run.instructions},
              {"cold_trips_to_first_put", run.cold_trips_to_first_put},
              {"kernel", run.dispatches.front().kernel.name},
              {"workgroups", run.dispatches.front().blocks},
              {"extrapolated", false}};
  for (const char* lacking : {"algorithm", "protocol", "grain_bytes", "last_grain_bytes", "grains", "rounds", "stages",
                              "lag", "unsteadiness"}) {
    object[lacking] = nullptr;
  }
  return object.dump() + '\n';
}

std::string to_text(const MoeCall& call, const MoeRun& run) {
  return text(
      "{} of {} tokens on {} GPUs: modelled {:.2f} us ({:.1f} GB/s), link limit {:.2f} ({:.1f}%)\n"
      "  {} workgroups; {} instructions, {} cold trips to the first put; {} wrong{}\n",
      call.name(), call.tokens(), call.workload.ranks(), run.modelled_us, bus_gb_per_s(run), run.link_limit_us,
      100 * run.link_limit_us / run.modelled_us, run.dispatches.front().blocks, run.instructions,
      run.cold_trips_to_first_put, run.wrong, run.wrong > 0 ? ", first " + run.first_mistake : "");
}

std::string describe_profile(const Timing& run) { return describe_links(run) + describe_waves(run) + '\n'; }

}  // namespace weft::model
