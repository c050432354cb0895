"""One rank of a job on real GPUs, which scripts/gpu-check starts. Ranks may share a GPU.

BACKEND=nccl tests PyTorch's own ProcessGroupNCCL instead, for which Weft's drop-in library is preloaded.
Every rank can compute every other's input, so the expected values need no communication.
"""

import os
import time
import unittest
from datetime import timedelta

import moe_reference as reference
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from weft_ccl.torch import Moe, all_reduce_rms_norm

GPU = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.cuda.set_device(GPU)
BACKEND = os.environ.get("BACKEND", "weft")
dist.init_process_group(BACKEND, timeout=timedelta(seconds=60))
GLOO = dist.new_group(backend="gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
RANKS = range(SIZE)
Op = dist.ReduceOp


def values(*shape, dtype=torch.float32, rank=RANK):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(0, 3, shape, generator=torch.Generator().manual_seed(rank)).to(GPU, dtype)


def everyones(*shape, dtype=torch.float32):
    return torch.stack([values(*shape, dtype=dtype, rank=rank) for rank in RANKS])


def same(found, expected):
    assert_close(found, expected, rtol=0, atol=0)


def keep_the_stream_busy():
    torch.cuda._sleep(200_000_000)


class Operations(unittest.TestCase):
    def test_all_reduce(self):
        floats = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
        for dtype in (*floats, torch.int8, torch.uint8, torch.int32, torch.int64):
            for count in (0, 1, 70_001, 1 << 21):
                terms = everyones(count, dtype=dtype)
                for op, fold in (
                    (Op.SUM, torch.sum),
                    (Op.PRODUCT, torch.prod),
                    (Op.MIN, torch.amin),
                    (Op.MAX, torch.amax),
                ):
                    tensor = terms[RANK].clone()
                    dist.all_reduce(tensor, op)
                    same(tensor, fold(terms, 0).to(dtype))

    @unittest.skipIf(BACKEND != "weft", "ProcessGroupNCCL takes only contiguous tensors")
    def test_average_of_a_view(self):
        whole = values(6, 8)
        dist.all_reduce(whole[:, ::2], Op.AVG, async_op=True).wait()
        assert_close(whole[:, ::2], everyones(6, 8).mean(0)[:, ::2])
        same(whole[:, 1::2], values(6, 8)[:, 1::2])

    def test_gathering_and_scattering(self):
        for count in (3, 500_001):
            given = everyones(SIZE, count)
            whole, part = torch.empty(SIZE, count, device=GPU), torch.empty(count, device=GPU)
            dist.all_gather_into_tensor(whole.view(-1), given[RANK, 0])
            same(whole, given[:, 0])
            dist.all_gather(list(whole), given[RANK, 1], async_op=True).wait()
            same(whole, given[:, 1])
            dist.reduce_scatter_tensor(part, given[RANK].view(-1))
            same(part, given[:, RANK].sum(0))
            dist.all_to_all_single(whole, given[RANK])
            same(whole, given[:, RANK])

    def test_rooted(self):
        root, given = SIZE - 1, everyones(SIZE, 1000)
        is_root, tensor = root == RANK, given[RANK, 0].clone()
        dist.reduce(tensor, root)
        dist.broadcast(tensor, root)
        same(tensor, given[:, 0].sum(0))
        dist.scatter(tensor, list(given[root]) if is_root else None, root)
        same(tensor, given[root, RANK])
        gathered = torch.zeros(SIZE, 1000, device=GPU)
        dist.gather(tensor, list(gathered) if is_root else None, root)
        same(gathered, given[root] * is_root)

    def test_uneven_all_to_all(self):
        sent = [(2 * RANK + peer) % 3 for peer in RANKS]
        received = [(2 * peer + RANK) % 3 for peer in RANKS]
        output = torch.empty(sum(received), device=GPU)
        dist.all_to_all_single(output, torch.full((sum(sent),), float(RANK), device=GPU), received, sent)
        self.assertEqual(output.tolist(), [peer for peer in RANKS for _ in range(received[peer])])

    def test_transfers(self):
        after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
        arrived = torch.empty(1 << 20, device=GPU)
        batch = [dist.P2POp(dist.irecv, arrived, before), dist.P2POp(dist.isend, values(1 << 20), after)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        same(arrived, values(1 << 20, rank=before))
        if RANK == 0:
            dist.send(values(4) + 5, 1)
        elif RANK == 1:
            dist.recv(arrived[:4], 0)
            same(arrived[:4], values(4, rank=0) + 5)

    def test_objects(self):
        gathered = [None] * SIZE
        dist.all_gather_object(gathered, "x" * RANK)
        self.assertEqual(gathered, ["x" * rank for rank in RANKS])

    @unittest.skipIf(BACKEND != "weft", "it needs a group of Weft's")
    def test_the_fused_norm(self):
        for shape in ((1, 8192), (300, 2880)):
            terms, residual = everyones(*shape, dtype=torch.bfloat16), values(*shape, dtype=torch.bfloat16, rank=99)
            weight = values(shape[-1], dtype=torch.bfloat16, rank=98)
            output, added, _, _ = all_reduce_rms_norm(terms[RANK], residual, weight, 1e-6, dist.group.WORLD.group_name)
            same(added, terms.sum(0) + residual)
            assert_close(
                output, torch.nn.functional.rms_norm(added.double(), shape[-1:], weight.double(), 1e-6).to(added)
            )


class Streams(unittest.TestCase):
    def setUp(self):
        dist.all_reduce(torch.zeros(5000, device=GPU).fill_(1))  # uploads the plan, and loads PyTorch's kernel
        dist.barrier()

    def test_work_follows_the_callers_stream_and_waiting_holds_up_only_that(self):
        for wait in (lambda work: work.wait(), lambda work: work.get_future().wait()):
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor = torch.zeros(5000, device=GPU)
                keep_the_stream_busy()
                work = dist.all_reduce(tensor.fill_(1), async_op=True)
                wait(work)
                self.assertFalse(work.is_completed())
                self.assertEqual(set(tensor.tolist()), {SIZE})
                self.assertTrue(work.is_completed())

    def test_a_dropped_input_is_not_reused_while_its_call_waits(self):
        whole = torch.empty(SIZE * 5000, device=GPU)
        dist.all_gather_into_tensor(whole, torch.ones(5000, device=GPU))
        if RANK == 0:
            time.sleep(0.2)
        # The second call is queued behind the first, so it has not read its input when that is dropped.
        dist.all_reduce(torch.ones(5000, device=GPU), async_op=True)
        dist.all_gather_into_tensor(whole, torch.full((5000,), 7.0, device=GPU), async_op=True)
        litter = [torch.full((5000,), -1.0, device=GPU) for _ in range(20)]
        dist.barrier()
        self.assertEqual((set(whole.tolist()), set(torch.cat(litter).tolist())), ({7}, {-1}))

    def test_calls_are_captured_and_replayed(self):
        tensor, graph = torch.ones(5000, device=GPU), torch.cuda.CUDAGraph()
        large = torch.ones(1 << 22, device=GPU)
        with torch.cuda.graph(graph):
            dist.all_reduce(tensor, async_op=True).wait()
            dist.all_reduce(tensor)
            dist.all_reduce(large)  # the first call of its size
        for replays in (1, 2, 3):
            graph.replay()
            same(tensor, torch.full_like(tensor, SIZE ** (2 * replays)))
            same(large, torch.full_like(large, SIZE**replays))
            dist.all_reduce(torch.ones(3, device=GPU))

    def test_a_compiled_function(self):
        doubled_sum = torch.compile(lambda own: 2 * functional.all_reduce(own + 1, "sum", dist.group.WORLD))
        same(doubled_sum(values(4096)), 2 * (everyones(4096) + 1).sum(0))


@unittest.skipIf(BACKEND != "weft", "it needs a group of Weft's")
class Experts(unittest.TestCase):
    def setUp(self):
        shape = (reference.EXPERTS, reference.TOP_K, reference.HIDDEN, reference.MAX_TOKENS)
        self.moe = Moe(*shape, dtype=torch.float32, device=GPU)
        self.own = torch.arange(self.moe.slots, device=GPU) + RANK * self.moe.slots

    def layer(self, tokens, **options):
        return reference.spread_layer(self.moe, tokens, self.own, **options)

    @staticmethod
    def tokens(count, seed=0):
        return reference.Tokens(*(each.to(GPU) for each in reference.tokens_of(RANK, count, seed=seed)))

    def test_outputs_and_gradients_match_one_process(self):
        tokens = self.tokens((12, 0, 7)[RANK % 3])
        expected = reference.with_gradients(reference.scaled_by_experts, tokens)
        for layer in (self.layer, torch.compile(self.layer, fullgraph=True)):
            same(reference.with_gradients(layer, tokens), expected)

    @torch.no_grad()
    def test_a_graph_is_replayed_with_other_routings_and_counts(self):
        given, count, graph = self.tokens(12), torch.zeros(1, dtype=torch.int32, device=GPU), torch.cuda.CUDAGraph()
        self.layer(given, token_count=count)  # loads PyTorch's kernels
        with torch.cuda.graph(graph):
            output = self.layer(given, token_count=count)
        for sent in (12, RANK % 5):
            tokens = self.tokens(sent, seed=1 + sent)
            for tensor, new in zip(given, tokens, strict=True):
                tensor[:sent] = new
            count.fill_(sent)
            graph.replay()
            same(output[:sent], reference.scaled_by_experts(tokens))


class Training(unittest.TestCase):
    def test_ddp_and_fsdp2_average_the_gradients(self):
        def gradients(ranks, spread=lambda model: model):
            torch.manual_seed(0)
            model = spread(torch.nn.Sequential(torch.nn.Linear(70, 500), torch.nn.Linear(500, 3)).to(GPU))
            for _ in range(3):
                model.zero_grad()
                model(torch.cat([values(2, 70, rank=rank) for rank in ranks])).square().mean().backward()
            found = [parameter.grad for parameter in model.parameters()]
            return [each.full_tensor() if isinstance(each, DTensor) else each for each in found]

        expected = gradients(RANKS)
        assert_close(gradients([RANK], DistributedDataParallel), expected)
        assert_close(
            gradients([RANK], lambda model: fully_shard(model, mesh=init_device_mesh("cuda", (SIZE,)))), expected
        )


@unittest.skipIf(BACKEND != "weft", "the watchdog of ProcessGroupNCCL would end the process")
class Failures(unittest.TestCase):
    def fail_with(self, cause, group, count):
        with self.assertRaisesRegex(dist.DistBackendError, cause):
            work = dist.all_reduce(torch.ones(count, device=GPU), group=group, async_op=True)
            work.wait()
            torch.cuda.synchronize()
            work.wait()

    def test_a_mismatch_ends_the_kernels_and_is_raised(self):
        self.fail_with("the count is 3 on rank", dist.new_group(), 3 + RANK % 2)
        dist.barrier(GLOO)

    def test_a_timeout_ends_the_kernels_and_names_the_late_rank(self):
        group = dist.new_group(timeout=timedelta(seconds=3))
        dist.barrier(GLOO)
        dist.all_reduce(torch.ones(3, device=GPU), group=group)
        if RANK != 1:
            self.fail_with("rank 1", group, 3)
        dist.barrier(GLOO)


unittest.main()
