#pragma once

// All that the kernels need from an AMD GPU, in compiler built-ins, so that no ROCm device library is linked. nvptx.h
// has the same names for NVIDIA.

#include <cstddef>
#include <cstdint>

#include "numeric/formats.h"

#define WEFT_DEVICE __attribute__((device, always_inline))
#define WEFT_INLINE __attribute__((always_inline))
#define WEFT_SHARED __attribute__((shared))
#define WEFT_ARGUMENT
#define WEFT_KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void
#define WEFT_UNROLL _Pragma("unroll")
#define WEFT_ROLLED _Pragma("nounroll")

namespace weft::gpu::device {

// Threads

inline constexpr std::uint32_t wave_threads = 64;
/// The largest block whose threads have all the registers that they need. The host asks each kernel for its size.
#if defined(__gfx908__)
inline constexpr std::uint32_t most_block_threads = 512;
#elif defined(__gfx950__)
inline constexpr std::uint32_t most_block_threads = 768;
#else
inline constexpr std::uint32_t most_block_threads = 1024;
#endif

/// Tells the compiler that all threads of a wave have the same value.
WEFT_DEVICE inline std::uint32_t uniform(std::uint32_t value) { return __builtin_amdgcn_readfirstlane(value); }
/// The value of one thread of the wave.
WEFT_DEVICE inline std::uint32_t value_of(std::uint32_t thread, std::uint32_t value) {
  return __builtin_amdgcn_readlane(value, thread);
}
WEFT_DEVICE inline bool any_in_wave(bool condition) { return __builtin_amdgcn_ballot_w64(condition) != 0; }
/// A bit for each of the wave's first 32 threads.
WEFT_DEVICE inline std::uint32_t first_threads_where(bool condition) {
  return static_cast<std::uint32_t>(__builtin_amdgcn_ballot_w64(condition));
}
/// And for each of all its threads.
WEFT_DEVICE inline std::uint64_t threads_where(bool condition) { return __builtin_amdgcn_ballot_w64(condition); }
WEFT_DEVICE inline std::uint32_t count_bits(std::uint64_t bits) { return __builtin_popcountll(bits); }
/// Each thread of a wave gets the value of the one that it names.
WEFT_DEVICE inline std::uint32_t shuffle(std::uint32_t value, std::uint32_t thread) {
  return __builtin_amdgcn_ds_bpermute(static_cast<int>(4 * thread), static_cast<int>(value));
}
WEFT_DEVICE inline std::uint32_t lowest_bit(std::uint32_t bits) { return __builtin_ctz(bits); }
/// Thread i of each four gets the value of the thread that argument i names.
template <int a, int b, int c, int d>
WEFT_DEVICE inline std::uint32_t permute_quad(std::uint32_t value) {
  return __builtin_amdgcn_update_dpp(0, static_cast<int>(value), a | b << 2 | c << 4 | d << 6, 0xf, 0xf, true);
}

/// Each run of `threads` gets the value of the run that it pairs with. All threads of a run must have the same value.
template <std::uint32_t threads>
WEFT_DEVICE inline std::uint32_t from_next_run(std::uint32_t value) {
  static_assert(threads <= 8);
  constexpr int row_mirror = 0x140;
  constexpr int row_half_mirror = 0x141;
  if constexpr (threads == 1) return permute_quad<1, 0, 3, 2>(value);
  if constexpr (threads == 2) return permute_quad<2, 3, 0, 1>(value);
  return __builtin_amdgcn_update_dpp(0, static_cast<int>(value), threads == 4 ? row_half_mirror : row_mirror, 0xf, 0xf,
                                     true);
}

WEFT_DEVICE inline std::uint32_t block() { return __builtin_amdgcn_workgroup_id_x(); }
/// The compiler takes each call for a new value. It would otherwise work out everything that depends on the thread
/// ahead of the outermost loop, for all protocols at once, and run out of registers.
WEFT_DEVICE inline std::uint32_t thread() {
  std::uint32_t index = __builtin_amdgcn_workitem_id_x();
  asm volatile("" : "+v"(index));
  return index;
}

/// Has these arguments of the kernel loaded at once, so that their cache lines take one trip to memory and not four.
WEFT_DEVICE inline void fetch_together(std::uint32_t a, std::uint32_t b, std::uint32_t c, std::uint32_t d) {
  asm volatile("" ::"s"(a), "s"(b), "s"(c), "s"(d));
}
WEFT_DEVICE inline void fetch_together(std::uint32_t a, std::uint32_t b, std::uint32_t c, std::uint32_t d,
                                       std::uint32_t e, std::uint32_t f, std::uint32_t g) {
  asm volatile("" ::"s"(a), "s"(b), "s"(c), "s"(d), "s"(e), "s"(f), "s"(g));
}

/// The kernel's one argument, if that is large. All its cache lines are loaded in one trip, and each member is then
/// read where it is used. The compiler would otherwise read all at the start, and run out of registers.
template <typename Argument>
WEFT_DEVICE inline const Argument& large_argument(const Argument& /*given*/) {
  auto* words = (const __attribute__((address_space(4))) std::uint32_t*)__builtin_amdgcn_kernarg_segment_ptr();
  std::uint32_t any = words[sizeof(Argument) / 4 - 1];
  WEFT_UNROLL
  for (std::uint32_t word = 0; word < sizeof(Argument) / 4; word += 16) any |= words[word];
  asm volatile("" : "+s"(words) : "s"(any));
  return *(const Argument*)words;
}

/// A clock of constant rate, the same on all compute units.
WEFT_DEVICE inline std::uint64_t clock() { return __builtin_amdgcn_s_memrealtime(); }

/// Between two polls of a flag.
WEFT_DEVICE inline void back_off(std::uint32_t /*polls*/) { __builtin_amdgcn_s_sleep(1); }

// Data

/// gfx908's L2 may hold a peer's ordinary memory, and no instruction writes that cache back or empties it.
#ifdef __gfx908__
inline constexpr bool can_use_peers_buffers = false;
#else
inline constexpr bool can_use_peers_buffers = true;
#endif

/// Sixteen bytes, the widest access. gfx9 allows it at any alignment in the mode that Linux sets for compute queues.
using Pack = std::uint32_t __attribute__((ext_vector_type(4)));

template <typename T>
WEFT_DEVICE inline auto* global(T* pointer) {
  return (__attribute__((address_space(1))) T*)pointer;
}

/// Data that is read or written once, so it need not stay in the caches.
template <typename T>
WEFT_DEVICE inline T load(const std::byte* at) {
  typedef T Unaligned __attribute__((aligned(1)));
  return __builtin_nontemporal_load((const __attribute__((address_space(1))) Unaligned*)at);
}

template <typename T>
WEFT_DEVICE inline void store(std::byte* at, T value) {
  typedef T Unaligned __attribute__((aligned(1)));
  __builtin_nontemporal_store(value, (__attribute__((address_space(1))) Unaligned*)at);
}

/// Waits for the load of a value that may go unused. The compiler would otherwise wait when it next needs the
/// registers, and that wait would cover all later stores too.
WEFT_DEVICE inline void settle(Pack loaded) { asm volatile("" ::"v"(loaded)); }

/// Data that does not change during the launch, which a wave can fetch through its scalar cache.
template <typename T>
WEFT_DEVICE inline T constant(const T* at) {
  T value;
  __builtin_memcpy(&value, (const __attribute__((address_space(4))) T*)at, sizeof value);
  return value;
}

/// For such data that this block is about to change. The compiler could otherwise load it later, or again.
WEFT_DEVICE inline std::uint64_t loaded_now(std::uint64_t value) {
  asm volatile("" : "+s"(value));
  return value;
}

namespace buffer {

using Words2 = std::uint32_t __attribute__((ext_vector_type(2)));

// LLVM's intrinsics by name, since clang has built-ins for them only from version 19.
#define WEFT_BUFFER_ACCESS(Type, suffix)                                                                       \
  __attribute__((device)) Type load_##suffix(Pack, int, int, int) asm("llvm.amdgcn.raw.buffer.load." #suffix); \
  __attribute__((device)) void store(Type, Pack, int, int, int) asm("llvm.amdgcn.raw.buffer.store." #suffix)
WEFT_BUFFER_ACCESS(std::uint8_t, i8);
WEFT_BUFFER_ACCESS(std::uint32_t, i32);
WEFT_BUFFER_ACCESS(Words2, v2i32);
WEFT_BUFFER_ACCESS(Pack, v4i32);
#undef WEFT_BUFFER_ACCESS

#if defined(__gfx908__) || defined(__gfx90a__)
inline constexpr int nontemporal = 3;  // glc slc
#else
inline constexpr int nontemporal = 2;  // nt
#endif

}  // namespace buffer

/// A range of memory that is the same on all threads of a wave. Past its end a load gives 0 and a store does nothing,
/// so a short tile takes the same instructions as a whole one. No access may straddle the end.
class Span {
 public:
  Span() = default;
  WEFT_DEVICE Span(std::uint64_t address, std::uint32_t bytes)
      : descriptor_{static_cast<std::uint32_t>(address), static_cast<std::uint32_t>(address >> 32), bytes, raw_words} {}

  template <typename T>
  [[nodiscard]] WEFT_DEVICE T load(std::uint32_t at) const {
    if constexpr (sizeof(T) == 1) return buffer::load_i8(descriptor_, at, 0, buffer::nontemporal);
    if constexpr (sizeof(T) == 4) return buffer::load_i32(descriptor_, at, 0, buffer::nontemporal);
    if constexpr (sizeof(T) == 8)
      return __builtin_bit_cast(T, buffer::load_v2i32(descriptor_, at, 0, buffer::nontemporal));
    if constexpr (sizeof(T) == 16) return buffer::load_v4i32(descriptor_, at, 0, buffer::nontemporal);
  }

  template <typename T>
  WEFT_DEVICE void store(std::uint32_t at, T value) const {
    if constexpr (sizeof(T) == 8) {
      buffer::store(__builtin_bit_cast(buffer::Words2, value), descriptor_, at, 0, buffer::nontemporal);
    } else {
      buffer::store(value, descriptor_, at, 0, buffer::nontemporal);
    }
  }

 private:
  static constexpr std::uint32_t raw_words = 0x20000;  ///< the data format of 32 bits, and no swizzle
  Pack descriptor_;
};

// Between GPUs, and with the host

template <typename T>
WEFT_DEVICE inline T load_relaxed(const T* at) {
  return __hip_atomic_load(global(at), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
template <typename T>
WEFT_DEVICE inline void store_relaxed(T* at, T value) {
  __hip_atomic_store(global(at), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

/// Waits until this wave's loads have returned and its stores have reached the L2 or, if they pass it by, their memory.
WEFT_DEVICE inline void finish_accesses() {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  __builtin_amdgcn_s_waitcnt(0);
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/// Writes back all that this compute unit has finished storing. Clang, up to version 22 at least, leaves out the
/// fence's own wait for the write-back when nothing else is outstanding.
WEFT_DEVICE inline void release() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  finish_accesses();
}

/// Drops what may be stale from this compute unit's caches.
WEFT_DEVICE inline void acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }

// Among the blocks of one GPU

WEFT_DEVICE inline std::uint32_t fetch_increment(std::uint32_t* at) {
  return __hip_atomic_fetch_add(global(at), 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

// Among the waves of one block, in its shared memory

WEFT_DEVICE inline std::uint32_t load_shared(const std::uint32_t& word) {
  return __hip_atomic_load(&word, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP);
}
/// For all threads of a wave, which get the same value.
WEFT_DEVICE inline std::uint32_t load_shared_once(const std::uint32_t& word) { return uniform(load_shared(word)); }
/// For all threads of a wave, with the same value. It publishes what any of them has written to shared memory.
WEFT_DEVICE inline void store_shared(std::uint32_t& word, std::uint32_t value) {
  __hip_atomic_store(&word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
}
WEFT_DEVICE inline std::uint32_t fetch_increment_shared(std::uint32_t& word) {
  return __hip_atomic_fetch_add(&word, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

/// Lets the threads of a wave read what the others have written.
WEFT_DEVICE inline void sync_wave() { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront"); }

/// Stores to other GPUs may still be on their way after it.
WEFT_DEVICE inline void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// Conversions

WEFT_DEVICE inline float half_to_float(std::uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
/// Clang would fuse it with a product into v_fma_mixlo_f16, whose addend of 0 turns -0 into 0.
WEFT_DEVICE inline std::uint16_t float_to_half(float value) {
  asm("" : "+v"(value));
  return __builtin_bit_cast(std::uint16_t, static_cast<_Float16>(value));
}

/// Shifts `word` right, and fills it with the low bits of `above`.
WEFT_DEVICE inline std::uint32_t shift_in(std::uint32_t above, std::uint32_t word, int bits) {
  return __builtin_amdgcn_alignbit(above, word, bits);
}

/// Shifts both halves right, as int16.
WEFT_DEVICE inline std::uint32_t shift_signed_halves(std::uint32_t pair, std::int16_t bits) {
  using Shorts2 = std::int16_t __attribute__((ext_vector_type(2)));
  return __builtin_bit_cast(std::uint32_t, __builtin_bit_cast(Shorts2, pair) >> bits);
}

/// Multiplies both halves, as fp16.
WEFT_DEVICE inline std::uint32_t multiply_halves(std::uint32_t pair, std::uint16_t factor) {
  using Halves2 = _Float16 __attribute__((ext_vector_type(2)));
  return __builtin_bit_cast(std::uint32_t, __builtin_bit_cast(Halves2, pair) * __builtin_bit_cast(_Float16, factor));
}

/// Keeps the compiler from pairing or simplifying a fused multiply-add that makes or takes this value. Left alone, it
/// becomes v_fma_mix_f32, which widens an fp16 for free. gfx950 decodes straight to fp32, and has no use for that.
WEFT_DEVICE inline float opaque(float value) {
#ifndef __gfx950__
  asm("" : "+v"(value));
#endif
  return value;
}

/// For values that bf16 holds exactly.
WEFT_DEVICE inline std::uint32_t pack_exact_bfloat16(float low, float high) {
  return __builtin_amdgcn_perm(numeric::bits_of(high), numeric::bits_of(low), 0x0706'0302);
}

/// Rounds to nearest even. A NaN must be `numeric::float_nan`.
WEFT_DEVICE inline std::uint32_t pack_bfloat16(float low, float high) {
#ifdef __gfx950__
  using Floats2 = float __attribute__((ext_vector_type(2)));
  using BFloats2 = __bf16 __attribute__((ext_vector_type(2)));
  return __builtin_bit_cast(std::uint32_t, __builtin_convertvector((Floats2{low, high}), BFloats2));
#else
  const auto rounded = [](std::uint32_t bits)
                           WEFT_INLINE { return numeric::float_of(bits + 0x7fff + (bits >> 16 & 1)); };
  return pack_exact_bfloat16(rounded(numeric::bits_of(low)), rounded(numeric::bits_of(high)));
#endif
}

}  // namespace weft::gpu::device
