#pragma once

#include "transport/verbs/device.h"

namespace weft::transport {

class Flusher;

/// Its rails are the RDMA ports that NCCL_IB_HCA selects, in the order of their PCI addresses. Opening them throws if
/// that asks for devices and matches none of those that there are.
Transport verbs_transport();

/// How other ports reach a port. Plain bytes.
struct PortAddress {
  ibv_gid gid;
  std::uint16_t lid;
  std::uint16_t mtu;  ///< an `ibv_mtu`
  std::uint8_t gid_index;
  std::uint8_t is_ethernet;
  std::uint16_t needs_grh;
};

/// The LID by which InfiniBand routers reach the port that has this GID, or 0.
inline std::uint16_t flid_of(const ibv_gid& gid) { return static_cast<std::uint16_t>(gid.raw[4] << 8 | gid.raw[5]); }

/// One port of an RDMA NIC, as one network uses it. Its memory keys are `ibv_mr`s.
class VerbsRail final : public Rail {
 public:
  VerbsRail(std::shared_ptr<VerbsDevice> device, int port, const NetworkOptions& options);
  ~VerbsRail() override;

  [[nodiscard]] std::string name() const override;
  [[nodiscard]] const std::string& device_name() const override { return device_->name(); }
  [[nodiscard]] cpu_set_t near_cpus() const override;
  [[nodiscard]] std::string position() const override;
  [[nodiscard]] bool is_up() const override { return port_state().state == IBV_PORT_ACTIVE; }
  bool has_just_failed() override;
  [[nodiscard]] MemoryKey register_memory(const Region& region, bool writable) const override;
  [[nodiscard]] std::uint32_t remote_key(const MemoryKey& key) const override {
    return static_cast<const ibv_mr*>(key.get())->rkey;
  }
  [[nodiscard]] std::unique_ptr<Endpoint> create_endpoint(const Region& fifo, const MemoryKey& key,
                                                          std::uint32_t frames, bool on_gpu) const override;

  /// As writable, and without PCIe's relaxed ordering.
  [[nodiscard]] MemoryKey register_strictly(const Region& region) const;
  /// For all endpoints with a FIFO on the GPU. Returns whether it worked.
  [[nodiscard]] bool flush() const;
  /// How many have worked.
  [[nodiscard]] std::uint64_t flushes() const { return flushes_; }

  [[nodiscard]] ibv_port_attr port_state() const;
  /// It is looked up anew, since addresses come and go with the link.
  [[nodiscard]] PortAddress address() const;
  [[nodiscard]] std::uint16_t pkey_index() const;
  /// For each connection.
  [[nodiscard]] std::uint32_t queue_pairs() const;

  [[nodiscard]] const Verbs& verbs() const { return device_->verbs(); }
  [[nodiscard]] const VerbsDevice& device() const { return *device_; }
  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] const VerbsOptions& options() const { return options_; }

  /// Throws for a verb that failed with `error_number`.
  [[noreturn]] void fail_to(std::string_view action, int error_number) const;

 private:
  [[nodiscard]] MemoryKey register_with(const Region& region, unsigned access) const;
  [[nodiscard]] ibv_gid gid_at(int index) const;
  [[nodiscard]] int roce_gid_index(int table_length) const;
  Flusher& flusher() const;

  std::shared_ptr<VerbsDevice> device_;
  int port_;
  VerbsOptions options_;
  std::shared_ptr<const Region> gpu_page_;
  std::uint64_t failures_seen_;
  mutable std::uint64_t flushes_ = 0;
  mutable std::unique_ptr<Flusher> flusher_;  ///< made when it is first needed, and again after it has failed
};

}  // namespace weft::transport
