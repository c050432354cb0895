#include "host/tag_matcher.h"

#include <algorithm>
#include <utility>

#include "diag/fail.h"

namespace weft::host {
namespace {

auto takes(plan::Rank sender, Envelope envelope) {
  return [=](const auto& receive) {
    const plan::PeerTransfer& own = receive.transfer;
    return own.tag == envelope.tag && (own.peer == sender || own.peer == plan::any_rank);
  };
}

}  // namespace

void TagMatcher::add(const plan::PeerTransfer& receive, TransferBatch& batch) {
  unmatched_.push_back({receive, &batch});
  ++awaited_[receive.peer];
  has_news_ = true;
}

TagMatcher::Receive TagMatcher::take(std::list<Receive>::iterator receive, plan::Rank sender, Envelope envelope) {
  const Receive taken = *receive;
  unmatched_.erase(receive);
  if (--awaited_[taken.transfer.peer] == 0) awaited_.erase(taken.transfer.peer);
  if (taken.transfer.bytes != envelope.bytes) {
    health_.report(
        {ErrorCode::invalid_usage,
         text("ranks disagree about a message with tag {}: {} sends {} bytes, but {} receives {}.", envelope.tag,
              health_.name_of(sender), envelope.bytes, health_.name_of(health_.rank()), taken.transfer.bytes)});
    health_.throw_if_failed();
  }
  if (taken.transfer.sender != nullptr) *taken.transfer.sender = sender;
  return taken;
}

bool TagMatcher::deliver_unexpected() {
  if (!std::exchange(has_news_, false)) return false;
  const auto deliver = [&](Unexpected& message) {
    if (!message.taker) {
      const auto receive = std::ranges::find_if(unmatched_, takes(message.sender, message.envelope));
      if (receive != unmatched_.end()) message.taker = take(receive, message.sender, message.envelope);
    }
    if (!message.taker || message.arrival.unfinished > 0) return false;
    std::copy_n(message.data.get(), message.envelope.bytes, message.taker->transfer.data);
    message.taker->batch->finish_one();
    return true;
  };
  return unexpected_.remove_if(deliver) > 0;
}

TagMatcher::Destination TagMatcher::match(plan::Rank sender, Envelope envelope) {
  const auto receive = std::ranges::find_if(unmatched_, takes(sender, envelope));
  if (receive != unmatched_.end()) {
    const Receive taken = take(receive, sender, envelope);
    return {taken.transfer.data, taken.batch, true};
  }
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  unexpected_.push_back({sender, envelope, std::make_unique_for_overwrite<std::byte[]>(envelope.bytes)});
  Unexpected& message = unexpected_.back();
  message.arrival.on_end = [this] { has_news_ = true; };
  return {message.data.get(), &message.arrival, false};
}

void TagMatcher::clear() {
  unmatched_.clear();
  awaited_.clear();
  unexpected_.clear();
}

}  // namespace weft::host
