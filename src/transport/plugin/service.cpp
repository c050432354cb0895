#include "transport/plugin/service.h"

#include <set>

#include "diag/log.h"
#include "os/thread.h"
#include "transport/plugin/gpu_setup.h"

namespace weft::transport::plugin {
namespace {

using namespace std::chrono_literals;

constexpr timespec in_haste{0, std::chrono::nanoseconds{100us}.count()};
constexpr timespec with_patience{0, std::chrono::nanoseconds{250ms}.count()};
/// A plug-in's close may wait for a peer that has died.
constexpr auto end_limit = 3s;
constexpr auto start_limit = 30s;

/// aws-ofi-nccl keeps a thread's endpoint on a device only while a comm or a listener holds it. On EFA, making one
/// copies to the GPU on the null stream, and ending one frees GPU memory. Both wait for kernels, which may be waiting
/// for the network. So a listener that nobody calls holds each endpoint for the network's whole life.
class EndpointHolder {
 public:
  explicit EndpointHolder(const Context& context) : context_{context} {
    for (const Device& device : context.plugin().devices) hold(device);
  }

  /// Does nothing if the device's endpoint is held already.
  void hold(const Device& device) try {
    if (!held_.insert(device.index).second) return;
    abi::Handle unused{};
    listeners_.push_back(listen(context_, device, unused));
  } catch (const Error& error) {
    held_.erase(device.index);
    log(LogLevel::info, error.what());  // a link meets it again, and warns
  }
  /// The plug-in has given up the device's endpoint, and will make another. The old one stays held.
  void note_replacement(const Device& device) { held_.erase(device.index); }

 private:
  const Context& context_;
  std::set<int> held_;
  std::vector<Listening> listeners_;
};

}  // namespace

Service::Service(std::unique_ptr<Context> context) : state_{std::make_shared<State>()} {
  state_->context = std::move(context);
  const std::future<void> started = state_->started.get_future();
  thread_ = os::start_thread("weft-plugin", [state = state_, setup = GpuSetup{state_->context->plugin().library}] {
    setup.apply();
    state->serve();
  });
  at_exit_.emplace([this] { end(); });
  started.wait_for(start_limit);
}

Service::~Service() {
  at_exit_.reset();
  end();
}

/// After this, nothing calls the plug-in on this network's behalf.
void Service::end() {
  {
    const std::scoped_lock lock{state_->mutex};
    if (std::exchange(state_->is_ending, true)) return;
  }
  for (const auto& link : state_->all_links()) link->abandon();
  state_->wakeup.ring();
  if (state_->ended.get_future().wait_for(end_limit) == std::future_status::ready) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

MemoryKey Service::register_memory(const Device& device, const Region& region, bool writable) {
  const Range range{device.index, region.identity, region.data, region.bytes, writable};
  {
    const std::scoped_lock lock{keys_mutex_};
    const auto known = keys_.find(range);
    if (MemoryKey key = known != keys_.end() ? known->second.lock() : nullptr) return key;
  }
  const std::shared_ptr<Memory> memory{state_->registry.add(region, writable).release(),
                                       [service = shared_from_this(), range](const Memory* released) {
                                         service->release(range, *std::unique_ptr<const Memory>{released});
                                       }};
  // One link tries now, so that a refusal reaches the caller and does not break a link later.
  for (const auto& link : state_->all_links()) {
    if (&link->device() == &device && link->try_memory(*memory)) break;
  }
  const std::scoped_lock lock{keys_mutex_};
  if (region.identity != 0) keys_[range] = memory;
  return memory;
}

void Service::release(const Range& range, const Memory& memory) {
  // In this order, a link that has looked the key up already shows that it uses the memory.
  state_->registry.remove(memory);
  for (const auto& link : state_->all_links()) link->forget(memory);
  const std::scoped_lock lock{keys_mutex_};
  if (const auto known = keys_.find(range); known != keys_.end() && known->second.expired()) keys_.erase(known);
}

std::shared_ptr<Link> Service::create_link(const Device& device, const Memory& fifo, bool on_gpu) {
  const std::scoped_lock lock{state_->mutex};
  if (state_->is_ending) fail(ErrorCode::system, "the process is exiting.");
  state_->links.push_back(
      std::make_shared<Link>(*state_->context, device, state_->registry, state_->wakeup, fifo, on_gpu));
  state_->wakeup.ring();
  return state_->links.back();
}

std::vector<std::shared_ptr<Link>> Service::State::all_links() {
  const std::scoped_lock lock{mutex};
  return links;
}

void Service::State::serve() {
  std::optional<EndpointHolder> holder{std::in_place, *context};
  started.set_value();
  for (std::unique_lock lock{mutex}; !is_ending || !links.empty(); lock.lock()) {
    const bool ends = is_ending;
    const std::vector<std::shared_ptr<Link>> tended = links;
    lock.unlock();
    const timespec* timeout = ends ? &in_haste : nullptr;
    for (const auto& link : tended) {
      if (!link->has_address()) holder->hold(link->device());
      const Link::Need need = link->tend(ends);
      if (need == Link::Need::haste) timeout = &in_haste;
      if (need == Link::Need::patience && timeout == nullptr) timeout = &with_patience;
      if (need == Link::Need::removal) {
        if (link->was_cut_off()) holder->note_replacement(link->device());
        const std::scoped_lock removing{mutex};
        std::erase(links, link);
      }
    }
    pollfd rung = wakeup.watch();
    ppoll(&rung, 1, timeout, nullptr);
    static_cast<void>(wakeup.has_rung());
  }
  holder.reset();
  context.reset();
  ended.set_value();
}

}  // namespace weft::transport::plugin
