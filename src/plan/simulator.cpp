#include "plan/simulator.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace weft::plan {
namespace {

double over(const std::vector<double>& totals, Stages stages) { return totals[stages.end] - totals[stages.begin]; }
void accumulate(std::vector<double>& amounts) { std::partial_sum(amounts.begin(), amounts.end(), amounts.begin()); }

}  // namespace

Simulator::Simulator(const RankGraph& graph, std::span<const Schedule> schedules) : grains_{schedules.front().grains} {
  for (const Schedule& schedule : schedules) stages_ = std::max(stages_, schedule.stages);
  latency_us_.resize(stages_);
  std::map<std::pair<int, int>, Totals> amounts;
  for (const Schedule& schedule : schedules) {
    const int host = graph.host_of(schedule.rank);
    const Fabric& fabric = graph.fabric_of(host);
    const int site = fabric.site_of(graph.seat_of(schedule.rank));
    // What stage s receives was put by stage s - 1.
    const auto charge = [&](const Route& route, const std::uint32_t* totals, std::uint32_t delay) {
      guesses_routes_ = guesses_routes_ || route.kind == Route::Kind::routed;
      for (std::uint32_t stage = delay; stage < schedule.stages; ++stage) {
        const std::uint32_t grains = totals[stage + 1] - totals[stage];
        if (grains == 0) continue;
        latency_us_[stage - delay] = std::max(latency_us_[stage - delay], route.latency_us);
        for (const int resource : route.resources) {
          amounts.try_emplace({host, resource}, stages_ + 1).first->second[stage - delay + 1] += grains;
        }
      }
    };
    for (std::size_t peer = 0; peer < schedule.peers.size(); ++peer) {
      const Rank other = schedule.peers[peer];
      if (graph.host_of(other) == host) {
        charge(fabric.route(site, fabric.site_of(graph.seat_of(other))), schedule.sent_to(peer), 0);
      } else {
        charge(fabric.way_out(site), schedule.sent_to(peer), 0);
        charge(fabric.way_in(site), schedule.received_from(peer), 1);
      }
    }
    add_worker(schedule);
  }
  for (auto& [key, grains] : amounts) {
    accumulate(grains);
    links_.push_back({key.first, &graph.fabric_of(key.first).resources()[key.second], std::move(grains)});
  }
}

void Simulator::add_worker(const Schedule& schedule) {
  const Totals zeros(stages_ + 1);
  Worker worker{zeros, zeros, zeros};
  for (const Step& step : schedule.steps) {
    worker.grains[step.stage + 1] += static_cast<double>(step.grains) * (step.sources + step.destinations);
    worker.steps[step.stage + 1] += 1;
  }
  for (std::size_t peer = 0; peer < schedule.peers.size(); ++peer) {
    for (const std::uint32_t* totals : {schedule.sent_to(peer), schedule.received_from(peer)}) {
      worker.queues += totals[schedule.stages] > 0 ? 1 : 0;
      for (std::uint32_t stage = 0; stage < schedule.stages; ++stage) {
        worker.messages[stage + 1] += totals[stage + 1] > totals[stage] ? 1 : 0;
      }
    }
  }
  for (Totals* totals : {&worker.grains, &worker.steps, &worker.messages}) accumulate(*totals);
  workers_.push_back(std::move(worker));
}

double Simulator::tick_us(const Engine& engine, const Pipeline& pipeline, Stages active) const {
  if (active.begin >= active.end) return 0;
  const double kilobytes = pipeline.grain_bytes / 1000.0;  // over GB/s, microseconds
  double wire = 0;
  for (const Link& link : links_) wire = std::max(wire, over(link.grains, active) / link.resource->gb_per_s);
  wire *= pipeline.wire_grain_bytes / 1000.0;
  double work = 0;
  for (const Worker& worker : workers_) {
    work = std::max(work, over(worker.grains, active) * kilobytes / engine.lane_gb_per_s +
                              over(worker.steps, active) * engine.step_us +
                              std::min(over(worker.messages, active), worker.queues) * engine.message_us);
  }
  work += engine.tick_us;
  const double trip = *std::max_element(latency_us_.begin() + active.begin, latency_us_.begin() + active.end);
  // A lane stores to its peers as it works, so the two overlap.
  const double one_lane = (std::max(work, wire) + trip) / pipeline.lag;
  return std::max({wire * pipeline.lanes, work, one_lane});
}

double Simulator::time_us(const Engine& engine, const Pipeline& pipeline) const {
  const std::uint64_t rounds = pipeline.rounds_of(0);
  const std::uint64_t filled = std::uint64_t{stages_ - 1} * pipeline.lag;
  double total = engine.call_us;
  for (std::uint64_t tick = 0; tick < pipeline.ticks(rounds);) {
    // Between filling and draining, all ticks are alike.
    const std::uint64_t alike = tick >= filled && tick < rounds ? rounds - tick : 1;
    total += static_cast<double>(alike) * tick_us(engine, pipeline, pipeline.active(tick, rounds));
    tick += alike;
  }
  return total;
}

std::vector<Simulator::Load> Simulator::loads() const {
  std::vector<Load> all;
  all.reserve(links_.size());
  for (const Link& link : links_) all.push_back({link.host, link.resource, link.grains.back() / grains_});
  std::ranges::stable_sort(all, std::greater{}, [](const Load& load) { return load.blocks / load.resource->gb_per_s; });
  return all;
}

}  // namespace weft::plan
