#pragma once

#include <functional>
#include <string_view>

namespace hipsim {

/// The GPU's machine code in a bundle for hipModuleLoadData. Refuses what is no bundle, or has no code for this GPU.
std::string_view code_for_this_gpu(const void* image);

/// Whether the machine code has the kernel.
bool has_kernel(std::string_view code, std::string_view name);

/// Copies the kernel's argument now, and returns the work of running it.
std::function<void()> prepare_launch(std::string_view name, int device, unsigned blocks, unsigned threads,
                                     void** arguments);

}  // namespace hipsim
