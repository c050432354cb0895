#pragma once

#include <deque>
#include <optional>

#include "transport/listener.h"
#include "transport/net/frame.h"

namespace weft::transport {

/// A smaller share of a message would cost more in system calls than another stream gains.
inline constexpr std::uint32_t least_tcp_fragment = 128 << 10;

/// Frames over one TCP socket, without ever blocking. They can be queued before there is a socket.
class TcpStream {
 public:
  enum class Ending : std::uint8_t {
    none,
    closed,   ///< in order, by either side
    reset,    ///< by the peer's kernel or by the network, so the peer may still be there
    refused,  ///< nothing listens at the address
    silent,   ///< the peer's host has not answered
  };

  /// The stream ends if the peer's host does not answer for that long.
  explicit TcpStream(std::chrono::milliseconds silence_limit) : silence_limit_{silence_limit} {}

  /// Starts to connect to a Listener. Throws only if this process cannot have a socket.
  void dial(const SocketAddress& address, const std::string& peer, const Hello& hello);
  /// Takes a socket that a Listener has let in.
  void adopt(Socket socket);
  /// Looks for silence. Call it about twice a second.
  void tend(Clock::time_point now);

  /// `payload` must stay valid until the stream is idle.
  void send(const Frame& frame, const std::byte* payload);
  void send_copy(Frame frame, std::string payload);
  /// Frees all payloads that were given to `send`.
  void copy_what_is_unsent();

  /// Each returns whether anything moved. `read` throws if the peer is not the one that was dialled.
  bool write();
  bool read(FrameSink& sink);

  /// Tells the peer that nothing more will come.
  void finish_writing() const;
  void close();

  [[nodiscard]] bool has_socket() const { return socket_.fd() >= 0; }
  [[nodiscard]] bool is_established() const { return has_socket() && !dialled_; }
  [[nodiscard]] bool is_connecting() const { return dialled_ && !dialled_->connected; }
  [[nodiscard]] bool was_established() const { return was_established_; }
  [[nodiscard]] bool has_ended() const { return ended_; }
  /// The first cause. It may be known before the stream has ended, while there is still something to read.
  [[nodiscard]] Ending ending() const { return ending_; }
  /// Why the dial has failed, if it has.
  [[nodiscard]] const std::optional<Error>& dial_error() const { return dial_error_; }
  [[nodiscard]] bool is_idle() const { return queue_.empty(); }
  /// Whether the peer's kernel has all that was written. It keeps that for its reader, even if a reset follows.
  [[nodiscard]] bool is_acknowledged() const {
    return !has_socket() || socket_.delivery() == Socket::Delivery::acknowledged;
  }
  /// Whether this one flow has lately delivered about as fast as the rank can feed it.
  [[nodiscard]] bool keeps_up() const { return trusted_writes_ > 0; }
  void watch(std::vector<pollfd>& descriptors) const;

 private:
  struct Outgoing {
    [[nodiscard]] std::size_t size() const { return head_bytes + bytes; }

    std::array<char, sizeof(Frame)> head;  ///< or a Hello
    std::size_t head_bytes;
    const std::byte* payload;
    std::size_t bytes;
    std::string owned;
  };
  struct Dial {
    SocketAddress address;
    Deadline deadline;
    bool connected = false;
    std::optional<Deadline> again_at;  ///< after an error that may pass
  };

  [[nodiscard]] bool awaits_redial() const { return dialled_ && dialled_->again_at; }
  void redial(Clock::time_point now);
  void judge_pace(bool took_all, std::size_t bytes, Clock::duration time);
  void consume(FrameSink& sink);
  void broke(int error_number);

  std::chrono::milliseconds silence_limit_;
  Socket socket_;
  std::optional<Dial> dialled_;  ///< until the verdict has come
  bool was_established_ = false;
  bool ended_ = false;
  Ending ending_ = Ending::none;
  std::optional<Error> dial_error_;
  std::optional<Deadline> next_delivery_check_;  ///< while something may be unacknowledged
  bool refuses_writes_ = false;
  int trusted_writes_ = 0;  ///< how many more large writes may lag before the stream no longer keeps up
  std::deque<Outgoing> queue_;
  std::size_t written_ = 0;  ///< of the first in the queue

  /// Small frames arrive here, many in one read. The rest of a large payload is read straight into its place.
  std::vector<std::byte> stash_ = std::vector<std::byte>(32 << 10);
  std::size_t stashed_ = 0;
  std::optional<Frame> current_;
  std::byte* target_ = nullptr;
  std::size_t filled_ = 0;
  std::vector<std::byte> copy_;
};

}  // namespace weft::transport
