#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "host/tag_matcher.h"
#include "os/counter.h"
#include "transport/links.h"

namespace weft::host {

/// Runs sends and receives with other ranks all at once, in order for each pair, so that no pattern of them can
/// deadlock. The application's have queues of their own, and so may overtake collectives.
class Transfers {
 public:
  /// `bytes_sent` is indexed by rank.
  Transfers(transport::Links& links, transport::Health& health, std::span<os::Counter> bytes_sent,
            transport::Queue fifo_queue = transport::Queue::transfers)
      : links_{links}, health_{health}, bytes_sent_{bytes_sent}, fifo_queue_{fifo_queue}, tags_{health} {}

  /// Only `advance` ends one.
  using Batch = TransferBatch;

  /// More may be added while others are running. The batch must live until they have finished or been dropped.
  void add(std::span<const plan::PeerTransfer> transfers, Batch& batch);
  /// Waits until some have moved, or until `interrupt` is set. If this throws, all are dropped.
  void advance(const std::atomic<bool>* interrupt = nullptr);

  /// Adds them, and returns when they are finished.
  void run(std::span<const plan::PeerTransfer> transfers);

 private:
  struct Pending {
    plan::PeerTransfer transfer;
    Batch* batch;
    bool may_land = true;  ///< false for a receive that can outlast all calls
    Envelope envelope{};   ///< the data of a send that announces a tagged message
  };
  /// The transfers in one direction with one peer. Only the first can move, so no step looks at the others.
  struct Queue {
    std::deque<Pending> pending;
    std::uint64_t done = 0;  ///< bytes of the first
    transport::Fifo* fifo = nullptr;
    std::uint32_t offered = 0;   ///< how many of its next chunks were offered to be received in place
    std::uint32_t in_place = 0;  ///< a bit for each of those that will be
  };

  void offer_landings(Queue& queue) const;
  bool move_one_slot(Queue& queue);
  void finish_first(Queue& queue);
  Pending& enqueue(const Pending& pending);
  void add_tagged_send(plan::PeerTransfer send, Batch& batch);
  bool take_envelope_of(plan::Rank peer);
  bool take_envelope();
  plan::Rank awaited_peer();

  transport::Links& links_;
  transport::Health& health_;
  std::span<os::Counter> bytes_sent_;
  transport::Queue fifo_queue_;
  std::map<std::pair<plan::Rank, bool>, Queue> queues_;  ///< by peer, and whether they send
  std::vector<Queue*> active_;                           ///< those that are not empty
  bool is_sorted_ = true;                                ///< whether `active_` is in the order of `queues_`
  TagMatcher tags_;
  plan::Rank last_sender_ = 0;  ///< a receive from any rank looks at the next one first, so that none starves
};

}  // namespace weft::host
