#pragma once

#include "hip/device.h"

namespace weft::memory {

/// What another rank of the host needs to map an allocation on a GPU. Plain bytes.
struct GpuExport {
  hip::IpcHandle ipc;
  hip::Status exported;   ///< what hipIpcGetMemHandle said
  std::uint64_t process;  ///< HIP forbids IPC within one
  std::byte* address;
  std::uint64_t id;  ///< which tells it from other allocations that have had the address
  int device;
};

/// Ranks of this process that import the allocation share its ownership, if `allocation` has any to share. A refusal
/// by HIP shows only when a rank of another process imports it.
GpuExport export_gpu_memory(const hip::Device& device, const std::shared_ptr<std::byte>& allocation);

/// Whether this process still maps an earlier allocation at the exporter's address, or is unmapping this one. HIP may
/// know a mapping by that address, and would then return the old one.
bool is_address_taken(const GpuExport& exported);

/// The exporter's device, if that is in this process. HIP takes what another process exports to be the importer's.
std::optional<int> local_device_of(const GpuExport& exported);

/// Maps it for the current device, whether or not this process can see the exporter's GPU. Throws if that fails, or if
/// the address is taken. All of a process's communicators share the mapping, and it is closed in the background.
std::shared_ptr<std::byte> import_gpu_memory(const hip::Runtime& runtime, const GpuExport& exported);

}  // namespace weft::memory
