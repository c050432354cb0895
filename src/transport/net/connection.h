#pragma once

#include "transport/fifo.h"
#include "transport/net/rail_link.h"
#include "transport/tcp/tcp_link.h"

namespace weft::transport {

/// Reliable, ordered queues of messages between two ranks, over whichever paths work: the rails that both have, or else
/// TCP. A message is cut into fragments, one for each path. It stays in its slot until the peer has released it, so any
/// fragment can be sent again. Not thread-safe, and nothing blocks.
///
/// Where the slots have no fixed place, `post_when_granted` takes the place of `post`, and the receiver must `grant`.
class Connection final : private RailLink::Owner {
 public:
  /// The start of a message may come straight from the caller's memory, which must stay as it is until `is_idle`.
  struct UserData {
    const std::byte* data;
    std::uint32_t bytes;
  };

  Connection(NetworkContext& context, int peer);

  /// Starts to connect. Until then, the peer's sockets are only held.
  void open(FifoMemory fifo_memory);
  void adopt(Listener::Arrival arrival) { tcp_.adopt(std::move(arrival)); }
  [[nodiscard]] bool is_open() const { return fifo_memory_.queues > 0; }
  [[nodiscard]] bool uses_rdma() const { return !links_.empty(); }

  [[nodiscard]] std::uint32_t posted(std::uint32_t queue) const { return queues_[queue].posted; }
  [[nodiscard]] std::uint32_t released(std::uint32_t queue) const { return queues_[queue].released; }
  [[nodiscard]] std::uint32_t released_by_peer(std::uint32_t queue) const { return queues_[queue].released_by_peer; }

  /// Sends the message in the queue's next slot, which must be free. `write` or `progress` puts it on the wire.
  void post(std::uint32_t queue, std::uint32_t bytes, std::uint32_t signature, UserData user_data = {});
  /// Sends a message once the peer has granted it a place. `data` is in the FIFO or a registered buffer, and must stay
  /// as it is until the peer has released it. The queue must have a free slot.
  void post_when_granted(std::uint32_t queue, const std::byte* data, std::uint32_t bytes, std::uint32_t signature);
  /// Says where the queue's next message is to land: in the FIFO or a registered buffer. It must have a free slot.
  void grant(std::uint32_t queue, std::byte* place, std::uint32_t bytes);
  /// Sends copies of the queue's messages that wait for grants over TCP, and the peer keeps them until it grants them.
  /// Returns false, and sends none, if another message of the queue still needs its data.
  bool send_early(std::uint32_t queue);
  /// Whether the peer has granted all of the queue's messages, and so will release them without being asked to.
  [[nodiscard]] bool has_all_grants(std::uint32_t queue) const;
  /// Whether all the rails that this rank is meant to send on have failed.
  [[nodiscard]] bool is_diverted() const;
  [[nodiscard]] bool can_send_in_place(UserData user_data) const;
  /// As Fifo's. Only TCP can, and only before any of the message has been read.
  bool receive_in_place(std::uint32_t queue, std::uint32_t sequence, const Landing& landing);
  /// The signature of a message that has not been released, if all of it is in its slot.
  [[nodiscard]] std::optional<std::uint32_t> arrived(std::uint32_t queue, std::uint32_t sequence) const;
  void release(std::uint32_t queue);

  /// Each returns whether anything moved. Unless `thorough`, sockets that are probably empty are not read.
  bool write();
  bool progress(bool thorough);
  /// Does the first part of the next `progress`: takes what has arrived from the rails. If all connections do so before
  /// any goes on, they share the wait for a GPU's flush.
  void collect();
  /// The chores that need a clock.
  void tend(Clock::time_point now);
  void break_rail(int rail);
  void watch(std::vector<pollfd>& descriptors) const;

  /// Whether all that was posted has left this process, so that the caller may reuse its buffers.
  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] bool is_established() const { return tcp_.is_established(); }
  [[nodiscard]] bool peer_is_gone() const { return gone_; }
  /// Whether the peer has gone, and the messages that it has left behind are not all that this rank needs.
  [[nodiscard]] bool waits_in_vain() const;

  void copy_what_is_unsent() { tcp_.copy_what_is_unsent(); }
  void announce(const Error& failure) { tcp_.announce(failure); }
  /// After this, no write of the peer's can land.
  void hang_up();
  /// To be called until it returns true: makes sure that all has arrived, then waits for the peer to hang up.
  bool say_goodbye();
  /// Whether the peer's host has all that was sent, so that closing now would lose nothing.
  [[nodiscard]] bool has_delivered() const { return parting_ == Parting::hung_up && tcp_.is_acknowledged(); }

 private:
  struct Counts {
    std::uint32_t posted = 0;
    std::uint32_t released_by_peer = 0;
    std::uint32_t released = 0;
    std::uint32_t reported = 0;  ///< how much of `released` the peer has been told
    std::uint32_t granted = 0;
  };
  struct Fragment {
    Frame frame;
    const std::byte* data;
    bool in_place;
    int rail;  ///< that it was last sent on; -1 for TCP
  };
  struct Posting {
    std::uint32_t queue;
    std::uint32_t sequence;
    std::uint32_t bytes;
    std::uint32_t signature;
    const std::byte* slot;
    UserData user_data;
  };
  struct Outgoing {
    std::vector<Fragment> fragments;
    // These are for slots that have no fixed place.
    Posting posting{};
    bool is_held = false;        ///< it has not been sent
    std::optional<Frame> grant;  ///< the latest for this slot
  };
  struct Incoming {
    std::byte* place = nullptr;  ///< that it has been granted
    std::uint32_t room = 0;
    std::uint32_t present = 0;  ///< a bit for each fragment
    std::uint32_t fragments = 0;
    std::uint32_t signature = 0;
    std::string early;  ///< the message, if it has come before its grant
    Landing landing;
    bool has_begun = false;  ///< to be read from a socket
  };

  std::byte* place(const Frame& frame) override;
  void deliver(const Frame& frame, const std::byte* copy) override;
  [[nodiscard]] std::string arrivals() const override;
  void send_control(const Frame& frame, std::string payload) override { tcp_.send_copy(frame, std::move(payload)); }

  void open_links();
  /// The live links on these rails, or else one on another.
  [[nodiscard]] const std::vector<RailLink*>& live_links(std::uint32_t rails);
  [[nodiscard]] const std::vector<RailLink*>& live_links() { return live_links(out_rails_); }
  void dispatch(const Posting& posting);
  void transmit(Fragment& fragment, std::size_t path);
  void send_receipt(std::uint32_t queue);
  void take_receipt(std::uint32_t queue, std::uint32_t released);
  void resend_after_fence(int rail, std::string_view arrivals);
  /// Throws unless the fragment is expected.
  [[nodiscard]] std::byte* place_of(const Frame& frame) const;
  void check_paths();

  void send_grant(std::uint32_t queue, std::uint32_t sequence);
  void send_open_grants();
  void take_grant(const Frame& frame);
  void hold(Outgoing& message);
  void dispatch_if_granted(Outgoing& message);
  void dispatch_all_granted();
  void take_early(const Frame& frame, std::string_view payload);
  void land_early(Incoming& message) const;

  NetworkContext& context_;
  int peer_;
  FifoMemory fifo_memory_;
  TcpLink tcp_;
  std::vector<std::unique_ptr<RailLink>> links_;
  std::vector<RailLink*> live_;
  std::uint32_t out_rails_ = 0;  ///< a bit for each rail that is meant for this rank's data
  std::uint32_t in_rails_ = 0;   ///< and for the peer's
  std::vector<Counts> queues_;
  std::vector<Outgoing> outgoing_;  ///< of each slot
  std::vector<Incoming> incoming_;
  std::vector<Posting> waiting_;          ///< while the rails start
  int incomplete_ = 0;                    ///< messages of which only some fragments are here
  int held_ = 0;                          ///< messages that wait for a grant
  std::vector<std::uint32_t> to_report_;  ///< queues that may need a receipt of their own
  std::size_t next_path_ = 0;
  std::size_t next_grant_path_ = 0;
  std::optional<Deadline> grants_due_;  ///< once it closes
  std::optional<bool> collected_;       ///< between `collect` and `progress`: whether anything moved
  bool starting_ = false;
  bool gone_ = false;
  enum class Parting : std::uint8_t { not_yet, confirming, hung_up } parting_ = Parting::not_yet;
};

}  // namespace weft::transport
