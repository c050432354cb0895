#include "transport/net/net_channel.h"

#include <utility>

namespace weft::transport {
namespace {
/// Below this, a copy is cheaper than another fragment and the wait for the loan's return.
constexpr std::size_t least_loan_bytes = 16 << 10;

Connection& open(Network& network, int rank, const Windows& windows) {
  const std::scoped_lock lock{network.mutex()};
  return network.open(rank, windows);
}

}  // namespace

RemotePeer::RemotePeer(Network& network, int rank, std::uint32_t slot_bytes)
    : memory_{os::create_shared_memory("weft-network", std::size_t{2} * queue_count * channel_slots * slot_bytes)},
      windows_{{memory_.data(), memory_.size() / 2},
               {memory_.data() + memory_.size() / 2, memory_.size() / 2},
               queue_count,
               channel_slots,
               slot_bytes},
      connection_{open(network, rank, windows_)},
      channels_{NetChannel{network, connection_, windows_, Queue::collectives},
                NetChannel{network, connection_, windows_, Queue::transfers}} {}

std::byte* NetChannel::try_claim(std::size_t /*bytes*/) {
  const std::scoped_lock lock{network_.mutex()};
  const auto has_room = [&] {
    return connection_->posted(queue_) - connection_->released_by_peer(queue_) < channel_slots;
  };
  if (!has_room()) network_.progress(connection_);
  return has_room() ? windows_.out.data + windows_.offset_of(queue_, connection_->posted(queue_)) : nullptr;
}

bool NetChannel::lend(const std::byte* data, std::size_t bytes) {
  if (bytes < least_loan_bytes) return false;
  const std::scoped_lock lock{network_.mutex()};
  const Connection::Loan loan{data, static_cast<std::uint32_t>(bytes)};
  if (connection_->can_borrow(loan)) loan_ = loan;
  return loan_.data != nullptr;
}

void NetChannel::post(std::size_t bytes, std::uint32_t signature) {
  const std::scoped_lock lock{network_.mutex()};
  connection_->post(queue_, static_cast<std::uint32_t>(bytes), signature, std::exchange(loan_, {}));
  network_.write(*connection_);
}

Channel::Message NetChannel::try_receive(std::size_t /*bytes*/) {
  const std::scoped_lock lock{network_.mutex()};
  const std::uint32_t sequence = connection_->released(queue_);
  if (!connection_->arrived(queue_, sequence)) network_.progress(connection_);
  const auto signature = connection_->arrived(queue_, sequence);
  return signature ? Message{windows_.in.data + windows_.offset_of(queue_, sequence), *signature} : Message{};
}

void NetChannel::release() {
  const std::scoped_lock lock{network_.mutex()};
  connection_->release(queue_);
  network_.write(*connection_);
}

bool NetChannel::try_flush() {
  const std::scoped_lock lock{network_.mutex()};
  if (!connection_->is_idle()) network_.progress(connection_);
  return connection_->is_idle();
}

void NetChannel::sleep(std::chrono::microseconds longest) {
  const std::scoped_lock lock{network_.mutex()};
  network_.sleep(longest);
}

bool NetChannel::peer_is_gone() const {
  const std::scoped_lock lock{network_.mutex()};
  return connection_->peer_is_gone();
}

}  // namespace weft::transport
