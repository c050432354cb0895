#pragma once

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "transport/net/network.h"

namespace weft::test {

/// Ranks that have only a network each, over loopback, with rails that nobody has vetted. All FIFOs have one queue.
class Networks {
 public:
  static constexpr std::uint32_t slot_bytes = 1 << 20;

  Networks(int size, const transport::NetworkOptions& options) {
    const transport::Secret secret = transport::random_secret();
    const auto address = transport::choose_interface(transport::list_interfaces(), "=lo", AF_INET).address;
    std::vector<transport::ConnectHandle> handles;
    for (int rank = 0; rank < size; ++rank) {
      transport::Health& health = healths_.emplace_back(rank, std::vector<std::string>(size, "a rank"));
      networks_.push_back(std::make_unique<transport::Network>(health, address, secret, options));
      handles.push_back(networks_.back()->handle());
    }
    for (const auto& network : networks_) network->start(handles);
  }

  [[nodiscard]] transport::Network& at(int rank) const { return *networks_[rank]; }
  void destroy(int rank) { networks_[rank].reset(); }

  /// If `on_gpu`, the network takes the FIFO for a GPU's, and flushes what arrives.
  void open(int rank, int peer, bool on_gpu = false) {
    End& end = ends_[{rank, peer}];
    transport::FifoMemory memory{
        {end.out.data(), end.out.size()}, {end.in.data(), end.in.size()}, 1, slots, slot_bytes};
    if (on_gpu) memory.gpu_copy = std::memcpy;
    const std::scoped_lock lock{at(rank).mutex()};
    end.connection = &at(rank).open(peer, memory);
  }

  /// Sends bytes that are all `filling`. A rank can do so twice for each peer.
  void send(int rank, int peer, std::uint32_t bytes, std::byte filling = std::byte{1}) {
    End& end = ends_.at({rank, peer});
    const std::scoped_lock lock{at(rank).mutex()};
    std::fill_n(&end.out.at(std::size_t{end.connection->posted(0)} * slot_bytes), bytes, filling);
    end.connection->post(0, bytes, 0);
    at(rank).write(*end.connection);
  }

  /// Waits for a message, and says whether it is what `send` was given. False if the peer has gone without it.
  bool receives(int rank, int peer, std::uint32_t sequence, std::uint32_t bytes, std::byte filling = std::byte{1}) {
    End& end = ends_.at({rank, peer});
    const transport::Deadline deadline = transport::Clock::now() + std::chrono::seconds{20};
    const std::scoped_lock lock{at(rank).mutex()};
    while (!end.connection->arrived(0, sequence)) {
      if (end.connection->peer_is_gone() || transport::Clock::now() > deadline) return false;
      at(rank).sleep(std::chrono::milliseconds{1});
    }
    const std::byte* slot = &end.in.at(std::size_t{sequence} * slot_bytes);
    return std::cmp_equal(std::count(slot, slot + bytes, filling), bytes);
  }

 private:
  static constexpr std::uint32_t slots = 2;

  struct End {
    std::vector<std::byte> out = std::vector<std::byte>(std::size_t{slots} * slot_bytes);
    std::vector<std::byte> in = out;
    transport::Connection* connection = nullptr;
  };

  std::map<std::pair<int, int>, End> ends_;
  std::deque<transport::Health> healths_;
  std::vector<std::unique_ptr<transport::Network>> networks_;
};

}  // namespace weft::test
