#pragma once

// A libibverbs.so.1 for ranks in one process, with NICs that differ and misbehave as real ones do. It follows rdma-core
// and the kernel's RDMA core. A thread sees the NICs of the host that its NCCL_HOSTID names.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mock_verbs {

enum class Link : std::uint8_t { roce, infiniband, efa };

/// Ports with one host and device are that card's ports 1, 2 and so on.
struct Port {
  char host = 'a';
  std::string device;
  int pci_bus = 0;  ///< 0 for a device in software
  Link link = Link::roce;
  int network = 0;  ///< packets pass only between the ports of one network
  bool is_up = true;
  bool has_ip_address = true;  ///< without one, a RoCE port has only its link-local GIDs 0 and 1
  bool resolves = true;        ///< if not, no neighbour answers it, and the kernel gives up after a second
  bool has_peer_memory = true;
  bool takes_dmabuf = false;  ///< from the stand-in for ROCm in dmabuf.cpp
  std::uint32_t max_inline_bytes = 828;
  std::uint16_t subnet = 0;  ///< InfiniBand subnets other than 0 have a router, and their ports a FLID in GID 1
  bool needs_grh = false;
  std::vector<std::uint16_t> pkeys{0xffff};
};

/// What a device has been asked to do.
struct Counts {
  int opens = 0;
  int open_contexts = 0;
  int registrations = 0;
  int live_registrations = 0;
  std::uint64_t relaxed_bytes = 0;             ///< written into it, through regions with relaxed ordering
  std::uint64_t reads = 0;                     ///< made by it
  std::uint64_t writes = 0;                    ///< made by it to other NICs, and so not those of a flush
  std::uint64_t requests = 0;                  ///< of any kind, posted to its send queues
  std::uint64_t inline_requests = 0;           ///< sent from it
  std::vector<std::uint64_t> bytes_by_sender;  ///< written by each queue pair that it has had
  /// Written from it to other NICs: by the GPU that they were read from, and the one that they landed in.
  std::map<std::pair<int, int>, std::uint64_t> bytes_between_gpus;
};

/// The GPU that holds an address, if any.
using FindGpu = std::function<std::optional<int>(const void*)>;

/// Replaces all NICs, none of which may be open. Writes into the GPU's memory land only when a read flushes them.
void install(const std::vector<Port>& ports, FindGpu find_gpu);
/// Of the device's first port. Each open context gets an event.
void take_down(char host, const std::string& device);
/// While the device's first port is congested, what it sends waits, and does not fail.
void set_congested(char host, const std::string& device, bool is_congested);
Counts counts_of(char host, const std::string& device);

}  // namespace mock_verbs
