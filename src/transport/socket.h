#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include "diag/fail.h"
#include "os/descriptor.h"
#include "transport/socket_address.h"

namespace weft::transport {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

/// The bytes of a plain value, and back. Ranks of one wire version share their layouts.
template <typename Plain>
std::string to_bytes(const Plain& value) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Plain>
Plain from_bytes(std::string_view bytes) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  if (bytes.size() != sizeof(Plain)) {
    fail(ErrorCode::remote, "another rank sent {} bytes where {} belong.", bytes.size(), sizeof(Plain));
  }
  Plain value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// The error for a peer whose host no longer answers. It may still be running.
class Silence : public Error {
 public:
  Silence(const std::string& message, int rank) : Error{ErrorCode::remote, message, rank} {}
};

/// How to connect to a peer.
struct DialOptions {
  int rank = -1;                 ///< that errors give as lost
  bool until_listening = false;  ///< a refusal is retried, since the peer may not have started yet
  std::optional<std::chrono::milliseconds> silence_limit;  ///< see `Socket::watch_for_silence`
};

/// A connected, non-blocking stream socket. Its operations wait up to a deadline, and name `peer` when they fail.
class Socket {
 public:
  Socket() = default;
  Socket(os::Descriptor fd, std::string peer);

  /// Starts to connect, without waiting. A failure shows when the socket is used.
  static Socket dial(const SocketAddress& address, std::string peer);
  static Socket connect(const SocketAddress& address, const std::string& peer, Deadline deadline,
                        const DialOptions& options = {});

  /// Has the kernel probe the idle connection, and end it if nothing is heard for `limit`. The peer's kernel answers,
  /// so a process that is stopped, or that does not read, is not silent.
  void watch_for_silence(std::chrono::milliseconds limit);
  /// The kernel sends no probes while data is unacknowledged, and would resend that for a quarter of an hour. So the
  /// owner of a watched socket must look at this now and then, until all that it has written is `acknowledged`.
  enum class Delivery : std::uint8_t { acknowledged, under_way, silent };
  [[nodiscard]] Delivery delivery() const;
  /// The kernel's estimate, from acknowledgements; 0 if it has none. Until the flow backs up, it is the highest so far.
  [[nodiscard]] double delivered_bytes_per_s() const;

  void write(std::string_view bytes, Deadline deadline) const;
  [[nodiscard]] std::string read(std::size_t bytes, Deadline deadline) const;

  /// Bytes with their length in front. Longer ones than `max_bytes` are refused before any memory is spent on them.
  void send(std::string_view message, Deadline deadline) const;
  [[nodiscard]] std::string receive(std::size_t max_bytes, Deadline deadline) const;

  /// Passes an open file over a Unix socket.
  void send_descriptor(const os::Descriptor& file, Deadline deadline) const;
  [[nodiscard]] os::Descriptor receive_descriptor(Deadline deadline) const;

  [[nodiscard]] int fd() const { return fd_.get(); }
  /// Why `dial` failed at once, or 0.
  [[nodiscard]] int connect_error() const { return connect_error_; }
  [[nodiscard]] const std::string& peer() const { return peer_; }
  /// `rank` is the one that its errors give as lost.
  void rename(std::string peer, int rank = -1) {
    peer_ = std::move(peer);
    rank_ = rank;
  }

 private:
  [[nodiscard]] bool wait_for(short events, Deadline deadline) const;
  template <typename Attempt>
  std::size_t retry(short events, Deadline deadline, Attempt attempt) const;

  os::Descriptor fd_;
  std::string peer_;
  int rank_ = -1;
  int connect_error_ = 0;
  std::optional<std::chrono::milliseconds> silence_limit_;
  struct Resending {
    Clock::time_point since;
    std::uint64_t bytes_acknowledged;
  };
  mutable std::optional<Resending> resending_;
};

/// A non-blocking stream socket of the address's family, which no forked child keeps. None if `errno` says why not.
os::Descriptor open_socket(const SocketAddress& address);

/// What is left until `deadline`, as a timeout for poll.
int milliseconds_until(Deadline deadline);

/// Whether a connect that failed so may succeed in a moment, as after a link has flapped.
bool may_pass(int error_number);
/// The error for a peer that cannot be connected to.
Error unreachable(const std::string& peer, const SocketAddress& address, int error_number);
/// The error for a rank that has left a start-up without saying why.
Error went_away(const std::string& peer, int rank);
Silence silence_of(const std::string& peer, int rank);

}  // namespace weft::transport
