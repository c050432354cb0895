#pragma once

// The part of HIP's binary interface that Weft uses, as of HIP 6 and 7. It is spelled out here so that one binary
// serves every ROCm, and building needs no ROCm headers.

#include <array>
#include <cstddef>

namespace weft::hip {

using Status = int;
inline constexpr Status success = 0;
inline constexpr Status error_invalid_value = 1;
inline constexpr Status error_no_device = 100;
inline constexpr Status error_peer_access_already_enabled = 704;

using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;

struct IpcHandle {
  std::array<char, 64> bytes;
};

inline constexpr int memory_unregistered = 0;

struct PointerAttributes {
  int type;
  int device;
  void* device_pointer;
  void* host_pointer;
  int is_managed;
  unsigned flags;
};

inline constexpr int attribute_integrated = 16;
inline constexpr int attribute_capability_major = 23;
inline constexpr int attribute_capability_minor = 61;
inline constexpr int attribute_compute_units = 63;
inline constexpr int attribute_pageable_memory_access = 65;

inline constexpr unsigned malloc_default = 0;
inline constexpr unsigned malloc_fine_grained = 1;
inline constexpr unsigned malloc_uncached = 3;
inline constexpr unsigned host_malloc_portable = 0x1;
inline constexpr unsigned host_malloc_mapped = 0x2;
inline constexpr unsigned host_malloc_coherent = 0x4000'0000;
inline constexpr unsigned managed_attach_global = 1;
inline constexpr unsigned ipc_lazy_enable_peer_access = 1;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr int memcpy_default = 4;
inline constexpr int capture_none = 0;

/// X(member, symbol, parameters) for each function. All return a Status.
#define WEFT_HIP_FUNCTIONS(X)                                                           \
  X(runtime_get_version, hipRuntimeGetVersion, (int*))                                  \
  X(get_last_error, hipGetLastError, ())                                                \
  X(get_device_count, hipGetDeviceCount, (int*))                                        \
  X(get_device, hipGetDevice, (int*))                                                   \
  X(set_device, hipSetDevice, (int))                                                    \
  X(device_get_attribute, hipDeviceGetAttribute, (int*, int, int))                      \
  X(device_get_pci_bus_id, hipDeviceGetPCIBusId, (char*, int, int))                     \
  X(device_enable_peer_access, hipDeviceEnablePeerAccess, (int, unsigned))              \
  X(malloc_with_flags, hipExtMallocWithFlags, (void**, std::size_t, unsigned))          \
  X(malloc_managed, hipMallocManaged, (void**, std::size_t, unsigned))                  \
  X(free, hipFree, (void*))                                                             \
  X(host_malloc, hipHostMalloc, (void**, std::size_t, unsigned))                        \
  X(host_free, hipHostFree, (void*))                                                    \
  X(pointer_get_attributes, hipPointerGetAttributes, (PointerAttributes*, const void*)) \
  X(memcpy_async, hipMemcpyAsync, (void*, const void*, std::size_t, int, Stream))       \
  X(memset_async, hipMemsetAsync, (void*, int, std::size_t, Stream))                    \
  X(ipc_get_mem_handle, hipIpcGetMemHandle, (IpcHandle*, void*))                        \
  X(ipc_open_mem_handle, hipIpcOpenMemHandle, (void**, IpcHandle, unsigned))            \
  X(ipc_close_mem_handle, hipIpcCloseMemHandle, (void*))                                \
  X(stream_create, hipStreamCreateWithFlags, (Stream*, unsigned))                       \
  X(stream_destroy, hipStreamDestroy, (Stream))                                         \
  X(stream_synchronize, hipStreamSynchronize, (Stream))                                 \
  X(stream_wait_event, hipStreamWaitEvent, (Stream, Event, unsigned))                   \
  X(stream_is_capturing, hipStreamIsCapturing, (Stream, int*))                          \
  X(event_create, hipEventCreateWithFlags, (Event*, unsigned))                          \
  X(event_destroy, hipEventDestroy, (Event))                                            \
  X(event_record, hipEventRecord, (Event, Stream))                                      \
  X(event_synchronize, hipEventSynchronize, (Event))                                    \
  X(module_load_data, hipModuleLoadData, (Module*, const void*))                        \
  X(module_get_function, hipModuleGetFunction, (Function*, Module, const char*))        \
  X(module_launch_kernel, hipModuleLaunchKernel,                                        \
    (Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**, void**))

}  // namespace weft::hip
