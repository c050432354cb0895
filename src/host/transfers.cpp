#include "host/transfers.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "host/simd.h"

namespace weft::host {
namespace {

// Tagged messages are received in any order, so their signatures cannot depend on the calls before them.
constexpr std::uint32_t envelope_signature = 0x7461'6765;
constexpr std::uint32_t payload_signature = 0x7461'6770;

}  // namespace

void Transfers::offer_landings(Queue& queue) const {
  const plan::PeerTransfer& transfer = queue.pending.front().transfer;
  const std::uint64_t chunk_bytes = links_.slot_bytes(transfer.peer);
  for (; queue.offered < transport::fifo_slots; ++queue.offered) {
    const std::uint64_t offset = queue.done + queue.offered * chunk_bytes;
    if (offset >= transfer.bytes) return;
    const transport::Landing landing{
        .to = transfer.data + offset,
        .bytes = static_cast<std::uint32_t>(std::min(transfer.bytes - offset, chunk_bytes)),
        .signature = transfer.signature};
    queue.in_place |= queue.fifo->receive_in_place(queue.offered, landing) ? 1U << queue.offered : 0;
  }
}

bool Transfers::move_one_slot(Queue& queue) {
  const plan::PeerTransfer& transfer = queue.pending.front().transfer;
  if (queue.fifo == nullptr) queue.fifo = &links_.fifo(transfer.peer, fifo_queue_);
  const std::size_t bytes = std::min<std::uint64_t>(transfer.bytes - queue.done, links_.slot_bytes(transfer.peer));
  std::byte* own = transfer.data + queue.done;
  if (transfer.sends) {
    std::byte* slot = queue.fifo->try_claim(bytes);
    if (slot == nullptr) return false;
    if (!queue.fifo->send_in_place(own, bytes)) copy(slot, own, bytes, false);
    queue.fifo->post(bytes, transfer.signature);
    bytes_sent_[transfer.peer] += bytes;
  } else {
    if (queue.pending.front().may_land) offer_landings(queue);
    const transport::Fifo::Message message = queue.fifo->try_receive(bytes);
    if (message.data == nullptr) return false;
    links_.check_signature(transfer.peer, message, transfer.signature);
    if ((queue.in_place & 1) == 0) copy(own, message.data, bytes, false);
    queue.in_place >>= 1;
    queue.offered -= queue.offered > 0 ? 1 : 0;
    queue.fifo->release();
  }
  queue.done += bytes;
  return true;
}

void Transfers::finish_first(Queue& queue) {
  const Pending first = queue.pending.front();
  if (first.transfer.sends) links_.flush(first.transfer.peer);
  queue.pending.pop_front();
  queue.done = 0;
  first.batch->finish_one();
}

Transfers::Pending& Transfers::enqueue(const Pending& pending) {
  Queue& queue = queues_[{pending.transfer.peer, pending.transfer.sends}];
  if (queue.pending.empty()) {
    active_.push_back(&queue);
    is_sorted_ = false;
  }
  return queue.pending.emplace_back(pending);
}

void Transfers::add_tagged_send(plan::PeerTransfer send, Batch& batch) {
  Pending& first = enqueue({.transfer = send, .batch = &batch, .envelope = {*send.tag, send.bytes}});
  first.transfer.data = reinterpret_cast<std::byte*>(&first.envelope);
  first.transfer.bytes = sizeof first.envelope;
  first.transfer.signature = envelope_signature;
  if (send.bytes == 0) return;
  send.signature = payload_signature;
  enqueue({send, &batch});
  ++batch.unfinished;
}

void Transfers::add(std::span<const plan::PeerTransfer> transfers, Batch& batch) {
  batch.unfinished = transfers.size();
  for (const plan::PeerTransfer& transfer : transfers) {
    if (!transfer.tag) {
      enqueue({transfer, &batch});
    } else if (transfer.sends) {
      add_tagged_send(transfer, batch);
    } else {
      tags_.add(transfer, batch);
    }
  }
}

bool Transfers::take_envelope_of(plan::Rank peer) {
  if (!queues_[{peer, false}].pending.empty()) return false;  // the next message is a payload
  transport::Fifo& fifo = links_.fifo(peer, fifo_queue_);
  const transport::Fifo::Message message = fifo.try_receive(sizeof(Envelope));
  if (message.data == nullptr) return false;
  links_.check_signature(peer, message, envelope_signature);
  Envelope envelope{};
  std::memcpy(&envelope, message.data, sizeof envelope);
  fifo.release();
  last_sender_ = peer;
  const auto [data, batch, is_expected] = tags_.match(peer, envelope);
  if (envelope.bytes == 0) {
    batch->finish_one();
  } else {
    enqueue({{false, peer, data, envelope.bytes, nullptr, payload_signature}, batch, is_expected});
  }
  return true;
}

/// Takes at most one, since that changes which peers are awaited.
bool Transfers::take_envelope() {
  if (!tags_.awaited().contains(plan::any_rank)) {
    return std::ranges::any_of(tags_.awaited(), [&](const auto entry) { return take_envelope_of(entry.first); });
  }
  for (int step = 1; step <= health_.size(); ++step) {
    const plan::Rank peer = (last_sender_ + step) % health_.size();
    if (peer != health_.rank() && take_envelope_of(peer)) return true;
  }
  return false;
}

/// The rank whose departure ends the wait, and whom a warning names. A receive from any rank outlasts those that leave
/// in good order, as long as one is left.
plan::Rank Transfers::awaited_peer() {
  if (!active_.empty()) return active_.front()->pending.front().transfer.peer;
  if (const plan::Rank named = tags_.awaited().rbegin()->first; named != plan::any_rank) return named;
  if (const auto death = health_.death()) return death->lost_rank();
  plan::Rank peer = 0;
  for (int step = 1; step < health_.size(); ++step) {
    peer = (health_.rank() + step) % health_.size();
    if (!links_.fifo(peer).peer_is_gone()) break;
  }
  return peer;
}

void Transfers::advance(const std::atomic<bool>* interrupt) try {
  if (tags_.deliver_unexpected()) return;
  const auto first_of = [](const Queue* queue) -> const plan::PeerTransfer& { return queue->pending.front().transfer; };
  if (!std::exchange(is_sorted_, true)) {
    std::ranges::sort(active_, {},
                      [&](const Queue* queue) { return std::pair{first_of(queue).peer, first_of(queue).sends}; });
  }
  const plan::Rank awaited = awaited_peer();
  links_.wait(awaited, [&] {
    bool moved = interrupt != nullptr && *interrupt;
    for (Queue* queue : active_) moved = move_one_slot(*queue) || moved;
    if (tags_.awaited().empty()) return moved;
    return take_envelope() || moved || awaited_peer() != awaited;
  });
  for (Queue* queue : active_) {
    if (queue->done == first_of(queue).bytes) finish_first(*queue);
  }
  std::erase_if(active_, [](const Queue* queue) { return queue->pending.empty(); });
} catch (...) {
  links_.give_back_buffers();
  active_.clear();
  queues_.clear();
  tags_.clear();
  throw;
}

void Transfers::run(std::span<const plan::PeerTransfer> transfers) {
  Batch batch;
  add(transfers, batch);
  while (batch.unfinished > 0) advance();  // NOLINT(bugprone-infinite-loop): it counts down
}

}  // namespace weft::host
