#pragma once

#include "transport/net/context.h"
#include "transport/tcp/tcp_stream.h"

namespace weft::transport {

/// The TCP streams between two ranks. The first carries all control frames, and together they carry the data while no
/// rail does. The lower rank dials. If it is slow to, the higher rank opens a liveness probe, only to learn whether the
/// lower one is still there.
class TcpLink {
 public:
  TcpLink(const NetworkContext& context, int peer)
      : context_{context}, peer_{peer}, probe_{context.options.silence_limit} {
    while (std::ssize(streams_) < context.options.streams) streams_.emplace_back(context.options.silence_limit);
  }

  void open(Clock::time_point now);
  void adopt(Listener::Arrival arrival);
  /// Opens the liveness probe when it is time, and looks for silence.
  void tend(Clock::time_point now);
  /// For after a read of all streams. Throws if one has fallen silent. Ends all of them if only some have ended, since
  /// the rest of a message would never come.
  void judge_endings(bool has_moved);

  [[nodiscard]] std::size_t streams() const { return streams_.size(); }
  /// Over how many to spread a large message. More streams lift the network's limit on one flow, but cost CPU time.
  /// A stream that has ended dooms the link, and using it fails the present call instead of some later one.
  [[nodiscard]] std::size_t useful_streams() const {
    return streams_.front().keeps_up() && !partly_ended_at_ ? 1 : streams_.size();
  }
  /// `payload` must stay valid until the link is idle.
  void send(const Frame& frame, const std::byte* payload, std::size_t stream = 0) {
    streams_[stream].send(frame, payload);
  }
  void send_copy(const Frame& frame, std::string payload, std::size_t stream = 0) {
    streams_[stream].send_copy(frame, std::move(payload));
  }
  void copy_what_is_unsent() {
    for (TcpStream& stream : streams_) stream.copy_what_is_unsent();
  }

  // Each returns whether anything moved.
  bool write();
  bool read_first(FrameSink& sink) { return streams_.front().read(sink); }
  bool read_others(FrameSink& sink);
  bool write_probe() { return probe_.write(); }
  bool serve_probe(FrameSink& sink);

  [[nodiscard]] bool is_established() const { return streams_.front().is_established(); }
  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] bool is_acknowledged() const;
  [[nodiscard]] bool peer_has_hung_up() const;
  [[nodiscard]] bool is_closed() const;
  void watch(std::vector<pollfd>& descriptors) const;

  /// Tells the peer of a failure. Call it until the link is closed, since nothing else writes after a failure.
  void announce(const Error& failure);
  void finish_writing() const;
  void close();

 private:
  [[nodiscard]] bool dials() const { return context_.health.rank() < peer_; }
  [[nodiscard]] bool was_dialled() const { return streams_.front().has_socket() || streams_.front().has_ended(); }
  void dial(TcpStream& stream, std::uint32_t purpose) const;
  void judge(const TcpStream& stream) const;

  const NetworkContext& context_;
  int peer_;
  std::deque<TcpStream> streams_;
  TcpStream probe_;
  Clock::time_point opened_at_;
  std::optional<Clock::time_point> partly_ended_at_;
  bool announced_ = false;
};

}  // namespace weft::transport
