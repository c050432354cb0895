#include "moe/cpu/crossing.h"

#include "moe/cpu/fault.h"

namespace weft::moe::cpu {

Crossing::Crossing(const Routes& routes, transport::Health& health, host::HostBackend& backend)
    : routes_{routes},
      health_{health},
      transfers_{backend.links(), health, backend.bytes_sent(), transport::Queue::collectives} {
  const std::size_t boxes = routes.hosts.count() - 1 + routes.guests.size();
  if (boxes == 0) return;
  const std::size_t box_bytes = Box::bytes_for(routes.shape, 1);
  std::byte* next = memory_.emplace(os::create_shared_memory("weft-moe-network", boxes * box_bytes)).data();
  const auto end_for = [&](int peer) { return End{peer, {std::exchange(next, next + box_bytes)}}; };
  for (int host = 0; host < routes.hosts.count(); ++host) {
    if (host != routes.host) gateways_.push_back(end_for(routes.hosts.gateway(routes.shape.rank, host)));
  }
  for (const int guest : routes.guests) guests_.push_back(end_for(guest));
}

void Crossing::trade(std::span<const End> outgoing, std::span<const End> incoming, const Label& call,
                     std::size_t token_bytes) {
  enum Part : std::uint8_t { label, contents };
  const auto start = [&](std::span<const End> ends, bool sends, Part part, host::Transfers::Batch& batch) {
    listed_.clear();
    for (const auto& [peer, box] : ends) {
      const std::size_t bytes =
          part == label ? sizeof(Label) : std::min(box.label().tokens, routes_.shape.max_tokens) * token_bytes;
      if (bytes == 0) continue;
      listed_.push_back({sends, peer, part == label ? box.start : box.contents(), bytes, nullptr, call.signature});
    }
    transfers_.add(listed_, batch);
  };
  const auto finish = [&](const host::Transfers::Batch& batch) {
    while (batch.unfinished > 0) transfers_.advance();  // NOLINT(bugprone-infinite-loop): it counts down
  };

  std::array<host::Transfers::Batch, 2> sent;
  std::array<host::Transfers::Batch, 2> received;
  start(outgoing, true, label, sent[label]);
  start(outgoing, true, contents, sent[contents]);
  start(incoming, false, label, received[label]);
  finish(received[label]);
  start(incoming, false, contents, received[contents]);
  finish(received[contents]);
  for (const host::Transfers::Batch& batch : sent) finish(batch);
  for (const auto& [peer, box] : incoming) {
    if (box.label().dispatch != call.dispatch) report(health_, Fault::other_handle, peer);
  }
}

}  // namespace weft::moe::cpu
