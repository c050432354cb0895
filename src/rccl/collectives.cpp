#include "boundary.h"

namespace {

using weft::DataType;
using weft::rccl::communicator_of;
using weft::rccl::guarded;

// Weft's enumerations have RCCL's values, as far as RCCL's go.
static_assert(static_cast<int>(DataType::bfloat16) == ncclBfloat16 &&
              static_cast<int>(DataType::float8_e5m2) == ncclFloat8e5m2);
static_assert(static_cast<int>(weft::ReduceOp::max) == ncclMax && static_cast<int>(weft::ReduceOp::average) == ncclAvg);

DataType type_of(ncclDataType_t datatype, ncclComm_t comm) {
  const auto number = static_cast<int>(datatype);
  if (number < 0 || number >= ncclNumTypes) {
    throw weft::Error{weft::ErrorCode::invalid_argument, "unknown data type " + std::to_string(number) + "."};
  }
  if (number < ncclFloat8e4m3 || !communicator_of(comm).has_fnuz_float8()) return static_cast<DataType>(number);
  return number == ncclFloat8e4m3 ? DataType::float8_e4m3_fnuz : DataType::float8_e5m2_fnuz;
}

weft::ReduceOp op_of(ncclRedOp_t op) { return static_cast<weft::ReduceOp>(op); }

}  // namespace

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    communicator_of(comm).all_reduce(sendbuff, recvbuff, count, type_of(datatype, comm), op_of(op), {.stream = stream});
  });
}

ncclResult_t ncclAllToAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
                          hipStream_t stream) {
  return guarded(__func__, [&] {
    communicator_of(comm).all_to_all(sendbuff, recvbuff, count, type_of(datatype, comm), {.stream = stream});
  });
}

ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
                          hipStream_t stream) {
  return ncclAllToAll(sendbuff, recvbuff, count, datatype, comm, stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    communicator_of(comm).all_gather(sendbuff, recvbuff, sendcount, type_of(datatype, comm), {.stream = stream});
  });
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    communicator_of(comm).reduce_scatter(sendbuff, recvbuff, recvcount, type_of(datatype, comm), op_of(op),
                                         {.stream = stream});
  });
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    communicator_of(comm).broadcast(sendbuff, recvbuff, count, type_of(datatype, comm), root, {.stream = stream});
  });
}

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       hipStream_t stream) {
  return ncclBroadcast(buff, buff, count, datatype, root, comm, stream);
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                        int root, ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    communicator_of(comm).reduce(sendbuff, recvbuff, count, type_of(datatype, comm), op_of(op), root,
                                 {.stream = stream});
  });
}
