#include "host/single_copy.h"

#include <cstdlib>
#include <cstring>

#include "host/simd.h"

namespace weft::host {
namespace {

const std::uint64_t least_block_bytes = getenv("X_LO") ? atol(getenv("X_LO")) : 64 << 10;
const std::uint64_t most_block_bytes = getenv("X_HI") ? atol(getenv("X_HI")) : 1ULL << 40;

void tell(transport::Links& links, plan::Rank rank, std::uintptr_t word, std::uint32_t signature) {
  transport::Channel& channel = links.channel(rank);
  std::memcpy(links.claim(rank, channel, sizeof word), &word, sizeof word);
  channel.post(sizeof word, signature);
}

/// Leaves the message in the channel.
std::uintptr_t hear(transport::Links& links, plan::Rank rank, std::uint32_t signature) {
  std::uintptr_t word = 0;
  std::memcpy(&word, links.receive(rank, links.channel(rank), sizeof word, signature), sizeof word);
  return word;
}

std::span<const plan::Step> steps_of(const plan::Schedule& schedule, std::uint32_t stage) {
  return {schedule.steps.data() + schedule.steps_before[stage],
          schedule.steps.data() + schedule.steps_before[stage + 1]};
}

}  // namespace

bool suits_single_copy(const transport::Links& links, const plan::Schedule& schedule, const plan::Call& call) {
  if (call.block_bytes < least_block_bytes || call.block_bytes > most_block_bytes || !links.single_copy()) return false;
  return schedule.direct_exchange;
}

bool run_single_copy(transport::Links& links, const plan::Schedule& schedule, const plan::Call& call, bool streaming,
                     std::span<std::uint64_t> bytes_sent) {
  const std::uint32_t signature = call.signature();
  const auto input_of = [&](const plan::Step& step) {
    return call.input + schedule.sources(step)[0].where * call.block_bytes;
  };
  const auto output_of = [&](const plan::Step& step) {
    return call.output + schedule.destinations(step).back().where * call.block_bytes;
  };
  // In place, AllGather writes only the blocks that nobody reads.
  const bool overwrites = call.in_place && call.request.collective != plan::Collective::all_gather;
  for (const plan::Step& step : steps_of(schedule, 0)) {
    for (const plan::Operand& to : schedule.destinations(step)) {
      if (to.peer != plan::Operand::local)
        tell(links, schedule.peers[to.peer], overwrites ? 0 : reinterpret_cast<std::uintptr_t>(input_of(step)),
             signature);
    }
  }
  bool agreed = !overwrites;
  for (const plan::Rank peer : schedule.peers) agreed = hear(links, peer, signature) != 0 && agreed;

  // Each rank starts with another sender, so that they do not all contend for one process's page tables.
  const std::span<const plan::Step> reads = steps_of(schedule, 1);
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const plan::Step& step = reads[(i + schedule.rank) % reads.size()];
    const plan::Rank peer = schedule.peers[schedule.sources(step)[0].peer];
    if (agreed) links.read_memory_of(peer, hear(links, peer, signature), output_of(step), call.block_bytes);
    links.channel(peer).release();
    if (agreed) tell(links, peer, 0, signature);
  }
  if (!agreed) return false;

  for (const plan::Step& step : steps_of(schedule, 0)) {
    if (schedule.destinations(step).back().peer != plan::Operand::local) continue;
    const Job::Source source{input_of(step), 1};
    std::byte* const destination = output_of(step);
    copy({{&source, 1}, {&destination, 1}, call.block_bytes, streaming});
  }
  // The input is the caller's again once everyone has read it. A peer that answers also proves that it was still in
  // the call, with its own input intact, while this rank read.
  for (const plan::Rank peer : schedule.peers) {
    hear(links, peer, signature);
    links.channel(peer).release();
    bytes_sent[peer] += call.block_bytes;
  }
  return true;
}

}  // namespace weft::host
