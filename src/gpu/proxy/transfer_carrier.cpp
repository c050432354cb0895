#include "gpu/proxy/transfer_carrier.h"

#include <algorithm>

namespace weft::gpu {

TransferCarrier::TransferCarrier(const Options& options, std::span<TransferBell> bells,
                                 std::function<Peer(int)> find_peer)
    : options_{options},
      bells_{bells},
      find_peer_{std::move(find_peer)},
      free_in_{make_pool(options.in, options.receivers, options.chunk_bytes)},
      free_out_{make_pool(options.out, options.senders, options.chunk_bytes)} {}

TransferCarrier::Pool TransferCarrier::make_pool(std::byte* first, std::uint32_t peers, std::uint32_t chunk_bytes) {
  Pool pool;
  for (std::size_t i = 0; i < peers; ++i) pool.push_back(first + i * short_fifo_slots * chunk_bytes);
  return pool;
}

/// The words come in any order, and none of them is 0.
bool TransferCarrier::answer(TransferBell& bell) {
  const std::uint64_t what = acquire(bell.what);
  if (what == 0) return false;
  const std::uint64_t data = acquire(bell.data);
  const std::uint64_t bytes = acquire(bell.bytes);
  if (data == 0 || bytes == 0) return false;

  const Peer peer = find_peer_(TransferBell::peer_in(what));
  ProxiedFifo& fifo = *peer.fifo;
  const bool sends = (what & TransferBell::sends) != 0;
  auto stream =
      std::ranges::find_if(streams_, [&](const Stream& old) { return old.fifo == &fifo && old.sends == sends; });
  // Transfers that follow each other closely would otherwise keep the first one's slots for good.
  if (stream != streams_.end() && is_misplaced(*stream) && fifo.is_finishing_sends()) return false;
  for (std::uint64_t* word : {&bell.what, &bell.data, &bell.bytes}) release(*word, std::uint64_t{0});

  if (stream == streams_.end()) stream = streams_.insert(stream, {&fifo, sends, sends ? peer.relay : nullptr});
  const std::uint64_t first = std::uint64_t{options_.number} * options_.chunk_bytes;
  if ((what & TransferBell::in_place) != 0) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives its addresses as numbers
    stream->in_place = {reinterpret_cast<std::byte*>(data), bytes, first, static_cast<std::uint32_t>(what >> 32)};
    return true;
  }
  const auto chunks =
      static_cast<std::uint32_t>((bytes - first - 1) / (std::uint64_t{options_.channels} * options_.chunk_bytes) + 1);
  sends ? fifo.expect_sends(chunks) : fifo.expect_receives(chunks);
  return true;
}

/// The chunks are those that a kernel would make, since the other end may not be in place.
std::span<std::byte> TransferCarrier::take_chunk(InPlace& transfer) const {
  const std::span chunk{transfer.data + transfer.offset,
                        std::min<std::uint64_t>(transfer.bytes - transfer.offset, options_.chunk_bytes)};
  transfer.offset += std::uint64_t{options_.channels} * options_.chunk_bytes;
  return chunk;
}

/// Returns whether the peer has it all.
bool TransferCarrier::send(InPlace& transfer, ProxiedFifo& fifo) const {
  transport::Connection& connection = fifo.connection();
  const auto in_flight = [&] { return connection.posted(fifo.queue()) - connection.released_by_peer(fifo.queue()); };
  while (transfer.offset < transfer.bytes && in_flight() < short_fifo_slots) {
    const std::span chunk = take_chunk(transfer);
    connection.post_when_granted(fifo.queue(), chunk.data(), static_cast<std::uint32_t>(chunk.size()),
                                 transfer.signature);
  }
  if (in_flight() > 0) return false;
  fifo.expect_empty_send();
  return true;
}

/// Returns whether it is all here, or a chunk of another call has come. The kernel then reports the mismatch.
bool TransferCarrier::receive(InPlace& transfer, ProxiedFifo& fifo) const {
  transport::Connection& connection = fifo.connection();
  for (; transfer.granted > 0; --transfer.granted) {
    const auto signature = connection.arrived(fifo.queue(), connection.released(fifo.queue()));
    if (!signature) break;
    if (*signature != transfer.signature) {
      fifo.announce_empty(*signature);
      return true;
    }
    connection.release(fifo.queue());
  }
  for (; transfer.offset < transfer.bytes && transfer.granted < short_fifo_slots; ++transfer.granted) {
    const std::span chunk = take_chunk(transfer);
    connection.grant(fifo.queue(), chunk.data(), static_cast<std::uint32_t>(chunk.size()));
  }
  if (transfer.granted > 0) return false;
  fifo.announce_empty(transfer.signature);
  return true;
}

/// A send keeps its slots to the end, however long it is. So it waits for the receipt that frees its relay's.
TransferCarrier::Pool* TransferCarrier::pool_for(const Stream& stream) {
  if (!stream.sends) return &free_in_;
  if (stream.relay == nullptr || stream.fifo->connection().is_diverted()) return &free_out_;
  if (!stream.relay->empty()) return stream.relay;
  const auto is_leaving = [&](const Stream& other) {
    return other.pool == stream.relay && other.fifo->is_finishing_sends();
  };
  return std::ranges::any_of(streams_, is_leaving) ? nullptr : &free_out_;
}

bool TransferCarrier::is_misplaced(const Stream& stream) {
  if (stream.relay == nullptr || stream.pool == nullptr) return false;
  const bool is_diverted = stream.fifo->connection().is_diverted();
  return stream.pool == stream.relay ? is_diverted : !is_diverted && !stream.relay->empty();
}

bool TransferCarrier::lend_slots(Stream& stream) {
  Pool* pool = pool_for(stream);
  if (pool == nullptr || pool->empty()) return false;
  stream.pool = pool;
  stream.slots = pool->back();
  pool->pop_back();
  Mailbox& inbox = stream.fifo->inbox();
  if (stream.sends) {
    release<std::uint64_t>(inbox.out_offset, reinterpret_cast<std::uintptr_t>(stream.slots) -
                                                 reinterpret_cast<std::uintptr_t>(options_.out));
  } else {
    release(inbox.in_offset, static_cast<std::uint32_t>(stream.slots - options_.in));
  }
  return true;
}

bool TransferCarrier::carry(Stream& stream) {
  ProxiedFifo& fifo = *stream.fifo;
  if (stream.pool == nullptr && !lend_slots(stream)) return false;
  if (!stream.in_place || !stream.in_place->has_begun) {
    const bool moved = stream.sends ? fifo.carry_out(stream.slots) : fifo.carry_in(stream.slots);
    if (!stream.in_place || !(stream.sends ? fifo.has_sent_all() : fifo.has_received_all())) return moved;
    stream.in_place->has_begun = true;
  }
  const std::uint64_t offset = stream.in_place->offset;
  if (!(stream.sends ? send(*stream.in_place, fifo) : receive(*stream.in_place, fifo))) {
    return stream.in_place->offset != offset;
  }
  stream.in_place.reset();
  return true;
}

bool TransferCarrier::carry() {
  bool moved = false;
  for (TransferBell& bell : bells_) moved = answer(bell) || moved;
  for (Stream& stream : streams_) moved = carry(stream) || moved;
  // Sends that nobody receives yet must not keep a later one waiting.
  auto lacking = std::ranges::count_if(
      streams_, [&](const Stream& stream) { return stream.pool == nullptr && pool_for(stream) == &free_out_; });
  const auto return_slots_if_done = [&](const Stream& stream) {
    if (stream.in_place || stream.pool == nullptr) return false;
    ProxiedFifo& fifo = *stream.fifo;
    const bool is_wanted = lacking > 0 && stream.pool == &free_out_;
    if (!(stream.sends ? fifo.has_sent_all() || (is_wanted && fifo.send_rest_early()) : fifo.has_received_all())) {
      return false;
    }
    lacking -= is_wanted ? 1 : 0;
    stream.pool->push_back(stream.slots);
    return true;
  };
  return std::erase_if(streams_, return_slots_if_done) > 0 || moved;
}

}  // namespace weft::gpu
