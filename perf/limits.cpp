// What no library can beat between two cores: a cache line's round trip, and memcpy while both copy.

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <chrono>
#include <cstring>
#include <thread>

#include "cli/command_line.h"
#include "diag/fail.h"
#include "records.h"

namespace weft::perf {
namespace {

constexpr std::size_t largest = 128 << 20;
constexpr int trips = 1000;

/// The median of 15 runs.
template <typename Body>
double time_us(std::barrier<>& meeting, const Body& body) {
  std::array<double, 15> times{};
  for (double& time : times) {
    meeting.arrive_and_wait();
    const auto start = std::chrono::steady_clock::now();
    body();
    time = std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now() - start}.count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void keep_to_cpu(int index) {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && seen++ != index) CPU_CLR(cpu, &allowed);
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
}

int run(int argc, char** argv) {
  cli::CommandLine command{"Times a cache line's round trip between two cores, and memcpy on both.", "It writes JSON."};
  if (const auto help = command.parse(argc, argv)) {
    cli::print(*help);
    return 0;
  }
  if (std::thread::hardware_concurrency() < 2) fail(ErrorCode::invalid_argument, "this needs two cores.");
  alignas(128) static std::atomic<int> turn{0};
  std::barrier<> meeting{2};
  const auto play = [&](int side) {
    keep_to_cpu(side);
    const double trip_us = time_us(meeting,
                                   [&] {
                                     for (int trip = 0; trip < trips; ++trip) {
                                       while (turn.load(std::memory_order_acquire) != side) continue;
                                       turn.store(1 - side, std::memory_order_release);
                                     }
                                   }) /
                           trips;
    const std::vector<char> from(largest, 1);
    std::vector<char> to(largest);
    std::vector<Record> rows;
    for (std::size_t bytes = 8; bytes <= largest; bytes *= 4) {
      const std::size_t copies = std::max<std::size_t>((1 << 16) / bytes, 1);
      void* (*volatile copy)(void*, const void*, std::size_t) = std::memcpy;
      const double us = time_us(meeting, [&] {
        for (std::size_t i = 0; i < copies; ++i) copy(to.data(), from.data(), bytes);
      });
      rows.push_back({{"bytes", static_cast<std::int64_t>(bytes)}, {"memcpy_us", us / static_cast<double>(copies)}});
    }
    return to_json({{"program", "limits_perf"}, {"round_trip_us", trip_us}}, {}, rows);
  };
  const std::jthread other{play, 1};
  cli::print(play(0));
  return 0;
}

}  // namespace
}  // namespace weft::perf

int main(int argc, char** argv) { return weft::cli::run_program("limits_perf", weft::perf::run, argc, argv); }
