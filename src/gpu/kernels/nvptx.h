#pragma once

// What amdgpu.h gives the kernels, for NVIDIA GPUs. A wave is a warp.

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <cuda/atomic>

#include "numeric/formats.h"

#define WEFT_DEVICE __device__
#define WEFT_INLINE
#define WEFT_SHARED __shared__
#define WEFT_ARGUMENT __grid_constant__
#define WEFT_KERNEL(threads) __global__ __launch_bounds__(threads) void
#define WEFT_UNROLL _Pragma("unroll")
#define WEFT_ROLLED _Pragma("unroll 1")

namespace weft::gpu::device {

// Threads

inline constexpr std::uint32_t wave_threads = 32;
inline constexpr std::uint32_t most_block_threads = 512;
inline constexpr std::uint32_t whole_wave = 0xffff'ffff;

WEFT_DEVICE inline std::uint32_t uniform(std::uint32_t value) { return value; }
WEFT_DEVICE inline std::uint32_t value_of(std::uint32_t thread, std::uint32_t value) {
  return __shfl_sync(whole_wave, value, thread);
}
WEFT_DEVICE inline bool any_in_wave(bool condition) {
  __syncwarp();  // unlike the vote, this orders the threads' accesses
  return __any_sync(whole_wave, condition) != 0;
}
WEFT_DEVICE inline std::uint32_t first_threads_where(bool condition) { return __ballot_sync(whole_wave, condition); }
WEFT_DEVICE inline std::uint64_t threads_where(bool condition) { return first_threads_where(condition); }
WEFT_DEVICE inline std::uint32_t count_bits(std::uint64_t bits) { return __popcll(bits); }
WEFT_DEVICE inline std::uint32_t shuffle(std::uint32_t value, std::uint32_t thread) { return value_of(thread, value); }
WEFT_DEVICE inline std::uint32_t lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }
template <int a, int b, int c, int d>
WEFT_DEVICE inline std::uint32_t permute_quad(std::uint32_t value) {
  return __shfl_sync(whole_wave, value, (a | b << 2 | c << 4 | d << 6) >> threadIdx.x % 4 * 2 & 3, 4);
}
template <std::uint32_t threads>
WEFT_DEVICE inline std::uint32_t from_next_run(std::uint32_t value) {
  return __shfl_xor_sync(whole_wave, value, threads);
}

WEFT_DEVICE inline std::uint32_t block() { return blockIdx.x; }
WEFT_DEVICE inline std::uint32_t thread() { return threadIdx.x; }

template <typename... Words>
WEFT_DEVICE inline void fetch_together(Words...) {}

template <typename Argument>
WEFT_DEVICE inline const Argument& large_argument(const Argument& given) {
  return given;
}

WEFT_DEVICE inline std::uint64_t clock() {
  std::uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

WEFT_DEVICE inline void back_off(std::uint32_t polls) {
  if (polls > 64) __nanosleep(32);
}

// Data

inline constexpr bool can_use_peers_buffers = true;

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

WEFT_DEVICE inline void settle(Pack /*loaded*/) {}

template <typename T>
WEFT_DEVICE inline T constant(const T* at) {
  return *at;
}

WEFT_DEVICE inline std::uint64_t loaded_now(std::uint64_t value) { return value; }

class Span {
 public:
  Span() = default;
  WEFT_DEVICE Span(std::uint64_t address, std::uint32_t bytes)
      : data_{reinterpret_cast<std::byte*>(address)}, bytes_{bytes} {}

  template <typename T>
  [[nodiscard]] WEFT_DEVICE T load(std::uint32_t at) const {
    return at + sizeof(T) <= bytes_ ? device::load<T>(data_ + at) : T{};
  }
  template <typename T>
  WEFT_DEVICE void store(std::uint32_t at, T value) const {
    if (at + sizeof(T) <= bytes_) device::store(data_ + at, value);
  }

 private:
  std::byte* data_;
  std::uint32_t bytes_;
};

// Between GPUs, and with the host

template <typename T>
WEFT_DEVICE inline cuda::atomic_ref<T, cuda::thread_scope_system> atomic(const T* at) {
  return cuda::atomic_ref<T, cuda::thread_scope_system>{*const_cast<T*>(at)};
}
template <typename T>
WEFT_DEVICE inline T load_relaxed(const T* at) {
  return atomic(at).load(cuda::memory_order_relaxed);
}
template <typename T>
WEFT_DEVICE inline void store_relaxed(T* at, T value) {
  atomic(at).store(value, cuda::memory_order_relaxed);
}

/// What follows it is `store_shared` or a barrier, and a release covers all that those have ordered before it.
WEFT_DEVICE inline void finish_accesses() {}
WEFT_DEVICE inline void release() { __threadfence_system(); }
WEFT_DEVICE inline void acquire() { __threadfence_system(); }

// Among the blocks of one GPU

WEFT_DEVICE inline std::uint32_t fetch_increment(std::uint32_t* at) { return atomicAdd(at, 1); }

// Among the waves of one block, in its shared memory

using SharedWord = cuda::atomic_ref<std::uint32_t, cuda::thread_scope_block>;

WEFT_DEVICE inline std::uint32_t load_shared(const std::uint32_t& word) {
  return SharedWord{const_cast<std::uint32_t&>(word)}.load(cuda::memory_order_acquire);
}
WEFT_DEVICE inline std::uint32_t load_shared_once(const std::uint32_t& word) {
  const std::uint32_t value = load_shared(word);
  __syncwarp();
  return value_of(0, value);
}
WEFT_DEVICE inline void store_shared(std::uint32_t& word, std::uint32_t value) {
  __syncwarp();
  if (threadIdx.x % wave_threads == 0) SharedWord{word}.store(value, cuda::memory_order_release);
  __syncwarp();
}
WEFT_DEVICE inline std::uint32_t fetch_increment_shared(std::uint32_t& word) { return atomicAdd(&word, 1); }

WEFT_DEVICE inline void sync_wave() { __syncwarp(); }
WEFT_DEVICE inline void barrier() { __syncthreads(); }

// Conversions

WEFT_DEVICE inline float half_to_float(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
WEFT_DEVICE inline std::uint16_t float_to_half(float value) { return __half_as_ushort(__float2half_rn(value)); }
WEFT_DEVICE inline std::uint32_t shift_in(std::uint32_t above, std::uint32_t word, int bits) {
  return __funnelshift_r(word, above, bits);
}
WEFT_DEVICE inline std::uint32_t shift_signed_halves(std::uint32_t pair, std::int16_t bits) {
  return __byte_perm(static_cast<std::int16_t>(pair) >> bits, static_cast<std::int32_t>(pair) >> bits, 0x7610);
}
WEFT_DEVICE inline std::uint32_t multiply_halves(std::uint32_t pair, std::uint16_t factor) {
  const __half2 halves{__ushort_as_half(pair & 0xffff), __ushort_as_half(pair >> 16)};
  const __half2 product = __hmul2(halves, __half2half2(__ushort_as_half(factor)));
  return __half_as_ushort(product.x) | std::uint32_t{__half_as_ushort(product.y)} << 16;
}
WEFT_DEVICE inline float opaque(float value) { return value; }
WEFT_DEVICE inline std::uint32_t pack_exact_bfloat16(float low, float high) {
  return __byte_perm(numeric::bits_of(low), numeric::bits_of(high), 0x7632);
}
WEFT_DEVICE inline std::uint32_t pack_bfloat16(float low, float high) {
  return numeric::BFloat16::encode(low) | std::uint32_t{numeric::BFloat16::encode(high)} << 16;
}

}  // namespace weft::gpu::device
