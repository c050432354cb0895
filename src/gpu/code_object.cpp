#include "gpu/code_object.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "diag/fail.h"
#include "gpu/kernels/launch.h"

#ifdef WEFT_BUNDLE
asm(".pushsection .rodata\n"
    ".balign 4096\n"
    ".hidden weft_kernel_bundle\n"
    ".globl weft_kernel_bundle\n"
    "weft_kernel_bundle:\n"
    ".incbin \"" WEFT_BUNDLE
    "\"\n"
    ".popsection\n");
extern "C" const char weft_kernel_bundle[];
#else
constexpr const char* weft_kernel_bundle = nullptr;
#endif

namespace weft::gpu {

Kernels load_kernels(const hip::Runtime& runtime, int device) {
  static std::mutex mutex;
  static std::map<std::pair<const hip::Runtime*, int>, Kernels> loaded;
  const std::scoped_lock lock{mutex};
  Kernels& kernels = loaded[{&runtime, device}];
  if (kernels.empty.threads != 0) return kernels;
  const void* bundle = weft_kernel_bundle;
  if (bundle == nullptr) {
    fail(ErrorCode::device, "this Weft was built without GPU kernels. Rebuild it with WEFT_GPU_TARGETS set.");
  }
  hip::Module module = nullptr;
  runtime.check(runtime.module_load_data(&module, bundle),
                "load the kernels; is this GPU's architecture among WEFT_GPU_TARGETS?");
  const auto find = [&](const char* name) {
    Kernel kernel;
    runtime.check(runtime.module_get_function(&kernel.function, module, name), "find a kernel");
    int threads = 0;
    runtime.check(runtime.function_get_attribute(&threads, hip::function_max_threads, kernel.function),
                  "ask for a kernel's block size");
    kernel.threads = threads;
    return kernel;
  };
  kernels.group = find(group_kernel_name);
  kernels.direct = find(direct_kernel_name);
  kernels.ll = find(ll_kernel_name);
  kernels.compressed = find(compressed_kernel_name);
  kernels.direct_compressed = find(direct_compressed_kernel_name);
  std::ranges::transform(small_kernel_names, kernels.small.begin(), find);
  std::ranges::transform(small_norm_kernel_names, kernels.small_norm.begin(), find);
  kernels.norm = find(norm_kernel_name);
  kernels.bias = find(bias_kernel_name);
  std::ranges::transform(moe_kernel_names, kernels.moe.begin(), find);
  kernels.empty = find(empty_kernel_name);
  return kernels;
}

}  // namespace weft::gpu
