#pragma once

#include "plan/packing/forests.h"

namespace weft::plan {

/// The routes of sends and receives within a host, whose lengths are known only at run time.
///
/// A transfer's chunks take turns on some lanes, and each lane has a route: its window lies with the receiver, or with
/// a third GPU that the sender writes to and the receiver reads from. That GPU's rank takes no part. A pair's lanes are
/// dealt out in the proportions of the `relay` algorithm's routes, and the first has the shortest.
class TransferRoutes {
 public:
  TransferRoutes(const Fabric& fabric, Forests& forests, std::uint32_t lanes);

  /// The seat that holds a lane's window.
  [[nodiscard]] int holder(int from, int to, std::uint32_t lane) const {
    return holders_[(static_cast<std::size_t>(from) * seats_ + to) * lanes_ + lane];
  }

 private:
  int seats_;
  std::uint32_t lanes_;
  std::vector<int> holders_;
};

}  // namespace weft::plan
