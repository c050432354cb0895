/* Weft's implementation of RCCL's C interface, with the same values and layouts. docs/compatibility.md
 * lists what differs. */

#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* HIP's compiler and CMake's hip::host define these. */
#if defined(__HIP_PLATFORM_AMD__) || defined(__HIP__)
#include <hip/hip_runtime.h>
/* This one needs the one before. */
#include <hip/hip_fp16.h>
#else
typedef struct ihipStream_t* hipStream_t;
#endif

/* The release of NCCL whose documented behaviour these functions follow. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 28
#define NCCL_PATCH 3
#define NCCL_SUFFIX ""
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))
#define NCCL_VERSION_CODE NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)

#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1
#define RCCL_SUSPEND_RESUME 1

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct ncclComm* ncclComm_t;
#define NCCL_COMM_NULL NULL
typedef struct ncclWindow_vidmem* ncclWindow_t;
typedef int mscclAlgoHandle_t;

#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define WEFT_SHRINK_LOST 0x10000 /* only in Weft */
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 0x01

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)

/* Start from NCCL_CONFIG_INITIALIZER. Weft reads `blocking`, `maxCTAs` and `CTAPolicy`. */
typedef struct ncclConfig_v22800 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int blocking;
  int cgaClusterSize;
  int minCTAs;
  int maxCTAs;
  const char* netName;
  int splitShare;
  int trafficClass;
  const char* commName;
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
} ncclConfig_t;

/* clang-format off */
#define NCCL_CONFIG_INITIALIZER                                                                     \
  {sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, \
   INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN}
/* clang-format on */

/* Start from NCCL_COLLCONFIG_INITIALIZER. */
typedef struct ncclCollConfig_v23200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  void* ext;
  int minCTAs;
  int maxCTAs;
  int nvlsCTAs;
  int cgaClusterSize;
  const char* algSelection;
  int forceAlgSelection;
  int CTAPolicy;
  uint64_t userProfilerTag;
  void* launchCompletionEvent; /* must be null */
} ncclCollConfig_t;

/* clang-format off */
#define NCCL_COLLCONFIG_INITIALIZER                                                                         \
  {sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, \
   1, INT_MIN, 0, NULL}
/* clang-format on */

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  float estimatedTime; /* microseconds */
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

typedef enum { NCCL_GIN_TYPE_NONE = 0 } ncclGinType_t;

/* Start from NCCL_COMM_PROPERTIES_INITIALIZER. */
typedef struct ncclCommProperties {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int rank;
  int nRanks;
  int cudaDev;
  int nvmlDev; /* the same as cudaDev */
  bool deviceApiSupport;
  bool multimemSupport;
  ncclGinType_t ginType;
  int nLsaTeams;
  bool hostRmaSupport;
  ncclGinType_t railedGinType;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER {sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION_CODE}

/* Some ranks at equal distances, and this rank's place among them. */
typedef struct ncclTeam {
  int nRanks;
  int rank;
  int stride;
} ncclTeam_t;

typedef enum {
  ncclStatGpuMemSuspend = 0,   /* the bytes that ncclCommSuspend frees */
  ncclStatGpuMemSuspended = 1, /* 1 while it is suspended, and otherwise 0 */
  ncclStatGpuMemPersist = 2,   /* the bytes that it keeps */
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

typedef struct ncclParamHandle* ncclParamHandle_t;

typedef enum { ncclScalarDevice = 0, ncclScalarHostImmediate = 1 } ncclScalarResidence_t;

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
  ncclNumResults = 8
} ncclResult_t;

typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

/* The FP8 types are FNUZ on a communicator whose GPU is gfx942, and OCP everywhere else. */
typedef enum {
  ncclInt8 = 0,
  ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclHalf = 6,
  ncclFloat32 = 7,
  ncclFloat = 7,
  ncclFloat64 = 8,
  ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFp8E4M3 = 10,
  ncclFloat8e5m2 = 11,
  ncclFp8E5M2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

ncclResult_t ncclGetVersion(int* version);
/* A fixed description of a result code. */
const char* ncclGetErrorString(ncclResult_t result);
/* The full text of this thread's last error or, if it has had none, the process's. `comm` may be null. */
const char* ncclGetLastError(ncclComm_t comm);

/* One rank makes an id and hands it to the others. */
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId);
/* Joins on the current HIP device, or on the CPU alone if there is none. Returns when all ranks have joined. */
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank);
/* With `blocking` 0, returns ncclInProgress, as ncclCommGetAsyncError does until the communicator is ready. */
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t* config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId, ncclUniqueId* commIds,
                                      ncclConfig_t* config);
/* All ranks at once, for one thread to drive in groups. A null `devlist` means devices 0, 1, and so on. */
ncclResult_t ncclCommInitAll(ncclComm_t* comm, int ndev, const int* devlist);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config);
/* The ranks that are not excluded call this, after a failure too. NCCL_SHRINK_ABORT ends their work on `comm` first. */
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount, ncclComm_t* newcomm,
                            ncclConfig_t* config, int shrinkFlags);
/* Only in Weft. The ranks that the last shrink of `comm` has found lost, ascending. `ranks` is null, or has room for
 * all of `comm`'s. A shrink with WEFT_SHRINK_LOST takes no list and leaves those out. */
ncclResult_t weftCommLostRanks(ncclComm_t comm, int* ranks, int* count);
/* Ends this rank's work, and keeps the communicator for a shrink or a split. It then reports no asynchronous error. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);
/* Waits for this rank's work. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);
/* Waits for this rank's calls, then frees the communicator. Queued replays still run, unless the process exits first.
 */
ncclResult_t ncclCommDestroy(ncclComm_t comm);
/* Ends this rank's work, then frees the communicator. Another thread may be blocked in a call on it. */
ncclResult_t ncclCommAbort(ncclComm_t comm);
/* How work on a stream reports that it failed. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError);
ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
/* -1 without a GPU. */
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* props);

/* All ranks call these. The first frees most GPU memory; after the second, captured graphs may be replayed again. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value);

/* All ranks; a group of consecutive ranks on one host; and the ranks at the same place in each such group. */
ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
/* This rank alone. */
ncclTeam_t ncclTeamCft(ncclComm_t comm, int mode);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);

/* The settings of docs/settings.md, as they are now. Text stays valid until this thread next calls the same function.
 */
ncclResult_t ncclParamBind(ncclParamHandle_t* out, const char* key);
ncclResult_t ncclParamGetI8(ncclParamHandle_t h, int8_t* out);
ncclResult_t ncclParamGetI16(ncclParamHandle_t h, int16_t* out);
ncclResult_t ncclParamGetI32(ncclParamHandle_t h, int32_t* out);
ncclResult_t ncclParamGetI64(ncclParamHandle_t h, int64_t* out);
ncclResult_t ncclParamGetU8(ncclParamHandle_t h, uint8_t* out);
ncclResult_t ncclParamGetU16(ncclParamHandle_t h, uint16_t* out);
ncclResult_t ncclParamGetU32(ncclParamHandle_t h, uint32_t* out);
ncclResult_t ncclParamGetU64(ncclParamHandle_t h, uint64_t* out);
ncclResult_t ncclParamGetStr(ncclParamHandle_t h, const char** out);
ncclResult_t ncclParamGet(ncclParamHandle_t h, void* out, int maxLen, int* len);
ncclResult_t ncclParamGetParameter(const char* key, const char** value, int* valueLen);
ncclResult_t ncclParamGetAllParameterKeys(const char*** table, int* tableLen);
/* To standard output. */
void ncclParamDumpAll(void);

/* Local to the rank. The GPUs of a host work on registered buffers directly, and RDMA sends from them. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win, int winFlags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);
/* Memory on the current device or, without a GPU, host memory. */
ncclResult_t ncclMemAlloc(void** ptr, size_t size);
ncclResult_t ncclMemFree(void* ptr);

/* A sum for which each rank multiplies its input by its own scalar first. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
/* Ends the group without running it. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo);

/* These behave as the members of weft::Communicator do. A count is that of one rank's block. */
ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclAllToAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
                          hipStream_t stream);
ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
                          hipStream_t stream);
ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       hipStream_t stream);
ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                        int root, ncclComm_t comm, hipStream_t stream);

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                        ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                         ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclAllToAllv(const void* sendbuff, const size_t* sendcounts, const size_t* sdispls, void* recvbuff,
                           const size_t* recvcounts, const size_t* rdispls, ncclDataType_t datatype, ncclComm_t comm,
                           hipStream_t stream);
ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t* sendcounts, const size_t* sdispls, void* recvbuff,
                           const size_t* recvcounts, const size_t* rdispls, ncclDataType_t datatype, ncclComm_t comm,
                           hipStream_t stream);
ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      hipStream_t stream);
ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      hipStream_t stream);

/* The collectives again, with hints for tuning, which have no effect. `config` may be null. */
ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                 ncclRedOp_t op, ncclComm_t comm, hipStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                                 ncclComm_t comm, hipStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                              ncclRedOp_t op, int root, ncclComm_t comm, hipStream_t stream,
                              const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                 ncclComm_t comm, hipStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                     ncclRedOp_t op, ncclComm_t comm, hipStream_t stream,
                                     const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                ncclComm_t comm, hipStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                              ncclComm_t comm, hipStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                               ncclComm_t comm, hipStream_t stream, const ncclCollConfig_t* config);

/* An AllReduce, whose result each rank combines by `op` with its own `acc`. That must not overlap `recvbuff`. */
ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                   ncclRedOp_t op, ncclComm_t comm, hipStream_t stream, const void* acc);

/* Only in Weft. A sum of `tokens` rows of `hidden` elements, a residual, an RMSNorm and perhaps a quantization, in one
 * call. weft/rms_norm.h describes the members. */
typedef enum {
  weftQuantizeNone = 0,
  weftQuantizeFloat8e4m3 = 1,
  weftQuantizeFloat8e4m3Fnuz = 2,
  weftQuantizeMxfp4 = 3,
  weftQuantizeMxfp8 = 4 /* only for weftMoeDispatch */
} weftQuantization_t;
typedef struct {
  size_t size;
  const void* weight;
  float epsilon;
  const void* residual;
  void* residualOutput;
  weftQuantization_t quantization;
  void* quantized;
  const float* tensorScale;
  void* scales;
} weftRmsNorm_t;
#define WEFT_RMS_NORM_INITIALIZER {sizeof(weftRmsNorm_t), NULL, 1e-6F, NULL, NULL, weftQuantizeNone, NULL, NULL, NULL}
ncclResult_t weftAllReduceRmsNorm(const void* sendbuff, void* recvbuff, size_t tokens, size_t hidden,
                                  ncclDataType_t datatype, const weftRmsNorm_t* norm, ncclComm_t comm,
                                  hipStream_t stream);

/* Only in Weft. Dispatch and combine for a mixture of experts. weft/moe.h describes the calls and the members. */
typedef struct weftMoe* weftMoe_t;
typedef enum { weftMoePacked = 0, weftMoeBatched = 1, weftMoeByToken = 2 } weftMoeLayout_t;
typedef struct {
  size_t size;
  int experts;
  int topK;
  size_t hidden;
  size_t maxTokens;
  ncclDataType_t datatype;
  int slots;
  int onGpu; /* 0, 1, or NCCL_CONFIG_UNDEF_INT for the GPU if every rank has one */
} weftMoeConfig_t;
#define WEFT_MOE_CONFIG_INITIALIZER {sizeof(weftMoeConfig_t), 0, 0, 0, 0, ncclBfloat16, 0, NCCL_CONFIG_UNDEF_INT}

#define WEFT_MOE_USUAL_SCALES SIZE_MAX
typedef struct {
  size_t size;
  size_t tokens;
  const int32_t* tokenCount;
  const void* input;
  const void* expertIds;
  ncclDataType_t idType;
  const float* weights;
  weftQuantization_t quantization;
  int isQuantized;
  const void* inputScales;
  size_t scaleBytes; /* or WEFT_MOE_USUAL_SCALES for those of the format */
  weftMoeLayout_t layout;
  size_t alignment;
  size_t rowCapacity;
  void* rows;
  void* rowScales;
  float* rowWeights;
  int32_t* rowSlots;
  int32_t* counts;
  int32_t* offsets;
  void* handle;
  int followsHandle;
} weftMoeDispatch_t;
/* clang-format off */
#define WEFT_MOE_DISPATCH_INITIALIZER                                                          \
  {sizeof(weftMoeDispatch_t), 0, NULL, NULL, NULL, ncclInt32, NULL, weftQuantizeNone, 0, NULL, \
   WEFT_MOE_USUAL_SCALES, weftMoePacked, 1, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0}
/* clang-format on */

typedef struct {
  size_t size;
  const void* handle;
  size_t rowCapacity;
  const void* rows;
  const float* rowWeights;
  size_t tokens;
  void* output;
  int returnsValues;
  const float* rowValues;
  float* values;
} weftMoeCombine_t;
#define WEFT_MOE_COMBINE_INITIALIZER {sizeof(weftMoeCombine_t), NULL, 0, NULL, NULL, 0, NULL, 0, NULL, NULL}

/* All ranks call these two. In a group they run at its end, and the Moe cannot be used until then. On a communicator
 * with `blocking = 0` they return ncclInProgress, and ncclCommGetAsyncError gives their result. */
ncclResult_t weftMoeCreate(ncclComm_t comm, const weftMoeConfig_t* config, weftMoe_t* moe);
ncclResult_t weftMoePlace(weftMoe_t moe, const int* expertsBySlot, size_t count);
/* For every `moe` that is not null, even if its creation has failed later, and before or after its communicator's end.
 * After that end, all other calls return ncclInvalidUsage. */
ncclResult_t weftMoeDestroy(weftMoe_t moe);

ncclResult_t weftMoeSlots(weftMoe_t moe, int* slots);
ncclResult_t weftMoeIsOnGpu(weftMoe_t moe, int* isOnGpu);
ncclResult_t weftMoeHandleBytes(weftMoe_t moe, size_t* bytes);
ncclResult_t weftMoeMemoryBytes(weftMoe_t moe, size_t* bytes);
ncclResult_t weftMoeMaxRows(weftMoe_t moe, weftMoeLayout_t layout, size_t alignment, size_t* rows);

/* These run at once, even in a group. On the CPU they wait for the other ranks, so each rank needs its own thread. */
ncclResult_t weftMoeDispatch(weftMoe_t moe, const weftMoeDispatch_t* call, hipStream_t stream);
ncclResult_t weftMoeDispatchSend(weftMoe_t moe, const weftMoeDispatch_t* call, hipStream_t stream);
ncclResult_t weftMoeDispatchReceive(weftMoe_t moe, hipStream_t stream);
ncclResult_t weftMoeCombine(weftMoe_t moe, const weftMoeCombine_t* call, hipStream_t stream);
ncclResult_t weftMoeCombineSend(weftMoe_t moe, const weftMoeCombine_t* call, hipStream_t stream);
ncclResult_t weftMoeCombineReceive(weftMoe_t moe, hipStream_t stream);

/* These return ncclInvalidUsage. */
ncclResult_t mscclLoadAlgo(const char* path, mscclAlgoHandle_t* handle, int rank);
ncclResult_t mscclRunAlgo(const void* sendbuff, const size_t* sendcounts, const size_t* sdispls, void* recvbuff,
                          const size_t* recvcounts, const size_t* rdispls, size_t count, ncclDataType_t datatype,
                          int root, int peer, ncclRedOp_t op, mscclAlgoHandle_t handle, ncclComm_t comm,
                          hipStream_t stream);
ncclResult_t mscclUnloadAlgo(mscclAlgoHandle_t handle);
/* Does nothing. */
void ncclResetDebugInit(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
