#pragma once

#include "os/memory_map.h"
#include "transport/channel.h"
#include "transport/net/network.h"

namespace weft::transport {

/// A channel to a rank on another host, with windows in this process's memory. It must outlive the network.
class NetChannel final : public Channel {
 public:
  NetChannel(Network& network, int rank, std::uint32_t slot_bytes);

  std::byte* try_claim(std::size_t bytes) override;
  bool lend(const std::byte* data, std::size_t bytes) override;
  void post(std::size_t bytes, std::uint32_t signature) override;
  Message try_receive(std::size_t bytes) override;
  void release() override;
  void sleep(std::chrono::microseconds longest) override;
  [[nodiscard]] bool peer_is_gone() const override;

  /// Drives the connection, and says whether all that was posted has left, loans included.
  [[nodiscard]] bool try_flush();

 private:
  Network& network_;
  os::MemoryMap memory_;
  Windows windows_;
  Connection* connection_;
  Connection::Loan loan_{};
};

}  // namespace weft::transport
