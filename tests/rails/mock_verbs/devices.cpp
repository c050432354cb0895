// Devices, ports, events and memory regions.

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "state.h"

#undef ibv_query_port
#undef ibv_reg_mr

namespace mock_verbs {
namespace {

namespace fs = std::filesystem;

constexpr int gid_table_length = 8;

/// RoCE has each address twice, for versions 1 and 2 of the protocol.
std::vector<ibv_gid> gids_of(const Port& port, std::uint8_t id) {
  const ibv_gid link_local{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, id}};
  const ibv_gid ipv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, id}};
  if (port.link == Link::roce && port.has_ip_address) return {link_local, link_local, ipv4, ipv4};
  if (port.link == Link::roce) return {link_local, link_local};
  if (port.subnet == 0) return {link_local};
  ibv_gid site_local = link_local;
  site_local.raw[1] = 0xc0;
  site_local.raw[7] = static_cast<std::uint8_t>(port.subnet);
  ibv_gid routable = site_local;
  routable.raw[4] = 0x40;
  routable.raw[5] = id;
  return {site_local, routable};
}

Device* find_device(char host, const std::string& name) {
  for (Device& device : state().devices) {
    if (device.ports[0].host == host && device.name == name) return &device;
  }
  return nullptr;
}

void add_port(const Port& port, std::uint8_t id) {
  const fs::path folder = fs::path{state().folder} / std::string{port.host} / port.device;
  Device* device = find_device(port.host, port.device);
  if (device == nullptr) {
    device = &state().devices.emplace_back();
    port.device.copy(device->name, sizeof device->name - 1);
    folder.string().copy(device->ibdev_path, sizeof device->ibdev_path - 1);
    fs::create_directories(folder);
    if (port.pci_bus != 0) fs::create_symlink("../0000:" + std::to_string(port.pci_bus) + ":00.0", folder / "device");
  }
  device->ports.push_back({port, id, gids_of(port, id)});
  const fs::path types = folder / "ports" / std::to_string(device->ports.size()) / "gid_attrs/types";
  fs::create_directories(types);
  for (std::size_t index = 0; index < device->ports.back().gids.size(); ++index) {
    std::ofstream{types / std::to_string(index)}
        << (port.link == Link::roce && index % 2 == 1 ? "RoCE v2\n" : "IB/RoCE v1\n");
  }
}

bool can_be_pinned(void* address) {
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{address, 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == 1 || errno != EFAULT;
}

/// `way` says whether a port can reach a GPU's memory in the way that is being tried.
ibv_mr* add_region(ibv_pd* domain, void* address, std::size_t bytes, unsigned access, bool Port::* way) {
  const std::optional<int> gpu = state().find_gpu(address);
  const std::scoped_lock lock{state().mutex};
  Device& device = device_of(domain->context);
  if ((gpu && !(device.ports[0].*way)) || !can_be_pinned(address)) {
    errno = EFAULT;
    return nullptr;
  }
  ++device.counts.registrations;
  ++device.counts.live_registrations;
  const std::uint32_t key = ++state().last_number;
  return &(device.regions[key] = {{domain->context, domain, address, bytes, key, key, key}, access, gpu});
}

}  // namespace

State& state() {
  static State all;
  return all;
}

void install(const std::vector<Port>& ports, FindGpu find_gpu) {
  const std::scoped_lock lock{state().mutex};
  if (!state().contexts.empty()) throw std::logic_error{"an RDMA device is still open"};
  if (!state().folder.empty()) fs::remove_all(state().folder);
  state().folder.clear();
  state().devices.clear();
  state().find_gpu = std::move(find_gpu);
  if (ports.empty()) return;
  std::string folder = fs::temp_directory_path() / "weft-verbs-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error{"cannot make " + folder};
  state().folder = folder;
  std::uint8_t id = 0;
  for (const Port& port : ports) add_port(port, ++id);
}

void take_down(char host, const std::string& device) {
  const std::scoped_lock lock{state().mutex};
  Device* found = find_device(host, device);
  found->ports[0].is_up = false;
  for (Context* context : state().contexts) {
    if (context->device == found) context->events.push_back({{.port_num = 1}, IBV_EVENT_PORT_ERR});
  }
}

void set_congested(char host, const std::string& device, bool is_congested) {
  const std::scoped_lock lock{state().mutex};
  find_device(host, device)->ports[0].is_congested = is_congested;
}

Counts counts_of(char host, const std::string& device) {
  const std::scoped_lock lock{state().mutex};
  return find_device(host, device)->counts;
}

}  // namespace mock_verbs

using namespace mock_verbs;

int ibv_fork_init() { return 0; }

ibv_device** ibv_get_device_list(int* count) {
  const std::scoped_lock lock{state().mutex};
  const char* host = std::getenv("NCCL_HOSTID");
  auto** list = new ibv_device* [state().devices.size() + 1] {};
  *count = 0;
  for (Device& device : state().devices) {
    if (device.ports[0].host == (host != nullptr ? *host : 'a')) list[(*count)++] = &device;
  }
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

ibv_context* ibv_open_device(ibv_device* device) {
  const std::scoped_lock lock{state().mutex};
  auto* context = new Context{};
  context->device = device;
  context->ops = data_path();
  context->async_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
  state().contexts.insert(context);
  ++device_of(context).counts.opens;
  ++device_of(context).counts.open_contexts;
  return context;
}

int ibv_close_device(ibv_context* context) {
  const std::scoped_lock lock{state().mutex};
  --device_of(context).counts.open_contexts;
  close(context->async_fd);
  state().contexts.erase(static_cast<Context*>(context));
  delete static_cast<Context*>(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  const std::scoped_lock lock{state().mutex};
  *attributes = {.max_qp_wr = 32768, .max_cqe = (1 << 22) - 1};
  attributes->phys_port_cnt = static_cast<std::uint8_t>(device_of(context).ports.size());
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t number, _compat_ibv_port_attr* result) {
  const std::scoped_lock lock{state().mutex};
  const PortState& port = device_of(context).ports.at(number - 1);
  auto& attributes = *reinterpret_cast<ibv_port_attr*>(result);
  attributes.state = port.is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  attributes.active_mtu = IBV_MTU_4096;
  attributes.max_msg_sz = 1 << 30;
  attributes.gid_tbl_len = port.link == Link::efa ? 1 : gid_table_length;
  attributes.pkey_tbl_len = static_cast<std::uint16_t>(port.pkeys.size());
  attributes.lid = port.link == Link::infiniband ? port.lid : 0;
  attributes.link_layer = port.link == Link::roce         ? IBV_LINK_LAYER_ETHERNET
                          : port.link == Link::infiniband ? IBV_LINK_LAYER_INFINIBAND
                                                          : IBV_LINK_LAYER_UNSPECIFIED;
  attributes.flags = port.needs_grh || port.link == Link::roce ? IBV_QPF_GRH_REQUIRED : 0;
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t number, int index, ibv_gid* gid) {
  const std::scoped_lock lock{state().mutex};
  const std::vector<ibv_gid>& gids = device_of(context).ports.at(number - 1).gids;
  *gid = index < std::ssize(gids) ? gids[index] : ibv_gid{};
  return index < gid_table_length ? 0 : -1;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::scoped_lock lock{state().mutex};
  std::deque<ibv_async_event>& events = static_cast<Context*>(context)->events;
  if (events.empty()) {
    errno = EAGAIN;
    return -1;
  }
  *event = events.front();
  events.pop_front();
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }

int ibv_dealloc_pd(ibv_pd* domain) {
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, std::size_t bytes, std::uint64_t /*iova*/, unsigned access) {
  return add_region(domain, address, bytes, access, &Port::has_peer_memory);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t bytes, std::uint64_t iova, int dmabuf,
                          int access) {
  std::array<std::byte*, 2> range{};
  if (pread(dmabuf, range.data(), sizeof range, 0) != sizeof range || range[0] + offset + bytes > range[1] ||
      reinterpret_cast<std::uintptr_t>(range[0] + offset) != iova) {
    errno = EINVAL;
    return nullptr;
  }
  return add_region(domain, range[0] + offset, bytes, access, &Port::takes_dmabuf);
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* address, std::size_t bytes, int access) {
  return ibv_reg_mr_iova2(domain, address, bytes, reinterpret_cast<std::uintptr_t>(address), access);
}

int ibv_dereg_mr(ibv_mr* region) {
  const std::scoped_lock lock{state().mutex};
  Device& device = device_of(region->context);
  --device.counts.live_registrations;
  std::erase_if(device.posted_writes, [&](const PostedWrite& write) { return write.region == region; });
  device.regions.erase(std::uint32_t{region->lkey});
  return 0;
}
