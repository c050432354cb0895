#pragma once

#include "gpu/kernels/launch.h"
#include "hip/runtime.h"

namespace weft::gpu {

struct Kernel {
  hip::Function function = nullptr;
  unsigned threads = 0;  ///< of each block, which differs from target to target

  /// `done`, if any, completes with the kernel.
  [[nodiscard]] hip::Status launch(const hip::Runtime& runtime, unsigned blocks, hip::Stream stream, void* argument,
                                   hip::Event done = nullptr) const {
    return done == nullptr
               ? runtime.module_launch_kernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, &argument, nullptr)
               : runtime.module_launch_with_events(function, blocks * threads, 1, 1, threads, 1, 1, 0, stream,
                                                   &argument, nullptr, nullptr, done, 0);
  }
};

struct Kernels {
  Kernel group;
  Kernel direct;
  Kernel ll;
  Kernel compressed;
  Kernel direct_compressed;
  std::array<Kernel, small_kernel_names.size()> small;
  std::array<Kernel, small_norm_kernel_names.size()> small_norm;
  Kernel norm;
  Kernel bias;
  std::array<Kernel, moe_kernel_names.size()> moe;
  Kernel empty;
};

/// The kernels on the current device, which is `device`. The embedded code is loaded once for each device of a process,
/// since they need not be of one kind, and stays loaded.
Kernels load_kernels(const hip::Runtime& runtime, int device);

}  // namespace weft::gpu
