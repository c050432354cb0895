#include "hipsim/kernels.h"

// The platform's header must come before the kernels that use it.
#include "hipsim/cpu_device.h"

#include <atomic>
#include <memory>
#include <thread>
#include <utility>

#include "gpu/kernels/lane.h"
#include "gpu/kernels/transfers.h"

namespace hipsim {

std::string_view code_for_this_gpu(const void* image) {
  constexpr std::string_view magic = "__CLANG_OFFLOAD_BUNDLE__";
  const auto* start = static_cast<const char*>(image);
  require(std::strncmp(start, magic.data(), magic.size()) == 0, invalid_image);
  const char* at = start + magic.size();
  const auto next_number = [&] {
    std::uint64_t number = 0;
    std::memcpy(&number, std::exchange(at, at + sizeof number), sizeof number);
    return number;
  };
  for (std::uint64_t entries = next_number(); entries > 0; --entries) {
    const std::uint64_t offset = next_number();
    const std::string_view code{start + offset, next_number()};
    const std::uint64_t length = next_number();
    const std::string_view target{std::exchange(at, at + length), length};
    if (target.ends_with("-" + architecture()) && code.starts_with("\177ELF")) return code;
  }
  throw no_binary_for_gpu;
}

bool has_kernel(std::string_view code, std::string_view name) {
  return (name == weft::gpu::schedule_kernel_name || name == weft::gpu::transfer_kernel_name) &&
         code.find(std::string{name} + ".kd") != std::string_view::npos;
}

namespace {

template <typename Launch, typename State>
std::function<void()> prepare(void (*kernel)(const weft::gpu::device::Block&, const Launch&, State&), int device,
                              unsigned blocks, const void* argument) {
  static std::atomic<unsigned> seed{1};
  const auto resident = std::min(blocks, static_cast<unsigned>(std::max(setting("HIPSIM_RESIDENT_BLOCKS", 64), 1)));
  return [=, launch = *static_cast<const Launch*>(argument)] {
    std::atomic<unsigned> started{0};
    const auto run_blocks = [&] {
      while (started.fetch_add(1, std::memory_order_relaxed) < blocks) {
        const auto shared = std::make_unique<State>();
        std::memset(shared.get(), 0xa5, sizeof *shared);
        kernel(weft::gpu::device::Block{device, seed.fetch_add(1, std::memory_order_relaxed)}, launch, *shared);
      }
    };
    std::vector<std::jthread> others;
    for (unsigned unit = 1; unit < resident; ++unit) others.emplace_back(run_blocks);
    run_blocks();
  };
}

}  // namespace

std::function<void()> prepare_launch(std::string_view name, int device, unsigned blocks, unsigned threads,
                                     void** arguments) {
  require(threads == weft::gpu::block_threads, invalid_configuration);
  return name == weft::gpu::schedule_kernel_name ? prepare(weft::gpu::run_lane, device, blocks, arguments[0])
                                                 : prepare(weft::gpu::run_transfers, device, blocks, arguments[0]);
}

}  // namespace hipsim
