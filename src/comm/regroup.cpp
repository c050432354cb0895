// How a Rank finds its place in a communicator that is made of some of its ranks.

#include <algorithm>

#include "comm/rank.h"

namespace weft::comm {

template <typename Plain>
std::vector<Plain> Rank::gather_on_cpu(const Plain& own) {
  std::vector<Plain> all(size_);
  Batch batch;
  batch.collectives.push_back({{{plan::Collective::all_gather},
                                reinterpret_cast<const std::byte*>(&own),
                                reinterpret_cast<std::byte*>(all.data()),
                                sizeof own,
                                DataType::uint8},
                               {.kind = CallRecord::Kind::split}});
  run(batch);
  return all;
}

std::optional<Rank::Share> Rank::agree_on_split(int colour, int key, const Settings& settings) {
  const auto choices = gather_on_cpu(std::array{colour, key});
  std::vector<int> members;
  for (int rank = 0; colour >= 0 && rank < size_; ++rank) {
    if (choices[rank][0] == colour) members.push_back(rank);
  }
  std::ranges::stable_sort(members, {}, [&](int rank) { return choices[rank][1]; });
  const auto ids = gather_on_cpu(!members.empty() && members[0] == rank_ ? create_unique_id(settings) : UniqueId{});
  if (members.empty()) return std::nullopt;
  return Share{ids[members[0]], static_cast<int>(std::ranges::find(members, rank_) - members.begin()),
               static_cast<int>(members.size()), pretended_gpu_};
}

Rank::Share Rank::agree_on_shrink(std::span<const int> excluded) {
  std::vector<bool> is_excluded(size_);
  for (const int rank : excluded) {
    if (rank < 0 || rank >= size_ || rank == rank_) {
      fail(ErrorCode::invalid_argument,
           "shrink on rank {}: it cannot leave out rank {}. Name other ranks from 0 to {}; those do not call it.",
           rank_, rank, size_ - 1);
    }
    is_excluded[rank] = true;
  }
  std::vector<int> survivors;
  for (int rank = 0; rank < size_; ++rank) {
    if (!is_excluded[rank]) survivors.push_back(rank);
  }
  return {monitor_.id_for_survivors(survivors, ++shrinks_),
          static_cast<int>(std::ranges::find(survivors, rank_) - survivors.begin()), static_cast<int>(survivors.size()),
          pretended_gpu_};
}

}  // namespace weft::comm
