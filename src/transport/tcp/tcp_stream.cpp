#include "transport/tcp/tcp_stream.h"

#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <utility>

namespace weft::transport {
namespace {

constexpr std::chrono::milliseconds check_delivery_every{250};
constexpr std::size_t max_payload_bytes = 16 << 20;

}  // namespace

void TcpStream::dial(const SocketAddress& address, const std::string& peer, const Hello& hello) {
  adopt(Socket::dial(address, peer));
  was_established_ = false;
  dialled_ = Dial{address, Clock::now() + silence_limit_};
  static_assert(sizeof hello <= sizeof(Frame));
  std::memcpy(queue_.emplace_front(Outgoing{.head_bytes = sizeof hello}).head.data(), &hello, sizeof hello);
  if (socket_.connect_error() != 0) broke(socket_.connect_error());
}

void TcpStream::adopt(Socket socket) {
  socket_ = std::move(socket);
  was_established_ = true;
  socket_.watch_for_silence(silence_limit_);
  next_delivery_check_ = Deadline{};  // the listener has written to it
}

void TcpStream::tend(Clock::time_point now) {
  if (awaits_redial() && now >= *dialled_->again_at) redial(now);
  if (!has_socket() || !next_delivery_check_ || now < *next_delivery_check_) return;
  if (is_connecting()) return static_cast<void>(write());
  const Socket::Delivery delivery = socket_.delivery();
  next_delivery_check_ = now + check_delivery_every;
  if (delivery == Socket::Delivery::acknowledged) next_delivery_check_.reset();
  if (delivery != Socket::Delivery::silent) return;
  broke(ETIMEDOUT);
  close();
}

void TcpStream::send(const Frame& frame, const std::byte* payload) {
  if (!refuses_writes_) {
    queue_.push_back({std::bit_cast<std::array<char, sizeof(Frame)>>(frame), sizeof frame, payload, frame.bytes, {}});
  }
}

void TcpStream::send_copy(Frame frame, std::string payload) {
  if (refuses_writes_) return;
  frame.bytes = static_cast<std::uint32_t>(payload.size());
  send(frame, nullptr);
  Outgoing& last = queue_.back();
  last.owned = std::move(payload);
  last.payload = reinterpret_cast<const std::byte*>(last.owned.data());
}

void TcpStream::copy_what_is_unsent() {
  for (Outgoing& item : queue_) {
    if (item.bytes == 0 || !item.owned.empty()) continue;
    item.owned.assign(reinterpret_cast<const char*>(item.payload), item.bytes);
    item.payload = reinterpret_cast<const std::byte*>(item.owned.data());
  }
}

void TcpStream::redial(Clock::time_point now) try {
  socket_ = Socket::dial(dialled_->address, socket_.peer());
  socket_.watch_for_silence(silence_limit_);
  dialled_->again_at.reset();
  if (socket_.connect_error() != 0) broke(socket_.connect_error());
} catch (const Error&) {
  if (now >= dialled_->deadline) broke(EMFILE);
}

/// What the peer sent before it went may still be there to read, so only reading ends the stream.
void TcpStream::broke(int error_number) {
  const bool is_dialling = is_connecting();
  if (const Clock::time_point now = Clock::now(); is_dialling && may_pass(error_number) && now < dialled_->deadline) {
    dialled_->again_at = now + check_delivery_every;
    return;
  }
  const bool is_reset =
      error_number == ECONNRESET || error_number == EPIPE || error_number == ECONNABORTED || error_number == ENOTCONN;
  // An established connection that times out gives the last ICMP error, which may be a refusal.
  if (ending_ == Ending::none) {
    ending_ = error_number == 0                             ? Ending::closed
              : is_reset                                    ? Ending::reset
              : is_dialling && error_number == ECONNREFUSED ? Ending::refused
                                                            : Ending::silent;
  }
  refuses_writes_ = true;
  queue_.clear();
  if (!is_dialling) return;
  dial_error_ = unreachable(socket_.peer(), dialled_->address, error_number);
  close();
}

// A rank that exchanges data spends most of its time on reading and summing, so a third of the rate at which it writes
// is enough. Acknowledgements are late whenever the peer is busy, so one good sample outweighs many others.
void TcpStream::judge_pace(bool took_all, std::size_t bytes, Clock::duration time) {
  constexpr int writes_remembered = 32;
  const double written_per_s = static_cast<double>(bytes) / std::chrono::duration<double>{time}.count();
  const bool is_fast = took_all && 3 * socket_.delivered_bytes_per_s() >= written_per_s;
  trusted_writes_ = is_fast ? writes_remembered : std::max(trusted_writes_ - 1, 0);
}

bool TcpStream::write() {
  if (queue_.empty() || !has_socket() || awaits_redial()) return false;
  std::array<iovec, 32> parts;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled below
  std::size_t count = 0;
  std::size_t offered = 0;
  std::size_t skip = written_;
  const auto add = [&](const void* data, std::size_t bytes) {
    const std::size_t skipped = std::min(skip, bytes);
    skip -= skipped;
    offered += bytes - skipped;
    if (bytes > skipped) parts[count++] = {static_cast<char*>(const_cast<void*>(data)) + skipped, bytes - skipped};
  };
  for (auto item = queue_.begin(); item != queue_.end() && count + 2 <= parts.size(); ++item) {
    add(item->head.data(), item->head_bytes);
    add(item->payload, item->bytes);
  }
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = count};
  const bool is_large = offered >= least_tcp_fragment;
  const Clock::time_point start = is_large ? Clock::now() : Clock::time_point{};
  const ssize_t sent = sendmsg(socket_.fd(), &message, MSG_NOSIGNAL);
  const int error = errno;
  if (is_large) judge_pace(std::cmp_equal(sent, offered), offered, Clock::now() - start);
  if (sent < 0) {
    if (error != EAGAIN && error != EINTR) {
      broke(error);
    } else if (is_connecting() && Clock::now() > dialled_->deadline) {
      broke(ETIMEDOUT);
    }
    return false;
  }
  if (dialled_) dialled_->connected = true;
  if (!next_delivery_check_) next_delivery_check_ = Deadline{};
  for (written_ += static_cast<std::size_t>(sent); !queue_.empty() && written_ >= queue_.front().size();
       queue_.pop_front()) {
    written_ -= queue_.front().size();
  }
  return true;
}

bool TcpStream::read(FrameSink& sink) {
  for (bool moved = false;; moved = true) {
    if (!has_socket() || awaits_redial()) return moved;
    const std::size_t missing = current_ ? current_->bytes - filled_ : 0;
    // After a large payload only the next head is taken, so that a large one behind it is not copied twice.
    const std::size_t room = missing > stash_.size() ? sizeof(Frame) : stash_.size() - stashed_;
    std::array parts{iovec{current_ ? target_ + filled_ : nullptr, missing}, iovec{stash_.data() + stashed_, room}};
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t count =
        missing == 0 ? recv(socket_.fd(), parts[1].iov_base, room, 0) : recvmsg(socket_.fd(), &message, 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return moved;
    if (count <= 0) {
      broke(count == 0 ? 0 : errno);
      if (!awaits_redial()) close();
      return true;
    }
    const auto bytes = static_cast<std::size_t>(count);
    filled_ += std::min(bytes, missing);
    stashed_ += bytes - std::min(bytes, missing);
    consume(sink);
    if (bytes < missing + room) return true;
  }
}

void TcpStream::consume(FrameSink& sink) {
  std::size_t at = 0;
  if (dialled_) {
    if (stashed_ < sizeof(Verdict)) return;
    from_bytes<Verdict>({reinterpret_cast<const char*>(stash_.data()), at = sizeof(Verdict)}).check(socket_.peer());
    was_established_ = true;
    dialled_.reset();
  }
  while (true) {
    if (current_ && filled_ == current_->bytes) {
      const Frame frame = *current_;
      current_.reset();
      sink.deliver(frame, target_ == copy_.data() ? target_ : nullptr);
    }
    if (current_ || stashed_ - at < sizeof(Frame)) break;
    Frame frame{};
    std::memcpy(&frame, &stash_[at], sizeof frame);
    at += sizeof frame;
    if (frame.bytes > max_payload_bytes) {
      fail(ErrorCode::remote, "{} sent a frame of {} bytes, past the limit.", socket_.peer(), frame.bytes);
    }
    target_ = sink.place(frame);
    if (target_ == nullptr) {
      copy_.resize(frame.bytes + 1);
      target_ = copy_.data();
    }
    filled_ = std::min<std::size_t>(frame.bytes, stashed_ - at);
    std::memcpy(target_, stash_.data() + at, filled_);
    at += filled_;
    current_ = frame;
  }
  std::memmove(stash_.data(), stash_.data() + at, stashed_ -= at);
}

void TcpStream::finish_writing() const {
  if (has_socket()) shutdown(socket_.fd(), SHUT_WR);
}

void TcpStream::close() {
  socket_ = {};
  dialled_.reset();
  queue_.clear();
  ended_ = refuses_writes_ = true;
  if (ending_ == Ending::none) ending_ = Ending::closed;
}

void TcpStream::watch(std::vector<pollfd>& descriptors) const {
  if (has_socket() && !awaits_redial()) {
    descriptors.push_back({socket_.fd(), static_cast<short>(queue_.empty() ? POLLIN : POLLIN | POLLOUT), 0});
  }
}

}  // namespace weft::transport
