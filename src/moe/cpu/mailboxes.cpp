#include "moe/cpu/mailboxes.h"

#include <utility>

#include "moe/cpu/fault.h"

namespace weft::moe::cpu {
namespace {

/// The host's first rank makes the memory, and leaves it at a listener of each other one. Ranks wait for each other
/// only in the all-gathers, which end if one fails.
os::MemoryMap share_memory(const SetUp& set_up, std::size_t bytes) {
  using namespace transport;
  const int rank = set_up.shape.rank;
  const std::span<const int> neighbours = set_up.hosts.neighbours_of(rank);
  const bool is_first = rank == neighbours.front();
  const auto deadline = [] { return Clock::now() + std::chrono::seconds{30}; };

  std::optional<Listener> listener;
  const bootstrap::Strings addresses = set_up.all_gather([&] {
    return is_first ? "" : to_bytes(listener.emplace(SocketAddress::any_local(), set_up.state.secret).address());
  });
  os::Descriptor file;
  set_up.all_gather([&] {
    if (!is_first) return "";
    file = os::create_shared_memory("weft-moe", bytes);
    for (const int other : neighbours.subspan(1)) {
      const Socket socket = Socket::connect(from_bytes<SocketAddress>(addresses[other]), set_up.state.name_of(other),
                                            deadline(), {.rank = other});
      socket.write(to_bytes(Hello{.secret = set_up.state.secret, .rank = rank}), deadline());
      socket.send_descriptor(file, deadline());
    }
    return "";
  });
  std::optional<os::MemoryMap> memory;
  set_up.all_gather([&] {
    if (listener) {
      const auto arrival = listener->accept(deadline());
      if (!arrival) fail(ErrorCode::system, "the Moe's shared memory has not come from rank {}.", neighbours.front());
      file = arrival->socket.receive_descriptor(deadline());
    }
    memory.emplace(file);
    return "";
  });
  return std::move(memory).value();
}

}  // namespace

Mailboxes::Mailboxes(const SetUp& set_up, const Routes& routes, host::HostBackend& backend)
    : routes_{routes},
      health_{set_up.health},
      backend_{backend},
      most_sums_{std::min<std::size_t>(routes.shape.top_k, routes.hosts.ranks_of(routes.host).size())},
      box_bytes_{Box::bytes_for(routes.shape, most_sums_)},
      memory_{share_memory(set_up, std::size_t{2} * routes.shape.ranks * box_bytes_)},
      sent_(routes.hosts.ranks_of(routes.host).size()) {}

void Mailboxes::post() {
  for (const int neighbour : routes_.hosts.ranks_of(routes_.host)) {
    if (neighbour != routes_.shape.rank) notice_ = backend_.links().shared_fifo(neighbour).give_notice();
  }
}

void Mailboxes::await(int neighbour) {
  transport::ShmFifo& fifo = backend_.links().shared_fifo(neighbour);
  // The messages of earlier collectives have all been taken, and those of later ones come after the notice. So a
  // message without the notice is from another collective in this call's place.
  backend_.links().wait(neighbour, [&] { return fifo.has_notice(notice_) || fifo.try_receive(0).data != nullptr; });
  const Label& own = box_of(routes_.shape.rank).label();
  const Label& theirs = box_of(neighbour).label();
  if (!fifo.has_notice(notice_) || theirs.signature != own.signature) {
    health_.suspect({transport::Health::Suspicion::Kind::mismatch, neighbour});
    health_.throw_if_failed();
  }
  if (theirs.dispatch != own.dispatch) report(health_, Fault::other_handle, neighbour);
}

void Mailboxes::await_neighbours() {
  for (const int neighbour : routes_.hosts.ranks_of(routes_.host)) {
    if (neighbour != routes_.shape.rank) await(neighbour);
  }
}

void Mailboxes::publish_counts() {
  for (const int neighbour : routes_.hosts.ranks_of(routes_.host)) {
    if (neighbour == routes_.shape.rank) continue;
    backend_.bytes_sent()[neighbour] += std::exchange(sent_[routes_.hosts.local_rank_of(neighbour)], 0);
  }
}

}  // namespace weft::moe::cpu
