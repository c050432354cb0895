#include "transport/plugin/link.h"

#include <algorithm>

namespace weft::transport::plugin {
namespace {

using namespace std::chrono_literals;

/// A plug-in need not notice that a peer is out of reach.
constexpr auto connect_limit = 30s;
/// For the payloads under way at a fence.
constexpr auto settle_limit = 1s;
constexpr auto part_limit = 1s;
/// A plug-in's close may wait for a peer that has died.
constexpr auto close_limit = 2s;

}  // namespace

Link::Link(const Context& context, const Device& device, const Registry& registry, const os::Wakeup& service,
           const Memory& fifo, bool on_gpu)
    : context_{context},
      device_{device},
      registry_{registry},
      service_{service},
      fifo_{&fifo},
      own_{.limits = {device.max_message_bytes, on_gpu}},
      listen_by_{Clock::now() + connect_limit} {
  context.plugin().api.name().copy(own_.network.data(), own_.network.size());
}

void Link::note_failure(const std::string& cause) {
  if (!failure_) failure_ = cause;
  has_failed_ = true;
  changed_.notify_all();
}

std::optional<std::string> Link::failure() const {
  const Lock lock{mutex_};
  return failure_;
}

bool Link::has_address() const {
  const Lock lock{mutex_};
  return phase_ != Phase::made || failure_ || Clock::now() >= listen_by_;
}

void Link::await_listening(Lock& lock) {
  if (!changed_.wait_until(lock, listen_by_, [&] { return phase_ != Phase::made || failure_; })) {
    note_failure(text("the plug-in has not listened within {} s.", connect_limit.count()));
  }
}

std::string Link::address() {
  Lock lock{mutex_};
  await_listening(lock);
  if (failure_ && phase_ != Phase::live) throw Error{ErrorCode::system, *failure_};
  return to_bytes(own_);
}

void Link::connect(std::string_view peer_address) {
  const auto peer = from_bytes<Address>(peer_address);
  Lock lock{mutex_};
  await_listening(lock);
  if (peer.network != own_.network || peer.limits.message_bytes < PacketStream::packet_bytes) {
    fail(ErrorCode::remote, "the peer has another plug-in. Give all ranks the same NCCL_NET_PLUGIN.");
  }
  if (phase_ != Phase::listening) return;
  peer_ = peer;
  phase_ = Phase::connecting;
  connect_by_ = Clock::now() + connect_limit;
  service_.ring();
}

template <typename Work>
bool Link::while_live(const Work& work) {
  if (phase_ != Phase::live || failure_) return false;
  try {
    if (!traffic_->has_fifo()) traffic_->use_fifo(*fifo_);
    return work();
  } catch (const Error& error) {
    note_failure(error.what());
    return false;
  }
}

bool Link::try_memory(const Memory& memory) {
  const Lock lock{mutex_};
  if (phase_ != Phase::live || failure_) return false;
  traffic_->prepare(memory);
  return true;
}

void Link::await_connection(Deadline deadline) {
  Lock lock{mutex_};
  changed_.wait_until(lock, deadline, [&] { return phase_ == Phase::live || failure_; });
  if (!while_live([] { return true; })) {
    throw Error{ErrorCode::system, failure_.value_or("the plug-in has not connected in time.")};
  }
}

void Link::send(const Frame& frame, const Endpoint::Payload& payload) {
  const Lock lock{mutex_};
  backlog_.emplace_back(frame, payload);
}

bool Link::write() {
  const Lock lock{mutex_};
  return while_live([&] { return traffic_->write(backlog_); });
}

bool Link::poll(std::vector<Frame>& arrived) {
  const Lock lock{mutex_};
  const bool moved = while_live([&] {
    const bool has_received = traffic_->poll(arrived_);
    return traffic_->write(backlog_) || has_received;  // the peer may wait for a confirmation
  });
  const bool has_frames = !arrived_.empty();
  arrived.insert(arrived.end(), arrived_.begin(), arrived_.end());
  arrived_.clear();
  return moved || has_frames;
}

void Link::start_flush() {
  const Lock lock{mutex_};
  while_live([&] {
    traffic_->start_flush();
    return true;
  });
}

bool Link::flush() {
  const Lock lock{mutex_};
  if (phase_ != Phase::live) return false;
  try {
    traffic_->flush();
    return true;
  } catch (const Error& error) {
    note_failure(error.what());
    return false;
  }
}

bool Link::is_idle() const {
  const Lock lock{mutex_};
  return phase_ == Phase::live && backlog_.empty() && traffic_->is_idle();
}

// Nothing lands but through a receive of this side's, so the fence holds once none is in flight.
void Link::fence() {
  Lock lock{mutex_};
  note_failure("it was fenced.");
  const Deadline deadline = Clock::now() + settle_limit;
  while (phase_ == Phase::live && traffic_->settle(arrived_) && Clock::now() < deadline) changed_.wait_for(lock, 200us);
  if (phase_ == Phase::live && traffic_->holds_memory()) cut_off(lock);
  if (!may_have_written_ || (phase_ == Phase::closed && context_.plugin().api.closing_ends_requests(device_))) return;
  fail(ErrorCode::remote,
       "a connection over {} broke while a message was arriving, and this network plug-in cannot cancel that: {} The "
       "peer may have died. Look at the other ranks' logs, and at the network.",
       device_.name, *failure_);
}

/// Closing is all that can be done about requests in flight.
void Link::cut_off(Lock& lock) {
  was_cut_off_ = true;
  may_have_written_ = traffic_->may_write();
  traffic_->forget_all();
  phase_ = Phase::closing;
  service_.ring();
  changed_.wait_for(lock, close_limit, [&] { return phase_ == Phase::closed; });
}

void Link::forget(const Memory& memory) {
  Lock lock{mutex_};
  const bool is_live = phase_ == Phase::live;
  if (is_live && traffic_->uses(memory)) traffic_->reap(arrived_);  // its requests may have ended unseen
  const bool is_under_way = is_live && traffic_->uses(memory);
  const auto is_queued = [&](const auto& entry) { return entry.second.key == &memory && entry.first.bytes > 0; };
  if (is_under_way || &memory == fifo_ || std::ranges::any_of(backlog_, is_queued)) {
    note_failure("memory was deregistered while it was in use.");
  }
  if (is_under_way) {
    cut_off(lock);
  } else if (is_live) {
    traffic_->forget(memory);
  }
}

void Link::abandon() {
  Lock lock{mutex_};
  if (part_by_) return;
  note_failure("it was closed.");
  if (phase_ == Phase::live && traffic_->holds_memory()) traffic_->reap(arrived_);
  if (phase_ == Phase::live && traffic_->holds_memory()) cut_off(lock);
  if (phase_ == Phase::live) {
    traffic_->forget_all();
    phase_ = Phase::parting;
  }
  part_by_ = Clock::now() + part_limit;
  service_.ring();
}

void Link::listen(Lock& lock) {
  lock.unlock();
  handshake_.emplace(context_, device_);
  lock.lock();
  own_.handles = handshake_->handles();
  phase_ = Phase::listening;
}

/// A link that is abandoned meanwhile goes on for a while, so that its peer can part from it in good order.
void Link::shake_hands(Lock& lock) {
  if (Clock::now() > std::min(connect_by_, part_by_.value_or(connect_by_))) {
    fail(ErrorCode::system, "the plug-in has not connected within {} s.", connect_limit.count());
  }
  lock.unlock();
  std::unique_ptr<Traffic> traffic;
  if (auto comms = handshake_->advance(peer_.handles)) {
    handshake_.reset();
    traffic = std::make_unique<Traffic>(std::move(*comms), registry_, own_.limits, peer_.limits);
  }
  lock.lock();
  if (!traffic) return;
  traffic_ = std::move(traffic);
  phase_ = part_by_ ? Phase::parting : Phase::live;
}

void Link::part() {
  try {
    if (can_part_ && traffic_->part()) phase_ = Phase::closing;
  } catch (const Error&) {
    can_part_ = false;
  }
}

void Link::close(Lock& lock) {
  std::unique_ptr<Traffic> traffic = std::move(traffic_);
  phase_ = Phase::closing;
  lock.unlock();
  traffic.reset();
  handshake_.reset();
  lock.lock();
  phase_ = Phase::closed;
}

Link::Need Link::tend(bool is_ending) {
  Lock lock{mutex_};
  const Phase before = phase_;
  try {
    if (part_by_ && phase_ <= Phase::listening) phase_ = Phase::closing;
    if (phase_ == Phase::made) listen(lock);
    if (phase_ == Phase::connecting) shake_hands(lock);
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    note_failure(error.what());
    phase_ = Phase::closing;
  }
  if (phase_ == Phase::parting) part();
  const bool is_late = phase_ == Phase::parting && (!can_part_ || Clock::now() > *part_by_);
  if (phase_ == Phase::closing || (is_late && is_ending)) close(lock);
  if (phase_ != before) changed_.notify_all();
  if (phase_ == Phase::closed) return Need::removal;
  if (phase_ == Phase::parting) return !can_part_ ? Need::nothing : is_late ? Need::patience : Need::haste;
  return phase_ == Phase::connecting ? Need::haste : Need::nothing;
}

}  // namespace weft::transport::plugin
