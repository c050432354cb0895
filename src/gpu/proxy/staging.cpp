#include "gpu/proxy/staging.h"

#include <algorithm>
#include <memory>

namespace weft::gpu {
namespace {

/// A send keeps its slots until it is received, which may be after its launch has ended. With some to spare, few
/// sends have to go early.
constexpr std::uint32_t most_senders = max_remote_peers_at_once + max_remote_peers_at_once / 2;
/// With the first 2 MiB for programs, a communicator then stays within 256 MiB of a GPU.
constexpr std::size_t most_gpu_bytes = 254 << 20;

std::size_t collective_slots_of(const plan::BufferLayout& layout, std::uint32_t channel) {
  return std::size_t{channel} * short_fifo_slots * layout.shared_network_bytes;
}

std::size_t pool_bytes(const plan::BufferLayout& layout, std::uint32_t peers) {
  return std::size_t{peers} * short_fifo_slots * layout.network_slot_bytes;
}

}  // namespace

Staging::Sizes::Sizes(const plan::BufferLayout& layout, std::uint32_t remote_peers, bool is_relay)
    : senders{std::min(remote_peers, is_relay ? max_remote_peers_at_once : most_senders)},
      receivers{std::min(remote_peers, max_remote_peers_at_once)},
      collective_bytes{collective_slots_of(layout, layout.channels)},
      in_bytes{collective_bytes + layout.transfer_channels * pool_bytes(layout, receivers)},
      out_bytes{collective_bytes + layout.transfer_channels * pool_bytes(layout, senders)} {}

std::size_t Staging::RelaySlots::bytes_for_each(const plan::BufferLayout& layout) {
  return layout.transfer_channels * pool_bytes(layout, 1);
}

/// Where peers are spread evenly over the rails, a relay carries as much as one rank's launch.
std::uint32_t Staging::RelaySlots::room(const plan::BufferLayout& layout, std::size_t fifo_bytes) {
  const Sizes own{layout, max_remote_peers_at_once, true};
  const std::size_t left = most_gpu_bytes - std::min(most_gpu_bytes, fifo_bytes + own.in_bytes + own.out_bytes);
  return static_cast<std::uint32_t>(std::min<std::size_t>(left / bytes_for_each(layout), max_remote_peers_at_once));
}

template <typename T>
std::span<T> Staging::make_pinned(std::size_t count) {
  auto* first = reinterpret_cast<T*>(allocate_pinned_(count * sizeof(T)));
  std::uninitialized_value_construct_n(first, count);
  return {first, count};
}

Staging::Staging(const plan::BufferLayout& layout, const Sizes& sizes, std::byte* in, std::byte* out,
                 AllocatePinned allocate_pinned)
    : layout_{layout},
      in_{in},
      out_{out},
      allocate_pinned_{std::move(allocate_pinned)},
      collective_bells_{make_pinned<CollectiveBell>(layout.channels)},
      transfer_bells_{make_pinned<TransferBell>(std::size_t{layout.transfer_channels} * transfer_bells)} {
  for (std::uint32_t channel = 0; channel < layout.channels; ++channel) {
    const std::size_t slots = collective_slots_of(layout, channel);
    collective_carriers_.emplace_back(channel, collective_bells_[channel], programs_, in + slots, out + slots);
  }
  for (std::uint32_t channel = 0; channel < layout.transfer_channels; ++channel) {
    const TransferCarrier::Options options{channel,
                                           layout.transfer_channels,
                                           layout.network_slot_bytes,
                                           in + sizes.collective_bytes + channel * pool_bytes(layout, sizes.receivers),
                                           out + sizes.collective_bytes + channel * pool_bytes(layout, sizes.senders),
                                           sizes.senders,
                                           sizes.receivers};
    transfer_carriers_.emplace_back(
        options, transfer_bells_.subspan(std::size_t{channel} * transfer_bells, transfer_bells),
        [this, channel](int rank) -> TransferCarrier::Peer {
          TransferPeer& peer = transfer_peers_.at(rank);
          return {&peer.fifos[channel], peer.relay.empty() ? nullptr : &peer.relay[channel]};
        });
  }
}

std::vector<Link> Staging::add_fifos(std::vector<ProxiedFifo>& fifos, transport::Connection& connection,
                                     std::uint32_t first_queue, std::uint32_t queues, std::uint32_t slot_bytes) {
  const std::span mailboxes = make_pinned<Mailbox>(fifos.empty() ? 2 * queues : 0);
  for (std::size_t i = 0; i < mailboxes.size() / 2; ++i) {
    fifos.emplace_back(mailboxes[i], mailboxes[queues + i], connection, first_queue + i, slot_bytes);
  }
  std::vector<Link> links;
  for (const ProxiedFifo& fifo : fifos) {
    links.push_back(
        {.fifos = {.inbox = &fifo.inbox(), .outbox = &fifo.outbox(), .slot_bytes = slot_bytes, .is_proxied = true},
         .counters = {.credit = no_credit}});
  }
  return links;
}

std::vector<Link> Staging::collective_links(plan::Rank peer, transport::Connection& connection,
                                            plan::NetworkSlots slots) {
  std::vector<Link> links =
      add_fifos(collective_fifos_[{peer, slots}], connection, 0, layout_.channels, slots.slot_bytes);
  for (std::uint32_t channel = 0; channel < layout_.channels; ++channel) {
    links[channel].fifos.in = in_ + collective_slots_of(layout_, channel) + slots.in_offset;
    links[channel].fifos.out = out_ + collective_slots_of(layout_, channel) + slots.out_offset;
  }
  return links;
}

std::span<TransferCarrier::Pool> Staging::pools_in(RelaySlots relay) {
  if (relay.peers == 0) return {};
  std::vector<TransferCarrier::Pool>& pools = relay_pools_[relay.first];
  while (pools.size() < layout_.transfer_channels) {
    pools.push_back(TransferCarrier::make_pool(relay.first + pools.size() * pool_bytes(layout_, relay.peers),
                                               relay.peers, layout_.network_slot_bytes));
  }
  return pools;
}

std::vector<Link> Staging::transfer_links(plan::Rank peer, transport::Connection& connection, RelaySlots relay) {
  TransferPeer& known = transfer_peers_[peer];
  known.relay = pools_in(relay);
  std::vector<Link> links =
      add_fifos(known.fifos, connection, layout_.channels, layout_.transfer_channels, layout_.network_slot_bytes);
  for (std::uint32_t channel = 0; channel < layout_.transfer_channels; ++channel) {
    links[channel].fifos.in = transfer_carriers_[channel].options().in;
    links[channel].fifos.out = transfer_carriers_[channel].options().out;
    links[channel].bells = &transfer_bells_[std::size_t{channel} * transfer_bells];
  }
  return links;
}

ProgramBell Staging::add_program(const plan::Schedule& schedule, std::span<const plan::NetworkSlots> slots) {
  ProxiedProgram program;
  for (std::size_t peer = 0; peer < slots.size(); ++peer) {
    if (slots[peer].slot_bytes == 0) continue;
    program.peers.push_back({collective_fifos_.at({schedule.peers[peer], slots[peer]}),
                             slots[peer],
                             {schedule.sent_to(peer), schedule.stages},
                             {schedule.received_from(peer), schedule.stages}});
  }
  programs_.push_back(std::move(program));
  return {collective_bells_.data(), static_cast<std::uint32_t>(programs_.size())};
}

bool Staging::carry() {
  bool moved = false;
  for (CollectiveCarrier& carrier : collective_carriers_) moved = carrier.carry() || moved;
  if (transfer_peers_.empty()) return moved;
  for (TransferCarrier& carrier : transfer_carriers_) moved = carrier.carry() || moved;
  return moved;
}

}  // namespace weft::gpu
