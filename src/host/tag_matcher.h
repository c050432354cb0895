#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "plan/call.h"
#include "transport/health.h"

namespace weft::host {

/// Transfers that were added together.
struct TransferBatch {
  std::size_t unfinished = 0;    ///< those that have not yet been received, or have not left their buffers
  std::function<void()> on_end;  ///< if set, it is called when the last one has finished

  void finish_one() {
    if (--unfinished == 0 && on_end) on_end();
  }
};

/// What goes ahead of a tagged message's payload.
struct Envelope {
  std::int64_t tag;
  std::uint64_t bytes;
};

/// Pairs tagged messages with receives: each message with the oldest receive that takes it, and the other way round.
/// A message that no receive takes yet is *unexpected*. It is put aside, so that those behind it can be reached.
class TagMatcher {
 public:
  /// Where a payload goes. The batch is to be told when it is there.
  struct Destination {
    std::byte* data;
    TransferBatch* batch;
    bool is_expected;
  };

  explicit TagMatcher(transport::Health& health) : health_{health} {}

  void add(const plan::PeerTransfer& receive, TransferBatch& batch);
  /// Gives unexpected messages to the receives that have been added since. Returns whether one of those has finished.
  bool deliver_unexpected();
  /// Call `deliver_unexpected` first. If the sizes differ, this fails the communicator.
  Destination match(plan::Rank sender, Envelope envelope);

  /// How many receives have no message yet, by the peer that they name. `plan::any_rank` comes first.
  [[nodiscard]] const std::map<plan::Rank, std::size_t>& awaited() const { return awaited_; }
  void clear();

 private:
  struct Receive {
    plan::PeerTransfer transfer;
    TransferBatch* batch;
  };
  struct Unexpected {
    plan::Rank sender;
    Envelope envelope;
    std::unique_ptr<std::byte[]> data;  // NOLINT(modernize-avoid-c-arrays): a vector would zero it
    TransferBatch arrival{.unfinished = 1};
    std::optional<Receive> taker{};
  };

  Receive take(std::list<Receive>::iterator receive, plan::Rank sender, Envelope envelope);

  transport::Health& health_;
  std::list<Receive> unmatched_;
  std::map<plan::Rank, std::size_t> awaited_;
  std::list<Unexpected> unexpected_;
  bool has_news_ = false;  ///< a receive has been added, or an unexpected message has become whole
};

}  // namespace weft::host
