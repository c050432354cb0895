// Measures the time that a proxy spends on each message that it sends and receives, with all channels busy. One thread
// plays two ranks and their kernels, over the stand-in for libibverbs. Messages are short, so the time is that of
// handling them, and not of moving bytes.
// docs/network.md gives the command and the result.

#include <cstdio>
#include <list>

#include "gpu/proxy/staging.h"
#include "plan/algorithms/algorithm.h"
#include "rails/mock_verbs/mock_verbs.h"
#include "transport/net/network.h"

namespace weft::test {
namespace {

using transport::Clock;

constexpr std::uint32_t rounds = 20'000;
constexpr std::uint32_t message_bytes = 256;

class Rank {
 public:
  Rank(int rank, const transport::Secret& secret)
      : health_{rank, {"rank 0", "rank 1"}},
        network_{health_,
                 transport::choose_interface(transport::list_interfaces(), "=lo", AF_INET).address,
                 secret,
                 {.rdma = transport::NetworkOptions::Rdma::required,
                  .gpu_page = std::make_shared<transport::Region>(transport::Region{page_.data(), page_.size()})}} {}

  [[nodiscard]] transport::ConnectHandle handle() const { return network_.handle(); }

  /// Starts an AllGather, in which each channel sends and receives one message in each round.
  void start(std::vector<transport::ConnectHandle> handles) {
    network_.start(std::move(handles));
    const plan::RankGraph graph = plan::RankGraph::replicate(plan::Fabric{1}, 2);
    plan::Forests forests;
    const plan::Schedule schedule =
        plan::direct_algorithm.build({graph, {plan::Collective::all_gather}, forests}, rank());
    const std::vector slots = plan::share_network_slots(graph, layout_, schedule, plan::any_depth);
    // A copy stands for a GPU's memory, so that arrivals are flushed.
    const transport::FifoMemory fifo_memory{.out = {out_.data(), out_.size()},
                                            .in = {in_.data(), in_.size()},
                                            .queues = layout_.simple_channels(),
                                            .slots = gpu::short_fifo_slots,
                                            .gpu_copy = std::memcpy};
    const std::scoped_lock lock{network_.mutex()};
    links_ = staging_.collective_links(1 - rank(), network_.open(1 - rank(), fifo_memory), slots[0]);
    const gpu::ProgramBell bell = staging_.add_program(schedule, slots);
    for (std::size_t channel = 0; channel < links_.size(); ++channel) {
      bell.by_channel[channel].program_and_rounds = std::uint64_t{bell.program} << 32 | rounds;
    }
  }

  /// Returns the time of the proxy's part.
  Clock::duration pass() {
    for (gpu::Link& link : links_) play_kernel(link);
    const Clock::time_point begin = Clock::now();
    const std::scoped_lock lock{network_.mutex()};
    network_.progress(nullptr);
    staging_.carry();
    health_.throw_if_failed();
    return Clock::now() - begin;
  }

  [[nodiscard]] std::uint64_t received() const { return received_; }
  [[nodiscard]] std::uint64_t to_receive() const { return links_.size() * rounds; }

 private:
  [[nodiscard]] int rank() const { return health_.rank(); }

  void play_kernel(gpu::Link& link) {
    const gpu::Mailbox& inbox = *link.fifos.inbox;
    gpu::Mailbox& outbox = *link.fifos.outbox;
    if (std::uint32_t& posted = link.counters.posted; posted - inbox.released < gpu::short_fifo_slots) {
      outbox.bytes[posted % gpu::short_fifo_slots] = message_bytes;
      outbox.flags[posted % gpu::short_fifo_slots] = posted + 1;
      ++posted;
    }
    if (inbox.flags[outbox.released % gpu::short_fifo_slots] == outbox.released + 1) {
      ++outbox.released;
      ++received_;
    }
  }

  plan::BufferLayout layout_ = plan::Engine::gpu(304, 7).with_network().layout;
  gpu::Staging::Sizes sizes_{layout_, 1};
  std::vector<std::byte> in_{sizes_.in_bytes};
  std::vector<std::byte> out_{sizes_.out_bytes};
  std::array<std::byte, 64> page_{};
  std::list<std::vector<gpu::Mailbox>> pinned_;
  gpu::Staging staging_{
      layout_, sizes_, in_.data(), out_.data(), [this](std::size_t bytes) {
        return reinterpret_cast<std::byte*>(pinned_.emplace_back(bytes / sizeof(gpu::Mailbox) + 1).data());
      }};
  std::vector<gpu::Link> links_;
  std::uint64_t received_ = 0;
  transport::Health health_;
  transport::Network network_;
};

void measure() {
  mock_verbs::install({{.device = "nic0"}}, [](const void*) { return std::nullopt; });
  const transport::Secret secret = transport::random_secret();
  Rank first{0, secret};
  Rank second{1, secret};
  for (Rank* rank : {&first, &second}) rank->start({first.handle(), second.handle()});
  Clock::duration spent{};
  for (; first.received() < first.to_receive() || second.received() < second.to_receive(); second.pass()) {
    const Clock::duration pass = first.pass();
    if (first.received() > 0) spent += pass;
  }
  std::printf("%.3f us for each message sent and received\n",
              std::chrono::duration<double, std::micro>{spent}.count() / static_cast<double>(first.received()));
  std::fflush(stdout);
  _exit(0);  // a rank that closes waits for the other, which has no thread
}

}  // namespace
}  // namespace weft::test

int main() try { weft::test::measure(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
