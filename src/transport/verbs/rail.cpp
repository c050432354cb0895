#include "transport/verbs/rail.h"

#include <netinet/in.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "diag/fail.h"
#include "diag/log.h"
#include "transport/verbs/endpoint.h"
#include "transport/verbs/flusher.h"

namespace weft::transport {
namespace {

constexpr unsigned writable_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
/// Where the subnet manager puts the GID that has a FLID.
constexpr int routable_gid_index = 1;
/// Ethernet switches and bonds choose a path by a hash of the queue pair's UDP port. Two flows would share one of two
/// paths half of the time, and four do an eighth of the time. InfiniBand routes by the destination alone.
constexpr std::uint32_t roce_queue_pairs = 4;

std::string attribute_of(const VerbsDevice& device, const std::string& path) {
  std::string line;
  std::getline(std::ifstream{text("{}/{}", device.folder(), path)}, line);
  return line;
}

/// Empty for a device in software.
std::string pci_address_of(const std::string& folder) {
  std::error_code ignored;
  return std::filesystem::read_symlink(folder + "/device", ignored).filename();
}

bool may_be_selected(std::string_view filter, const ibv_device& device) {
  for (int port = 1; port <= UINT8_MAX; ++port) {
    if (is_selected(filter, device.name, port)) return true;
  }
  return false;
}

std::vector<std::unique_ptr<Rail>> open_selected(const Verbs& verbs, const std::vector<ibv_device*>& devices,
                                                 std::string_view filter, const NetworkOptions& options) {
  std::vector<std::unique_ptr<Rail>> rails;
  for (ibv_device* listed : devices) {
    if (!may_be_selected(filter, *listed)) continue;
    try {
      const auto device = VerbsDevice::share(verbs, listed);
      for (int port = 1; port <= device->limits().phys_port_cnt; ++port) {
        if (is_selected(filter, device->name(), port))
          rails.push_back(std::make_unique<VerbsRail>(device, port, options));
      }
    } catch (const Error& error) {
      log(LogLevel::info, error.what());  // a container lists devices that it was not given
    }
  }
  return rails;
}

std::vector<std::unique_ptr<Rail>> open_rails(const NetworkOptions& options) {
  const Verbs* verbs = Verbs::load();
  if (verbs == nullptr) return {};
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(verbs->free_device_list)> list{verbs->get_device_list(&count),
                                                                             verbs->free_device_list};
  std::vector<ibv_device*> devices{list.get(), list.get() + (list ? count : 0)};
  std::ranges::sort(devices, {}, [](const ibv_device* device) {
    return std::tuple{pci_address_of(device->ibdev_path), std::strlen(device->name), std::string_view{device->name}};
  });
  const std::string& filter = options.verbs.devices;
  auto rails = open_selected(*verbs, devices, filter, options);
  if (!rails.empty() || filter.empty() || filter.starts_with('^')) return rails;

  std::vector<std::string> names;
  for (const auto& rail : open_selected(*verbs, devices, "", options)) names.push_back(rail->name());
  if (names.empty()) return rails;
  const std::string advice =
      text("NCCL_IB_HCA='{}' matches no RDMA port. Choose from {}, or unset it.", printable(filter), joined(names));
  if (options.rdma == NetworkOptions::Rdma::required) fail(ErrorCode::invalid_argument, "{}", advice);
  warn_once("devices", advice + " TCP is used instead.");
  return rails;
}

}  // namespace

Transport verbs_transport() {
  return {open_rails,
          []() -> std::string_view { return Verbs::load() == nullptr ? "libibverbs is not installed" : ""; }};
}

VerbsRail::VerbsRail(std::shared_ptr<VerbsDevice> device, int port, const NetworkOptions& options)
    : device_{std::move(device)},
      port_{port},
      options_{options.verbs},
      gpu_page_{options.gpu_page},
      failures_seen_{device_->failures_of(port)} {}

VerbsRail::~VerbsRail() = default;

std::string VerbsRail::name() const { return text("{}:{}", device_name(), port_); }

std::string VerbsRail::position() const {
  const std::string address = pci_address_of(device_->folder());
  return address.empty() ? address : text("{}:{}", address, port_);
}

cpu_set_t VerbsRail::near_cpus() const {
  const std::string mask = attribute_of(*device_, "device/local_cpus");
  cpu_set_t cpus;
  std::memset(&cpus, mask.empty() ? 0xff : 0, sizeof cpus);
  int cpu = 0;
  for (auto digit = mask.rbegin(); digit != mask.rend() && cpu < CPU_SETSIZE; ++digit) {
    const std::size_t bits = std::string_view{"0123456789abcdef"}.find(*digit);
    for (int bit = 0; bits != std::string_view::npos && bit < 4; ++bit, ++cpu) {
      if ((bits >> bit & 1) != 0) CPU_SET(cpu, &cpus);
    }
  }
  return cpus;
}

ibv_port_attr VerbsRail::port_state() const {
  ibv_port_attr state{};
  verbs().query_port_of(device_->context(), static_cast<std::uint8_t>(port_), &state);
  return state;
}

bool VerbsRail::has_just_failed() {
  const std::uint64_t failures = device_->failures_of(port_);
  if (std::exchange(failures_seen_, failures) == failures) return false;
  flusher_.reset();  // the port may come back with another GID
  return true;
}

ibv_gid VerbsRail::gid_at(int index) const {
  ibv_gid value{};
  verbs().query_gid(device_->context(), static_cast<std::uint8_t>(port_), index, &value);
  return value;
}

int VerbsRail::roce_gid_index(int table_length) const {
  const int wanted = options_.gid_index;
  std::vector<GidEntry> entries;
  for (int index = 0; index < table_length; ++index) {
    if (wanted >= 0 && index != wanted) continue;
    const auto address = std::bit_cast<in6_addr>(gid_at(index));
    if (IN6_IS_ADDR_UNSPECIFIED(&address)) continue;
    const bool v2 = attribute_of(*device_, text("ports/{}/gid_attrs/types/{}", port_, index)) == "RoCE v2";
    entries.push_back({index, v2, IN6_IS_ADDR_V4MAPPED(&address), IN6_IS_ADDR_LINKLOCAL(&address)});
  }
  const int index = best_gid(entries);
  if (index < 0 && wanted >= 0) {
    fail(ErrorCode::invalid_argument, "{} has no GID at index {}. Correct NCCL_IB_GID_INDEX, or unset it.", name(),
         wanted);
  }
  if (index < 0) fail(ErrorCode::system, "{} has no GID. Give its network interface an address.", name());
  return index;
}

// NCCL_IB_GID_INDEX is for RoCE alone, so that settings made for a RoCE cluster do not break an InfiniBand one.
PortAddress VerbsRail::address() const {
  const ibv_port_attr state = port_state();
  const bool is_ethernet = state.link_layer == IBV_LINK_LAYER_ETHERNET;
  const bool has_flid =
      !is_ethernet && routable_gid_index < state.gid_tbl_len && flid_of(gid_at(routable_gid_index)) != 0;
  const int index = is_ethernet ? roce_gid_index(state.gid_tbl_len) : has_flid ? routable_gid_index : 0;
  return {.gid = gid_at(index),
          .lid = state.lid,
          .mtu = static_cast<std::uint16_t>(state.active_mtu),
          .gid_index = static_cast<std::uint8_t>(index),
          .is_ethernet = static_cast<std::uint8_t>(is_ethernet),
          .needs_grh = static_cast<std::uint16_t>(state.flags & IBV_QPF_GRH_REQUIRED)};
}

// Likewise, NCCL_IB_PKEY is for InfiniBand alone.
std::uint16_t VerbsRail::pkey_index() const {
  if (options_.pkey_index == 0) return 0;
  const ibv_port_attr state = port_state();
  if (state.link_layer != IBV_LINK_LAYER_INFINIBAND) return 0;
  if (options_.pkey_index >= state.pkey_tbl_len) {
    fail(ErrorCode::invalid_argument, "{} has no P_Key at index {}. NCCL_IB_PKEY is an index into {}/ports/{}/pkeys.",
         name(), options_.pkey_index, device_->folder(), port_);
  }
  return static_cast<std::uint16_t>(options_.pkey_index);
}

std::uint32_t VerbsRail::queue_pairs() const {
  if (options_.queue_pairs > 0) return static_cast<std::uint32_t>(options_.queue_pairs);
  return port_state().link_layer == IBV_LINK_LAYER_ETHERNET ? roce_queue_pairs : 1;
}

void VerbsRail::fail_to(std::string_view action, int error_number) const {
  rlimit locked{};
  if ((error_number == ENOMEM || error_number == EPERM) && getrlimit(RLIMIT_MEMLOCK, &locked) == 0 &&
      locked.rlim_cur != RLIM_INFINITY) {
    fail(ErrorCode::system,
         "cannot {} with {}: locked memory is limited to {} KiB. Raise it (ulimit -l unlimited, or --ulimit memlock=-1 "
         "for a container).",
         action, name(), locked.rlim_cur >> 10);
  }
  fail_system(error_number, text("{} with {}", action, name()));
}

MemoryKey VerbsRail::register_with(const Region& region, unsigned access) const {
  MemoryKey key = device_->register_memory(region, access);
  if (const int error = errno; !key) fail_to(text("register {} KiB", (region.bytes + 1023) >> 10), error);
  return key;
}

MemoryKey VerbsRail::register_memory(const Region& region, bool writable) const {
  const bool is_relaxed = options_.relaxed_ordering && verbs().register_with_options != nullptr;
  return register_with(region,
                       (writable ? writable_access : 0) | (is_relaxed ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0));
}

MemoryKey VerbsRail::register_strictly(const Region& region) const { return register_with(region, writable_access); }

Flusher& VerbsRail::flusher() const {
  if (!gpu_page_) fail(ErrorCode::internal, "{} has no GPU memory to flush through.", name());
  if (!flusher_) flusher_ = std::make_unique<Flusher>(*this, *gpu_page_);
  return *flusher_;
}

bool VerbsRail::flush() const {
  try {
    if (flusher().flush()) {
      ++flushes_;
      return true;
    }
  } catch (const Error& error) {
    log(LogLevel::info, error.what());
  }
  flusher_.reset();
  return false;
}

std::unique_ptr<Endpoint> VerbsRail::create_endpoint(const Region& fifo, const MemoryKey& key, std::uint32_t frames,
                                                     bool on_gpu) const {
  if (on_gpu) flusher();
  return std::make_unique<VerbsEndpoint>(*this, fifo, key, frames, on_gpu);
}

}  // namespace weft::transport
