#include "gpu/transfer_batches.h"

#include <map>

namespace weft::gpu {

std::vector<std::vector<plan::PeerTransfer>> batch_transfers(std::span<const plan::PeerTransfer> transfers, int rank,
                                                             int ranks, std::size_t most) {
  std::map<std::pair<int, bool>, int> earlier;
  std::map<std::pair<int, int>, std::vector<plan::PeerTransfer>> by_place;  // a send, a receive, or both
  for (const plan::PeerTransfer& transfer : transfers) {
    const int distance = (ranks + (transfer.sends ? transfer.peer - rank : rank - transfer.peer)) % ranks;
    by_place[{earlier[{transfer.peer, transfer.sends}]++, distance}].push_back(transfer);
  }
  std::vector<std::vector<plan::PeerTransfer>> batches;
  for (const auto& [place, together] : by_place) {
    if (batches.empty() || batches.back().size() + together.size() > most) batches.emplace_back();
    batches.back().insert(batches.back().end(), together.begin(), together.end());
  }
  return batches;
}

}  // namespace weft::gpu
