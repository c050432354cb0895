#include <algorithm>
#include <bit>

#include "boundary.h"

using weft::rccl::communicator_of;
using weft::rccl::guarded;
using weft::rccl::required;

ncclResult_t ncclGetVersion(int* version) {
  return guarded(__func__, [&] { required(version, "version") = NCCL_VERSION_CODE; });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return guarded(__func__, [&] {
    ncclUniqueId& id = required(uniqueId, "uniqueId");
    id = std::bit_cast<ncclUniqueId>(weft::UniqueId::create());
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return guarded(__func__, [&] {
    required(comm, "comm") = nullptr;
    *comm = new ncclComm{{std::bit_cast<weft::UniqueId>(commId), rank, nranks}};
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const std::unique_ptr<ncclComm> owned{comm};
  return guarded(__func__, [&] {
    if (owned) owned->communicator.abort();
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return guarded(__func__, [&] {
    const weft::Communicator& communicator = communicator_of(comm);
    required(asyncError, "asyncError") = guarded("an earlier call", [&] { communicator.check(); });
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return guarded(__func__, [&] { required(count, "count") = communicator_of(comm).size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded(__func__, [&] { required(rank, "rank") = communicator_of(comm).rank(); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return guarded(__func__, [&] { required(device, "device") = std::max(communicator_of(comm).device(), -1); });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle) {
  return guarded(__func__, [&] {
    required(handle, "handle") = nullptr;
    communicator_of(comm).register_buffer(buff, size);
    *handle = &comm->registered.emplace_back(buff, size);
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return guarded(__func__, [&] {
    auto& registered = required(comm, "comm").registered;
    if (handle == nullptr) return;
    const auto entry = std::ranges::find_if(registered, [&](const auto& buffer) { return &buffer == handle; });
    if (entry == registered.end()) {
      throw weft::Error{weft::ErrorCode::invalid_usage, "the handle is not one of this communicator's."};
    }
    comm->communicator.deregister_buffer(entry->first, entry->second);
    registered.erase(entry);
  });
}
