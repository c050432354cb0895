#pragma once

#include "hip/runtime.h"

namespace weft::gpu {

/// The kernel on the current device, which is `device`. The embedded code is loaded once for each device of a process,
/// since they need not be of one kind, and stays loaded.
hip::Function load_kernel(const hip::Runtime& runtime, int device);

}  // namespace weft::gpu
