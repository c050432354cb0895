#pragma once

#include "os/memory_map.h"
#include "transport/channel.h"
#include "transport/net/network.h"

namespace weft::transport {

/// One queue of a connection, as a channel.
class NetChannel final : public Channel {
 public:
  NetChannel(Network& network, Connection& connection, const Windows& windows, Queue queue)
      : network_{network}, windows_{windows}, connection_{&connection}, queue_{static_cast<std::uint32_t>(queue)} {}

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
  const Windows& windows_;
  Connection* connection_;
  std::uint32_t queue_;
  Connection::Loan loan_{};
};

/// The channels to a rank on another host, with windows in this process's memory. It must outlive the network.
class RemotePeer {
 public:
  RemotePeer(Network& network, int rank, std::uint32_t slot_bytes);

  [[nodiscard]] NetChannel& channel(Queue queue) { return channels_[static_cast<int>(queue)]; }

 private:
  os::MemoryMap memory_;
  Windows windows_;
  Connection& connection_;
  std::array<NetChannel, queue_count> channels_;
};

}  // namespace weft::transport
