#include "transport/plugin/rail.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "transport/plugin/service.h"

namespace weft::transport::plugin {
namespace {

constexpr std::chrono::seconds trial_limit{10};

const Memory& memory_of(const MemoryKey& key) { return *static_cast<const Memory*>(key.get()); }

/// The topology names a NIC as its driver does, which a plug-in need not.
std::string driver_name_of(const Device& device) {
  for (const char* driver : {"/cxi", "/infiniband"}) {
    std::error_code missing;
    const std::filesystem::directory_iterator names{device.pci_path + driver, missing};
    if (!device.pci_path.empty() && names != end(names)) return printable(names->path().filename().string());
  }
  return device.name;
}

class PluginEndpoint final : public Endpoint {
 public:
  PluginEndpoint(std::shared_ptr<Service> service, const Device& device, MemoryKey fifo, bool on_gpu)
      : service_{std::move(service)},
        fifo_{std::move(fifo)},
        link_{service_->create_link(device, memory_of(fifo_), on_gpu)} {}
  ~PluginEndpoint() override { link_->abandon(); }

  [[nodiscard]] Link& link() const { return *link_; }

  [[nodiscard]] bool has_address() const override { return link_->has_address(); }
  [[nodiscard]] std::string address() const override { return link_->address(); }
  void connect(std::string_view peer_address) override { link_->connect(peer_address); }
  void send(const Frame& frame, const Payload& payload) override { link_->send(frame, payload); }
  bool write() override { return link_->write(); }
  bool poll(std::vector<Frame>& arrived) override { return link_->poll(arrived); }
  void start_flush() override { link_->start_flush(); }
  [[nodiscard]] bool flush() override { return link_->flush(); }
  void fence() override { link_->fence(); }
  [[nodiscard]] bool is_idle() const override { return link_->is_idle(); }

  [[nodiscard]] const std::optional<std::string>& failure() const override {
    if (!failure_ && link_->has_failed()) failure_ = link_->failure();
    return failure_;
  }

 private:
  std::shared_ptr<Service> service_;
  MemoryKey fifo_;
  std::shared_ptr<Link> link_;
  mutable std::optional<std::string> failure_;  ///< a copy, since other threads may set the link's
};

class PluginRail final : public Rail {
 public:
  PluginRail(std::shared_ptr<Service> service, const Device& device, std::string position)
      : service_{std::move(service)},
        device_{device},
        device_name_{driver_name_of(device)},
        position_{std::move(position)} {}

  [[nodiscard]] std::string name() const override { return device_.name; }
  [[nodiscard]] const std::string& device_name() const override { return device_name_; }
  [[nodiscard]] std::string position() const override { return position_; }
  /// A plug-in lists only the ports that work, and reports a failure only through a request.
  [[nodiscard]] bool is_up() const override { return true; }
  [[nodiscard]] bool keeps_failed_endpoints() const override { return true; }
  bool has_just_failed() override { return false; }
  [[nodiscard]] std::uint32_t remote_key(const MemoryKey& key) const override { return memory_of(key).key; }

  [[nodiscard]] cpu_set_t near_cpus() const override {
    cpu_set_t cpus{};
    std::ifstream list{device_.pci_path + "/local_cpulist"};
    for (int first = 0; list >> first; list.ignore()) {
      int last = first;
      if (list.peek() == '-') list.ignore() >> last;
      for (int cpu = first; cpu <= last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
    }
    if (CPU_COUNT(&cpus) == 0) std::memset(&cpus, 0xff, sizeof cpus);
    return cpus;
  }

  [[nodiscard]] MemoryKey register_memory(const Region& region, bool writable) const override {
    MemoryKey key = service_->register_memory(device_, region, writable);
    if (memory_of(key).on_gpu) try_gpu_memory(key);
    return key;
  }

  [[nodiscard]] std::unique_ptr<Endpoint> create_endpoint(const Region& /*fifo*/, const MemoryKey& key,
                                                          std::uint32_t /*frames*/, bool on_gpu) const override {
    return std::make_unique<PluginEndpoint>(service_, device_, key, on_gpu);
  }

 private:
  /// A plug-in may claim GPU memory where the driver for it is missing. Only a comm can register memory, so the NIC
  /// connects to itself, once in each process.
  void try_gpu_memory(const MemoryKey& key) const {
    const int ways = abi::gpu_memory | (memory_of(key).region.dmabuf >= 0 ? abi::dmabuf_memory : 0);
    if ((device_.memory_kinds & ways) == 0) {
      fail(ErrorCode::system, "the plug-in takes no GPU memory on {}.", device_.name);
    }
    if (device_.takes_gpu_memory->load()) return;
    PluginEndpoint loop{service_, device_, key, true};
    loop.connect(loop.address());
    loop.link().await_connection(Clock::now() + trial_limit);
    device_.takes_gpu_memory->store(true);
  }

  std::shared_ptr<Service> service_;
  const Device& device_;
  std::string device_name_;
  std::string position_;
};

std::vector<std::unique_ptr<Rail>> open_rails(const NetworkOptions& options) {
  std::vector<std::unique_ptr<Rail>> rails;
  std::unique_ptr<Context> context = Context::open(options.plugin);
  if (!context) return rails;
  const std::vector<Device>& devices = context->plugin().devices;
  const auto service = std::make_shared<Service>(std::move(context));
  for (const Device& device : devices) {
    const bool is_alone = std::ranges::count(devices, device.pci_path, &Device::pci_path) == 1;
    const std::string position = is_alone ? std::filesystem::path{device.pci_path}.filename().string() : "";
    rails.push_back(std::make_unique<PluginRail>(service, device, position));
  }
  return rails;
}

}  // namespace
}  // namespace weft::transport::plugin

namespace weft::transport {

Transport plugin_transport() {
  return {plugin::open_rails,
          []() -> std::string_view { return plugin::has_started_any() ? "" : "no network plug-in has started"; }};
}

}  // namespace weft::transport
