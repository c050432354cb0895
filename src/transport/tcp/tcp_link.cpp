#include "transport/tcp/tcp_link.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace weft::transport {
namespace {

constexpr std::uint32_t probe_purpose = UINT32_MAX;
constexpr std::chrono::milliseconds probe_after{100};
/// When a process ends, some of its streams may be reset while others still bring its last data.
constexpr std::chrono::milliseconds read_on_after_reset{1000};

}  // namespace

void TcpLink::dial(TcpStream& stream, std::uint32_t purpose) const {
  if (const auto death = context_.health.death_of(peer_)) throw Error{*death};
  stream.dial(context_.handles[peer_].address, context_.health.name_of(peer_),
              {.secret = context_.secret, .rank = context_.health.rank(), .purpose = purpose});
  judge(stream);
}

void TcpLink::judge(const TcpStream& stream) const {
  Health& health = context_.health;
  // A link is opened only for a call that needs it.
  if (stream.ending() == TcpStream::Ending::refused) health.suspect({Health::Suspicion::Kind::departure, peer_});
  if (stream.ending() != TcpStream::Ending::silent) return;
  health.note_silence(peer_);
  throw Error{ErrorCode::remote,
              stream.dial_error()
                  ? stream.dial_error()->what()
                  : text("the host of {} has fallen silent on its connection to {}. Check that host and the network; "
                         "WEFT_HOST_TIMEOUT sets the limit.",
                         health.name_of(peer_), health.name_of(health.rank())),
              peer_};
}

void TcpLink::judge_endings(bool has_moved) {
  for (const TcpStream& stream : streams_) judge(stream);
  if (!was_dialled()) judge(probe_);
  if (std::ranges::none_of(streams_, &TcpStream::has_ended)) return;
  const Clock::time_point now = Clock::now();
  if (has_moved || !partly_ended_at_) partly_ended_at_ = now;
  const bool is_reset = std::ranges::count(streams_, TcpStream::Ending::reset, &TcpStream::ending) > 0;
  if (now - *partly_ended_at_ > (is_reset ? read_on_after_reset : context_.options.silence_limit)) close();
}

void TcpLink::open(Clock::time_point now) {
  opened_at_ = now;
  for (std::uint32_t stream = 0; dials() && stream < streams_.size(); ++stream) dial(streams_[stream], stream);
}

void TcpLink::adopt(Listener::Arrival arrival) {
  const std::uint32_t purpose = arrival.hello.purpose;
  TcpStream* stream = purpose == probe_purpose ? &probe_ : purpose < streams_.size() ? &streams_[purpose] : nullptr;
  arrival.socket.rename(context_.health.name_of(peer_));
  if (stream != nullptr && !stream->has_socket() && !stream->has_ended()) stream->adopt(std::move(arrival.socket));
}

void TcpLink::tend(Clock::time_point now) {
  for (TcpStream& stream : streams_) stream.tend(now);
  probe_.tend(now);
  const bool unheard = !was_dialled() && !probe_.has_socket() && !probe_.has_ended();
  if (!dials() && unheard && now > opened_at_ + probe_after) dial(probe_, probe_purpose);
}

bool TcpLink::write() {
  bool moved = false;
  for (TcpStream& stream : streams_) moved = stream.write() || moved;
  return moved;
}

bool TcpLink::read_others(FrameSink& sink) {
  bool moved = false;
  for (TcpStream& stream : streams_ | std::views::drop(1)) moved = stream.read(sink) || moved;
  return moved;
}

// Only the rank that opened the probe closes it. Until that rank has adopted the streams, it would take a probe that
// the peer closes for the peer's exit.
bool TcpLink::serve_probe(FrameSink& sink) {
  if (!dials() && is_established()) probe_.close();
  return (dials() || !was_dialled()) && (probe_.write() || probe_.read(sink));
}

bool TcpLink::is_idle() const { return std::ranges::all_of(streams_, &TcpStream::is_idle); }

bool TcpLink::is_acknowledged() const { return std::ranges::all_of(streams_, &TcpStream::is_acknowledged); }

bool TcpLink::peer_has_hung_up() const {
  return was_dialled() ? std::ranges::all_of(streams_, &TcpStream::has_ended) : probe_.has_ended();
}

bool TcpLink::is_closed() const { return std::ranges::none_of(streams_, &TcpStream::has_socket); }

void TcpLink::watch(std::vector<pollfd>& descriptors) const {
  for (const TcpStream& stream : streams_) stream.watch(descriptors);
}

void TcpLink::announce(const Error& failure) {
  if (!std::exchange(announced_, true)) {
    for (TcpStream* stream : {&streams_.front(), &probe_}) stream->send_copy(frame_of(failure), failure.what());
  }
  streams_.front().write();
  if (dials()) probe_.write();
}

void TcpLink::finish_writing() const {
  for (const TcpStream& stream : streams_) stream.finish_writing();
}

void TcpLink::close() {
  for (TcpStream& stream : streams_) stream.close();
  probe_.close();
}

}  // namespace weft::transport
