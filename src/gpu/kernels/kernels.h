#pragma once

// The kernels. A platform's header must be included first, and then its conversions.
//
// A kernel for one collective runs the channel of each block's index. Blocks start in that order, so here too every
// rank runs its lowest unfinished channels.

#include "gpu/kernels/direct.h"
#include "gpu/kernels/direct_mx.h"
#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/group.h"
#include "gpu/kernels/interpreted_mx.h"
#include "gpu/kernels/moe/combine.h"
#include "gpu/kernels/moe/dispatch.h"
#include "gpu/kernels/small_norm.h"

namespace weft::gpu {

WEFT_KERNEL(block_threads) weft_run_group(const WEFT_ARGUMENT GroupLaunch launch) {
  WEFT_SHARED GroupState state;
  run_group(launch, state);
}

WEFT_KERNEL(direct_block_threads) weft_run_direct(const WEFT_ARGUMENT DirectLaunch launch) {
  WEFT_SHARED DirectBoard board;
  run_direct(launch, board);
}

WEFT_KERNEL(block_threads) weft_run_ll(const WEFT_ARGUMENT SoloLaunch launch) {
  WEFT_SHARED LlState state;
  LlChannel{launch.context, launch.work, device::block(), state}.run();
}

WEFT_KERNEL(compressed_block_threads) weft_run_compressed(const WEFT_ARGUMENT SoloLaunch launch) {
  WEFT_SHARED Board<ProgramTick, compressed_block_threads> board;
  interpret<Compressed>(launch.context, launch.work, device::block(), board);
}

WEFT_KERNEL(compressed_block_threads) weft_run_direct_compressed(const WEFT_ARGUMENT DirectLaunch launch) {
  WEFT_SHARED DirectCompressedBoard board;
  run_direct_compressed(launch, board);
}

#define WEFT_SMALL_KERNEL(pattern)                                                                    \
  WEFT_KERNEL(small_block_threads) weft_run_small_##pattern(const WEFT_ARGUMENT SmallLaunch launch) { \
    run_small<SmallLaunch::Pattern::pattern>(launch);                                                 \
  }
WEFT_SMALL_KERNEL(one_shot)
WEFT_SMALL_KERNEL(two_shot)
WEFT_SMALL_KERNEL(reduce_scatter)
WEFT_SMALL_KERNEL(all_gather)
WEFT_SMALL_KERNEL(all_to_all)
#undef WEFT_SMALL_KERNEL

WEFT_KERNEL(small_block_threads) weft_run_small_norm_one_shot(const WEFT_ARGUMENT SmallNormLaunch launch) {
  run_small_norm<false>(launch);
}

WEFT_KERNEL(small_block_threads) weft_run_small_norm_two_shot(const WEFT_ARGUMENT SmallNormLaunch launch) {
  run_small_norm<true>(launch);
}

WEFT_KERNEL(epilogue_block_threads) weft_run_norm(const WEFT_ARGUMENT NormLaunch launch) {
  WEFT_SHARED NormState state;
  run_norm(launch, state);
}

WEFT_KERNEL(epilogue_block_threads) weft_run_bias(const WEFT_ARGUMENT BiasLaunch launch) { run_bias(launch); }

WEFT_KERNEL(moe_block_threads) weft_moe_dispatch(const WEFT_ARGUMENT MoeDispatchLaunch launch) {
  WEFT_SHARED MoeDispatchState state;
  run_moe_dispatch(device::large_argument(launch), state);
}

WEFT_KERNEL(moe_block_threads) weft_moe_combine(const WEFT_ARGUMENT MoeCombineLaunch launch) {
  WEFT_SHARED MoeCrew crew;
  run_moe_combine(device::large_argument(launch), crew);
}

WEFT_KERNEL(direct_block_threads) weft_do_nothing() {}

}  // namespace weft::gpu
