#include "comm/relays.h"

#include <algorithm>
#include <set>

#include "comm/gpu_fifos.h"
#include "diag/log.h"

namespace weft::comm {
namespace {

using bootstrap::Strings;
using transport::from_bytes;
using transport::to_bytes;
using RelaySlots = gpu::Staging::RelaySlots;

/// What a relay has for its senders, whose parts follow each other in the order of their ranks. Plain bytes.
struct Offer {
  std::uint32_t peers = 0;  ///< that each part has slots for
  std::uint32_t has_dmabuf = 0;
  std::uint64_t dmabuf_offset = 0;
};

/// Every rank knows this from the handles, so other jobs spend no step on relays.
bool has_host_with_different_rails(const plan::RankGraph& graph, std::span<const transport::ConnectHandle> handles) {
  for (int rank = 0; rank < std::ssize(handles); ++rank) {
    if (handles[rank].near_rails != handles[graph.ranks_of(graph.host_of(rank)).front()].near_rails) return true;
  }
  return false;
}

/// Every rank takes the same steps. Vectors are by local rank.
class RelaySetUp {
 public:
  RelaySetUp(bootstrap::Bootstrap& bootstrap, const RelayOptions& options, JoinedNetwork& joined)
      : bootstrap_{bootstrap},
        options_{options},
        runtime_{*options.device.runtime},
        joined_{joined},
        host_{options.graph.host_of(bootstrap.rank())},
        host_ranks_{options.graph.ranks_of(host_)},
        own_{static_cast<int>(std::ranges::find(host_ranks_, bootstrap.rank()) - host_ranks_.begin())} {}

  gpu::Relays run() {
    choose();
    const std::vector handles =
        gpu::exchange_handles([&] { return allocate(); }, bootstrap_.rank(), host_ranks_,
                              [&](const auto& produce) { return bootstrap_.all_gather(produce); });
    const Strings offers = bootstrap_.all_gather([&] { return to_bytes(offer_); });
    std::vector<os::Descriptor> dmabufs = share_dmabufs(offers);
    const Strings rails = bootstrap_.all_gather([&] {
      for (const int relay : relays_of_[own_]) {
        map_slots(relay, handles[relay].memory, from_bytes<Offer>(offers[host_ranks_[relay]]),
                  std::move(dmabufs[relay]));
      }
      return to_bytes(relays_.rails());
    });
    for (int rank = 0; rank < bootstrap_.size(); ++rank) {
      joined_.handles[rank].relay_rails = from_bytes<std::uint32_t>(rails[rank]);
    }
    return std::move(relays_);
  }

 private:
  [[nodiscard]] bool can_take_part() const {
    const transport::Network& network = *joined_.network;
    const auto& page = network.options().gpu_page;
    return options_.is_wanted && page && network.handle().usable_rails != 0 &&
           transport::transports()[network.handle().transport].takes_imported_memory &&
           network.why_not_registrable(*page).empty();
  }

  void choose() {
    const Strings all =
        bootstrap_.all_gather([&] { return to_bytes(can_take_part() ? joined_.network->handle().near_rails : 0U); });
    for (const int rank : host_ranks_) rails_.push_back(from_bytes<std::uint32_t>(all[rank]));
    relays_of_ = plan::choose_rail_relays(options_.graph.fabric_of(host_), rails_);
  }

  /// The ranks that send through a relay.
  [[nodiscard]] std::vector<int> senders_of(int relay) const {
    std::vector<int> senders;
    for (std::size_t other = 0; other < host_ranks_.size(); ++other) {
      if (std::ranges::count(relays_of_[other], relay) > 0) senders.push_back(host_ranks_[other]);
    }
    return senders;
  }

  [[nodiscard]] std::size_t remote_ranks_near(std::uint32_t rails) const {
    std::size_t count = 0;
    for (int rank = 0; rank < bootstrap_.size(); ++rank) {
      if (options_.graph.host_of(rank) != host_ && (joined_.handles[rank].near_rails & rails) != 0) ++count;
    }
    return count;
  }

  gpu::FifoHandle allocate() {
    offer_ = {};
    relays_.hold(nullptr, 0);
    const std::size_t senders = senders_of(own_).size();
    if (senders == 0) return {};
    const std::size_t peers =
        std::min(RelaySlots::room(options_.layout, options_.fifo_bytes) / senders, remote_ranks_near(rails_[own_]));
    const std::size_t bytes = senders * peers * RelaySlots::bytes_for_each(options_.layout);
    if (bytes == 0) return {};
    const std::shared_ptr<std::byte>& slots = allocated_.emplace_back(gpu::allocate_coherent(runtime_, bytes));
    relays_.hold(slots, bytes);
    dmabuf_ = hip::export_dmabuf(slots.get(), bytes, offer_.dmabuf_offset);
    offer_.peers = static_cast<std::uint32_t>(peers);
    offer_.has_dmabuf = dmabuf_ ? 1 : 0;
    return {memory::export_gpu_memory(options_.device, slots)};
  }

  /// Only the process that has allocated GPU memory can make a dma-buf of it.
  std::vector<os::Descriptor> share_dmabufs(const Strings& offers) {
    const auto has_dmabuf = [&](int rank) { return from_bytes<Offer>(offers[rank]).has_dmabuf != 0; };
    std::set<int> turns;  // the local ranks that have one, on any host
    for (int rank = 0; rank < bootstrap_.size(); ++rank) {
      if (has_dmabuf(rank)) turns.insert(options_.graph.local_rank_of(rank));
    }
    std::vector<os::Descriptor> dmabufs(host_ranks_.size());
    for (const int relay : turns) {
      const bool takes_part =
          (relay == own_ || std::ranges::count(relays_of_[own_], relay) > 0) && has_dmabuf(host_ranks_[relay]);
      if (!takes_part) {
        bootstrap_.share_file({bootstrap_.rank()}, [] { return os::Descriptor{}; });
        continue;
      }
      std::vector<int> ranks = senders_of(relay);
      ranks.insert(ranks.begin(), host_ranks_[relay]);
      dmabufs[relay] = bootstrap_.share_file(ranks, [&] { return std::move(dmabuf_); });
    }
    return dmabufs;
  }

  void map_slots(int relay, const memory::GpuExport& exported, const Offer& offer, os::Descriptor dmabuf) {
    if (offer.peers == 0) return;
    const std::vector<int> senders = senders_of(relay);
    const std::size_t bytes = offer.peers * RelaySlots::bytes_for_each(options_.layout);
    const std::size_t offset = (std::ranges::find(senders, bootstrap_.rank()) - senders.begin()) * bytes;
    try {
      std::shared_ptr<std::byte> mapping = memory::import_gpu_memory(runtime_, exported);
      const transport::Region slots{mapping.get() + offset, bytes, dmabuf.get(), offer.dmabuf_offset + offset};
      relays_.add({rails_[relay], offer.peers, slots, std::move(mapping), std::move(dmabuf),
                   memory::local_device_of(exported)});
    } catch (const Error& error) {
      // The FIFOs have met the same cause, and warned of it.
      log(LogLevel::info, text("{} does not relay sends through {}: {}", bootstrap_.name_of(bootstrap_.rank()),
                               bootstrap_.name_of(host_ranks_[relay]), error.what()));
    }
  }

  bootstrap::Bootstrap& bootstrap_;
  const RelayOptions& options_;
  const hip::Runtime& runtime_;
  JoinedNetwork& joined_;
  int host_;
  const std::vector<int>& host_ranks_;
  int own_;  ///< this rank's local rank
  std::vector<std::uint32_t> rails_;
  std::vector<std::vector<int>> relays_of_;
  std::vector<std::shared_ptr<std::byte>> allocated_;
  os::Descriptor dmabuf_;
  Offer offer_;
  gpu::Relays relays_;
};

}  // namespace

gpu::Relays set_up_relays(bootstrap::Bootstrap& bootstrap, const RelayOptions& options, JoinedNetwork& joined) {
  if (!has_host_with_different_rails(options.graph, joined.handles)) return {};
  return RelaySetUp{bootstrap, options, joined}.run();
}

}  // namespace weft::comm
