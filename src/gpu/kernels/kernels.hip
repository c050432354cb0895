// The platform's header must come before the kernels that use it.
#include "gpu/kernels/amdgpu.h"

#include "gpu/kernels/lane.h"
#include "gpu/kernels/transfers.h"

using namespace weft::gpu;

#define WEFT_KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(block_threads, block_threads))) void

WEFT_KERNEL weft_run_schedule(const Launch launch) {
  __attribute__((shared)) LaneState state;
  run_lane(device::Block{}, launch, state);
}

WEFT_KERNEL weft_run_transfers(const TransferLaunch launch) {
  __attribute__((shared)) TransferState state;
  run_transfers(device::Block{}, launch, state);
}
