#include "comm/group_relays.h"

#include <algorithm>
#include <map>

#include "comm/gpu_fifos.h"
#include "diag/log.h"
#include "hip/background.h"
#include "plan/cross_traffic.h"
#include "topology/discovery/visibility.h"
#include "transport/listener.h"

namespace weft::comm {
namespace {

using bootstrap::Strings;
using transport::from_bytes;
using transport::to_bytes;
using Use = RelaySetting::Use;
using Memory = std::shared_ptr<std::byte>;

/// A smaller share would not hold the slots of one pair of ranks.
constexpr std::size_t least_share_bytes = 5 << 20;
constexpr std::size_t page_bytes = 4096;

/// A rank's place in one of its pools. Plain bytes.
struct Membership {
  std::uint64_t pool;
  std::int64_t local_rank;
};

/// The ranges that a rank could take for a group. Plain bytes.
struct Bid {
  std::int64_t new_offset = -1;
  std::int64_t retired_offset = -1;
  std::uint64_t retired_group = 0;
};

/// Every rank takes the same steps.
class Arrangement {
 public:
  Arrangement(bootstrap::Bootstrap& bootstrap, const hip::Device& device, const GpuGraph& machine,
              const plan::Engine& engine, const Settings& settings)
      : bootstrap_{bootstrap},
        device_{device},
        machine_{machine},
        settings_{settings},
        host_ranks_{machine.graph.ranks_of(machine.graph.host_of(bootstrap.rank()))},
        own_{machine.graph.local_rank_of(bootstrap.rank())},
        bytes_{gpu::FifoLayout::bytes_on_a_relay(engine.with_relays(size()).layout, size())},
        result_{machine.graph} {}

  GroupRelays run() && {
    const bool is_one_host = machine_.graph.host_count() == 1;
    const bool is_small = is_one_host && size() <= plan::max_relayed_ranks;
    if (!settings_.relay.gpus.empty()) {
      if (is_small) use_named_gpus();
    } else if (is_one_host || settings_.relay.use != Use::automatic) {
      find_common_pool();
      if (pool_ && is_small) use_pool();
      make_pool();
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] int size() const { return static_cast<int>(host_ranks_.size()); }
  [[nodiscard]] bool has_siblings() const { return settings_.relay.use != Use::idle; }

  void say(std::string_view news) const {
    if (own_ == 0) log(LogLevel::info, text("the communicator of {} {}.", bootstrap_.name_of(bootstrap_.rank()), news));
  }

  void adopt(plan::Fabric fabric) {
    say(text("may relay through GPU {}", joined(fabric.relay_gpus())));
    result_.graph = plan::RankGraph::replicate(std::move(fabric));
  }

  /// The largest that all of the host's ranks are in.
  void find_common_pool() {
    std::vector<std::shared_ptr<RelayPool>> own = RelayPool::on(device_);
    const Strings all = bootstrap_.all_gather([&] {
      Strings fields{to_bytes(relay_bytes_on(*device_.runtime, device_.number)),
                     to_bytes(transport::random_secret()[0])};
      for (const auto& pool : own) {
        if (!pool->is_withdrawn()) fields.push_back(to_bytes(Membership{pool->id, pool->local_rank}));
      }
      return bootstrap::pack(fields);
    });
    std::map<std::uint64_t, std::map<int, int>> places;  // by pool, and then by local rank here
    for (int other = 0; other < size(); ++other) {
      const Strings fields = bootstrap::unpack(all[host_ranks_[other]]);
      if (other == 0) id_ = from_bytes<std::uint64_t>(fields.at(1));
      most_given_bytes_ = std::max(most_given_bytes_, from_bytes<std::size_t>(fields.at(0)));
      for (const std::string& field : std::span{fields}.subspan(2)) {
        const auto [pool, local_rank] = from_bytes<Membership>(field);
        places[pool].try_emplace(other, static_cast<int>(local_rank));
      }
    }
    std::erase_if(own, [&](const auto& pool) {
      return std::ssize(places[pool->id]) < size() || places[pool->id][own_] != pool->local_rank;
    });
    if (own.empty()) return;
    pool_ = std::ranges::max(own, {}, [](const auto& pool) { return std::pair{pool->host.gpus.size(), pool->id}; });
    for (const auto& [other, place] : places[pool_->id]) places_.push_back(place);
  }

  void use_pool() {
    const HostDescription& host = pool_->host;
    std::vector<int> gpus;
    for (const int place : places_) gpus.push_back(host.gpus[place]);
    std::vector<int> others = host.gpus;
    std::erase_if(others, [&](int gpu) { return std::ranges::count(gpus, gpu) > 0; });
    plan::Fabric fabric{host.topology, gpus, machine_.host.dead_links, {others, has_siblings()}};
    if (fabric.relays().empty()) return;
    if (settings_.relay.use == Use::automatic &&
        !plan::spares_cross_traffic(host.topology, gpus, others, machine_.host.dead_links)) {
      return say("does not relay, since that could slow calls across the groups. WEFT_RELAYS=busy overrides that");
    }
    const std::vector<std::int64_t> offsets = lease();
    if (offsets.empty()) return say("does not relay, since other groups have taken the relays' memory");
    for (const plan::Relay& relay : fabric.relays()) {
      const auto holder = static_cast<int>(std::ranges::find(host.gpus, relay.gpu) - host.gpus.begin());
      std::vector<std::byte*>& slots = result_.slots.by_relay.emplace_back();
      for (int writer = 0; writer < size(); ++writer) {
        slots.push_back(pool_->share_of(places_[writer], holder) + offsets[writer]);
      }
    }
    adopt(std::move(fabric));
  }

  /// Each rank's offset in its share, or nothing if one has no room.
  std::vector<std::int64_t> lease() {
    RelayPool& pool = *pool_;
    std::uint64_t members = 0;
    for (const int place : places_) members |= std::uint64_t{1} << place;
    const std::optional retired = pool.take_retired(bytes_, members);
    const std::optional fresh = pool.take_new(bytes_, members);
    const auto offset_of = [](const auto& lease) { return lease ? static_cast<std::int64_t>(lease->offset) : -1; };
    std::vector<Bid> bids;
    for (const std::string& bid : bootstrap_.all_gather(
             [&] { return to_bytes(Bid{offset_of(fresh), offset_of(retired), retired ? retired->group : 0}); })) {
      bids.push_back(from_bytes<Bid>(bid));
    }
    const bool reuses = retired && std::ranges::count(bids, retired->group, &Bid::retired_group) == size();
    const bool succeeds = reuses || std::ranges::count(bids, -1, &Bid::new_offset) == 0;
    if (retired && !reuses) pool.retire(*retired);
    if (fresh && (reuses || !succeeds)) pool.cancel(*fresh);
    if (!succeeds) return {};

    RelayPool::Lease taken = (reuses ? retired : fresh).value();
    taken.group = id_;
    // A graph's replay may still be running when the communicator goes.
    result_.slots.owner = {nullptr, [kept = pool_, taken, device = device_](void*) {
                             hip::in_background(*device.runtime, device.number, [=] {
                               if (device.runtime->tolerate(hip::wait_for_device(*device.runtime))) kept->retire(taken);
                             });
                           }};
    std::vector<std::int64_t> offsets;
    offsets.reserve(bids.size());
    for (const Bid& bid : bids) offsets.push_back(reuses ? bid.retired_offset : bid.new_offset);
    return offsets;
  }

  /// Has each rank's `allocate` give memory or null, and maps it on all of the host's ranks. Returns it by local rank,
  /// or nothing if a rank cannot map it.
  std::vector<Memory> share(const std::function<std::pair<Memory, int>()>& allocate) {
    std::vector<Memory> made;
    const std::vector handles = gpu::exchange_handles(
        [&]() -> gpu::FifoHandle {
          auto [memory, number] = allocate();
          if (!made.emplace_back(std::move(memory))) return {};
          hip::Device holder = device_;
          holder.number = number;
          return {memory::export_gpu_memory(holder, made.back()), true};
        },
        bootstrap_.rank(), host_ranks_, [&](const auto& produce) { return bootstrap_.all_gather(produce); });
    std::vector<Memory> mapped;
    const Strings refusals = bootstrap_.all_gather([&]() -> std::string {
      try {
        for (const gpu::FifoHandle& handle : handles) {
          mapped.push_back(handle.is_uncached ? memory::import_gpu_memory(*device_.runtime, handle.memory) : nullptr);
        }
        return {};
      } catch (const Error& error) {
        return error.what();
      }
    });
    const auto refuser = std::ranges::find_if(host_ranks_, [&](int rank) { return !refusals[rank].empty(); });
    if (refuser == host_ranks_.end()) return mapped;
    say(text("has no relays: {} {}", bootstrap_.name_of(*refuser), refusals[*refuser]));
    return {};
  }

  /// 0 if this host's ranks are to make no pool.
  [[nodiscard]] std::size_t share_bytes() const {
    const plan::Fabric& fabric = machine_.graph.fabric_of(machine_.graph.host_of(bootstrap_.rank()));
    const bool is_automatic = settings_.relay.use == Use::automatic;
    if (pool_ || machine_.host.is_assumed || fabric.sites() != size() || size() < (is_automatic ? 4 : 3) ||
        !fabric.has_whole_gpus() || (is_automatic && !fabric.is_uniform_mesh())) {
      return 0;
    }
    // However few the ranks, a share is no larger than on a mesh of eight, which leaves room for a later, larger pool.
    const std::size_t left = relay_budget_bytes - std::min(most_given_bytes_, relay_budget_bytes);
    const std::size_t bytes = std::min(left / (size() - 1), relay_budget_bytes / 7) / page_bytes * page_bytes;
    return bytes >= least_share_bytes ? bytes : 0;
  }

  void make_pool() {
    const std::size_t bytes = share_bytes();
    if (bytes == 0 && machine_.graph.host_count() == 1) return;
    std::vector<Memory> memory = share([&] {
      return std::pair{bytes > 0 ? allocate_on_relay(*device_.runtime, bytes * (size() - 1)) : nullptr, device_.number};
    });
    if (memory.empty() || std::ranges::count(memory, nullptr) > 0) return;
    const auto pool =
        std::make_shared<RelayPool>(bootstrap_.health(), id_, machine_.host, own_, device_, std::move(memory), bytes);
    RelayPool::publish(pool);
    result_.made_pool = {pool.get(), [pool](RelayPool*) { pool->withdraw(); }};
  }

  /// This process's number for one of the topology's GPUs.
  [[nodiscard]] int device_of(int gpu) const {
    const hip::Runtime& runtime = *device_.runtime;
    for (int number = 0; number < runtime.devices; ++number) {
      const auto address = topology::PciAddress::parse(runtime.pci_bus_id(number));
      const bool is_pretended = !settings_.topology.empty();
      if (is_pretended ? number == gpu : address && topology::gpu_at(machine_.host.topology, *address) == gpu)
        return number;
    }
    fail(ErrorCode::invalid_argument, "WEFT_RELAYS names GPU {}, which this process cannot see.", gpu);
  }

  /// No rank runs on these, so the first rank allocates for all.
  void use_named_gpus() {
    const HostDescription& host = machine_.host;
    plan::Fabric fabric{host.topology, host.gpus, host.dead_links, {settings_.relay.gpus, has_siblings()}};
    if (fabric.relays().empty()) return say("does not relay: none of WEFT_RELAYS's GPUs has links to two of its ranks");
    auto all = std::make_shared<std::vector<Memory>>();
    gpu::RelayedSlots slots{.owner = all};
    for (const plan::Relay& relay : fabric.relays()) {
      const std::vector<Memory> memory = share([&]() -> std::pair<Memory, int> {
        if (own_ != 0) return {};
        const int number = device_of(relay.gpu);
        if (relay_bytes_on(*device_.runtime, number) + size() * bytes_ > relay_budget_bytes) return {};
        const hip::DeviceScope scope{*device_.runtime, number};
        return {allocate_on_relay(*device_.runtime, size() * bytes_), number};
      });
      if (memory.empty() || !memory.front())
        return say(text("does not relay, since GPU {} has no memory for it", relay.gpu));
      all->push_back(memory.front());
      std::vector<std::byte*>& of_writers = slots.by_relay.emplace_back();
      for (int writer = 0; writer < size(); ++writer) of_writers.push_back(memory.front().get() + writer * bytes_);
    }
    result_.slots = std::move(slots);
    adopt(std::move(fabric));
  }

  bootstrap::Bootstrap& bootstrap_;
  const hip::Device& device_;
  const GpuGraph& machine_;
  const Settings& settings_;
  const std::vector<int>& host_ranks_;
  int own_;               ///< this rank's local rank
  std::size_t bytes_;     ///< that each rank writes to on each relay
  std::uint64_t id_ = 0;  ///< of this communicator on this host
  std::size_t most_given_bytes_ = 0;
  std::shared_ptr<RelayPool> pool_;  ///< that the ranks have in common
  std::vector<int> places_;          ///< of each local rank, in that pool
  GroupRelays result_;
};

}  // namespace

GroupRelays arrange_relays(bootstrap::Bootstrap& bootstrap, const hip::Device& device, const GpuGraph& machine,
                           const plan::Engine& engine, const Settings& settings) {
  if (settings.relay.use == Use::never || settings.forces_network() || bootstrap.size() == 1) return {machine.graph};
  return Arrangement{bootstrap, device, machine, engine, settings}.run();
}

}  // namespace weft::comm
