// Functions that programs import but that Weft does not provide. They exist so that those programs load.

#include <unordered_map>

#include "boundary.h"

namespace {

ncclResult_t unsupported(const char* function, const char* advice) {
  return weft::rccl::guarded(function, [&] {
    throw weft::Error{weft::ErrorCode::invalid_usage, std::string{"Weft does not provide this. "} + advice};
  });
}

constexpr const char* start_anew = "Abort the communicator, and make a new one from a new unique id.";
constexpr const char* plans_by_itself = "It plans its own schedules; plan_dump shows them.";

}  // namespace

ncclResult_t ncclCommShrink(ncclComm_t, int*, int, ncclComm_t*, ncclConfig_t*, int) {
  return unsupported(__func__, start_anew);
}
ncclResult_t ncclCommRevoke(ncclComm_t, int) { return unsupported(__func__, start_anew); }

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
