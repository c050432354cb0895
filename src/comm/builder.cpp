#include "comm/builder.h"

#include <algorithm>

#include "comm/gpu_fifos.h"
#include "comm/group_relays.h"
#include "comm/networks.h"
#include "comm/rank_report.h"
#include "comm/relays.h"
#include "health/start_up.h"
#include "observe/report.h"
#include "observe/trace.h"
#include "query/answer.h"
#include "query/encoding.h"

namespace weft::comm {
namespace {

using bootstrap::Roster;
using bootstrap::Strings;

/// A GPU that the kernels were not built for, such as a Radeon, still leaves host buffers to the CPU.
std::optional<hip::Device> find_device(int option, const Settings& settings) {
  auto device = hip::Device::find(option, settings.hip_library);
  if (!device) return device;
  const hip::DeviceScope scope{*device->runtime, device->number};
  try {
    gpu::load_kernels(*device->runtime, device->number);
  } catch (const Error& error) {
    device->why_unusable = error.what();
    device->reaches_all_memory = false;
  }
  return device;
}

query::CommunicatorId id_of(const bootstrap::BootstrapState& state) {
  return bootstrap::digest(transport::to_bytes(state.contacts[0].control) + state.name_of(0));
}

/// Makes the parts that ranks must make together. Every rank takes the same steps in the same order.
class Builder {
 public:
  Builder(Parts& parts, bootstrap::Bootstrap& bootstrap, int device_option, const Settings& settings)
      : parts_{parts},
        settings_{settings},
        bootstrap_{bootstrap},
        roster_{
            Roster::gather(bootstrap_, settings, [&] { return parts.device = find_device(device_option, settings); })},
        rank_{bootstrap_.rank()},
        host_ranks_{roster_.neighbours_of(rank_)},
        local_rank_of_(bootstrap_.size(), -1) {}

  void build() {
    if (rank_ == host_ranks_.front()) settings_.log_warnings();
    place_ranks();
    const Roster::Member& smallest = *std::ranges::min_element(roster_.members, {}, &Roster::Member::compute_units);
    if (smallest.compute_units == 0) {
      parts_.why_no_gpu = smallest.why_unusable.empty()
                              ? smallest.name + " has no GPU."
                              : text("{} cannot use its GPU: {}", smallest.name, smallest.why_unusable);
    }
    if (parts_.why_no_gpu.empty() || pretends()) describe_machine();
    if (!uses_network() && bootstrap_.size() > 1) start_exporting();
    start_host();
    if (parts_.why_no_gpu.empty()) start_gpu(smallest.compute_units);
    if (rank_ == 0) log_summary();
    publish(bootstrap_.all_gather([&] {
      add_observers();
      return open_to_queries();
    }));
  }

 private:
  [[nodiscard]] bool pretends() const { return !settings_.topology.empty(); }
  [[nodiscard]] bool uses_network() const { return std::ranges::count(local_rank_of_, -1) > 0; }
  [[nodiscard]] int peers() const { return roster_.most_local_ranks() - 1; }

  [[nodiscard]] plan::Engine fitted(plan::Engine engine) const {
    if (uses_network()) engine = engine.with_network();
    if (settings_.forces_network()) {
      engine.layout.slot_bytes = engine.layout.network_slot_bytes;
      engine.layout.uses_only_network = true;
    }
    return engine;
  }

  void place_ranks() {
    if (roster_.hosts.size() > 1 && settings_.transport == Settings::Transport::shm) {
      fail(ErrorCode::invalid_usage, "WEFT_TRANSPORT=shm, but {} and {} cannot share memory.", roster_.members[0].name,
           roster_.members[roster_.hosts[1][0]].name);
    }
    for (const Roster::Member& member : roster_.members) parts_.hosts.push_back(member.host);
    parts_.pretended_gpu = roster_.members[rank_].pretended_gpu;
    for (const int rank : host_ranks_) {
      const bool shares_memory = rank == rank_ || !settings_.forces_network();
      if (shares_memory) local_rank_of_[rank] = roster_.members[rank].local_rank;
      parts_.neighbours.push_back(shares_memory ? rank : -1);
    }
  }

  void describe_machine() {
    machine_ = std::make_unique<GpuGraph>(gather_gpu_graph(bootstrap_, roster_, settings_));
    if (rank_ == host_ranks_.front()) {
      log(LogLevel::info, text("{} plans for {}.", bootstrap_.name_of(rank_), machine_->summary));
    }
  }

  void start_exporting() {
    std::vector<transport::SocketAddress> importers;
    for (const std::string& address : bootstrap_.all_gather([&] {
           parts_.importer = std::make_unique<memory::Importer>(bootstrap_.secret(), parts_.device);
           return transport::to_bytes(parts_.importer->address());
         })) {
      importers.push_back(transport::from_bytes<transport::SocketAddress>(address));
    }
    parts_.exporter = std::make_unique<memory::Exporter>(parts_.health, bootstrap_.secret(), std::move(importers));
  }

  void share_memory(std::uint32_t slot_bytes) {
    const auto local_ranks = static_cast<int>(host_ranks_.size());
    const os::Descriptor memory =
        bootstrap_.share_file(host_ranks_, [&] { return transport::SharedHost::create(local_ranks, slot_bytes); });
    bootstrap_.together([&] {
      parts_.shared =
          std::make_unique<transport::SharedHost>(memory, roster_.members[rank_].local_rank, local_ranks, slot_bytes);
      parts_.monitor.attend(*parts_.shared);
    });
  }

  bool can_all_read_each_other() {
    const Strings answers = bootstrap_.all_gather([&] {
      const auto is_readable = [&](int local_rank) { return parts_.shared->can_read_memory_of(local_rank); };
      const bool is_wanted = settings_.single_copy != plan::SingleCopyPolicy::never && !uses_network();
      return is_wanted && std::ranges::all_of(local_rank_of_, is_readable) ? "yes" : "";
    });
    return std::ranges::count(answers, "") == 0;
  }

  void start_host() {
    const plan::Engine engine =
        fitted(plan::Engine::cpu(settings_.forces_network() ? 0 : peers(), bootstrap_.size() - 1));
    share_memory(engine.layout.slot_bytes);
    plan::PlannerOptions options{.allowed = settings_.algorithms,
                                 .allowed_for = settings_.algorithms_for,
                                 .paths = {.single_copy = can_all_read_each_other()}};
    if (pretends()) options.choose_as = fitted(plan::Engine::gpu(machine_->compute_units, peers()));
    JoinedNetwork joined;
    if (uses_network()) {
      joined = join_network(bootstrap_, settings_, parts_.health, nullptr);
      joined.network->start(std::move(joined.handles));
      const auto remote = static_cast<int>(std::ranges::find(local_rank_of_, -1) - local_rank_of_.begin());
      network_name_ = joined.network->has_rail_to(remote) ? "RDMA" : "TCP";
    }
    parts_.host = std::make_unique<host::HostBackend>(
        std::make_unique<plan::Planner>(pretends() ? machine_->graph : cpu_graph(roster_, settings_), engine, options),
        std::make_unique<transport::Links>(
            *parts_.shared, std::move(joined.network), parts_.health,
            transport::Links::Options{local_rank_of_, engine.layout.slot_bytes, engine.layout.network_slot_bytes,
                                      parts_.recorder.times_calls()}),
        parts_.health, parts_.recorder, parts_.exporter.get(), settings_.single_copy);
    parts_.backends.push_back(parts_.host.get());
  }

  void start_gpu(int compute_units) {
    const int most_channels = std::ranges::min(roster_.members, {}, &Roster::Member::most_channels).most_channels;
    const plan::Engine engine = fitted(plan::Engine::gpu(compute_units, peers(), most_channels));
    const plan::PlannerOptions options{.allowed = settings_.algorithms,
                                       .allowed_for = settings_.algorithms_for,
                                       .paths = {.copy_engines = settings_.copy_engines},
                                       .shape = settings_.gpu_shape};
    parts_.most_blocks = settings_.given.contains("NCCL_MAX_CTAS") ? settings_.most_channels : 0;
    gpu_channels_ = engine.layout.channels;
    std::vector<int> local_ranks = local_rank_of_;
    if (settings_.forces_network()) local_ranks[rank_] = 0;

    const hip::Device& device = parts_.device.value();
    const hip::DeviceScope scope{*device.runtime, device.number};
    GroupRelays group = arrange_relays(bootstrap_, device, *machine_, engine, settings_);
    parts_.relay_pool = std::move(group.made_pool);
    bootstrap_.together([&] {
      parts_.gpu = std::make_unique<gpu::GpuBackend>(
          device, std::make_unique<plan::Planner>(group.graph, engine, options), local_ranks, parts_.health,
          parts_.recorder, parts_.exporter.get(), std::move(group.slots));
    });
    if (!settings_.forces_network()) set_up_fifos(parts_.gpu->fifos(), bootstrap_, machine_->graph, settings_);
    JoinedNetwork joined;
    if (uses_network()) joined = join_network(bootstrap_, settings_, parts_.health, machine_.get());
    gpu::Relays relays;
    if (uses_network() && !settings_.forces_network()) {
      relays = set_up_relays(
          bootstrap_, {device, machine_->graph, engine.layout, parts_.gpu->fifos().gpu_bytes(), settings_.relays},
          joined);
    }
    bootstrap_.together([&] {
      if (joined.network) {
        parts_.gpu->connect(std::move(joined.network), std::move(joined.handles), std::move(relays),
                            proxy_options(settings_, *machine_));
      }
      parts_.gpu->finish_start_up(settings_.full_fences);
    });
    parts_.backends.push_back(parts_.gpu.get());
  }

  /// Returns where to ask. The rank can answer before any other has published that.
  std::string open_to_queries() {
    parts_.listing.emplace(id_of(*parts_.state), report_source_of(parts_));
    parts_.monitor.serve_readers(query::this_process().key, query::answer_in_background);
    return query::encode(query::RankAddress{query::this_process(), parts_.state->contacts[rank_].control});
  }

  void publish(const Strings& addresses) {
    std::vector<query::RankAddress> ranks;
    for (const std::string& address : addresses) ranks.push_back(query::decode<query::RankAddress>(address));
    parts_.listing.value().publish(std::move(ranks));
  }

  void add_observers() {
    if (!settings_.report_file.empty()) parts_.recorder.add(observe::make_report(settings_.report_file));
    if (settings_.trace_folder.empty()) return;
    const auto& address = roster_.members[rank_].address;
    parts_.recorder.add(observe::make_trace(
        settings_.trace_folder,
        {static_cast<std::uint32_t>(id_of(*parts_.state) >> 32), rank_, bootstrap_.size(),
         parts_.device ? text("{} at {}", parts_.device->number, address ? address->str() : "?") : "none"}));
  }

  void log_summary() const {
    const std::size_t hosts = roster_.hosts.size();
    const bool shares_memory = !uses_network() || (!settings_.forces_network() && hosts < roster_.members.size());
    log(LogLevel::info,
        text("{} ranks on {} host{}, {}, through {}{}{}.", bootstrap_.size(), hosts, hosts == 1 ? "" : "s",
             parts_.gpu ? text("with GPUs of {} lanes", gpu_channels_) : "on CPUs alone",
             shares_memory ? "shared memory" : "", shares_memory && uses_network() ? " and " : "", network_name_));
  }

  Parts& parts_;
  const Settings& settings_;
  bootstrap::Bootstrap& bootstrap_;
  Roster roster_;
  int rank_;
  std::vector<int> host_ranks_;
  std::vector<int> local_rank_of_;     ///< of each rank that is reached through memory, and -1 for the others
  std::unique_ptr<GpuGraph> machine_;  ///< if all ranks have a GPU, or WEFT_TOPO is set
  std::uint32_t gpu_channels_ = 0;
  std::string_view network_name_;
};

}  // namespace

Parts::Parts(std::shared_ptr<bootstrap::BootstrapState> met, int device_option, const Settings& settings)
    : state{std::move(met)},
      health{state->rank, state->names()},
      log{state->size()},
      recorder{log, !settings.trace_folder.empty()},
      monitor{*state, health, log, settings} {
  if (state->rank == 0) settings.warn_of_ignored_variables();
  const query::JoiningListing joining{id_of(*state), state->rank, state->size()};
  health::start_up(*state, health, monitor, [&](bootstrap::Bootstrap& bootstrap) {
    Builder{*this, bootstrap, device_option, settings}.build();
  });
}

}  // namespace weft::comm
