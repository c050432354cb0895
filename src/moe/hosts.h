#pragma once

#include <span>
#include <string>
#include <vector>

namespace weft::moe {

/// The groups of ranks that share a Moe's memory. Where a host's ranks cannot, each counts as a host of its own.
///
/// A token crosses to another host once, to its rank's *gateway* there. That rank sends it on with its own tokens, and
/// adds up the host's answers.
class Hosts {
 public:
  /// Ranks with equal keys share a host. Hosts are numbered in the order of their first ranks.
  explicit Hosts(std::span<const int> keys);

  /// The same, with each host taken apart on which a rank has an objection that is not empty.
  [[nodiscard]] Hosts without_sharing(std::span<const std::string> objections) const;

  [[nodiscard]] int count() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] int host_of(int rank) const { return host_of_[rank]; }
  [[nodiscard]] int local_rank_of(int rank) const { return local_rank_of_[rank]; }
  [[nodiscard]] const std::vector<int>& ranks_of(int host) const { return ranks_[host]; }
  [[nodiscard]] const std::vector<int>& neighbours_of(int rank) const { return ranks_[host_of_[rank]]; }

  /// The rank in the same position, and so on the same rail. On its own host, a rank is its own gateway.
  [[nodiscard]] int gateway(int rank, int host) const {
    return ranks_[host][local_rank_of_[rank] % ranks_[host].size()];
  }
  /// The ranks of other hosts whose gateway this one is, in order.
  [[nodiscard]] std::vector<int> guests_of(int rank) const;

 private:
  std::vector<int> host_of_;
  std::vector<int> local_rank_of_;
  std::vector<std::vector<int>> ranks_;
};

}  // namespace weft::moe
