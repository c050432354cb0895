// The platform's headers must come before the kernels that use them.
#include "gpu/kernels/amdgpu.h"
#ifdef __gfx950__
#include "gpu/kernels/gfx950_mx.h"
#endif

#include "gpu/kernels/kernels.h"

using namespace weft::gpu;

// With two waves on a SIMD a block has a compute unit to itself, and registers for all its loads in flight.
#define WEFT_KERNEL \
  extern "C"        \
      __attribute__((global, amdgpu_flat_work_group_size(block_threads, block_threads), amdgpu_waves_per_eu(2))) void

WEFT_KERNEL weft_run_group(const GroupLaunch launch) {
  __attribute__((shared)) GroupState state;
  run_group(device::Block{}, launch, state);
}

WEFT_KERNEL weft_run_packets(const SoloLaunch launch) {
  __attribute__((shared)) SoloState state;
  run_solo<Packets>(device::Block{}, launch, state);
}

WEFT_KERNEL weft_run_compressed(const SoloLaunch launch) {
  __attribute__((shared)) SoloState state;
  run_solo<Compressed>(device::Block{}, launch, state);
}

WEFT_KERNEL weft_do_nothing() {}
