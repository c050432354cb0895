#include "transport/socket.h"

#include <linux/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <thread>

#include "os/cancellation.h"

namespace weft::transport {
namespace {

using std::chrono::milliseconds;

constexpr int check_delivery_every_ms = 250;

/// That happens when the kernel picks the very port that is being dialled, while nothing listens there.
bool is_connected_to_itself(int fd) {
  sockaddr_storage own{};
  sockaddr_storage other{};
  socklen_t length = sizeof own;
  return getsockname(fd, reinterpret_cast<sockaddr*>(&own), &length) == 0 &&
         getpeername(fd, reinterpret_cast<sockaddr*>(&other), &length) == 0 && std::memcmp(&own, &other, length) == 0;
}

/// A one-byte message with room for one descriptor.
struct Parcel {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &content, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

int milliseconds_until(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60'000));
}

Error unreachable(const std::string& peer, const SocketAddress& address, int error_number) {
  return {ErrorCode::remote,
          text("cannot reach {} at {}: {}. Check that it is running, that no firewall is in the way, and that "
               "NCCL_SOCKET_IFNAME names a network that all hosts share.",
               peer, address.str(), std::generic_category().message(error_number))};
}

bool may_pass(int error_number) {
  return error_number == ENETUNREACH || error_number == EHOSTUNREACH || error_number == ENETDOWN ||
         error_number == EHOSTDOWN || error_number == EADDRNOTAVAIL || error_number == ENOBUFS ||
         error_number == ENOMEM;
}

Error went_away(const std::string& peer, int rank) {
  return {ErrorCode::remote,
          text("{} went away during start-up. Look at its log for the cause. If it is still running, check that "
               "NCCL_SOCKET_IFNAME names a network that all hosts share.",
               peer),
          rank};
}

Silence silence_of(const std::string& peer, int rank) {
  return {text("the host of {} has fallen silent. Check that host and the network; WEFT_HOST_TIMEOUT sets the limit.",
               peer),
          rank};
}

os::Descriptor open_socket(const SocketAddress& address) {
  return os::Descriptor::kept_from_children(
      [&] { return socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

Socket::Socket(os::Descriptor fd, std::string peer) : fd_{std::move(fd)}, peer_{std::move(peer)} {
  const int on = 1;
  setsockopt(fd_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // fails harmlessly on a Unix socket
  fd_.keep_from_children();
}

Socket Socket::dial(const SocketAddress& address, std::string peer) {
  os::Descriptor fd = open_socket(address);
  if (!fd) fail_system(errno, "open a socket");
  Socket socket{std::move(fd), std::move(peer)};
  const auto length = std::min<socklen_t>(address.length, sizeof address.storage);
  if (::connect(socket.fd(), address.raw(), length) != 0 && errno != EINPROGRESS) socket.connect_error_ = errno;
  return socket;
}

Socket Socket::connect(const SocketAddress& address, const std::string& peer, Deadline deadline,
                       const DialOptions& options) {
  // A host that drops packets should be named in seconds, not when the whole start-up times out. A server that all
  // ranks call at once drops some too, so it gets longer than a rank.
  const milliseconds limit = options.silence_limit.value_or(milliseconds{});
  const milliseconds patience =
      options.rank >= 0 && options.silence_limit ? limit : std::max(limit, milliseconds{20'000});
  for (const Deadline unreachable_after = Clock::now() + limit;;) {
    os::Cancellation::check();
    Socket socket = dial(address, peer);
    socket.rank_ = options.rank;
    int error = socket.connect_error_;
    socklen_t length = sizeof error;
    if (error == 0 && !socket.wait_for(POLLOUT, std::min(deadline, Clock::now() + patience))) error = ETIMEDOUT;
    if (error == 0) getsockopt(socket.fd(), SOL_SOCKET, SO_ERROR, &error, &length);
    if (error == 0 && options.until_listening && is_connected_to_itself(socket.fd())) error = ECONNREFUSED;
    if (error == 0 && options.silence_limit) socket.watch_for_silence(limit);
    if (error == 0) return socket;
    const bool may_change = error == EAGAIN || error == ECONNRESET ||
                            (options.until_listening && error == ECONNREFUSED) ||
                            (may_pass(error) && Clock::now() < unreachable_after);
    if (options.rank >= 0 && error == ECONNREFUSED) throw went_away(peer, options.rank);
    if (!may_change && Clock::now() < deadline) throw Silence{unreachable(peer, address, error).what(), options.rank};
    if (Clock::now() >= deadline) throw unreachable(peer, address, error);
    socket = {};
    std::this_thread::sleep_for(milliseconds{20});
  }
}

// TCP_USER_TIMEOUT would cover unacknowledged data too, but it also ends a connection whose peer merely does not read.
void Socket::watch_for_silence(milliseconds limit) {
  silence_limit_ = limit;
  constexpr std::int64_t longest_s = 32'767;  // that the kernel takes
  const std::int64_t limit_s = std::chrono::ceil<std::chrono::seconds>(limit).count();
  const std::int64_t idle_s = std::clamp<std::int64_t>(limit_s / 4, 1, longest_s);
  const std::int64_t interval_s = std::min(limit_s / 100 + 1, longest_s);
  const auto set = [&](int level, int option, std::int64_t value) {
    const auto narrow = static_cast<int>(value);
    setsockopt(fd(), level, option, &narrow, sizeof narrow);
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, idle_s);
  set(IPPROTO_TCP, TCP_KEEPINTVL, interval_s);
  set(IPPROTO_TCP, TCP_KEEPCNT, std::clamp<std::int64_t>((limit_s - idle_s) / interval_s, 1, 127));
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

Socket::Delivery Socket::delivery() const {
  tcp_info info{};
  socklen_t length = sizeof info;
  if (!silence_limit_ || getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return Delivery::acknowledged;
  if (info.tcpi_unacked == 0 && info.tcpi_notsent_bytes == 0) return Delivery::acknowledged;
  // A peer with no room is tried ever more rarely, so a long quiet alone proves nothing. The last try must have gone
  // unanswered too. The kernel counts such tries as probes, or resends data if the peer has had to drop some.
  // Without a route it cannot even resend, and only counts the tries.
  const milliseconds quiet{std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv)};
  const milliseconds since_try{info.tcpi_last_data_sent};
  const bool is_unanswered = info.tcpi_unacked > 0
                                 ? (since_try <= quiet && since_try >= milliseconds{500}) || info.tcpi_retransmits > 1
                                 : info.tcpi_probes > 1;
  // If packets are lost one way only, the peer's own resends end the quiet.
  const Clock::time_point now = Clock::now();
  if (info.tcpi_retransmits == 0 || !resending_ || resending_->bytes_acknowledged != info.tcpi_bytes_acked)
    resending_ = {now, info.tcpi_bytes_acked};
  const bool is_stuck = info.tcpi_retransmits > 1 && now - resending_->since >= *silence_limit_;
  return (quiet >= *silence_limit_ && is_unanswered) || is_stuck ? Delivery::silent : Delivery::under_way;
}

double Socket::delivered_bytes_per_s() const {
  tcp_info info{};
  socklen_t length = sizeof info;
  return getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &length) == 0 ? static_cast<double>(info.tcpi_delivery_rate)
                                                                      : 0;
}

bool Socket::wait_for(short events, Deadline deadline) const {
  pollfd watch{fd(), events, 0};
  for (Deadline next_check;
       !os::Cancellation::poll({&watch, 1}, std::min(milliseconds_until(deadline), check_delivery_every_ms));) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return false;
    if (now < next_check) continue;
    next_check = now + milliseconds{check_delivery_every_ms};
    if (delivery() == Delivery::silent) throw silence_of(peer_, rank_);
  }
  return true;
}

template <typename Attempt>
std::size_t Socket::retry(short events, Deadline deadline, Attempt attempt) const {
  while (true) {
    const ssize_t count = attempt();
    if (count > 0) return static_cast<std::size_t>(count);
    if (count == 0 || errno == ECONNRESET || errno == EPIPE || errno == ECONNABORTED) throw went_away(peer_, rank_);
    // A connection that times out gives the last ICMP error, if there was one.
    if (errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH || errno == ECONNREFUSED)
      throw silence_of(peer_, rank_);
    if (const int error = errno; error != EAGAIN && error != EINTR) fail_system(error, "talk to " + peer_);
    if (!wait_for(events, deadline)) {
      fail(ErrorCode::remote, "timed out waiting for {} during start-up. WEFT_TIMEOUT sets the limit.", peer_);
    }
  }
}

void Socket::write(std::string_view bytes, Deadline deadline) const {
  while (!bytes.empty()) {
    bytes.remove_prefix(
        retry(POLLOUT, deadline, [&] { return ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }));
  }
}

std::string Socket::read(std::size_t bytes, Deadline deadline) const {
  std::string content(bytes, '\0');
  for (std::size_t done = 0; done < bytes;) {
    done += retry(POLLIN, deadline, [&] { return recv(fd(), &content[done], bytes - done, 0); });
  }
  return content;
}

void Socket::send(std::string_view message, Deadline deadline) const {
  write(to_bytes(std::uint64_t{message.size()}).append(message), deadline);
}

std::string Socket::receive(std::size_t max_bytes, Deadline deadline) const {
  const auto bytes = from_bytes<std::uint64_t>(read(sizeof(std::uint64_t), deadline));
  if (bytes > max_bytes) {
    fail(ErrorCode::remote, "{} sent a message of {} bytes, past the limit of {}.", peer_, bytes, max_bytes);
  }
  return read(bytes, deadline);
}

void Socket::send_descriptor(const os::Descriptor& file, Deadline deadline) const {
  Parcel parcel;
  cmsghdr* rights = CMSG_FIRSTHDR(&parcel.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int raw = file.get();
  std::memcpy(CMSG_DATA(rights), &raw, sizeof raw);
  retry(POLLOUT, deadline, [&] { return sendmsg(fd(), &parcel.header, MSG_NOSIGNAL); });
}

os::Descriptor Socket::receive_descriptor(Deadline deadline) const {
  Parcel parcel;
  retry(POLLIN, deadline, [&] { return recvmsg(fd(), &parcel.header, MSG_CMSG_CLOEXEC); });
  const cmsghdr* rights = CMSG_FIRSTHDR(&parcel.header);
  // The kernel drops a descriptor for which the process has no room.
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) fail_system(EMFILE, "receive shared memory");
  int raw = -1;
  std::memcpy(&raw, CMSG_DATA(rights), sizeof raw);
  return os::Descriptor{raw};
}

}  // namespace weft::transport
