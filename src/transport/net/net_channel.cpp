#include "transport/net/net_channel.h"

#include <utility>

namespace weft::transport {
namespace {
/// Below this, a copy is cheaper than another fragment and the wait for the loan's return.
constexpr std::size_t least_loan_bytes = 16 << 10;
}  // namespace

NetChannel::NetChannel(Network& network, int rank, std::uint32_t slot_bytes)
    : network_{network},
      memory_{os::create_shared_memory("weft-network", std::size_t{2} * channel_slots * slot_bytes)},
      windows_{{memory_.data(), memory_.size() / 2},
               {memory_.data() + memory_.size() / 2, memory_.size() / 2},
               1,
               channel_slots,
               slot_bytes} {
  const std::scoped_lock lock{network.mutex()};
  connection_ = &network.open(rank, windows_);
}

std::byte* NetChannel::try_claim(std::size_t /*bytes*/) {
  const std::scoped_lock lock{network_.mutex()};
  const auto has_room = [&] { return connection_->posted(0) - connection_->released_by_peer(0) < channel_slots; };
  if (!has_room()) network_.progress(connection_);
  return has_room() ? windows_.out.data + windows_.offset_of(0, connection_->posted(0)) : nullptr;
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
  connection_->post(0, static_cast<std::uint32_t>(bytes), signature, std::exchange(loan_, {}));
  network_.write(*connection_);
}

Channel::Message NetChannel::try_receive(std::size_t /*bytes*/) {
  const std::scoped_lock lock{network_.mutex()};
  const std::uint32_t sequence = connection_->released(0);
  if (!connection_->arrived(0, sequence)) network_.progress(connection_);
  const auto signature = connection_->arrived(0, sequence);
  return signature ? Message{windows_.in.data + windows_.offset_of(0, sequence), *signature} : Message{};
}

void NetChannel::release() {
  const std::scoped_lock lock{network_.mutex()};
  connection_->release(0);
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
