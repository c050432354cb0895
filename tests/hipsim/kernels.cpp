#include "hipsim/kernels.h"

// The platform's header must come before the kernels that use it.
#include "hipsim/cpu_device.h"

#include <atomic>
#include <memory>
#include <thread>
#include <utility>

#include "gpu/kernels/kernels.h"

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
  return code.find(std::string{name} + ".kd") != std::string_view::npos;
}

namespace {

/// A block's place on its GPU, which has two on each compute unit for all launches together. Taking one orders nothing.
class Residence {
 public:
  explicit Residence(int device) : resident_{blocks.at(device)} {
    const int room = 2 * compute_units();
    while (resident_.fetch_add(1, std::memory_order_relaxed) >= room) {
      resident_.fetch_sub(1, std::memory_order_relaxed);
      usleep(100);
    }
  }
  Residence(const Residence&) = delete;
  Residence& operator=(const Residence&) = delete;
  ~Residence() { resident_.fetch_sub(1, std::memory_order_relaxed); }

 private:
  static inline std::array<std::atomic<int>, 512> blocks;
  std::atomic<int>& resident_;
};

template <typename Launch, typename State>
std::function<void()> prepare(void (*kernel)(const weft::gpu::device::Block&, const Launch&, State&), int device,
                              unsigned blocks, const void* argument) {
  static std::atomic<unsigned> seed{1};
  const auto resident = std::min(blocks, static_cast<unsigned>(std::max(setting("HIPSIM_RESIDENT_BLOCKS", 64), 1)));
  return [=, launch = *static_cast<const Launch*>(argument)] {
    std::atomic<unsigned> started{0};
    const auto run_blocks = [&] {
      while (started.fetch_add(1, std::memory_order_relaxed) < blocks) {
        const Residence residence{device};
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
  using namespace weft::gpu;
  require(threads == block_threads, invalid_configuration);
  if (name == group_kernel_name) return prepare(run_group, device, blocks, arguments[0]);
  if (name == packet_kernel_name) return prepare(run_solo<Packets>, device, blocks, arguments[0]);
  if (name == compressed_kernel_name) return prepare(run_solo<Compressed>, device, blocks, arguments[0]);
  require(name == empty_kernel_name, not_found);
  return [] {};
}

}  // namespace hipsim
