// The platform's header must come before the kernels that use it.
#include "gpu/kernels/amdgpu.h"

#include "gpu/kernels/lane.h"

extern "C" __attribute__((global, amdgpu_flat_work_group_size(weft::gpu::block_threads, weft::gpu::block_threads))) void
weft_run_schedule(const weft::gpu::Launch launch) {
  __attribute__((shared)) weft::gpu::LaneState state;
  weft::gpu::run_lane(weft::gpu::device::Block{}, launch, state);
}
