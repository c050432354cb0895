#include "gpu/host_signals.h"

#include <atomic>
#include <bit>
#include <cstring>

#include "plan/moe.h"

namespace weft::gpu {

using Tenths = std::chrono::duration<std::uint32_t, std::deci>;

/// A kernel reports only that it waits, and not that it has stopped waiting.
constexpr std::chrono::milliseconds stall_lapses_after{250};

HostSignals::HostSignals(const hip::Runtime& runtime, transport::Health& health) : health_{health} {
  const std::size_t bytes = sizeof(HostStatus) + health.size() * sizeof(std::uint32_t);
  memory_ = hip::allocate_pinned(runtime, bytes);
  std::memset(memory_.get(), 0, bytes);
  status().now = 1;
}

void HostSignals::stop_kernels() const { std::atomic_ref{status().stop}.store(1, std::memory_order_relaxed); }

void HostSignals::mark_gone(int rank) const { std::atomic_ref{gone(rank)}.store(1, std::memory_order_release); }

void HostSignals::collect_fault() const {
  if (const std::uint64_t mistake = std::atomic_ref{status().moe_fault}.load(std::memory_order_relaxed)) [[unlikely]] {
    return health_.report(std::bit_cast<plan::MoeFault>(mistake).explain(health_.rank()));
  }
  const std::uint64_t report = std::atomic_ref{status().fault}.load(std::memory_order_relaxed);
  const auto fault = static_cast<Fault>(report & 0xffff'ffff);
  const auto peer = static_cast<int>(report >> 32);
  if (fault == Fault::mismatch) health_.suspect({transport::Health::Suspicion::Kind::mismatch, peer});
  if (fault == Fault::other_handle) {
    health_.report(plan::MoeFault{plan::MoeFault::Kind::other_handle, report >> 32}.explain(health_.rank()));
  }
  if (fault == Fault::departure) health_.suspect({transport::Health::Suspicion::Kind::departure, peer});
}

void HostSignals::collect_stall() {
  const auto now = std::chrono::steady_clock::now();
  std::atomic_ref{status().now}.store(std::chrono::duration_cast<Tenths>(now - started_).count() + 1,
                                      std::memory_order_relaxed);
  // This is a load and a store, because on some hosts an exchange is not atomic with a GPU's stores. If a report is
  // lost between the two, the kernel repeats it.
  const std::uint64_t report = std::atomic_ref{status().stall}.load(std::memory_order_relaxed);
  if (report == 0) {
    if (now - last_stall_ > stall_lapses_after) current_wait_.clear();
    return;
  }
  std::atomic_ref{status().stall}.store(0, std::memory_order_relaxed);
  const transport::Health::Stall stall{static_cast<int>(report >> 32), Tenths{static_cast<std::uint32_t>(report) - 1}};
  health_.note_stall(stall);
  current_wait_.set(stall.peer, now - stall.waited);
  last_stall_ = now;
}

}  // namespace weft::gpu
