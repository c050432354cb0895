// A plug-in's rails and endpoints, with both ends in one process.

#include "transport/plugin/rail.h"

#include <deque>
#include <thread>

#include "plugin/stand_ins.h"
#include "support/errors.h"
#include "support/networks.h"
#include "support/processes.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using namespace transport;

std::unique_ptr<Rail> open_rail(const std::string& stand_in = "") {
  return std::move(plugin_transport().open_rails({.plugin = {stand_in_path(stand_in)}}).at(0));
}

std::vector<std::byte> pattern(std::size_t bytes) {
  std::vector<std::byte> data(bytes);
  for (std::size_t index = 0; index < bytes; ++index) data[index] = static_cast<std::byte>(1 + index % 251);
  return data;
}

/// Host memory, registered with a rail.
struct Registered {
  Registered(const Rail& rail, std::vector<std::byte> content, bool writable)
      : data{std::move(content)}, key{rail.register_memory(region(), writable)}, remote_key{rail.remote_key(key)} {}
  Registered(const Rail& rail, std::size_t bytes) : Registered{rail, std::vector<std::byte>(bytes), true} {}

  Region region() { return {data.data(), data.size()}; }
  RemoteAddress at(std::size_t offset) { return {reinterpret_cast<std::uintptr_t>(data.data()) + offset, remote_key}; }

  std::vector<std::byte> data;
  MemoryKey key;
  std::uint32_t remote_key;
};

/// A connection from one rail to a FIFO on another.
struct Wire {
  Wire(const Rail& from, const Rail& to, const Region& fifo, bool on_gpu = false)
      : unused{from, 64},
        key{to.register_memory(fifo, true)},
        sender{from.create_endpoint(unused.region(), unused.key, 1, false)},
        receiver{to.create_endpoint(fifo, key, 1, on_gpu)} {
    sender->connect(receiver->address());
    receiver->connect(sender->address());
  }

  void send(const Registered& source, std::uint32_t offset, std::uint32_t bytes, Endpoint::Payload to) const {
    to.data = source.data.data() + offset;
    to.key = source.key.get();
    to.confirm = true;
    sender->send({.kind = Frame::Kind::data, .offset = offset, .bytes = bytes}, to);
  }

  /// Until all is confirmed, or an end fails.
  void settle() {
    for (std::vector<Frame> none; !sender->is_idle() && !sender->failure() && !receiver->failure();) {
      const bool has_sent = sender->poll(none);
      if (!receiver->poll(arrived) && !has_sent) std::this_thread::sleep_for(100us);
    }
  }

  Registered unused;
  MemoryKey key;
  std::unique_ptr<Endpoint> sender;
  std::unique_ptr<Endpoint> receiver;
  std::vector<Frame> arrived;
};

/// Each rail is of a network of its own.
void with_two_rails(const std::function<void(const Rail&, const Rail&)>& work) {
  in_a_child([&] {
    work(*open_rail(), *open_rail());
    expect_tidy(census_of());
  });
}

TEST(PluginRail, KeepsToTheLimitsOnRequestsAndSizes) {
  const Variable limit{"STAND_IN_MAX_BYTES", "5000"};
  for (const char* grants : {"0", "1"}) {
    const Variable protocol{"STAND_IN_GRANTS", grants};
    with_two_rails([](const Rail& from, const Rail& to) {
      constexpr std::uint32_t frames = 300;
      const Registered source{from, pattern(std::size_t{40} * frames * (frames + 1) / 2), false};
      Registered fifo{to, source.data.size()};
      Wire wire{from, to, fifo.region()};
      for (std::uint32_t frame = 1, offset = 0; frame <= frames; offset += 40 * frame++) {
        wire.send(source, offset, 40 * frame, {.fifo_offset = offset});
      }
      wire.settle();
      EXPECT_EQ(wire.arrived.size(), frames);
      EXPECT_TRUE(are_equal(fifo.data, source.data));
    });
  }
}

TEST(PluginRail, LandsPayloadsOutsideTheFifo) {
  with_two_rails([](const Rail& from, const Rail& to) {
    const Registered source{from, pattern(100'008), false};
    Registered fifo{to, 64};
    Wire wire{from, to, fifo.region()};
    for (int round = 0; round < 2; ++round) {  // the first target is deregistered while the wire lives
      Registered target{to, source.data.size()};
      wire.send(source, 0, 8, {.outside_fifo = target.at(0)});
      wire.send(source, 8, 100'000, {.outside_fifo = target.at(8)});
      wire.settle();
      EXPECT_TRUE(are_equal(target.data, source.data));
    }
    EXPECT_EQ(wire.arrived.size(), 4);
    EXPECT_EQ(fifo.data, std::vector<std::byte>(64));
  });
}

TEST(PluginRail, RefusesAPayloadForMemoryThatIsNotOpenToThePeer) {
  for (const bool writable : {false, true}) {
    const auto work = [&](const Rail& from, const Rail& to) {
      const Registered source{from, pattern(64), false};
      Registered fifo{to, 64};
      Registered target{to, std::vector<std::byte>(64), writable};
      Wire wire{from, to, fifo.region()};
      wire.send(source, 0, 64, {.outside_fifo = target.at(writable ? 1 : 0)});
      wire.settle();
      EXPECT_THAT(wire.receiver->failure().value_or(""), HasSubstr(writable ? "outside" : "not registered for that"));
      EXPECT_EQ(target.data, std::vector<std::byte>(64));
    };
    with_two_rails(work);
  }
}

TEST(PluginRail, SharesOneArenaOnTheGpuAmongLinksThatComeAndGo) {
  with_two_rails([](const Rail& from, const Rail& to) {
    constexpr std::uint32_t share = 10'000;
    const Registered source{from, pattern(std::size_t{4} * share), false};
    const hip::Memory arena = hip::allocate(hipsim(), source.data.size(), hip::malloc_default);
    std::deque<Wire> wires;
    const Region region{.data = arena.get(), .bytes = source.data.size(), .identity = 1};
    for (int peer = 0; peer < 4; ++peer) wires.emplace_back(from, to, region, true);
    EXPECT_EQ(wires.front().key, wires.back().key);
    EXPECT_NE(to.register_memory({region.data, region.bytes}, true), wires.front().key);
    for (std::uint32_t offset = 0; !wires.empty(); offset += share, wires.pop_front()) {
      wires.front().send(source, offset, share, {.fifo_offset = offset});
      wires.front().settle();
      EXPECT_TRUE(wires.front().receiver->flush());
    }
    std::vector<std::byte> found(source.data.size());
    hip::copy(hipsim(), found.data(), arena.get(), found.size(), nullptr);
    EXPECT_TRUE(are_equal(found, source.data));
  });
}

TEST(PluginRail, HasTheFlushesOfSeveralLinksUnderWayAtOnce) {
  with_two_rails([](const Rail& from, const Rail& to) {
    constexpr std::uint32_t share = 100;
    const Registered source{from, pattern(std::size_t{2} * share), false};
    const hip::Memory arena = hip::allocate(hipsim(), source.data.size(), hip::malloc_default);
    std::deque<Wire> wires;
    for (const std::uint32_t offset : {0U, share}) {
      Wire& wire = wires.emplace_back(from, to, Region{arena.get(), source.data.size()}, true);
      wire.send(source, offset, share, {.fifo_offset = offset});
      wire.settle();
    }
    for (const Wire& wire : wires) wire.receiver->start_flush();
    EXPECT_EQ(census_of().flushes, 2);
    for (const Wire& wire : wires) EXPECT_TRUE(wire.receiver->flush());
    EXPECT_EQ(census_of().flushes, 2);
    std::vector<std::byte> found(source.data.size());
    hip::copy(hipsim(), found.data(), arena.get(), found.size(), nullptr);
    EXPECT_TRUE(are_equal(found, source.data));
  });
}

TEST(PluginRail, SaysAtOnceThatItCannotRegisterGpuMemory) {
  for (const auto& fault : {std::array{"STAND_IN_GPU", "0", "takes no GPU memory on loop0"},
                            std::array{"STAND_IN_FAIL", "regMr", "the driver for GPU memory is missing"}}) {
    const Variable variable{fault[0], fault[1]};
    with_two_rails([&](const Rail& rail, const Rail&) {
      const hip::Memory memory = hip::allocate(hipsim(), 4096, hip::malloc_default);
      EXPECT_THAT(error_of(ErrorCode::system, [&] { return rail.register_memory({memory.get(), 4096}, true); }),
                  HasSubstr(fault[2]));
    });
  }
}

TEST(PluginRail, FencesAnIdleConnectionWithoutHarmToOthers) {
  with_two_rails([](const Rail& from, const Rail& to) {
    const Registered source{from, pattern(10'000), false};
    Registered fifo{to, 10'000};
    Wire wire{from, to, fifo.region()};
    wire.send(source, 0, 10'000, {});
    wire.settle();
    wire.receiver->fence();
    EXPECT_TRUE(wire.receiver->failure());
  });
}

TEST(PluginRail, FailsAFenceUnderAnArrivingPayloadIfClosingMayNotEndIt) {
  const Variable protocol{"STAND_IN_GRANTS", "1"};
  for (const std::string version : {"v10", "v11"}) {
    in_a_child([&] {
      const auto from = open_rail(version);
      const auto to = open_rail(version);
      const Registered source{*from, pattern(10'000), false};
      Registered fifo{*to, 10'000};
      Wire wire{*from, *to, fifo.region()};
      wire.send(source, 0, 10'000, {});
      wire.settle();
      // The frame leaves, and its payload waits for a grant that the sender never reads.
      wire.send(source, 0, 10'000, {});
      wire.sender->write();
      while (wire.receiver->is_idle()) wire.receiver->poll(wire.arrived);
      EXPECT_THAT(error_of(ErrorCode::remote, [&] { wire.receiver->fence(); }),
                  HasSubstr(version == "v10" ? "cannot cancel" : "nothing was thrown"));
      EXPECT_GT(census_of(version).invalidations, 0);

      // The endpoint that replaces the broken one must outlive its links too.
      const int endpoints = census_of(version).endpoints;
      for (int link = 0; link < 2; ++link) {
        auto endpoint = to->create_endpoint(fifo.region(), fifo.key, 1, false);
        static_cast<void>(endpoint->address());
        const int comms = census_of(version).comms;
        endpoint.reset();
        while (census_of(version).comms > comms - 2) std::this_thread::sleep_for(1ms);
      }
      EXPECT_EQ(census_of(version).endpoints, endpoints + 1);
    });
  }
}

TEST(PluginRail, IsTriedEverMoreRarelyWhileItsSendsFail) {
  const Variable fault{"STAND_IN_FAIL", "isend"};
  in_a_child([] {
    Networks ranks{2, {.rdma = NetworkOptions::Rdma::where_possible, .plugin = {stand_in_path()}}};
    const int before = census_of().listens;
    const auto attempts = [&] { return (census_of().listens - before) / 4; };  // each end has two listeners
    ranks.open(0, 1);
    ranks.open(1, 0);
    const auto start_of = [&](int attempt) {
      while (attempts() < attempt) {
        for (const int rank : {0, 1}) {
          const std::scoped_lock lock{ranks.at(rank).mutex()};
          ranks.at(rank).sleep(1ms);
        }
      }
      return Clock::now();
    };
    const Clock::time_point first = start_of(1);
    EXPECT_GT((start_of(4) - first) / 1ms, 3000) << "the pauses are 0.5, 1 and 2 s";
  });
}

}  // namespace
}  // namespace weft::test
