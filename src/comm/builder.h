#pragma once

#include "comm/relay_pool.h"
#include "gpu/backend.h"
#include "health/monitor.h"
#include "host/backend.h"
#include "moe/exchange.h"
#include "query/catalogue.h"

namespace weft::comm {

/// Lets any thread destroy a Moe, before or after its communicator, whose destruction may end in the background.
struct MoeGuard {
  std::mutex mutex;  ///< for `Parts::exchanges`
  std::atomic<bool> is_closed{false};

  void close() {
    const std::scoped_lock lock{mutex};
    is_closed = true;
  }
};

/// What one rank of a communicator is made of. Later members use earlier ones.
struct Parts {
  /// Starts up together with the other ranks. If that fails on any rank, it throws on all.
  Parts(std::shared_ptr<bootstrap::BootstrapState> met, int device_option, const Settings& settings);

  std::optional<hip::Device> device;
  std::string why_no_gpu;       ///< if `gpu` is null
  int pretended_gpu = -1;       ///< if WEFT_TOPO is set
  int most_blocks = 0;          ///< that the settings allow a launch, or 0
  std::vector<int> hosts;       ///< of each rank
  std::vector<int> neighbours;  ///< the ranks that are reached through memory, by local rank; -1 for the others
  bool is_suspended = false;
  bool has_released_fifos = false;
  std::atomic<bool> in_call{false};  ///< on a thread of the application's

  std::shared_ptr<bootstrap::BootstrapState> state;
  transport::Health health;
  health::CallLog log;
  observe::Recorder recorder;
  std::unique_ptr<transport::SharedHost> shared;
  std::unique_ptr<memory::Importer> importer;
  std::unique_ptr<memory::Exporter> exporter;
  std::shared_ptr<RelayPool> relay_pool;  ///< if this communicator has made one
  std::unique_ptr<host::HostBackend> host;
  std::unique_ptr<gpu::GpuBackend> gpu;
  std::vector<backend::Backend*> backends;
  std::vector<std::unique_ptr<moe::Exchange>> exchanges;  ///< of each Moe so far; null once it has been destroyed
  std::shared_ptr<MoeGuard> moe_guard = std::make_shared<MoeGuard>();
  health::Monitor monitor;
  std::optional<query::Listing> listing;  ///< from the end of start-up
};

}  // namespace weft::comm
