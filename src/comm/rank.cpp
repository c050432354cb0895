#include "comm/rank.h"

#include <algorithm>
#include <bit>

#include "comm/graphs.h"

namespace weft::comm {
namespace {

/// Marks a call in progress, for `abort` to wait on.
class CallScope {
 public:
  explicit CallScope(std::atomic<bool>& in_call) : in_call_{in_call} {
    in_call_.store(true, std::memory_order_relaxed);
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() { in_call_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& in_call_;
};

}  // namespace

Rank::Rank(const UniqueId& id, int rank, int size, int device_option, const Settings& settings)
    : rank_{rank}, size_{size} {
  if (size < 1 || size > plan::max_ranks)
    fail(ErrorCode::invalid_argument, "a communicator has from 1 to {} ranks, not {}.", plan::max_ranks, size);
  if (rank < 0 || rank >= size)
    fail(ErrorCode::invalid_argument, "rank {} is out of range: {} ranks go from 0 to {}.", rank, size, size - 1);
  Bootstrap bootstrap{id, rank, size, settings};
  const Roster roster =
      Roster::gather(bootstrap, settings, [&] { return device_ = Device::find(device_option, settings); });
  if (roster.hosts.size() > 1)
    fail(ErrorCode::invalid_usage, "{} and {} share no memory, and Weft has no network transport.",
         roster.members[0].name, roster.members[roster.hosts[1][0]].name);
  neighbours_ = roster.neighbours_of(rank);
  Strings names;
  for (const Roster::Member& member : roster.members) names.push_back(member.name);
  health_ = std::make_unique<transport::Health>(rank, std::move(names));

  const int peers = roster.most_seats() - 1;
  const plan::Engine cpu_engine = plan::Engine::cpu(peers);
  share_memory(bootstrap, roster, cpu_engine);
  start_cpu(bootstrap, roster, settings);

  const Roster::Member& smallest = *std::ranges::min_element(roster.members, {}, &Roster::Member::compute_units);
  const bool pretends = !settings.topology.empty();
  plan::PlannerOptions options{settings.algorithms};
  if (smallest.compute_units == 0) why_no_gpu_ = smallest.name + " has no GPU";
  if (why_no_gpu_.empty() || pretends) {
    const GpuGraph machine = gather_gpu_graph(bootstrap, roster, settings);
    if (rank == neighbours_.front())
      log(LogLevel::info, text("{} plans for {}.", health_->name_of(rank), machine.summary));
    if (pretends) {
      options.choose_as = plan::Engine::gpu(machine.compute_units, peers);
      cpu_planner_ = std::make_unique<plan::Planner>(machine.graph, cpu_engine, options);
    }
    if (why_no_gpu_.empty()) {
      gpu_planner_ =
          std::make_unique<plan::Planner>(machine.graph, plan::Engine::gpu(smallest.compute_units, peers), options);
      start_gpu(bootstrap, roster, gpu_planner_->engine());
    }
  }
  if (!pretends) cpu_planner_ = std::make_unique<plan::Planner>(cpu_graph(roster), cpu_engine, options);

  health_->on_failure([this](const Error& error) {
    // An abort is this rank's own affair: peers that no longer need it may finish.
    if (!aborted_) shared_->publish(error);
    if (gpu_) gpu_->stop_kernels();
  });
  monitor_->start_patrol([this] { patrol(); });
}

Rank::~Rank() {
  if (gpu_) gpu_->drain();
  if (!logs(LogLevel::info)) return;
  try {
    log(LogLevel::info, text("{} sent these bytes to each rank: {}.", health_->name_of(rank_), joined(bytes_sent())));
  } catch (const std::exception& error) {
    log(LogLevel::info, error.what());
  }
}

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

void Rank::start_cpu(Bootstrap& bootstrap, const Roster& roster, const Settings& settings) {
  using Policy = host::SingleCopy::Policy;
  const Strings can_read = bootstrap.all_gather([&] {
    bool all = settings.single_copy != Policy::never && roster.hosts.size() == 1;
    for (int seat = 0; all && seat < std::ssize(neighbours_); ++seat) all = shared_->can_read_memory_of(seat);
    return all ? "yes" : "";
  });
  links_ = std::make_unique<transport::Links>(*shared_, *health_,
                                              transport::Links::Options{roster.seats_beside(rank_), settings.timeout});
  cpu_ = std::make_unique<host::Executor>(*links_, size_,
                                          std::ranges::count(can_read, "") == 0 ? settings.single_copy : Policy::never);
}

void Rank::start_gpu(Bootstrap& bootstrap, const Roster& roster, const plan::Engine& engine) {
  const Strings handles = bootstrap.all_gather([&] {
    gpu_ = std::make_unique<gpu::Executor>(*device_.value().runtime, device_.value().number, engine,
                                           roster.seats_beside(rank_), *health_);
    return transport::to_bytes(gpu_->handle());
  });
  bootstrap.together([&] {
    for (const int neighbour : neighbours_)
      gpu_->connect(neighbour, transport::from_bytes<gpu::WindowHandle>(handles[neighbour]));
  });
}

void Rank::patrol() {
  shared_->look_for_departures();
  if (const auto failure = shared_->published_failure()) health_->report(*failure);
  if (!gpu_) return;
  gpu_->collect_fault();
  for (int seat = 0; seat < std::ssize(neighbours_); ++seat) {
    if (shared_->is_gone(seat)) gpu_->mark_gone(neighbours_[seat]);
  }
}

bool Rank::runs_on_gpu(plan::Call& call) const {
  if (!device_) return false;
  const auto reach = [&](auto*& pointer) {
    hip::PointerAttributes attributes{};
    const hip::Runtime& runtime = *device_->runtime;
    if (!runtime.tolerate(runtime.pointer_get_attributes(&attributes, pointer)) ||
        attributes.type == hip::memory_unregistered) {
      return device_->reaches_all_memory;
    }
    if (attributes.device_pointer != nullptr) pointer = static_cast<std::byte*>(attributes.device_pointer);
    return true;
  };
  const bool has_both = call.input != nullptr && call.output != nullptr;
  const bool on_gpu = call.input != nullptr ? reach(call.input) : reach(call.output);
  if (has_both && reach(call.output) != on_gpu) {
    fail(ErrorCode::invalid_argument,
         "{} on rank {}: the GPU can reach the {} but not the {}. Keep both in the same kind of memory.",
         plan::name_of(call.request.collective), rank_, on_gpu ? "input" : "output", on_gpu ? "output" : "input");
  }
  if (on_gpu && !gpu_)
    fail(ErrorCode::invalid_usage, "{} on rank {} is on GPU memory, but {}.", plan::name_of(call.request.collective),
         rank_, why_no_gpu_);
  return on_gpu;
}

const plan::Plan& Rank::plan_for(plan::Planner& planner, const plan::Call& call) {
  if (const plan::Plan* known = planner.find(call.request, call.block_bytes)) [[likely]] {
    return *known;
  }
  const plan::Plan& made = planner.plan(call.request, call.block_bytes, rank_);
  if (rank_ == 0) {
    log(LogLevel::info, text("{} of blocks from {} bytes on the {}: {}.", plan::name_of(call.request.collective),
                             std::bit_floor(call.block_bytes), &planner == gpu_planner_.get() ? "GPU" : "CPU",
                             made.choice.algorithm->name));
  }
  return made;
}

void Rank::run(const Arguments& arguments) {
  const CallScope scope{in_call_};
  plan::Call call = check_call(arguments, rank_, size_);
  check();
  if (call.block_bytes == 0) return;
  const bool on_gpu = runs_on_gpu(call);
  const plan::Plan& chosen = plan_for(on_gpu ? *gpu_planner_ : *cpu_planner_, call);
  if (on_gpu) {
    gpu_->launch(*chosen.schedule, chosen.pipeline(call.block_bytes), call, static_cast<hip::Stream>(arguments.stream));
  } else {
    cpu_->run(*chosen.schedule, chosen.pipeline(call.block_bytes), call);
  }
}

void Rank::check() {
  if (gpu_) gpu_->collect_fault();
  if (health_->failed()) health_->throw_if_failed();
}

void Rank::abort() {
  aborted_ = true;
  health_->report({ErrorCode::invalid_usage, text("the communicator was aborted on {}.", health_->name_of(rank_))});
  while (in_call_.load(std::memory_order_acquire)) std::this_thread::sleep_for(std::chrono::milliseconds{1});
  if (gpu_) gpu_->drain();
  shared_->withdraw();
}

std::vector<std::uint64_t> Rank::bytes_sent() {
  std::vector<std::uint64_t> totals = cpu_->bytes_sent();
  if (gpu_) std::ranges::transform(totals, gpu_->bytes_sent(), totals.begin(), std::plus{});
  return totals;
}

}  // namespace weft::comm
