#include "moe/hosts.h"

#include <map>

namespace weft::moe {

Hosts::Hosts(std::span<const int> keys) {
  std::map<int, int> host_of_key;
  for (int rank = 0; rank < std::ssize(keys); ++rank) {
    const int host = host_of_key.emplace(keys[rank], count()).first->second;
    if (host == count()) ranks_.emplace_back();
    host_of_.push_back(host);
    local_rank_of_.push_back(static_cast<int>(ranks_[host].size()));
    ranks_[host].push_back(rank);
  }
}

Hosts Hosts::without_sharing(std::span<const std::string> objections) const {
  std::vector<int> keys = host_of_;
  for (int rank = 0; rank < std::ssize(objections); ++rank) {
    if (objections[rank].empty()) continue;
    for (const int neighbour : neighbours_of(rank)) keys[neighbour] = count() + neighbour;
  }
  return Hosts{keys};
}

std::vector<int> Hosts::guests_of(int rank) const {
  std::vector<int> guests;
  for (int other = 0; other < std::ssize(host_of_); ++other) {
    if (other != rank && gateway(other, host_of(rank)) == rank) guests.push_back(other);
  }
  return guests;
}

}  // namespace weft::moe
