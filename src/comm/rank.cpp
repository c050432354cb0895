#include "comm/rank.h"

#include <algorithm>

#include "comm/networks.h"

namespace weft::comm {

Rank::Rank(const UniqueId& id, int rank, int size, int device_option, const Settings& settings)
    : rank_{rank}, size_{size} {
  if (size < 1 || size > plan::max_ranks) {
    fail(ErrorCode::invalid_argument, "a communicator has from 1 to {} ranks, not {}.", plan::max_ranks, size);
  }
  if (rank < 0 || rank >= size) {
    fail(ErrorCode::invalid_argument, "rank {} is out of range: {} ranks go from 0 to {}.", rank, size, size - 1);
  }
  if (rank == 0) warn_of_ignored_variables();
  Bootstrap bootstrap{id, rank, size, settings};
  const Roster roster =
      Roster::gather(bootstrap, settings, [&] { return device_ = Device::find(device_option, settings); });
  if (roster.hosts.size() > 1 && settings.transport == Settings::Transport::shm) {
    fail(ErrorCode::invalid_usage, "WEFT_TRANSPORT=shm, but {} and {} cannot share memory.", roster.members[0].name,
         roster.members[roster.hosts[1][0]].name);
  }
  neighbours_ = roster.neighbours_of(rank);
  seat_of_.assign(size, -1);
  for (const int neighbour : neighbours_) {
    if (neighbour == rank || !settings.forces_network()) seat_of_[neighbour] = roster.members[neighbour].seat;
  }
  Strings names;
  for (const Roster::Member& member : roster.members) names.push_back(member.name);
  health_ = std::make_unique<transport::Health>(rank, std::move(names));

  const int peers = roster.most_seats() - 1;
  const auto fitted = [&](plan::Engine engine) {
    if (settings.forces_network()) engine.slot_bytes = engine.network_slot_bytes;
    return engine;
  };
  const plan::Engine cpu_engine = fitted(plan::Engine::cpu(peers, size - 1));
  share_memory(bootstrap, roster, cpu_engine);
  start_cpu(bootstrap, roster, settings, cpu_engine);

  const Roster::Member& smallest = *std::ranges::min_element(roster.members, {}, &Roster::Member::compute_units);
  const bool pretends = !settings.topology.empty();
  plan::PlannerOptions options{settings.algorithms};
  if (smallest.compute_units == 0) why_no_gpu_ = smallest.name + " has no GPU";
  if (why_no_gpu_.empty() || pretends) {
    const GpuGraph machine = gather_gpu_graph(bootstrap, roster, settings);
    if (rank == neighbours_.front()) {
      log(LogLevel::info, text("{} plans for {}.", health_->name_of(rank), machine.summary));
    }
    if (pretends) {
      options.choose_as = plan::Engine::gpu(machine.compute_units, peers);
      cpu_planner_ = std::make_unique<plan::Planner>(machine.graph, cpu_engine, options);
    }
    if (why_no_gpu_.empty()) {
      gpu_planner_ = std::make_unique<plan::Planner>(machine.graph,
                                                     fitted(plan::Engine::gpu(smallest.compute_units, peers)), options);
      start_gpu(bootstrap, settings, machine);
    }
  }
  if (!pretends) cpu_planner_ = std::make_unique<plan::Planner>(cpu_graph(roster, settings), cpu_engine, options);

  health_->on_failure([this](const Error& error) {
    if (!health_->aborted()) shared_->publish(error);
    if (gpu_) gpu_->stop_kernels();
  });
  monitor_->start_patrol([this] { patrol(); });
}

Rank::~Rank() {
  worker_.drain();
  if (gpu_) gpu_->drain();
  try {
    if (logs(LogLevel::info)) {
      log(LogLevel::info, text("{} sent these bytes to each rank: {}.", health_->name_of(rank_), joined(bytes_sent())));
    }
  } catch (const std::exception& error) {
    log(LogLevel::info, error.what());
  }
  // The networks' threads may still report while the executors go.
  health_->on_failure({});
}

bool Rank::uses_network() const { return std::ranges::count(seat_of_, -1) > 0; }

/// A host's first rank makes the memory, and hands its descriptor to the others over a Unix socket.
void Rank::share_memory(Bootstrap& bootstrap, const Roster& roster, const plan::Engine& engine) {
  const auto seats = static_cast<int>(neighbours_.size());
  const int first = neighbours_.front();
  os::Descriptor memory;
  std::optional<transport::Listener> listener;
  const Strings addresses = bootstrap.all_gather([&] {
    if (rank_ != first) return std::string{};
    memory = transport::SharedHost::create(seats, engine.slot_bytes);
    return transport::to_bytes(listener.emplace(transport::SocketAddress::any_local(), bootstrap.secret()).address());
  });
  bootstrap.together([&] {
    // All ranks have just answered, so one that does not call at once has failed, and is waiting to say why.
    const transport::Deadline deadline =
        std::min(bootstrap.deadline(), transport::Clock::now() + std::chrono::seconds{60});
    for (int served = 1; listener && served < seats; ++served) {
      const auto arrival = listener->accept(deadline);
      if (!arrival) fail(ErrorCode::remote, "not all ranks of this host came for its shared memory.");
      arrival->socket.send_descriptor(memory, deadline);
    }
    if (!listener) {
      const auto address = transport::from_bytes<transport::SocketAddress>(addresses[first]);
      memory =
          transport::call(address, health_->name_of(first), {.secret = bootstrap.secret(), .rank = rank_}, deadline)
              .receive_descriptor(deadline);
    }
    shared_ = std::make_unique<transport::SharedHost>(memory, roster.members[rank_].seat, seats, engine.slot_bytes);
    monitor_ = std::make_unique<Monitor>(*shared_);
  });
}

void Rank::start_cpu(Bootstrap& bootstrap, const Roster& roster, const Settings& settings, const plan::Engine& engine) {
  using Policy = host::SingleCopy::Policy;
  const Strings can_read = bootstrap.all_gather([&] {
    bool all = settings.single_copy != Policy::never && !uses_network();
    for (int rank = 0; all && rank < size_; ++rank) all = shared_->can_read_memory_of(roster.members[rank].seat);
    return all ? "yes" : "";
  });
  JoinedNetwork joined;
  if (uses_network()) {
    joined = join_network(bootstrap, settings, *health_, nullptr);
    joined.network->start(std::move(joined.cards));
  }
  links_ = std::make_unique<transport::Links>(
      *shared_, std::move(joined.network), *health_,
      transport::Links::Options{seat_of_, engine.slot_bytes, engine.network_slot_bytes, settings.timeout});
  cpu_ = std::make_unique<host::Executor>(*links_, size_,
                                          std::ranges::count(can_read, "") == 0 ? settings.single_copy : Policy::never);
}

void Rank::start_gpu(Bootstrap& bootstrap, const Settings& settings, const GpuGraph& machine) {
  std::vector<int> seats = seat_of_;
  if (settings.forces_network()) seats[rank_] = 0;
  const Strings handles = bootstrap.all_gather([&] {
    gpu_ = std::make_unique<gpu::Executor>(*device_.value().runtime, device_.value().number, gpu_planner_->engine(),
                                           seats, *health_);
    return transport::to_bytes(gpu_->handle());
  });
  JoinedNetwork joined = uses_network() ? join_network(bootstrap, settings, *health_, &machine) : JoinedNetwork{};
  bootstrap.together([&] {
    for (const int neighbour : neighbours_) {
      if (seats[neighbour] >= 0) gpu_->connect(neighbour, transport::from_bytes<gpu::WindowHandle>(handles[neighbour]));
    }
    if (joined.network) {
      gpu_->connect(std::move(joined.network), std::move(joined.cards), proxy_options(settings, machine));
    }
  });
}

void Rank::patrol() {
  shared_->look_for_departures();
  if (const auto failure = shared_->published_failure()) health_->report(*failure);
  if (!gpu_) return;
  gpu_->collect_fault();
  for (int seat = 0; seat < std::ssize(neighbours_); ++seat) {
    if (seat_of_[neighbours_[seat]] >= 0 && shared_->is_gone(seat)) gpu_->mark_gone(neighbours_[seat]);
  }
}

void Rank::finish() {
  worker_.drain();
  if (gpu_) gpu_->drain();
  check();
}

void Rank::check() {
  if (gpu_) gpu_->collect_fault();
  if (health_->failed()) health_->throw_if_failed();
}

void Rank::abort() {
  health_->abort();
  while (in_call_.load(std::memory_order_acquire)) std::this_thread::sleep_for(std::chrono::milliseconds{1});
  worker_.drain();
  if (gpu_) gpu_->drain();
  shared_->withdraw();
}

void Rank::register_buffer(const void* data, std::size_t bytes) {
  if (data == nullptr || bytes == 0) {
    fail(ErrorCode::invalid_argument, "rank {} cannot register a buffer that is null or empty.", rank_);
  }
  if (links_->network() != nullptr && gpu_address_of(data) == nullptr) {
    links_->network()->register_buffer(static_cast<const std::byte*>(data), bytes);
  }
}

void Rank::deregister_buffer(const void* data, std::size_t bytes) {
  if (links_->network() != nullptr) links_->network()->deregister_buffer(static_cast<const std::byte*>(data), bytes);
}

std::vector<std::uint64_t> Rank::bytes_sent() {
  std::vector<std::uint64_t> totals = cpu_->bytes_sent();
  if (gpu_) std::ranges::transform(totals, gpu_->bytes_sent(), totals.begin(), std::plus{});
  return totals;
}

}  // namespace weft::comm
