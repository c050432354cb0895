#pragma once

// What src/gpu/kernels/amdgpu.h gives the kernels, for the CPU. A block is a thread of its own, which runs each phase
// for one GPU thread after the other, in a random order. Every access is checked against the allocations.

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>
#include <vector>

#include "gpu/kernels/launch.h"
#include "hipsim/memory.h"
#include "numeric/formats.h"

#define WEFT_DEVICE
#define WEFT_INLINE
#define WEFT_UNROLL
#define WEFT_ROLLED

namespace weft::gpu::device {

class Block {
 public:
  Block(int device, unsigned seed)
      : device_{device}, jitter_us_{hipsim::setting("HIPSIM_JITTER_US", 0)}, random_{seed} {
    current = this;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { current = nullptr; }

  template <typename Work>
  void phase(const Work& work) const {
    if (jitter_us_ > 0 && random_() % 4 == 0) usleep(random_() % jitter_us_);
    const auto shuffle = static_cast<std::uint32_t>(random_() % block_threads);
    for (std::uint32_t thread = 0; thread < block_threads; ++thread) work(thread ^ shuffle);
  }
  template <typename Work>
  void hasty_phase(const Work& work) const {
    phase(work);
  }

  std::byte* translate(const void* address, std::size_t bytes) {
    for (auto region = regions_.begin(); region != regions_.end(); ++region) {
      if (!region->holds(address, bytes)) continue;
      if (region != regions_.begin()) {
        std::iter_swap(region, region - 1);
        --region;
      }
      return region->translate(address);
    }
    return regions_.emplace_back(hipsim::region_for_kernel(address, bytes, device_)).translate(address);
  }

  static inline thread_local Block* current = nullptr;

 private:
  int device_;
  int jitter_us_;
  mutable std::minstd_rand random_;
  std::vector<hipsim::Region> regions_;  ///< those used so far, the busiest drifting to the front
};

struct Pack {
  std::array<std::uint32_t, 4> words;
};

template <typename T>
T* global(T* pointer) {
  return reinterpret_cast<T*>(Block::current->translate(pointer, sizeof(T)));
}

template <typename T>
T load(const std::byte* at) {
  T value;
  std::memcpy(&value, Block::current->translate(at, sizeof value), sizeof value);
  return value;
}

template <typename T>
void store(std::byte* at, T value) {
  std::memcpy(Block::current->translate(at, sizeof value), &value, sizeof value);
}

template <typename T>
T constant(const T* at) {
  return *global(at);
}

template <typename T>
T load_relaxed(const T* at) {
  return __atomic_load_n(global(at), __ATOMIC_RELAXED);
}
template <typename T>
T load_acquire(const T* at) {
  static const bool weakened = hipsim::setting("HIPSIM_WEAKEN_ACQUIRE", 0) != 0;
  return weakened ? load_relaxed(at) : __atomic_load_n(global(at), __ATOMIC_ACQUIRE);
}
template <typename T>
void store_relaxed(T* at, T value) {
  __atomic_store_n(global(at), value, __ATOMIC_RELAXED);
}
template <typename T>
void store_release(T* at, T value) {
  static const bool weakened = hipsim::setting("HIPSIM_WEAKEN_RELEASE", 0) != 0;
  weakened ? store_relaxed(at, value) : __atomic_store_n(global(at), value, __ATOMIC_RELEASE);
}

inline std::uint32_t fetch_increment(std::uint32_t* at) { return __atomic_fetch_add(global(at), 1, __ATOMIC_RELAXED); }

inline std::uint32_t fetch_increment_in_order(std::uint32_t* at) {
  return __atomic_fetch_add(global(at), 1, __ATOMIC_ACQ_REL);
}

inline std::uint64_t clock() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds{10};
}

inline float half_to_float(std::uint16_t bits) { return numeric::Float16::decode(bits); }
inline std::uint16_t float_to_half(float value) { return numeric::Float16::encode(value); }

inline constexpr std::uint32_t polls_between_checks = 16;

inline void back_off(std::uint32_t polls) {
  if (polls < 2000) {
    sched_yield();
  } else {
    usleep(200);
  }
}

inline std::uint32_t uniform(std::uint32_t value) { return value; }

}  // namespace weft::gpu::device
