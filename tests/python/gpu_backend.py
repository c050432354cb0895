"""One rank of three, for the compiled backend's streams and events. Its argument is emulated_gpu.cpp, compiled."""

import ctypes
import os
import sys
import threading
import time
import unittest
from datetime import timedelta
from unittest import mock

import emulated_arithmetic
import moe_reference as reference
import torch
import torch.distributed as dist

from weft_ccl.torch import Moe, _create, _extension

HIP = ctypes.CDLL(os.environ["WEFT_HIP_LIBRARY"], ctypes.RTLD_GLOBAL)
torch.ops.load_library(sys.argv.pop())
GPU = torch.ops.emulated_gpu
RANK, SIZE = int(os.environ["RANK"]), 3
COUNT = 5000


def hip(name, *arguments):
    assert getattr(HIP, name)(*arguments) == 0, name


def made_by(name, *arguments):
    handle = ctypes.c_void_p()
    hip(name, ctypes.byref(handle), *arguments)
    return handle


hip("hipSetDevice", RANK)
STREAM = made_by("hipStreamCreateWithFlags", 1)
GPU.set_stream(STREAM.value)
callbacks = []

mock.patch.object(torch.cuda, "device_count", lambda: 8).start()
mock.patch.object(_extension, "stream_handle", lambda stream_id, *_: stream_id).start()
dist.Backend.register_backend("emulated", _create.create, devices=["cpu", "privateuseone"])
dist.init_process_group("emulated", timeout=timedelta(seconds=60))
GLOO = dist.new_group(backend="gloo")


def on_host(tensor):
    return torch.frombuffer((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()), dtype=torch.float32)


def full(value, count=COUNT):
    tensor = GPU.empty(count)
    on_host(tensor).fill_(value)
    return tensor


def on_stream(function):
    """Stands for one of the application's kernels."""
    callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function()))
    hip("hipLaunchHostFunc", STREAM, callbacks[-1], None)


def values_in(tensor):
    """As the application's next kernel would find them."""
    seen = set()
    on_stream(lambda: seen.update(on_host(tensor).tolist()))
    hip("hipStreamSynchronize", STREAM)
    return seen


class Streams(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        dist.all_reduce(full(0))  # makes the communicator and uploads the plan
        dist.barrier()

    def test_work_follows_the_callers_stream_and_waiting_holds_up_only_that(self):
        for wait in (lambda work: work.wait(), lambda work: work.get_future().wait()):
            tensor, gate = full(0), threading.Event()
            on_stream(lambda gate=gate, host=on_host(tensor): gate.wait(60) and host.fill_(RANK + 1))  # noqa: B008
            work = dist.all_reduce(tensor, async_op=True)
            wait(work)
            time.sleep(0.1)
            was_completed = work.is_completed()
            gate.set()
            self.assertFalse(was_completed)
            self.assertEqual(values_in(tensor), {6})
            self.assertTrue(work.is_completed())
        dist.all_reduce(tensor)
        self.assertEqual(values_in(tensor), {18})

    def test_the_callers_stream_goes_on_beside_asynchronous_work(self):
        if RANK != 0:
            dist.barrier(GLOO)
        parts = [full(-1) for _ in range(SIZE)]
        work = dist.all_gather(parts, full(RANK), async_op=True)
        if RANK == 0:
            self.assertEqual(values_in(parts[1]), {-1})
            self.assertRaisesRegex(dist.DistBackendError, "not ended", work.wait, timedelta(seconds=0.1))
            dist.barrier(GLOO)
        work.wait()
        self.assertEqual([values_in(part) for part in parts], [{0}, {1}, {2}])

    def test_the_allocator_is_told_only_of_tensors_that_nobody_has_waited_for(self):
        waited, dropped = full(1), full(1)
        GPU.take_recorded_addresses()
        dist.all_reduce(waited, async_op=True).wait()
        dist.all_reduce(dropped, async_op=True)
        self.assertEqual(GPU.take_recorded_addresses(), [dropped.data_ptr()])
        dist.barrier()
        self.assertEqual(set(on_host(dropped).tolist()), {3})

    def test_the_allocator_is_told_at_once_of_a_tensor_that_is_sent(self):
        tensor = full(RANK)
        GPU.take_recorded_addresses()
        if RANK < 2:
            work = dist.isend(tensor, 1) if RANK == 0 else dist.irecv(tensor, 0)
            self.assertEqual(GPU.take_recorded_addresses(), [tensor.data_ptr()])
            work.wait()
            self.assertEqual(values_in(tensor), {0})

    @unittest.skipIf(torch.__version__ < (2, 7), "this PyTorch does not have it")
    def test_a_results_future_completes_by_itself(self):
        tensor = full(1)
        self.assertEqual(dist.all_reduce(tensor, async_op=True).get_future_result().wait(), 0)
        self.assertEqual(set(on_host(tensor).tolist()), {3})

    @unittest.skipIf(torch.__version__ < (2, 9), "this PyTorch does not have it")
    def test_a_batch_on_a_split_group_may_leave_ranks_out(self):
        part, tensor = dist.group.WORLD.split_group([0, 1, 2], group_name="all"), full(RANK)
        if RANK != 0:
            part._start_coalescing(tensor.device)
            part.send([tensor], 2, 0) if RANK == 1 else part.recv([tensor], 1, 0)
            part._end_coalescing(tensor.device).wait()
            self.assertEqual(values_in(tensor), {1})
        dist.barrier(GLOO)

    def test_a_receive_that_waits_holds_up_no_collective_and_no_other_pair(self):
        def pass_on(source, target):
            tensor = full(source)
            if RANK in (source, target):
                dist.send(tensor, target) if source == RANK else dist.recv(tensor.view(-1), source)

        pass_on(0, 2)
        pass_on(1, 2)
        late = full(RANK)
        work = dist.irecv(late, 0) if RANK == 2 else None
        summed = full(1)
        dist.all_reduce(summed, async_op=True).wait()
        self.assertEqual(values_in(summed), {3})
        pass_on(1, 2)
        hip("hipStreamSynchronize", STREAM)
        dist.barrier(GLOO)
        if RANK == 0:
            dist.send(late, 2)
        elif RANK == 2:
            work.wait()
            self.assertEqual(values_in(late), {0})

    @unittest.skipIf(torch.__version__ < (2, 7), "earlier releases coalesce only for CUDA's tensors")
    def test_a_batch_of_transfers_is_one_group(self):
        # One at a time, all ranks would wait to receive.
        arrived = full(-1, 100_000)
        batch = [
            dist.P2POp(dist.irecv, arrived, (RANK - 1) % SIZE),
            dist.P2POp(dist.isend, full(RANK, 100_000), (RANK + 1) % SIZE),
        ]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        self.assertEqual(values_in(arrived), {(RANK - 1) % SIZE})

    def test_calls_are_captured_and_replayed(self):
        tensor, graph = full(1), ctypes.c_void_p()
        hip("hipStreamBeginCapture", STREAM, 0)
        dist.all_reduce(tensor, async_op=True).wait()
        dist.all_reduce(tensor)
        hip("hipStreamEndCapture", STREAM, ctypes.byref(graph))
        self.assertEqual(values_in(tensor), {1})
        replay = made_by("hipGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
        for expected in (9, 81):
            hip("hipGraphLaunch", replay, STREAM)
            self.assertEqual(values_in(tensor), {expected})
        hip("hipGraphExecDestroy", replay)
        hip("hipGraphDestroy", graph)

    def test_a_mismatch_ends_the_stream_and_is_raised(self):
        group = dist.new_group()
        with self.assertRaisesRegex(dist.DistBackendError, "the count is 3 on rank"):
            work = dist.all_reduce(full(0, 3 + RANK % 2), group=group, async_op=True)
            work.wait()
            hip("hipStreamSynchronize", STREAM)
            work.wait()
        dist.barrier(GLOO)

    def test_tensors_on_two_devices_are_refused(self):
        self.assertRaisesRegex(ValueError, "another on cpu", dist.all_gather_into_tensor, torch.ones(3), full(0, 1))
        self.assertRaisesRegex(ValueError, "Name the source", dist.recv, full(0))


@unittest.skipIf(torch.__version__ < (2, 10), "earlier releases cannot give a device its operations from Python")
class WithExperts(unittest.TestCase):
    """It comes last, since it makes the device the accelerator for good."""

    @classmethod
    def setUpClass(cls):
        cls.arithmetic = emulated_arithmetic.install(lambda: hip("hipStreamSynchronize", STREAM))
        shape = (reference.EXPERTS, reference.TOP_K, reference.HIDDEN, reference.MAX_TOKENS)
        cls.moe = Moe(*shape, dtype=torch.float32, device=f"privateuseone:{RANK}")

    @staticmethod
    def tokens(count):
        return reference.Tokens(*map(emulated_arithmetic.on_gpu, reference.tokens_of(RANK, count)))

    def test_outputs_and_gradients_match_one_process(self):
        count, own = (12, 0, 7)[RANK], emulated_arithmetic.on_gpu(torch.arange(3.0) + 3 * RANK)
        found = reference.with_gradients(lambda each: reference.spread_layer(self.moe, each, own), self.tokens(count))
        hip("hipStreamSynchronize", STREAM)
        expected = reference.with_gradients(reference.scaled_by_experts, reference.tokens_of(RANK, count))
        reference.same(list(map(emulated_arithmetic.on_host, found)), expected)

    @torch.no_grad()
    def test_a_graph_is_replayed_with_other_routings_counts_and_tables(self):
        given, graph = self.tokens(12), ctypes.c_void_p()
        count = emulated_arithmetic.on_gpu(torch.zeros(1, dtype=torch.int32))
        hip("hipStreamBeginCapture", STREAM, 0)
        arrived = self.moe.dispatch_send(*given, token_count=count)()
        output = self.moe.combine(arrived.rows, arrived.handle, arrived.weights)
        hip("hipStreamEndCapture", STREAM, ctypes.byref(graph))
        replay = made_by("hipGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
        arrived = arrived._make(
            emulated_arithmetic.on_host(each) if torch.is_tensor(each) else each for each in arrived
        )
        for counts, table in (((12, 0, 7), [7, 6, 5, 4, -1, 3, 2, 1, 0]), ((2, 9, 12), [*range(8), -1])):
            self.moe.place(table)
            job = reference.job_of(counts, seed=counts[0])
            input, ids, weights = job[RANK]
            for tensor, values in zip((*given, count), (*job[RANK], torch.tensor([len(input)])), strict=True):
                emulated_arithmetic.on_host(tensor)[: len(values)] = values
            hip("hipGraphLaunch", replay, STREAM)
            hip("hipStreamSynchronize", STREAM)
            reference.check_groups(arrived, job, table[3 * RANK : 3 * RANK + 3])
            expected = input * (weights * (ids >= 0)).sum(1, keepdim=True)
            reference.same(emulated_arithmetic.on_host(output)[: len(input)], expected)
        hip("hipGraphExecDestroy", replay)
        hip("hipGraphDestroy", graph)


unittest.main(failfast=True)
