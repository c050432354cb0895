#pragma once

#include <functional>

#include "comm/rendezvous.h"
#include "comm/wire.h"

namespace weft::comm {

/// The ranks' way to talk during start-up: a tree of sockets, in which no rank has more than a few.
class Bootstrap {
 public:
  /// Returns when all ranks have checked in and this one is connected to its neighbours.
  Bootstrap(const UniqueId& id, int rank, int size, const Settings& settings);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const transport::Secret& secret() const { return secret_; }
  [[nodiscard]] transport::Deadline deadline() const { return deadline_; }

  /// Runs `produce` here, and returns every rank's product. If it throws on any rank, this throws on all, so that a
  /// start-up that fails somewhere fails everywhere, with the cause.
  Strings all_gather(const std::function<std::string()>& produce);

  /// The same for work with no product. It is also a barrier.
  void together(const std::function<void()>& work);

 private:
  int rank_;
  int size_;
  transport::Secret secret_{};
  transport::Deadline deadline_;
  transport::Socket parent_;
  std::vector<transport::Socket> children_;
};

}  // namespace weft::comm
