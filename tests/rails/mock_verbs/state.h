#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "mock_verbs.h"

namespace mock_verbs {

struct PortState : Port {
  std::uint16_t lid;
  std::vector<ibv_gid> gids;
  bool is_congested = false;
};

struct Region : ibv_mr {
  unsigned access;
  std::optional<int> gpu;
};

/// A write that has left the NIC, but is not in the GPU's memory yet.
struct PostedWrite {
  const Region* region;
  void* to;
  std::string bytes;
};

struct Device : ibv_device {
  std::vector<PortState> ports;
  Counts counts;
  std::map<std::uint32_t, Region> regions;  ///< by key
  std::list<PostedWrite> posted_writes;
};

struct Context : ibv_context {
  std::deque<ibv_async_event> events;
};

/// Every verb holds the mutex.
struct State {
  std::mutex mutex;
  std::string folder;  ///< stands for /sys/class/infiniband
  std::list<Device> devices;
  std::set<Context*> contexts;
  FindGpu find_gpu;
  std::uint32_t last_number = 0;  ///< of keys and queue pairs
};

State& state();
inline Device& device_of(const ibv_context* context) { return *static_cast<Device*>(context->device); }
/// The calls that verbs.h makes inline.
ibv_context_ops data_path();

}  // namespace mock_verbs
