#pragma once

#include "host/backend.h"
#include "moe/cpu/parcel.h"
#include "moe/exchange.h"

namespace weft::moe::cpu {

/// The memory that a host's ranks share for one Moe. It has a box for each rank of the job, which that rank's gateway
/// keeps. In a dispatch the keeper fills the box and all ranks read it, and in a combine it is the other way round.
///
/// Calls take turns between two sets of boxes, and so never wait for room: a rank posts a call only after it has
/// finished with the one before, and no rank finishes a call until all have posted it.
///
/// A neighbour that combines while this rank dispatches writes over the boxes. So no slot in a box can be trusted
/// before `await_neighbours` has returned.
class Mailboxes {
 public:
  /// All ranks make theirs together.
  Mailboxes(const SetUp& set_up, const Routes& routes, host::HostBackend& backend);

  /// Of the boxes that this rank keeps.
  [[nodiscard]] std::size_t memory_bytes() const { return 2 * (1 + routes_.guests.size()) * box_bytes_; }

  void start_call() { turn_ ^= 1; }
  [[nodiscard]] Box box_of(int source) const {
    return {memory_.data() + (std::size_t{2} * source + turn_) * box_bytes_};
  }
  /// They have a sum from each rank of this host that a token has gone to.
  [[nodiscard]] Answers answers_for(int source) const {
    return {box_of(source), routes_.shape, routes_.shape.max_tokens, most_sums_};
  }
  void count_sent(int neighbour, std::size_t bytes) { sent_[routes_.hosts.local_rank_of(neighbour)] += bytes; }

  /// Tells the host's other ranks that this one has written its part, and the label of its own box. It does not wait.
  void post();
  /// Returns when they have all done the same, in the same call. It uses the back end's links.
  void await_neighbours();
  /// Adds what has been counted to the back end's counters.
  void publish_counts();

 private:
  void await(int neighbour);

  const Routes& routes_;
  transport::Health& health_;
  host::HostBackend& backend_;
  std::size_t most_sums_;
  std::size_t box_bytes_;
  os::MemoryMap memory_;
  std::size_t turn_ = 0;
  std::uint64_t notice_ = 0;       ///< of the last post. All pairs of ranks count alike.
  std::vector<std::size_t> sent_;  ///< by local rank, and not yet in the back end's counters
};

}  // namespace weft::moe::cpu
