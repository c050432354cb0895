#include "transport/plugin/payloads.h"

#include <algorithm>

namespace weft::transport::plugin {

std::span<std::byte> PayloadQueue::message_at(const Transfer& transfer, std::size_t offset) const {
  return transfer.data.subspan(offset, std::min(message_bytes_, transfer.data.size() - offset));
}

bool PayloadQueue::post() {
  bool moved = false;
  for (; posted_transfers_ < transfers_.size(); moved = true) {
    const Transfer& transfer = transfers_[posted_transfers_];
    const std::span<std::byte> message = message_at(transfer, posted_bytes_);
    if (!comm_->post(*transfer.memory, message)) break;
    posted_bytes_ = (posted_bytes_ + message.size()) % transfer.data.size();
    posted_transfers_ += posted_bytes_ == 0 ? 1 : 0;
  }
  return moved;
}

bool PayloadQueue::reap(std::vector<Frame>& ended) {
  const bool receives = comm_->direction() == Direction::receive;
  bool moved = false;
  for (; const std::optional<std::size_t> bytes = comm_->reap(); moved = true) {
    const Transfer& transfer = transfers_.front();
    const std::span<std::byte> message = message_at(transfer, ended_bytes_);
    if (receives && *bytes != message.size()) {
      comm_->give_up();
      fail(ErrorCode::system, "a message has {} bytes where {} belong.", *bytes, message.size());
    }
    if (receives && transfer.memory->on_gpu) {
      std::erase_if(unflushed_, [&](const auto& entry) { return entry.first == transfer.memory; });
      unflushed_.emplace_back(transfer.memory, message);
    }
    ended_bytes_ = (ended_bytes_ + message.size()) % transfer.data.size();
    if (ended_bytes_ != 0) continue;
    if (receives) ended.push_back(transfer.frame);
    transfers_.pop_front();
    --posted_transfers_;
  }
  return moved;
}

void PayloadQueue::start_flush() {
  if (!unflushed_.empty()) comm_->start_flush(*unflushed_.back().first, unflushed_.back().second);
}

void PayloadQueue::flush() {
  for (; !unflushed_.empty(); unflushed_.pop_back()) comm_->flush(*unflushed_.back().first, unflushed_.back().second);
}

bool PayloadQueue::uses(const Memory& memory) const {
  if (comm_->is_flushing() && !unflushed_.empty() && unflushed_.back().first == &memory) return true;
  return std::ranges::count(transfers_, &memory, &Transfer::memory) > 0;
}

void PayloadQueue::forget(const Memory& memory) {
  std::erase_if(unflushed_, [&](const auto& entry) { return entry.first == &memory; });
  comm_->deregister(memory);
}

}  // namespace weft::transport::plugin
