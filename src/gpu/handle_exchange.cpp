#include "gpu/handle_exchange.h"

#include <algorithm>

namespace weft::gpu {

std::vector<FifoHandle> exchange_handles(const std::function<FifoHandle()>& allocate, int rank,
                                         const std::vector<int>& host_ranks, const bootstrap::AllGather& all_gather) {
  std::vector<FifoHandle> handles(host_ranks.size());
  const auto own = static_cast<std::size_t>(std::ranges::find(host_ranks, rank) - host_ranks.begin());
  // A peer may still map earlier FIFOs at the same address, and cannot unmap them while its GPU is busy.
  for (bool must_move = true, are_all_free = false; !are_all_free;) {
    const bootstrap::Strings offered =
        all_gather([&] { return transport::to_bytes(must_move ? allocate() : handles[own]); });
    const bootstrap::Strings taken = all_gather([&] {
      std::string flags;
      for (std::size_t other = 0; other < handles.size(); ++other) {
        handles[other] = transport::from_bytes<FifoHandle>(offered[host_ranks[other]]);
        flags += memory::is_address_taken(handles[other].memory) ? '1' : '0';
      }
      return flags.find('1') != std::string::npos ? flags : "";
    });
    are_all_free = std::ranges::all_of(taken, &std::string::empty);
    must_move =
        std::ranges::any_of(host_ranks, [&](int peer) { return !taken[peer].empty() && taken[peer][own] == '1'; });
  }
  return handles;
}

}  // namespace weft::gpu
