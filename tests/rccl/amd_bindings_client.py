"""An AllReduce through AMD's Python bindings for RCCL, which know nothing of Weft. scripts/test-install runs this."""

import array
from concurrent.futures import ThreadPoolExecutor

from rocm.bindings import rccl


def check(returned):
    status, *values = returned
    assert status == rccl.ncclResult_t.ncclSuccess, rccl.ncclGetLastError(None)
    return values[0] if values else None


def play(unique_id, rank):
    comm = check(rccl.ncclCommInitRank(2, unique_id, rank))
    values = array.array("f", [1 + rank, 10 * rank])
    address = values.buffer_info()[0]
    check(
        rccl.ncclAllReduce(address, address, 2, rccl.ncclDataType_t.ncclFloat32, rccl.ncclRedOp_t.ncclSum, comm, None)
    )
    check(rccl.ncclCommDestroy(comm))
    return list(values)


unique_id = check(rccl.ncclGetUniqueId())
with ThreadPoolExecutor(2) as ranks:
    assert list(ranks.map(play, [unique_id] * 2, [0, 1])) == [[3, 10], [3, 10]]
print("AMD's bindings ran an AllReduce.")
