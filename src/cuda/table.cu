// libweft_cuda.so: the functions of hip/abi.h on top of CUDA's runtime, with the kernels compiled in. It exists so that
// their source can run on real silicon where there is no AMD GPU. The flags and result codes that Weft uses have the
// same values in both.

// The platform's header must come before the kernels that use it.
#include "gpu/kernels/nvptx.h"

#include <cuda.h>
#include <cuda_runtime.h>

#include <bit>
#include <cstdio>
#include <map>
#include <string_view>

#include "gpu/kernels/mx_codes.h"

#include "gpu/kernels/kernels.h"
#include "hip/abi.h"

namespace {

using namespace weft;
using namespace weft::gpu;

static_assert(hip::error_not_ready == cudaErrorNotReady &&
              hip::error_peer_access_already_enabled == cudaErrorPeerAccessAlreadyEnabled &&
              hip::memory_unregistered == cudaMemoryTypeUnregistered && hip::memcpy_default == cudaMemcpyDefault &&
              hip::capture_none == cudaStreamCaptureStatusNone &&
              hip::capture_mode_relaxed == cudaStreamCaptureModeRelaxed &&
              hip::capture_mode_thread_local == cudaStreamCaptureModeThreadLocal &&
              hip::add_dependencies == cudaStreamAddCaptureDependencies &&
              hip::set_dependencies == cudaStreamSetCaptureDependencies &&
              hip::pointer_buffer_id == CU_POINTER_ATTRIBUTE_BUFFER_ID &&
              hip::event_disable_timing == cudaEventDisableTiming &&
              hip::stream_non_blocking == cudaStreamNonBlocking && hip::host_register_mapped == cudaHostRegisterMapped);

/// For the functions that only CUDA's driver has.
template <typename Function, typename... Arguments>
int driver(const char* name, Arguments... arguments) {
  void* function = nullptr;
  const cudaError_t found = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
  return found != cudaSuccess ? static_cast<int>(found)
                              : static_cast<int>(reinterpret_cast<Function*>(function)(arguments...));
}

}  // namespace

#define WEFT_EXPORT extern "C" __attribute__((visibility("default")))
#define WEFT_AS(name, parameters, ...) \
  WEFT_EXPORT int name parameters { return __VA_ARGS__; }

#if CUDART_VERSION >= 13000
#define WEFT_NO_EDGE_DATA nullptr,
#else
#define WEFT_NO_EDGE_DATA
#endif

// clang-format off
WEFT_AS(hipGetLastError, (), cudaGetLastError())
WEFT_AS(hipGetDeviceCount, (int* count), cudaGetDeviceCount(count))
WEFT_AS(hipGetDevice, (int* number), cudaGetDevice(number))
WEFT_AS(hipSetDevice, (int number), cudaSetDevice(number))
WEFT_AS(hipDeviceSynchronize, (), cudaDeviceSynchronize())
WEFT_AS(hipDeviceGetPCIBusId, (char* id, int length, int number), cudaDeviceGetPCIBusId(id, length, number))
WEFT_AS(hipDeviceEnablePeerAccess, (int number, unsigned flags), cudaDeviceEnablePeerAccess(number, flags))
WEFT_AS(hipExtMallocWithFlags, (void** at, size_t bytes, unsigned), cudaMalloc(at, bytes))
WEFT_AS(hipMallocManaged, (void** at, size_t bytes, unsigned), cudaMallocManaged(at, bytes))
WEFT_AS(hipMemGetInfo, (size_t* free, size_t* total), cudaMemGetInfo(free, total))
WEFT_AS(hipFree, (void* at), cudaFree(at))
WEFT_AS(hipHostMalloc, (void** at, size_t bytes, unsigned),
        cudaHostAlloc(at, bytes, cudaHostAllocPortable | cudaHostAllocMapped))
WEFT_AS(hipHostFree, (void* at), cudaFreeHost(at))
WEFT_AS(hipHostRegister, (void* at, size_t bytes, unsigned flags), cudaHostRegister(at, bytes, flags))
WEFT_AS(hipHostUnregister, (void* at), cudaHostUnregister(at))
WEFT_AS(hipHostGetDevicePointer, (void** mapped, void* at, unsigned), cudaHostGetDevicePointer(mapped, at, 0))
WEFT_AS(hipMemGetAddressRange, (CUdeviceptr* base, size_t* bytes, CUdeviceptr at),
        driver<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange", base, bytes, at))
WEFT_AS(hipPointerGetAttribute, (void* value, CUpointer_attribute attribute, CUdeviceptr at),
        driver<decltype(cuPointerGetAttribute)>("cuPointerGetAttribute", value, attribute, at))
WEFT_AS(hipMemcpyAsync, (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
        cudaMemcpyAsync(to, from, bytes, kind, stream))
WEFT_AS(hipMemsetD32Async, (CUdeviceptr at, unsigned word, size_t count, cudaStream_t stream),
        driver<decltype(cuMemsetD32Async)>("cuMemsetD32Async", at, word, count, stream))
WEFT_AS(hipIpcGetMemHandle, (cudaIpcMemHandle_t* handle, void* at), cudaIpcGetMemHandle(handle, at))
WEFT_AS(hipIpcOpenMemHandle, (void** at, cudaIpcMemHandle_t handle, unsigned flags),
        cudaIpcOpenMemHandle(at, handle, flags))
WEFT_AS(hipIpcCloseMemHandle, (void* at), cudaIpcCloseMemHandle(at))
WEFT_AS(hipStreamCreateWithPriority, (cudaStream_t* stream, unsigned flags, int priority),
        cudaStreamCreateWithPriority(stream, flags, priority))
WEFT_AS(hipStreamDestroy, (cudaStream_t stream), cudaStreamDestroy(stream))
WEFT_AS(hipStreamSynchronize, (cudaStream_t stream), cudaStreamSynchronize(stream))
WEFT_AS(hipStreamQuery, (cudaStream_t stream), cudaStreamQuery(stream))
WEFT_AS(hipStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned), cudaStreamWaitEvent(stream, event))
WEFT_AS(hipStreamGetCaptureInfo_v2, (cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** nodes, size_t* count),
        cudaStreamGetCaptureInfo(stream, status, id, graph, nodes, WEFT_NO_EDGE_DATA count))
WEFT_AS(hipStreamUpdateCaptureDependencies, (cudaStream_t stream, cudaGraphNode_t* nodes, size_t count, unsigned how),
        cudaStreamUpdateCaptureDependencies(stream, nodes, WEFT_NO_EDGE_DATA count, how))
WEFT_AS(hipThreadExchangeStreamCaptureMode, (cudaStreamCaptureMode* mode), cudaThreadExchangeStreamCaptureMode(mode))
WEFT_AS(hipStreamBeginCapture, (cudaStream_t stream, cudaStreamCaptureMode mode), cudaStreamBeginCapture(stream, mode))
WEFT_AS(hipStreamEndCapture, (cudaStream_t stream, cudaGraph_t* graph), cudaStreamEndCapture(stream, graph))
WEFT_AS(hipGraphInstantiateWithFlags, (cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags),
        cudaGraphInstantiateWithFlags(executable, graph, flags))
WEFT_AS(hipGraphLaunch, (cudaGraphExec_t executable, cudaStream_t stream), cudaGraphLaunch(executable, stream))
WEFT_AS(hipGraphDestroy, (cudaGraph_t graph), cudaGraphDestroy(graph))
WEFT_AS(hipGraphExecDestroy, (cudaGraphExec_t executable), cudaGraphExecDestroy(executable))
WEFT_AS(hipEventCreateWithFlags, (cudaEvent_t* event, unsigned flags), cudaEventCreateWithFlags(event, flags))
WEFT_AS(hipEventDestroy, (cudaEvent_t event), cudaEventDestroy(event))
WEFT_AS(hipEventRecord, (cudaEvent_t event, cudaStream_t stream), cudaEventRecord(event, stream))
WEFT_AS(hipEventSynchronize, (cudaEvent_t event), cudaEventSynchronize(event))
WEFT_AS(hipEventElapsedTime, (float* ms, cudaEvent_t start, cudaEvent_t end), cudaEventElapsedTime(ms, start, end))
WEFT_AS(hipEventQuery, (cudaEvent_t event), cudaEventQuery(event))
WEFT_AS(hipModuleLoadData, (void**, const void*), cudaSuccess)
WEFT_AS(hipModuleLaunchKernel, (const void* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                                unsigned, unsigned shared, cudaStream_t stream, void** arguments, void**),
        cudaLaunchKernel(kernel, blocks, threads, arguments, shared, stream))
// clang-format on

WEFT_EXPORT int hipExtModuleLaunchKernel(const void* kernel, unsigned all_threads, unsigned, unsigned, unsigned threads,
                                         unsigned, unsigned, size_t shared, cudaStream_t stream, void** arguments,
                                         void**, cudaEvent_t, cudaEvent_t stop, unsigned) {
  const cudaError_t status = cudaLaunchKernel(kernel, all_threads / threads, threads, arguments, shared, stream);
  return status != cudaSuccess ? status : cudaEventRecord(stop, stream);
}

WEFT_EXPORT const char* hipGetErrorString(cudaError_t status) { return cudaGetErrorString(status); }

/// The release of HIP whose interface this has.
WEFT_EXPORT int hipRuntimeGetVersion(int* version) {
  *version = 60'000'000;
  return cudaSuccess;
}

WEFT_EXPORT int hipDeviceGetName(char* name, int length, int number) {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, number);
  std::snprintf(name, length, "%s", properties.name);
  return status;
}

/// The capability is given as 0.0, since 9.4 would mean gfx942 and its FP8 types.
WEFT_EXPORT int hipDeviceGetAttribute(int* value, int attribute, int number) {
  *value = attribute == hip::attribute_clock_khz ? 1'000'000 : 0;
  return attribute == hip::attribute_compute_units
             ? cudaDeviceGetAttribute(value, cudaDevAttrMultiProcessorCount, number)
             : cudaSuccess;
}

WEFT_EXPORT int hipPointerGetAttributes(hip::PointerAttributes* attributes, const void* at) {
  cudaPointerAttributes found{};
  const cudaError_t status = cudaPointerGetAttributes(&found, at);
  *attributes = {found.type, found.device, found.devicePointer, found.hostPointer, found.type == cudaMemoryTypeManaged,
                 0};
  return status;
}

/// Asking for its attributes loads the kernel now. Loading it at its first launch would wait for kernels that wait for
/// it.
WEFT_EXPORT int hipModuleGetFunction(const void** kernel, void*, const char* name) {
#define WEFT_NAMED(kernel)                         \
  {                                                \
    #kernel, reinterpret_cast<const void*>(kernel) \
  }
  static const std::map<std::string_view, const void*> kernels{WEFT_NAMED(weft_run_group),
                                                               WEFT_NAMED(weft_run_direct),
                                                               WEFT_NAMED(weft_run_ll),
                                                               WEFT_NAMED(weft_run_compressed),
                                                               WEFT_NAMED(weft_run_direct_compressed),
                                                               WEFT_NAMED(weft_run_small_one_shot),
                                                               WEFT_NAMED(weft_run_small_two_shot),
                                                               WEFT_NAMED(weft_run_small_reduce_scatter),
                                                               WEFT_NAMED(weft_run_small_all_gather),
                                                               WEFT_NAMED(weft_run_small_all_to_all),
                                                               WEFT_NAMED(weft_run_small_norm_one_shot),
                                                               WEFT_NAMED(weft_run_small_norm_two_shot),
                                                               WEFT_NAMED(weft_run_norm),
                                                               WEFT_NAMED(weft_run_bias),
                                                               WEFT_NAMED(weft_moe_dispatch),
                                                               WEFT_NAMED(weft_moe_combine),
                                                               WEFT_NAMED(weft_do_nothing)};
#undef WEFT_NAMED
  const auto found = kernels.find(name);
  if (found == kernels.end()) return cudaErrorSymbolNotFound;
  *kernel = found->second;
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, *kernel);
}

WEFT_EXPORT int hipFuncGetAttribute(int* value, int attribute, const void* kernel) {
  if (attribute != hip::function_max_threads) return cudaErrorInvalidValue;
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
  *value = attributes.maxThreadsPerBlock;
  return status;
}
