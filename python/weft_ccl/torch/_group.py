"""torch.distributed's operations, as Weft's calls."""

import atexit
import sys
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._communicator import NO_DEVICE
from .._error import Error
from .._native import DataType, Kind, ReduceOp
from ._job import Job, plain_all_reduce
from ._runners import CpuRunner, GpuRunner
from ._work import DONE, as_torch_error

Tensors = list[Tensor]

_CPU = torch.device("cpu")
_LONGEST_TIMEOUT_S = 1e8
_groups: "weakref.WeakSet[ProcessGroupWeft]" = weakref.WeakSet()


@atexit.register
def _close_groups() -> None:
    for group in list(_groups):
        group.shutdown()


def _batch_size() -> int:
    """The length of the batch_isend_irecv that this call is part of, or 1.

    PyTorch hands a group that is written in Python a batch one operation at a time, with no word of where it ends. On a
    stream they would wait for each other.
    """
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "batch_isend_irecv":
        frame = frame.f_back
    return 1 if frame is None else len(frame.f_locals.get("p2p_op_list", [None]))


def _rows(tensor: Tensor, sizes: list[int], ranks: int) -> Sequence[Tensor]:
    rows = tensor.size(0)
    sizes = sizes or [rows // ranks] * ranks
    if len(sizes) != ranks or sum(sizes) != rows:
        raise ValueError(f"the split sizes {sizes} must be {ranks} numbers whose sum is {rows}.")
    parts: Sequence[Tensor] = tensor.detach().split(sizes)
    return parts


class ProcessGroupWeft(dist.ProcessGroup):
    """What `init_process_group("weft")` makes where the backend in C++ cannot be compiled."""

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg,arg-type]
        self._store, self._rank, self._size = store, rank, size
        self._timeout_s = min(timeout.total_seconds(), _LONGEST_TIMEOUT_S) or None
        self._name = self._description = ""
        # Sends and receives have a communicator of their own, so that one that waits holds no collective up.
        self._cpu = [CpuRunner(self._join("collectives", NO_DEVICE)), CpuRunner(self._join("transfers", NO_DEVICE))]
        self._gpu: GpuRunner | None = None
        self._coalesced: list[Job] | None = None
        _groups.add(self)

    def _join(self, purpose: str, device: int) -> _native.Communicator:
        # A store outlives the groups that use it, as when torchrun restarts its workers. So no key is reused.
        key = f"weft/{purpose}/{self._store.add(f'weft/{purpose}/joins/{self._rank}', 1)}"
        try:
            if self._rank == 0:
                self._store.set(key, _native.unique_id())
            return _native.join(self._store.get(key), self._rank, self._size, device, None, None, self._timeout_s)
        except Error as error:
            raise as_torch_error(error) from None

    def _job(self, like: Tensor, result: Sequence[Tensor]) -> Job:
        return Job(self._size, like.device, result)

    def _run(self, job: Job, opts: Any, is_transfer: bool = False) -> dist.Work:
        self._require_open()
        if self._coalesced is not None:
            self._coalesced.append(job)
            return DONE
        asynchronous = getattr(opts, "asyncOp", True)
        try:
            if job.device == _CPU:
                return self._cpu[is_transfer].run(job, asynchronous)
            return self._runner_on(job.device).run(job, asynchronous, _batch_size() if is_transfer else 1)
        except Error as error:
            raise as_torch_error(error) from None

    def _run_now(self, device: torch.device, call: Callable[[_native.Communicator, int], None]) -> None:
        """Gives `call` the device's communicator and the current stream."""
        self._require_open()
        if self._coalesced is not None:
            raise ValueError("this operation cannot be coalesced: it would overtake those before it.")
        try:
            if device == _CPU:
                call(self._cpu[0].communicator, 0)
            else:
                runner = self._runner_on(device)
                call(runner.communicator, runner.current_stream(device))
        except Error as error:
            raise as_torch_error(error) from None

    def _require_open(self) -> None:
        if not self._cpu:
            raise dist.DistBackendError("weft: the process group has been destroyed.")

    def _runner_on(self, device: torch.device) -> GpuRunner:
        if device.type != "cuda":
            raise ValueError(f"Weft takes tensors on the CPU or a GPU, not on {device}.")
        if self._gpu is None:
            self._gpu = GpuRunner(self._join("gpu", device.index), device)
        return self._gpu

    def _reduce_now(self, tensor: Tensor, op: Any) -> bool:
        """Runs the commonest operation without a Job, if it can."""
        call = plain_all_reduce(tensor, op) if tensor.is_cpu and self._cpu and self._coalesced is None else None
        if call is None:
            return False
        try:
            self._cpu[0].communicator.run([call], 0, False)
        except Error as error:
            raise as_torch_error(error) from None
        return True

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None) -> dist.Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        op = getattr(opts, "reduceOp", None)
        if op is None:
            op = dist.ReduceOp(opts or dist.ReduceOp.SUM)
        elif not getattr(opts, "asyncOp", True) and len(tensors) == 1 and self._reduce_now(tensors[0], op):
            return DONE
        job = self._job(tensors[0], tensors)
        for tensor in map(job.write, tensors):
            job.add(Kind.all_reduce, tensor, tensor, op=op)
        return self._run(job, opts)

    def broadcast(self, tensors: Tensors, opts: Any) -> dist.Work:
        job = self._job(tensors[0], tensors)
        for tensor in map(job.write, tensors):
            job.add(Kind.broadcast, tensor, tensor, other=opts.rootRank)
        return self._run(job, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> dist.Work:
        job = self._job(tensors[0], tensors)
        for tensor in map(job.write, tensors):
            job.add(Kind.reduce, tensor, tensor, op=opts.reduceOp, other=opts.rootRank)
        return self._run(job, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        job = self._job(inputs[0], [part for parts in outputs for part in parts])
        for parts, tensor in zip(outputs, map(job.read, inputs), strict=True):
            if len(parts) != self._size or len({part.numel() for part in parts}) == 1:
                job.add(Kind.all_gather, tensor, job.write_parts(parts, tensor), parts=(1, self._size))
                continue
            for root, part in enumerate(parts):
                job.add(Kind.broadcast, tensor if root == self._rank else None, job.write(part), other=root)
        return self._run(job, opts)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        return self.allgather([list(parts) for parts in zip(*outputs, strict=True)], inputs, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        job = self._job(inputs[0], outputs)
        for output, tensor in zip(outputs, inputs, strict=True):
            job.add(Kind.all_gather, job.read(tensor), job.write(output), parts=(1, self._size))
        return self._run(job, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> dist.Work:
        job = self._job(outputs[0], outputs)
        for output, parts in zip(map(job.write, outputs), inputs, strict=True):
            if len(parts) != self._size or len({part.numel() for part in parts}) == 1:
                job.add(
                    Kind.reduce_scatter, job.read_parts(parts, output), output, op=opts.reduceOp, parts=(self._size, 1)
                )
                continue
            for root, part in enumerate(parts):
                job.add(
                    Kind.reduce, job.read(part), output if root == self._rank else None, op=opts.reduceOp, other=root
                )
        return self._run(job, opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> dist.Work:
        job = self._job(inputs[0], outputs)
        for output, tensor in zip(outputs, inputs, strict=True):
            job.add(Kind.reduce_scatter, job.read(tensor), job.write(output), op=opts.reduceOp, parts=(self._size, 1))
        return self._run(job, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> dist.Work:
        parts = outputs[0] if self._rank == opts.rootRank else []
        job = self._job(inputs[0], parts)
        whole = job.write_parts(parts, inputs[0]) if self._rank == opts.rootRank else None
        job.add(Kind.gather, job.read(inputs[0]), whole, other=opts.rootRank, parts=(1, self._size))
        return self._run(job, opts)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> dist.Work:
        job = self._job(tensor, [output])
        whole = job.write(output) if self._rank == opts.rootRank else None
        job.add(Kind.gather, job.read(tensor), whole, other=opts.rootRank, parts=(1, self._size))
        return self._run(job, opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> dist.Work:
        job = self._job(outputs[0], outputs)
        whole = job.read_parts(inputs[0], outputs[0]) if self._rank == opts.rootRank else None
        job.add(Kind.scatter, whole, job.write(outputs[0]), other=opts.rootRank, parts=(self._size, 1))
        return self._run(job, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        if not len(outputs) == len(inputs) == self._size:
            raise ValueError(f"all_to_all needs two lists of {self._size} tensors.")
        job = self._job(inputs[0], outputs)
        return self._exchange(
            job, [job.write(output) for output in outputs], [job.read(tensor) for tensor in inputs], opts
        )

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_sizes: list[int], input_sizes: list[int], opts: Any = None
    ) -> dist.Work:
        job = self._job(tensor, [output])
        target, source = job.write(output), job.read(tensor)
        if output_sizes or input_sizes:
            return self._exchange(
                job, _rows(target, output_sizes, self._size), _rows(source, input_sizes, self._size), opts
            )
        job.add(Kind.all_to_all, source, target, parts=(self._size, self._size))
        return self._run(job, opts)

    def _exchange(self, job: Job, targets: Sequence[Tensor], sources: Sequence[Tensor], opts: Any) -> dist.Work:
        for peer, (target, source) in enumerate(zip(targets, sources, strict=True)):
            job.add(Kind.send, source, None, other=peer)
            job.add(Kind.receive, None, target, other=peer)
        return self._run(job, opts)

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> dist.Work:
        return self._transfer(Kind.send, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> dist.Work:
        return self._transfer(Kind.receive, tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> dist.Work:
        raise ValueError("Weft cannot receive from any rank. Name the source.")

    def _transfer(self, kind: Kind, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        if tag != 0:
            raise ValueError("Weft has no tags: a pair's sends meet its receives in order. Leave the tag out.")
        job = self._job(tensors[0], tensors)
        for tensor in tensors:
            source, target = (job.read(tensor), None) if kind == Kind.send else (None, job.write(tensor))
            job.add(kind, source, target, other=peer)
        return self._run(job, None, is_transfer=True)

    def barrier(self, opts: Any = None) -> dist.Work:
        if self._gpu is not None:
            torch.cuda.synchronize(self._gpu.device)
            self._gpu.check()
        job = Job(self._size, _CPU, [])
        job.calls.append((Kind.barrier, 0, 0, 0, DataType.uint8, ReduceOp.sum, 0))
        return self._run(job, opts)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        jobs, self._coalesced = self._coalesced or [], None
        whole = Job(self._size, jobs[0].device if jobs else _CPU, [tensor for job in jobs for tensor in job.result])
        for job in jobs:
            whole.calls += job.calls
            whole.tensors += job.tensors
            whole.copies += job.copies
        return self._run(whole, None, all(call[0] in (Kind.send, Kind.receive) for call in whole.calls))

    def abort(self) -> None:
        for runner in (*self._cpu, self._gpu):
            if runner is not None:
                runner.communicator.abort()
        self.shutdown()

    def shutdown(self) -> None:
        runners, self._cpu, self._gpu = self._cpu, [], None
        for runner in runners:
            runner.close()

    # What PyTorch's C++ code asks a group that has no backend objects.

    def getBackendName(self) -> str:
        return "weft"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    # PyTorch 2.4 and 2.6 do not ask those, so their Python code must get the answers here.
    _set_group_name = setGroupName
    group_name = property(getGroupName)

    # Other names for the same operations, most of them those of earlier releases.
    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
