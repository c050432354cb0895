#include "model/ranks.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <future>

#include "hipsim/runner.h"
#include "model/hardware.h"

namespace weft::model {
namespace {

/// It lies beside this program, so that a copy of both keeps working.
std::string hipsim_path() { return std::filesystem::read_symlink("/proc/self/exe").replace_filename("libhipsim.so"); }

const hip::Runtime& load_hipsim(const wave::timing::Machine& machine) {
  constexpr std::array arch_names{"gfx908", "gfx90a", "gfx942", "gfx950"};
  setenv("HIPSIM_ARCH", arch_names.at(static_cast<std::size_t>(machine.gpu.target)), 1);
  setenv("HIPSIM_COMPUTE_UNITS", std::to_string(machine.gpu.compute_units).c_str(), 1);
  setenv("HIPSIM_DEVICES", std::to_string(machine.link_gb_per_s.size()).c_str(), 1);
  unsetenv("HIP_VISIBLE_DEVICES");
  return *hip::find_runtime(hipsim_path());
}

void set_runner(hipsim::Runner runner, void* user) {
  void* library = dlopen(hipsim_path().c_str(), RTLD_NOW | RTLD_NOLOAD);
  reinterpret_cast<decltype(&hipsimSetRunner)>(dlsym(library, "hipsimSetRunner"))(runner, user);
  dlclose(library);
}

}  // namespace

Ranks::Ranks(const Scenario& scenario)
    : gpus_{scenario.busy_gpus()},
      machine_{machine_of(scenario)},
      runtime_{load_hipsim(machine_)},
      ranks_(gpus_.size()),
      streams_(gpus_.size()) {
  Settings settings = scenario.settings;
  settings.interfaces = "lo";
  settings.hip_library = hipsim_path();
  settings.relay = {scenario.relays.gpus.empty()   ? RelaySetting::Use::never
                    : scenario.relays.has_siblings ? RelaySetting::Use::busy
                                                   : RelaySetting::Use::idle,
                    scenario.relays.gpus};
  settings.relay.gpus.insert(settings.relay.gpus.end(), scenario.gpus.begin(), scenario.gpus.end());
  std::vector<UniqueId> ids;
  while (ids.size() < gpus_.size() / scenario.gpus.size()) ids.push_back(bootstrap::create_unique_id(settings));
  on_each([&](int rank) {
    Settings own = settings;
    own.pretended_gpu = gpus_[rank];
    ranks_[rank] = std::make_unique<comm::Dispatcher>(ids[rank / scenario.ranks()], rank % scenario.ranks(),
                                                      scenario.ranks(), gpus_[rank], own);
  });
  set_runner(record, this);
}

Ranks::~Ranks() {
  on_each([&](int rank) { ranks_[rank].reset(); });
  set_runner(nullptr, nullptr);
}

void Ranks::on_each(const std::function<void(int)>& body) const {
  std::vector<std::future<void>> threads;
  threads.reserve(ranks_.size());
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      runtime_.set_device(gpus_[rank]);
      body(rank);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

void Ranks::record(const wave::Dispatch& dispatch, wave::AddressSpace& space, void* ranks) {
  Ranks& self = *static_cast<Ranks*>(ranks);
  const std::vector<int>& gpus = self.gpus_;
  const std::scoped_lock lock{self.recording_};
  wave::timing::Stream& stream = self.streams_.at(std::ranges::find(gpus, space.gpu()) - gpus.begin());
  stream.space = &space;
  stream.dispatches.push_back(dispatch);
}

hip::Memory Ranks::allocate(std::size_t bytes) const {
  return bytes > 0 ? hip::allocate(runtime_, bytes, hip::malloc_default) : nullptr;
}

std::span<std::byte> Ranks::backing_of(int rank, const void* memory, std::size_t bytes) const {
  if (streams_[rank].space == nullptr) fail(ErrorCode::internal, "rank {} has launched no kernel.", rank);
  if (bytes == 0) return {};
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  const wave::Mapping mapping = streams_[rank].space->find(address, bytes);
  return {mapping.backing + (address - mapping.begin), bytes};
}

std::vector<std::size_t> Ranks::launch_counts() const {
  std::vector<std::size_t> counts;
  counts.reserve(streams_.size());
  for (const wave::timing::Stream& stream : streams_) counts.push_back(stream.dispatches.size());
  return counts;
}

Timing Ranks::run(const std::vector<std::size_t>& firsts, wave::timing::Options options) {
  options.warm_code = true;
  options.first_profiled = firsts[0];
  Timing timing{.result = wave::timing::run(machine_, streams_, options)};
  timing.dispatches.assign(launches(0).begin() + static_cast<std::ptrdiff_t>(firsts[0]), launches(0).end());
  for (int rank = 0; rank < size(); ++rank) {
    launches(rank).clear();
    ranks_[rank]->check();
    const auto timed = std::span{timing.result.launches[rank]}.subspan(firsts[rank]);
    timing.begin_us = std::max(timing.begin_us, timed.front().begin_us);
    timing.modelled_us = std::max(timing.modelled_us, timed.back().end_us - timed.front().begin_us);
    timing.cold_trips_to_first_put = std::max(timing.cold_trips_to_first_put, timed.front().cold_trips_to_first_put);
    std::uint64_t instructions = 0;
    for (const wave::timing::LaunchTimes& launch : timed) instructions += launch.instructions;
    timing.instructions = std::max(timing.instructions, instructions);
  }
  return timing;
}

}  // namespace weft::model
