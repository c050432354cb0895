// Functions that programs import but that Weft does not provide. They exist so that those programs load.

#include <unordered_map>

#include "boundary.h"

namespace {

ncclResult_t unsupported(const char* function, const char* advice) {
  return weft::rccl::guarded(function, [&] {
    throw weft::Error{weft::ErrorCode::invalid_usage, std::string{"Weft does not provide this. "} + advice};
  });
}

constexpr const char* plans_by_itself = "It plans its own schedules; plan_dump shows them.";

}  // namespace

// Releases of NCCL after 2.28, and its device API. No argument is looked at, so none is declared.
#define WEFT_LATER(name) \
  extern "C" WEFT_API ncclResult_t name() { return unsupported(#name, "Weft has the host interface of NCCL 2.28."); }
WEFT_LATER(ncclAllGatherConfig)
WEFT_LATER(ncclAllReduceConfig)
WEFT_LATER(ncclAlltoAllConfig)
WEFT_LATER(ncclBroadcastConfig)
WEFT_LATER(ncclCommGetUniqueId)
WEFT_LATER(ncclCommGrow)
WEFT_LATER(ncclCommMemStats)
WEFT_LATER(ncclCommResume)
WEFT_LATER(ncclCommSuspend)
WEFT_LATER(ncclDevCommCreate)
WEFT_LATER(ncclDevCommDestroy)
WEFT_LATER(ncclGatherConfig)
WEFT_LATER(ncclGetLsaMultimemDevicePointer)
WEFT_LATER(ncclGetMultimemDeviceLeInfo)
WEFT_LATER(ncclGetPeerDeviceLeInfo)
WEFT_LATER(ncclGetPeerDevicePointer)
WEFT_LATER(ncclPutSignal)
WEFT_LATER(ncclReduceConfig)
WEFT_LATER(ncclReduceScatterConfig)
WEFT_LATER(ncclSetEncryption)
WEFT_LATER(ncclSignal)
WEFT_LATER(ncclWaitSignal)
WEFT_LATER(ncclWinGetUserPtr)

ncclResult_t ncclAllReduceWithBias(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, hipStream_t,
                                   const void*) {
  return unsupported(__func__, "Add the bias after ncclAllReduce.");
}

ncclResult_t mscclLoadAlgo(const char*, mscclAlgoHandle_t*, int) { return unsupported(__func__, plans_by_itself); }
ncclResult_t mscclUnloadAlgo(mscclAlgoHandle_t) { return unsupported(__func__, plans_by_itself); }
ncclResult_t mscclRunAlgo(const void*, const size_t*, const size_t*, void*, const size_t*, const size_t*, size_t,
                          ncclDataType_t, int, int, ncclRedOp_t, mscclAlgoHandle_t, ncclComm_t, hipStream_t) {
  return unsupported(__func__, plans_by_itself);
}

// The log's settings are read again for every communicator, so there is nothing to reset.
void ncclResetDebugInit() {}

/// PyTorch's flight recorder imports this with C++ linkage.
WEFT_API ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& facts) {
  return weft::rccl::guarded(__func__, [&] {
    const weft::Communicator& communicator = weft::rccl::communicator_of(comm);
    facts["rank"] = std::to_string(communicator.rank());
    facts["nRanks"] = std::to_string(communicator.size());
  });
}
