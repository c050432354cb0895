#pragma once

// What amdgpu.h gives the kernels, for NVIDIA GPUs. A wave is two warps.

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <cuda/atomic>

#define WEFT_DEVICE __device__
#define WEFT_INLINE
#define WEFT_UNROLL _Pragma("unroll")
#define WEFT_ROLLED _Pragma("unroll 1")

namespace weft::gpu::device {

using Pack = uint4;

template <typename T>
WEFT_DEVICE inline T* global(T* pointer) {
  return pointer;
}

/// Unlike gfx9, these GPUs need every access aligned. Such an address is rare, so its code is kept out of line.
static __device__ __noinline__ Pack load_bytes(const std::byte* at, std::size_t count) {
  Pack pack{};
  for (std::size_t i = 0; i < count; ++i) reinterpret_cast<std::byte*>(&pack)[i] = at[i];
  return pack;
}
static __device__ __noinline__ void store_bytes(std::byte* at, std::size_t count, Pack pack) {
  for (std::size_t i = 0; i < count; ++i) at[i] = reinterpret_cast<const std::byte*>(&pack)[i];
}

template <typename T>
WEFT_DEVICE inline T load(const std::byte* at) {
  if (reinterpret_cast<std::uintptr_t>(at) % sizeof(T) == 0) return __ldcs(reinterpret_cast<const T*>(at));
  const Pack pack = load_bytes(at, sizeof(T));
  T value;
  memcpy(&value, &pack, sizeof value);
  return value;
}

template <typename T>
WEFT_DEVICE inline void store(std::byte* at, T value) {
  if (reinterpret_cast<std::uintptr_t>(at) % sizeof(T) == 0) return __stcs(reinterpret_cast<T*>(at), value);
  Pack pack{};
  memcpy(&pack, &value, sizeof value);
  store_bytes(at, sizeof value, pack);
}

template <typename T>
WEFT_DEVICE inline T constant(const T* at) {
  return *at;
}

template <typename T>
WEFT_DEVICE inline cuda::atomic_ref<T, cuda::thread_scope_system> atomic(const T* at) {
  return cuda::atomic_ref<T, cuda::thread_scope_system>{*const_cast<T*>(at)};
}
template <typename T>
WEFT_DEVICE inline T load_relaxed(const T* at) {
  return atomic(at).load(cuda::memory_order_relaxed);
}
template <typename T>
WEFT_DEVICE inline T load_acquire(const T* at) {
  return atomic(at).load(cuda::memory_order_acquire);
}
template <typename T>
WEFT_DEVICE inline void store_relaxed(T* at, T value) {
  atomic(at).store(value, cuda::memory_order_relaxed);
}
template <typename T>
WEFT_DEVICE inline void store_release(T* at, T value) {
  atomic(at).store(value, cuda::memory_order_release);
}

WEFT_DEVICE inline std::uint32_t fetch_increment(std::uint32_t* at) { return atomicAdd(at, 1); }
WEFT_DEVICE inline std::uint32_t fetch_increment_in_order(std::uint32_t* at) {
  return cuda::atomic_ref<std::uint32_t, cuda::thread_scope_device>{*at}.fetch_add(1, cuda::memory_order_acq_rel);
}

WEFT_DEVICE inline std::uint64_t clock() {
  std::uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

WEFT_DEVICE inline float half_to_float(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
WEFT_DEVICE inline std::uint16_t float_to_half(float value) { return __half_as_ushort(__float2half_rn(value)); }

inline constexpr std::uint32_t polls_between_checks = 1024;

WEFT_DEVICE inline void back_off(std::uint32_t polls) {
  if (polls > 64) __nanosleep(32);
}

WEFT_DEVICE inline std::uint32_t uniform(std::uint32_t value) { return value; }

class Block {
 public:
  template <typename Work>
  WEFT_DEVICE void phase(const Work& work) const {
    work(threadIdx.x);
    __syncthreads();
  }
  template <typename Work>
  WEFT_DEVICE void hasty_phase(const Work& work) const {
    phase(work);
  }
};

}  // namespace weft::gpu::device
