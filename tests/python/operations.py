"""One rank of a job that runs each operation through Weft and through Gloo. It never destroys its groups."""

import time
import unittest
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed._tensor import DTensor, Partial, Replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.testing import assert_close

if torch.__version__ < (2, 5):
    import weft_ccl.torch  # noqa: F401

if not hasattr(torch.cpu.Stream, "record_event"):
    # In 2.4 and 2.6, FSDP2 needs a GPU's streams. Later releases give the CPU streams that do nothing, as these do.
    for module in (torch.cuda, torch.cpu):
        module.Stream = module.Event = mock.MagicMock
        module.stream = module.current_stream = mock.MagicMock()

dist.init_process_group("weft")  # found by its entry point
GLOO = dist.new_group(backend="gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
Op = dist.ReduceOp


def values(*shape, dtype=torch.float32, rank=RANK):
    """Small whole numbers, whose sums are exact in any order."""
    numbers = torch.randint(0, 5, shape, generator=torch.Generator().manual_seed(rank))
    return (numbers + 1j * numbers.flip(0) if dtype.is_complex else numbers).to(dtype)


class Operations(unittest.TestCase):
    def same(self, operation):
        """`operation` takes the group and async_op as keywords, and returns the work and the result."""
        _, expected = operation(group=GLOO, async_op=False)
        for asynchronous in (False, True):
            work, result = operation(group=None, async_op=asynchronous)
            if asynchronous:
                work.wait()
            assert_close(result, expected, rtol=0, atol=0)

    def test_all_reduce(self):
        numbers = (
            torch.float32,
            torch.float64,
            torch.float16,
            torch.bfloat16,
            torch.int8,
            torch.uint8,
            torch.int32,
            torch.int64,
        )
        cases = [(dtype, op) for dtype in (*numbers, torch.bool) for op in (Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX)]
        for dtype, op in (*cases, (torch.complex64, Op.SUM)):
            for count in (0, 1, 70_001):

                def operation(dtype=dtype, op=op, count=count, **how):
                    tensor = values(count, dtype=dtype)
                    return dist.all_reduce(tensor, op, **how), tensor

                self.same(operation)

    def test_average_and_views(self):
        whole = values(6, 8)
        dist.all_reduce(whole[:, ::2], Op.AVG)
        assert_close(whole[:, ::2], sum(values(6, 8, rank=rank) for rank in range(SIZE))[:, ::2] / SIZE)
        assert_close(whole[:, 1::2], values(6, 8)[:, 1::2])

    def test_rooted(self):
        root = SIZE - 1

        def broadcast(**how):
            tensor = values(5, 3, dtype=torch.int32)
            return dist.broadcast(tensor, root, **how), tensor

        def reduce(**how):
            tensor = values(1000)
            return dist.reduce(tensor, root, **how), tensor if root == RANK else None

        def gather(**how):
            parts = [torch.empty(4, 2) for _ in range(SIZE)] if root == RANK else None
            return dist.gather(values(4, 2), parts, root, **how), parts

        def scatter(**how):
            part = torch.empty(7)
            return dist.scatter(part, list(values(SIZE, 7)) if root == RANK else None, root, **how), part

        for operation in (broadcast, reduce, gather, scatter):
            self.same(operation)

    def test_gathering_and_scattering_families(self):
        def all_gather(**how):
            parts = [torch.empty(3, 2, dtype=torch.complex64) for _ in range(SIZE)]
            return dist.all_gather(parts, values(3, 2, dtype=torch.complex64), **how), parts

        def all_gather_into_tensor(**how):
            whole = torch.empty(SIZE * 9, dtype=torch.bool)
            return dist.all_gather_into_tensor(whole, values(9, dtype=torch.bool), **how), whole

        def reduce_scatter(**how):
            if how["group"] is GLOO:  # which has no reduce_scatter in PyTorch 2.4 and 2.6
                whole = values(SIZE, 11)
                return dist.all_reduce(whole, **how), whole[RANK]
            part = torch.empty(11)
            return dist.reduce_scatter(part, list(values(SIZE, 11)), **how), part

        def reduce_scatter_tensor(**how):
            part = torch.empty(50_000)
            return dist.reduce_scatter_tensor(part, values(SIZE * 50_000), **how), part

        for operation in (all_gather, all_gather_into_tensor, reduce_scatter, reduce_scatter_tensor):
            self.same(operation)

    def test_coalesced(self):
        def all_reduce(**how):
            tensors = [values(3), values(400)]
            return dist.all_reduce_coalesced(tensors, **how), tensors

        def all_gather(**how):
            parts = [[torch.empty(3), torch.empty(5)] for _ in range(SIZE)]
            return dist.all_gather_coalesced(parts, [values(3), values(5)], **how), parts

        def managed(call, inputs, outputs):
            def operation(group, async_op):
                results = [torch.empty(count * outputs) for count in (3, 8)]
                with dist._coalescing_manager(group, async_ops=async_op) as work:
                    for result, count in zip(results, (3, 8), strict=True):
                        call(result, values(count * inputs), group=group)
                return work, results

            return operation

        for operation in (
            all_reduce,
            all_gather,
            managed(dist.all_gather_into_tensor, 1, SIZE),
            managed(dist.reduce_scatter_tensor, SIZE, 1),
        ):
            self.same(operation)

    def test_all_to_all(self):
        sent = [(2 * RANK + peer) % 3 for peer in range(SIZE)]
        received = [(2 * peer + RANK) % 3 for peer in range(SIZE)]

        def even(**how):
            output = torch.empty(SIZE * 2, 3)
            return dist.all_to_all_single(output, values(SIZE * 2, 3), **how), output

        def uneven(**how):
            output = torch.empty(sum(received), 3)
            return dist.all_to_all_single(output, values(sum(sent), 3), received, sent, **how), output

        self.same(even)
        self.same(uneven)
        parts = [torch.empty(rows, 3) for rows in received]
        dist.all_to_all(parts, list(values(sum(sent), 3).split(sent)))
        assert_close(torch.cat(parts), uneven(group=GLOO)[1])

    def test_transfers(self):
        after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
        arrived = torch.empty(1 << 20)
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.irecv, arrived, before), dist.P2POp(dist.isend, values(1 << 20), after)]
        ):
            work.wait()
        assert_close(arrived, values(1 << 20, rank=before))
        if RANK == 0:
            dist.send(values(4), 1)
        elif RANK == 1:
            dist.recv(arrived[:4], 0)
            assert_close(arrived[:4], values(4, rank=0))

    def test_objects(self):
        gathered, shared, own = [None] * SIZE, [{"from": RANK}], [None]
        dist.all_gather_object(gathered, "x" * RANK)
        dist.broadcast_object_list(shared, 1)
        dist.scatter_object_list(own, list(range(SIZE)) if RANK == 0 else None, 0)
        self.assertEqual((gathered, shared, own), (["x" * rank for rank in range(SIZE)], [{"from": 1}], [RANK]))

    def test_sub_groups_and_meshes(self):
        ends = dist.new_group([0, SIZE - 1])
        if RANK in (0, SIZE - 1):
            tensor = torch.tensor([RANK + 1])
            dist.all_reduce(tensor, group=ends)
            self.assertEqual(tensor.item(), SIZE + 1)
        mesh = init_device_mesh("cpu", (SIZE, 1), mesh_dim_names=("data", "tensor"))["data"]
        summed = DTensor.from_local(torch.ones(3), mesh, [Partial()]).redistribute(mesh, [Replicate()])
        self.assertEqual(summed.to_local().tolist(), [SIZE] * 3)

    def test_asynchronous_work_goes_on_behind_the_caller(self):
        tensor = torch.ones(1 << 18)
        if RANK == 0:
            work = dist.all_reduce(tensor, async_op=True)
            doubled = work.get_future().then(lambda future: future.value()[0] * 2)
            self.assertFalse(work.is_completed())
        dist.barrier(GLOO)
        if RANK != 0:
            dist.all_reduce(tensor)
        dist.barrier(GLOO)  # the others' calls have ended, with no help from rank 0's thread
        if RANK == 0:
            assert_close(doubled.wait(), torch.full((1 << 18,), 2.0 * SIZE))

    def test_ddp_and_fsdp2_average_the_gradients(self):
        def gradients(ranks, spread=lambda model: model):
            torch.manual_seed(0)
            model = spread(torch.nn.Sequential(torch.nn.Linear(7, 5), torch.nn.Linear(5, 3)))
            model(torch.cat([values(2, 7, rank=rank) for rank in ranks])).square().mean().backward()
            found = [parameter.grad for parameter in model.parameters()]
            return [each.full_tensor() if isinstance(each, DTensor) else each for each in found]

        expected = gradients(range(SIZE))
        assert_close(gradients([RANK], torch.nn.parallel.DistributedDataParallel), expected)
        assert_close(
            gradients([RANK], lambda model: fully_shard(model, mesh=init_device_mesh("cpu", (SIZE,)))), expected
        )

    def test_errors_carry_their_text(self):
        self.assertRaisesRegex(ValueError, "cannot combine.*BXOR", dist.all_reduce, values(2), Op.BXOR)
        self.assertRaisesRegex(ValueError, "dense", dist.all_reduce, values(2).to_sparse(), Op.MAX)
        with self.assertRaisesRegex(dist.DistBackendError, "disagree"):
            dist.all_reduce(values(2 + RANK), group=dist.new_group())
        impatient = dist.new_group(timeout=timedelta(seconds=3))
        if RANK == 0:
            start = time.monotonic()
            self.assertRaisesRegex(dist.DistBackendError, "rank", dist.all_reduce, values(2), group=impatient)
            self.assertGreater(time.monotonic() - start, 2.5)
        dist.barrier()


unittest.main(failfast=True)
