#include "host/transfers.h"

#include <algorithm>
#include <vector>

#include "host/simd.h"

namespace weft::host {
namespace {

struct Progress {
  const plan::PeerTransfer* transfer;
  transport::Channel* channel;
  std::uint64_t done;
};

void copy_bytes(const std::byte* from, std::byte* to, std::size_t bytes) {
  const Job::Source source{from, 1};
  copy({{&source, 1}, {&to, 1}, bytes, false});
}

/// Moves one slot's worth, if the channel is ready for it.
bool advance(transport::Links& links, Progress& progress) {
  const plan::PeerTransfer& transfer = *progress.transfer;
  const std::size_t bytes = std::min<std::uint64_t>(transfer.bytes - progress.done, links.slot_bytes(transfer.peer));
  std::byte* own = transfer.data + progress.done;
  if (transfer.sends) {
    std::byte* slot = progress.channel->try_claim(bytes);
    if (slot == nullptr) return false;
    if (!progress.channel->lend(own, bytes)) copy_bytes(own, slot, bytes);
    progress.channel->post(bytes, transfer.signature());
  } else {
    const transport::Channel::Message message = progress.channel->try_receive(bytes);
    if (message.data == nullptr) return false;
    links.check_signature(transfer.peer, message, transfer.signature());
    copy_bytes(message.data, own, bytes);
    progress.channel->release();
  }
  progress.done += bytes;
  return true;
}

}  // namespace

void run_transfers(transport::Links& links, std::span<const plan::PeerTransfer> transfers,
                   std::span<std::uint64_t> bytes_sent) {
  thread_local std::vector<Progress> pending;  // keeps its room from call to call
  pending.clear();
  for (const plan::PeerTransfer& transfer : transfers) {
    pending.push_back({&transfer, &links.channel(transfer.peer, transport::Queue::transfers), 0});
  }
  const auto queue_of = [](const Progress& progress) {
    return std::pair{progress.transfer->peer, progress.transfer->sends};
  };
  std::ranges::sort(pending, {},
                    [&](const Progress& progress) { return std::pair{queue_of(progress), progress.transfer}; });

  const auto advance_all = [&] {
    bool moved = false;
    for (auto at = pending.begin(); at != pending.end(); ++at) {
      if (at == pending.begin() || queue_of(*at) != queue_of(at[-1])) moved = advance(links, *at) || moved;
    }
    return moved;
  };
  while (!pending.empty()) {
    links.wait(pending.front().transfer->peer, advance_all);
    std::erase_if(pending, [](const Progress& progress) { return progress.done == progress.transfer->bytes; });
  }
  for (const plan::PeerTransfer& transfer : transfers) {
    if (!transfer.sends) continue;
    links.flush(transfer.peer);
    bytes_sent[transfer.peer] += transfer.bytes;
  }
}

}  // namespace weft::host
