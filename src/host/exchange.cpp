#include "host/exchange.h"

namespace weft::host {
namespace {

using plan::Operand;
using transport::ShmChannel;

[[gnu::always_inline]] inline void copy_block(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes <= ShmChannel::inline_bytes) return ShmChannel::copy_inline(to, from, bytes);
  const Job::Source source{from, 1};
  copy({{&source, 1}, {&to, 1}, bytes, 0});
}

}  // namespace

Exchange::Exchange(transport::Links& links, int ranks, std::span<std::uint64_t> bytes_sent)
    : links_{links}, bytes_sent_{bytes_sent}, sources_(ranks) {}

void Exchange::run(const plan::Schedule& schedule, const plan::Call& call, Reducer reducer) {
  const std::size_t bytes = call.block_bytes;
  const std::uint32_t signature = call.signature;
  const plan::Step* step = schedule.steps.data();
  for (const plan::Step* const end = step + schedule.steps_before[1]; step < end; ++step) {
    const std::byte* block = call.input + schedule.sources(*step)[0].where * bytes;
    for (const Operand& to : schedule.destinations(*step)) {
      if (to.peer == Operand::local) {
        copy_block(call.output + to.where * bytes, block, bytes);
        continue;
      }
      const plan::Rank peer = schedule.peers[to.peer];
      ShmChannel& channel = links_.shared_channel(peer);
      std::byte* message = links_.claim(peer, channel, bytes);
      if (bytes <= ShmChannel::inline_bytes) {
        channel.post_inline(block, bytes, signature);
      } else {
        copy_block(message, block, bytes);
        channel.post(bytes, signature);
      }
      bytes_sent_[peer] += bytes;
    }
  }

  for (const plan::Step* const end = schedule.steps.data() + schedule.steps.size(); step < end; ++step) {
    Job::Source* source = sources_.data();
    for (const Operand& from : schedule.sources(*step)) {
      if (from.peer == Operand::local) {
        *source++ = {call.input + from.where * bytes, from.terms};
      } else {
        const plan::Rank peer = schedule.peers[from.peer];
        *source++ = {links_.receive(peer, links_.shared_channel(peer), bytes, signature), from.terms};
      }
    }
    std::byte* const output = call.output + schedule.destinations(*step)[0].where * bytes;
    if (step->sources == 1) {
      copy_block(output, sources_[0].data, bytes);
    } else {
      reducer({{sources_.data(), source}, {&output, 1}, bytes, 0}, static_cast<std::uint32_t>(sources_.size()));
    }
  }
  for (const plan::Rank peer : schedule.peers) links_.shared_channel(peer).release();
}

}  // namespace weft::host
