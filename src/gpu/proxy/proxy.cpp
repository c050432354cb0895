#include "gpu/proxy/proxy.h"

#include <algorithm>
#include <utility>

#include "diag/log.h"
#include "gpu/proxy/nic_memory.h"

namespace weft::gpu {
namespace {

using namespace std::chrono_literals;
using transport::Clock;

/// After this long without work, and then this often, the proxy asks whether it may lie dormant.
constexpr auto dormant_after = 10ms;
/// hipGraphExecUpdate copies a graph's kernels but not its user objects, so a replay may come after all graphs have
/// gone.
constexpr auto look_for_replays_every = 500ms;
/// Below this, a receive's copy is cheap.
constexpr std::size_t least_in_place_bytes = 64 << 10;

/// HIP moves a copy out of another GPU's memory to that GPU's null stream, where it could wait for a kernel that waits
/// for it. So a relay's slots are copied on a stream of their own GPU.
auto copier(const hip::Runtime& runtime, int own_device, hip::Stream own_stream, const Relays& relays) {
  struct Source {
    std::span<const std::byte> memory;
    int device;
    hip::Stream stream;
  };
  std::vector<Source> sources;
  for (const Relays::Relay& relay : relays.all()) {
    if (!relay.local_device) continue;
    const hip::DeviceScope scope{runtime, *relay.local_device};
    sources.push_back({{relay.slots.data, relay.slots.bytes}, *relay.local_device, hip::copy_stream(runtime)});
  }
  return [&runtime, sources, own = Source{{}, own_device, own_stream}](void* to, const void* from, std::size_t count) {
    const auto relay = std::ranges::find_if(sources, [&](const Source& each) {
      return from >= each.memory.data() && from < each.memory.data() + each.memory.size();
    });
    const Source& source = relay == sources.end() ? own : *relay;
    const hip::DeviceScope scope{runtime, source.device};  // the network's thread copies too
    hip::copy(runtime, to, from, count, source.stream);
  };
}

}  // namespace

Proxy::Proxy(const hip::Runtime& runtime, int device, const plan::BufferLayout& buffers, std::uint32_t remote_peers,
             std::unique_ptr<transport::Network> network, std::vector<transport::ConnectHandle> handles, Relays relays,
             transport::Health& health, const StreamOrder& order, std::uint32_t* gone, Options options)
    : runtime_{runtime},
      device_{device},
      buffers_{buffers},
      relays_{std::move(relays)},
      sizes_{buffers, remote_peers, relays_.held_bytes() > 0},
      health_{health},
      order_{order},
      gone_{gone},
      options_{std::move(options)},
      stream_{hip::copy_stream(runtime)},
      network_{std::move(network)},
      registrations_{runtime, *network_} {
  if (options_.why_no_gpudirect.empty() && network_->handle().usable_rails != 0) {
    const std::string refusal = network_->why_not_registrable(*network_->options().gpu_page);
    is_on_gpu_ = refusal.empty();
    if (!is_on_gpu_) {
      options_.why_no_gpudirect = text(
          "GPUDirect does not work ({}) Load the peer-memory driver or enable dma-buf; `topo_dump --check` says more",
          refusal);
    }
  }
  // The network also closes when the process exits. The thread then asks HIP nothing, which may be about to go.
  network_->start(std::move(handles), [this] {
    const std::scoped_lock lock{launch_mutex_};
    carry();
  });
  thread_ = ProxyThread::of(device, [&] {
    network_->move_near_nic();
    runtime.set_device(device);
    return std::make_shared<hip::OutsideCapture>(runtime);
  });
  thread_->add(*this);
}

Proxy::~Proxy() {
  thread_->remove(*this);
  network_->close();
}

/// A thousand peers would otherwise cost as many calls of the driver.
std::byte* Proxy::allocate_pinned(std::size_t bytes) {
  constexpr std::size_t chunk_bytes = 256 << 10;
  bytes = (bytes + sizeof(Mailbox) - 1) / sizeof(Mailbox) * sizeof(Mailbox);
  if (bytes > spare_pinned_.size()) {
    spare_pinned_ = {pinned_.emplace_back(hip::allocate_pinned(runtime_, chunk_bytes)).get(), chunk_bytes};
  }
  return std::exchange(spare_pinned_, spare_pinned_.subspan(bytes)).data();
}

void Proxy::report_slow_path(const std::string& what) {
  if (options_.strict) {
    health_.report({ErrorCode::invalid_usage,
                    text("on {}, {}. WEFT_STRICT makes that an error.", health_.name_of(health_.rank()), what)});
    health_.throw_if_failed();
  }
  warn_once(what, text("on {}, {}.", health_.name_of(health_.rank()), what));
}

/// Only the launching thread adds peers, so it may look without the lock.
transport::Connection& Proxy::connect(plan::Rank peer) {
  if (const auto known = connections_.find(peer); known != connections_.end()) return *known->second;
  if (!network_->has_rail_to(peer)) {
    report_slow_path("GPU data goes between hosts over TCP, because " + options_.why_no_rdma);
  } else if (!is_on_gpu_) {
    report_slow_path("GPU data for the network is staged in host memory, because " + options_.why_no_gpudirect);
  }
  std::unique_ptr<Staging> made;
  if (!staging_) {
    in_ = allocate_for_nic(runtime_, sizes_.in_bytes, is_on_gpu_);
    out_ = allocate_for_nic(runtime_, sizes_.out_bytes, is_on_gpu_);
    made = std::make_unique<Staging>(buffers_, sizes_, in_->data, out_->data,
                                     [this](std::size_t bytes) { return allocate_pinned(bytes); });
  }
  transport::FifoMemory fifo_memory{*out_, *in_, buffers_.simple_channels(), short_fifo_slots};
  if (is_on_gpu_) fifo_memory.gpu_copy = copier(runtime_, device_, stream_, relays_);
  std::unique_lock lock{network_->mutex()};
  if (made) staging_ = std::move(made);
  transport::Connection& connection = *(connections_[peer] = &network_->open(peer, std::move(fifo_memory)));
  lock.unlock();
  health_.throw_if_failed();
  return connection;
}

std::vector<Link> Proxy::collective_links(plan::Rank peer, plan::NetworkSlots slots) {
  transport::Connection& connection = connect(peer);
  const std::scoped_lock lock{network_->mutex()};
  return staging_->collective_links(peer, connection, slots);
}

std::vector<Link> Proxy::transfer_links(plan::Rank peer) {
  transport::Connection& connection = connect(peer);
  const Staging::RelaySlots relay = relays_.slots_for(peer, *network_);
  const std::scoped_lock lock{network_->mutex()};
  return staging_->transfer_links(peer, connection, relay);
}

ProgramBell Proxy::add_program(const plan::Schedule& schedule, std::span<const plan::NetworkSlots> slots) {
  const std::scoped_lock lock{network_->mutex()};
  return staging_->add_program(schedule, slots);
}

void Proxy::register_buffer(const std::byte* data, std::size_t bytes) {
  if (is_on_gpu_) registrations_.add(data, bytes);
}

/// A send that fits its slots ends before the receive has begun, and a program may count on that. One with a relay
/// leaves through a NIC that is far from the buffer.
bool Proxy::can_move_in_place(const plan::PeerTransfer& transfer) {
  if (transfer.sends && relays_.slots_for(transfer.peer, *network_).peers > 0) return false;
  const std::size_t slots_hold =
      std::size_t{buffers_.transfer_channels} * short_fifo_slots * buffers_.network_slot_bytes;
  return (transfer.sends ? transfer.bytes > slots_hold : transfer.bytes >= least_in_place_bytes) &&
         network_->has_rail_to(transfer.peer) && registrations_.holds(transfer.data, transfer.bytes);
}

void Proxy::begin_launch() {
  {
    const std::scoped_lock lock{launch_mutex_};
    is_launching_ = true;
  }
  has_launched_ = true;
  thread_->wake();
}

void Proxy::end_launch() {
  {
    const std::scoped_lock lock{launch_mutex_};
    is_launching_ = false;
  }
  has_launched_ = true;
  thread_->wake();
}

/// Needs the network's mutex.
bool Proxy::carry() noexcept {
  if (!staging_ || health_.failed()) return false;
  try {
    const bool moved = staging_->carry();
    // A kernel looks only once more after it learns that a peer has left, so it must have all the peer's messages
    // first.
    if (moved || ++passes_ % 16 != 0) return moved;
    for (const auto& [peer, connection] : connections_) {
      if (connection->waits_in_vain()) release(gone_[peer], 1U);
    }
  } catch (const Error& error) {
    health_.report(error);
  }
  return false;
}

/// Nobody tells the proxy of a replay, so a graph counts for as long as it lives. Holding the mutex keeps a launch from
/// using the order's event meanwhile.
void Proxy::ask_about_kernels() {
  const std::scoped_lock lock{launch_mutex_};
  may_kernels_run_ = !health_.failed() && !network_->is_closing() &&
                     (is_launching_ || order_.may_be_replayed() || !order_.have_launches_ended());
  was_ever_captured_ = was_ever_captured_ || (!is_launching_ && order_.was_ever_captured());
}

transport::Deadline Proxy::serve(Clock::time_point now, bool has_own_cpu) noexcept {
  if (network_->is_closing()) return transport::Deadline::max();
  if (has_launched_.load(std::memory_order_relaxed) && has_launched_.exchange(false)) {
    last_work_ = next_look_ = now;
    may_kernels_run_ = true;
  }
  if (now < next_look_) return next_look_;
  // This comes before the pass, which then finds all that the last kernel has left.
  if (now - std::max(last_work_, last_asked_) >= dormant_after) {
    last_asked_ = now;
    ask_about_kernels();
  }
  // Whoever holds the mutex may be in a slow call of HIP's, which must not hold up the thread's other proxies.
  const std::unique_lock lock{network_->mutex(), std::try_to_lock};
  if (!lock) return next_look_ = now;
  const bool has_progressed = network_->progress(nullptr);
  if (carry() || has_progressed) {
    last_work_ = now;
    may_kernels_run_ = true;
    return next_look_ = {};
  }
  if (may_kernels_run_ || !(health_.failed() || network_->is_idle())) {
    return next_look_ = now + pause_after(now - last_work_, has_own_cpu && may_kernels_run_);
  }
  return next_look_ = was_ever_captured_ ? now + look_for_replays_every : transport::Deadline::max();
}

}  // namespace weft::gpu
