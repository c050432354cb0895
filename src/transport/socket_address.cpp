#include "transport/socket_address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <tuple>

#include "diag/fail.h"
#include "transport/name_filter.h"

namespace weft::transport {
namespace {

SocketAddress copy_of(const sockaddr* raw) {
  SocketAddress address{
      .length = static_cast<socklen_t>(raw->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6))};
  std::memcpy(&address.storage, raw, address.length);
  return address;
}

bool is_for_containers(const Interface& interface) {
  constexpr std::array<std::string_view, 9> prefixes{"docker", "br-",   "cni",     "virbr", "podman",
                                                     "lxcbr",  "lxdbr", "flannel", "kube-"};
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return interface.name.starts_with(prefix); });
}

}  // namespace

SocketAddress SocketAddress::resolve(std::string_view host_and_port) {
  const std::size_t colon = host_and_port.rfind(':');
  std::string host{host_and_port.substr(0, colon)};
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::string port{host_and_port.substr(colon + 1)};
  const bool numeric = !port.empty() && port.size() <= 5 && port.find_first_not_of("0123456789") == std::string::npos;
  if (colon == std::string_view::npos || !numeric || std::stoi(port) == 0 || std::stoi(port) > 65535) {
    fail(ErrorCode::invalid_argument, "'{}' is not host:port or [IPv6]:port.", printable(host_and_port));
  }
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); status != 0) {
    fail(ErrorCode::invalid_argument, "cannot resolve '{}': {}.", printable(host), gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner{found, freeaddrinfo};
  return copy_of(found->ai_addr);
}

SocketAddress SocketAddress::any_local() {
  return {.storage = {.sin6_family = AF_UNIX}, .length = sizeof(sa_family_t)};
}

std::string SocketAddress::str() const {
  std::array<char, NI_MAXHOST> host{};
  if (family() == AF_UNIX || getnameinfo(raw(), length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return "a local socket";
  }
  const int port = ntohs(storage.sin6_port);
  return family() == AF_INET6 ? text("[{}]:{}", host.data(), port) : text("{}:{}", host.data(), port);
}

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_system(errno, "list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner{first, freeifaddrs};
  std::vector<Interface> interfaces;
  for (const ifaddrs* at = first; at != nullptr; at = at->ifa_next) {
    if (at->ifa_addr == nullptr || (at->ifa_flags & IFF_UP) == 0) continue;
    if (at->ifa_addr->sa_family != AF_INET && at->ifa_addr->sa_family != AF_INET6) continue;
    const SocketAddress address = copy_of(at->ifa_addr);
    if (address.family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.storage.sin6_addr)) continue;
    const auto has = [&](const char* entry) {
      return access(text("/sys/class/net/{}/{}", at->ifa_name, entry).c_str(), F_OK) == 0;
    };
    interfaces.push_back(
        {at->ifa_name, address, (at->ifa_flags & IFF_LOOPBACK) != 0, has("bridge"), has("device/infiniband")});
  }
  return interfaces;
}

Interface choose_interface(const std::vector<Interface>& interfaces, std::string_view filter, int family,
                           bool as_rails) {
  const auto rank = [&](const Interface& interface) {
    return std::tuple{is_for_containers(interface), interface.loopback, interface.bridge, interface.rdma == as_rails,
                      interface.address.family() != AF_INET};
  };
  const Interface* best = nullptr;
  std::vector<std::string> names;
  for (const Interface& interface : interfaces) {
    if (std::ranges::count(names, interface.name) == 0) names.push_back(interface.name);
    if ((!filter.empty() && !passes_filter(filter, interface.name)) ||
        (family != AF_UNSPEC && interface.address.family() != family)) {
      continue;
    }
    if (best == nullptr || rank(interface) < rank(*best)) best = &interface;
  }
  if (best == nullptr) {
    fail(ErrorCode::invalid_argument,
         "no network interface{} matches NCCL_SOCKET_IFNAME='{}'. Set it to one of those that are up: {}.",
         family == AF_UNSPEC ? ""
         : family == AF_INET ? " with an IPv4 address"
                             : " with an IPv6 address",
         printable(filter), joined(names));
  }
  return *best;
}

}  // namespace weft::transport
