#pragma once

#include <future>
#include <thread>

#include "os/at_exit.h"
#include "transport/plugin/link.h"

namespace weft::transport::plugin {

/// What one network's rails share: a context, the registered memory, the links, and the *service thread*.
///
/// That thread makes and closes every comm, as one of NCCL's does. Plug-ins tie a comm to resources of the thread that
/// made it, so communicators would otherwise share those and each other's failures. And those calls may block.
class Service : public std::enable_shared_from_this<Service> {
 public:
  /// Waits until the thread listens on each device.
  explicit Service(std::unique_ptr<Context> context);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  /// The key keeps the service alive. Whoever registers the same region with an identity meanwhile gets the same key.
  [[nodiscard]] MemoryKey register_memory(const Device& device, const Region& region, bool writable);
  /// The caller keeps the service alive until it has abandoned the link.
  [[nodiscard]] std::shared_ptr<Link> create_link(const Device& device, const Memory& fifo, bool on_gpu);

 private:
  /// The thread's share, which outlives the service if a plug-in keeps the thread waiting.
  struct State {
    std::unique_ptr<Context> context;
    Registry registry;
    os::Wakeup wakeup;
    std::mutex mutex;
    std::vector<std::shared_ptr<Link>> links;
    bool is_ending = false;
    std::promise<void> started;
    std::promise<void> ended;

    [[nodiscard]] std::vector<std::shared_ptr<Link>> all_links();
    void serve();
  };

  using Range = std::tuple<int, std::uint64_t, const std::byte*, std::size_t, bool>;

  void release(const Range& range, const Memory& memory);
  void end();

  std::mutex keys_mutex_;
  std::map<Range, std::weak_ptr<void>> keys_;
  std::shared_ptr<State> state_;
  std::thread thread_;
  std::optional<os::AtExit> at_exit_;
};

}  // namespace weft::transport::plugin
