#include "mutation/announcements.h"

#include <fmt/core.h>

#include <vector>

#include "gpu/kernels/launch.h"
#include "wave/fault.h"

namespace weft::test {
namespace {

struct Word {
  std::uint64_t address;
  /// In a scenario, only a renewal writes to the GPU's own windows, since no transfer has a relay.
  bool is_renewal;
};

/// What an atomic store writes to windows and to pinned memory.
std::vector<Word> shared_words_of(const wave::Place& place, const wave::Access& access) {
  std::vector<Word> words;
  if (access.kind != wave::Access::Kind::store || !place.coherence->may_be_atomic(access)) return words;
  place.translator->for_each_piece(access, [&](const wave::Piece& piece) {
    if (piece.mapping.allocation == wave::Allocation::ordinary) return;
    const std::uint64_t first = piece.mapping.begin + (piece.memory - piece.mapping.backing);
    for (std::size_t at = 0; at < piece.bytes; at += access.lane_bytes) {
      words.push_back({first + at, piece.mapping.home == place.coherence->gpu()});
    }
  });
  return words;
}

[[noreturn]] void report(const wave::Access& flag, const wave::Access& announced) {
  throw wave::Fault{fmt::format("race: the store at {:#x} may land before the one at {:#x}, which it announces",
                                flag.instruction, announced.instruction)};
}

}  // namespace

std::uint64_t Announcements::flag_for(std::uint64_t address, std::uint32_t bytes) const {
  for (const std::size_t member : {offsetof(gpu::Timing, start), offsetof(gpu::Timing, waited)}) {
    if (timings_.contains(address - member)) return address - member + offsetof(gpu::Timing, end);
  }
  // A window's only atomic words of four bytes are in its mailboxes.
  const std::uint64_t mailbox = address - address % alignof(gpu::Mailbox);
  const std::uint64_t slot = (address - mailbox - offsetof(gpu::Mailbox, bytes)) / sizeof(std::uint32_t);
  if (bytes != sizeof(std::uint32_t) || slot >= gpu::max_slots) return 0;
  return mailbox + offsetof(gpu::Mailbox, flags) + slot * sizeof(std::uint64_t);
}

bool Announcements::is_announced(const wave::Place& place, const wave::Access& access) const {
  return std::ranges::any_of(shared_words_of(place, access), [&](const Word& word) {
    return (word.is_renewal && !sends_to_itself_.at(place.queue)) || flag_for(word.address, access.lane_bytes) != 0;
  });
}

void Announcements::launch_begins(std::size_t queue, const wave::Dispatch& dispatch) {
  std::erase_if(packets_, [&](const auto& entry) { return entry.second.queue == queue; });
  sends_to_itself_[queue] = std::ranges::count(gpu::moe_kernel_names, dispatch.kernel.name) > 0 ||
                            std::ranges::count(gpu::small_kernel_names, dispatch.kernel.name) > 0 ||
                            std::ranges::count(gpu::small_norm_kernel_names, dispatch.kernel.name) > 0;
}

void Announcements::issued(const wave::Place& place, wave::Access& access) {
  for (const auto& [address, is_renewal] : shared_words_of(place, access)) {
    if (is_renewal && !sends_to_itself_.at(place.queue)) {
      renewals_[&place] = &access;
      continue;
    }
    if (const auto renewal = renewals_.find(&place); renewal != renewals_.end()) report(access, *renewal->second);
    if (const auto word = words_.find(address); word != words_.end()) report(access, *word->second);
    if (const std::uint64_t flag = flag_for(address, access.lane_bytes)) words_.emplace(flag, &access);
    if (!proxies_ll_) continue;
    if (access.lane_bytes == sizeof(std::uint64_t)) {
      packets_.emplace(&access, place);
    } else if (flag_for(address, access.lane_bytes) != 0) {
      // This wave waits for its own stores before the flag that follows this length, but not for those of the others.
      for (const auto& [packet, from] : packets_) {
        if (from.queue == place.queue && from.block == place.block && from.wave != place.wave) report(access, *packet);
      }
    }
  }
}

void Announcements::awaited(const wave::Place& /*place*/, const wave::Access& access) {
  const auto is_it = [&](const auto& entry) { return entry.second == &access; };
  std::erase_if(words_, is_it);
  std::erase_if(renewals_, is_it);
  packets_.erase(&access);
}

}  // namespace weft::test
