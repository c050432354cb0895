"""One rank of three, for what the compiled backend offers beyond the operations."""

import json
import tempfile
import threading
import time
import unittest
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch._C import _distributed_c10d as c10d
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import weft_ccl.torch  # noqa: F401  (PyTorch 2.4 reads no entry points)

dist.init_process_group("weft")
GLOO = dist.new_group(backend="gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
CPU = torch.device("cpu")
Op = dist.ReduceOp


def since(*version):
    return unittest.skipIf(torch.__version__ < version, "this PyTorch does not have it")


def sum_of_ranks(group=None):
    tensor = torch.tensor(RANK)
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def gradients_of(model, steps=4):
    for step in range(steps):
        model.zero_grad()
        model(torch.full((4, 64), RANK + step + 1.0)).square().sum().backward()
    return [parameter.grad for parameter in model.parameters()]


def layers():
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(6)))


class Futures(unittest.TestCase):
    def test_a_future_is_done_after_wait(self):
        for _ in range(300):
            work = dist.all_reduce(torch.ones(10), async_op=True)
            future = work.get_future()
            work.wait()
            self.assertTrue(future.done())

    def test_a_collective_in_a_callback_comes_next_on_every_rank(self):
        def again(future):
            return dist.all_reduce(future.value()[0].repeat(2), async_op=True).get_future().wait()[0]

        futures = []
        for count in range(1, 60):
            futures.append(
                dist.all_reduce(torch.ones(count), async_op=True).get_future().then(again).then(lambda f: f.value())
            )
            time.sleep(0.001 * (count % SIZE == RANK))
        for count, future in enumerate(futures, 1):
            assert_close(future.wait(), torch.full((2 * count,), float(SIZE**2)))

    def test_a_callback_may_wait_for_a_later_call(self):
        if RANK != 0:
            dist.barrier(GLOO)
        first, second = (dist.all_reduce(torch.ones(count), async_op=True).get_future() for count in (1, 2))
        both = first.then(lambda future: torch.cat(future.value() + second.wait()))
        if RANK == 0:
            dist.barrier(GLOO)
        self.assertEqual(both.wait().tolist(), [SIZE] * 3)

    def test_a_callback_that_was_overtaken_cannot_make_a_collective(self):
        group = dist.new_group()
        if RANK != 0:
            dist.barrier(GLOO)
        first, second = (dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future() for _ in range(2))
        late = first.then(lambda _: second.wait() and dist.barrier(GLOO) or sum_of_ranks(group)) if RANK == 0 else None
        if RANK == 0:
            dist.barrier(GLOO)
            self.assertRaisesRegex(RuntimeError, "has slept", late.wait)
        else:
            second.wait()
            dist.barrier(GLOO)

    def test_waiting_runs_no_callback_on_the_waiters_thread(self):
        for _ in range(50):
            work, has_waited = dist.all_reduce(torch.ones(1), async_op=True), threading.Event()
            future, own = work.get_future(), threading.current_thread()
            is_attached = threading.Event()

            def callback(_, has_waited=has_waited, is_attached=is_attached, own=own):
                runs_at_once = threading.current_thread() is own and not is_attached.is_set()
                return runs_at_once or has_waited.wait(5)

            done = future.then(callback)
            is_attached.set()
            work.wait()
            has_waited.set()
            self.assertTrue(done.wait())

    def test_a_receives_future_completes_by_itself(self):
        tensor = torch.full((3, 2), RANK).t()
        if RANK == 0:
            self.assertEqual(dist.irecv(tensor, 1).get_future().wait()[0].tolist(), [[1] * 3] * 2)
        elif RANK == 1:
            time.sleep(0.05)
            dist.send(tensor, 0)

    def test_power_sgd_with_many_buckets_matches_gloo_with_one(self):
        def train(group, bucket_mb):
            model = DistributedDataParallel(layers(), process_group=group, bucket_cap_mb=bucket_mb)
            state = powerSGD_hook.PowerSGDState(group, 4, start_powerSGD_iter=2, min_compression_rate=1)
            model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
            return gradients_of(model)

        # Every row of a rank's input is the same, so a gradient's rank is at most 3, and the compression loses nothing.
        assert_close(train(None, 0.02), train(GLOO, 25), rtol=1e-2, atol=1e-2)


class Operations(unittest.TestCase):
    def test_bitwise_operations(self):
        def terms(rank, dtype):
            return torch.randint(0, 100, (SIZE, 5), generator=torch.Generator().manual_seed(rank)).to(dtype)

        for op, combine in ((Op.BAND, torch.bitwise_and), (Op.BOR, torch.bitwise_or), (Op.BXOR, torch.bitwise_xor)):
            for dtype in (torch.bool, torch.int16, torch.int64):
                expected = combine(combine(terms(0, dtype), terms(1, dtype)), terms(2, dtype))
                everywhere, on_root, own = terms(RANK, dtype).t(), terms(RANK, dtype), torch.empty(5, dtype=dtype)
                dist.all_reduce(everywhere, op)
                dist.reduce(on_root, 1, op)
                dist.reduce_scatter(own, list(terms(RANK, dtype)), op)
                assert_close(everywhere.t(), expected)
                assert_close(on_root, expected if RANK == 1 else terms(RANK, dtype))
                assert_close(own, expected[RANK])

    def test_sparse_sums_with_any_number_of_entries(self):
        def term(rank):
            return (torch.arange(24.0).view(6, 4) * (torch.arange(6) % 3 < rank).unsqueeze(1)).to_sparse(1)

        tensor = term(RANK)
        dist.all_reduce(tensor)
        assert_close(tensor.to_dense(), sum(term(rank).to_dense() for rank in range(SIZE)))

    def test_tags_and_any_source(self):
        if RANK == 0:
            seen = []
            for tag in (2, 2, 1, 1):
                tensor = torch.empty(tag)
                sender = dist.recv(tensor, tag=tag)
                self.assertEqual(tensor.tolist(), [sender] * tag)
                seen.append((tag, sender))
            self.assertEqual(sorted(seen), [(1, 1), (1, 2), (2, 1), (2, 2)])
        else:
            for work in [dist.isend(torch.full((tag,), float(RANK)), 0, tag=tag) for tag in (1, 2)]:
                work.wait()

    def test_inference_tensors_and_parameters_with_gaps(self):
        with torch.inference_mode():
            frozen = torch.ones(4, 2)[:, 0]
        for tensor in (frozen, torch.ones(2, 4, requires_grad=True).t()):
            with torch.inference_mode(tensor is frozen):
                dist.all_reduce(tensor, async_op=True).get_future().wait()
            self.assertEqual(tensor.unique().tolist(), [SIZE])

    def test_a_wrong_tensor_is_refused_before_anything_is_sent(self):
        freed = torch.ones(4)
        freed.untyped_storage().resize_(0)
        one, wide = torch.ones(2), torch.ones(2 * SIZE)
        for words, call, *arguments in (
            ("output has 7", dist.all_gather_into_tensor, torch.ones(7), one),
            ("of Double", dist.all_gather_into_tensor, wide.double(), one),
            ("list of 3", dist.all_gather, [one, one], one),
            ("dense", dist.all_reduce, one.to_sparse(), Op.MAX),
            ("cannot combine tensors of Float by BXOR", dist.all_reduce, one, Op.BXOR),
            ("cannot combine tensors of Short by SUM", dist.all_reduce, one.short()),
            ("share memory", dist.all_reduce, torch.ones(1).expand(5)),
            ("freed", dist.group.WORLD.allreduce, [freed]),
            ("split sizes", dist.all_to_all_single, wide, wide.clone(), [2, 2, 3], [2, 2, 2]),
            ("negative", dist.isend, one, (RANK + 1) % SIZE, None, -1),
        ):
            if RANK == 1:
                with self.assertRaisesRegex(ValueError, words):
                    call(*arguments)
        self.assertEqual(sum_of_ranks(), 3)

    def test_a_refusal_does_not_leave_the_group_coalescing(self):
        dist.group.WORLD._start_coalescing(CPU)
        self.assertRaises(ValueError, dist.all_reduce, torch.ones(2), Op.BXOR)
        self.assertEqual(sum_of_ranks(), 3)

    def test_coalescing_holds_back_only_its_own_threads_calls(self):
        sums = []
        with dist._coalescing_manager(device=CPU):
            other = threading.Thread(target=lambda: sums.append(dist.group.WORLD.allreduce([torch.ones(1)]).result()))
            other.start()
            other.join()
            self.assertEqual(sums[0][0].item(), SIZE)


class Groups(unittest.TestCase):
    def test_each_device_gets_the_backend_that_was_asked_for(self):
        group = dist.new_group(backend="cpu:gloo,cuda:weft")
        self.assertEqual([group._get_backend(torch.device(kind)).name() for kind in ("cpu", "cuda")], ["gloo", "weft"])
        self.assertEqual(sum_of_ranks(group), 3)

    def test_a_changed_timeout_applies(self):
        group = dist.new_group()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.3), group)
        if RANK == 0:
            work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
            self.assertRaisesRegex(dist.DistBackendError, r"waited 0.3 s.* rank 1 \(", work.wait)
            self.assertRaisesRegex(dist.DistBackendError, "waited", work.is_completed)
        dist.barrier()

    def test_a_monitored_barrier_names_the_absent_rank_to_the_first(self):
        group = dist.new_group()
        dist.monitored_barrier(group)
        if RANK != 1:
            with self.assertRaisesRegex(dist.DistBackendError, "Rank 1 failed" if RANK == 0 else "Rank 2 successfully"):
                dist.monitored_barrier(group, timedelta(seconds=1))
        dist.barrier()

    @since(2, 9)
    def test_split(self):
        part = dist.group.WORLD.split_group([0, 2], group_name="ends")
        self.assertEqual(part is None, RANK == 1)
        if part is not None:
            tensor = torch.tensor(RANK)
            part.allreduce([tensor]).wait()
            self.assertEqual((part.rank(), tensor.item()), (RANK // 2, 2))

    @since(2, 16)  # earlier ones split only where there is a GPU
    def test_split_group(self):
        self.assertEqual(sum_of_ranks(dist.split_group(split_ranks=[[0], [1, 2]])), 3 if RANK else 0)

    def test_an_asynchronous_checkpoint(self):
        with tempfile.TemporaryDirectory() as own:
            folder = [own]
            dist.broadcast_object_list(folder)
            dcp.async_save({f"rank{RANK}": torch.full((3,), RANK)}, checkpoint_id=folder[0]).result()
            loaded = {"rank2": torch.zeros(3, dtype=torch.int64)}
            dcp.load(loaded, checkpoint_id=folder[0])
            self.assertEqual(loaded["rank2"].tolist(), [2] * 3)
            dist.barrier()

    def test_a_compiled_ddp_model(self):
        model = torch.compile(DistributedDataParallel(layers()), backend="aot_eager")
        assert_close(gradients_of(model), gradients_of(DistributedDataParallel(layers(), process_group=GLOO)))


class Observers(unittest.TestCase):
    def test_the_profiler_sees_each_call(self):
        with torch.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(torch.ones(2, 3))
            dist.broadcast(torch.ones(5), 0, async_op=True).wait()
        events = [(event.name, event.input_shapes) for event in profile.events() if event.name.startswith("weft:")]
        self.assertEqual(events, [("weft:all_reduce", [[2, 3]]), ("weft:broadcast", [[5]])])

    @since(2, 16)
    def test_the_flight_recorder_tells_an_unfinished_call_from_a_finished_one(self):
        def last_entry():
            entry = json.loads(c10d._dump_fr_trace_json(backend="weft"))["entries"][-1]
            return entry["profiling_name"], entry["input_sizes"], entry["retired"]

        if RANK != 0:
            dist.barrier(GLOO)
        work = dist.all_reduce(torch.ones(7), async_op=True)
        if RANK == 0:
            self.assertEqual(last_entry(), ("weft:all_reduce", [[7]], False))
            dist.barrier(GLOO)
        work.wait()
        self.assertEqual(last_entry(), ("weft:all_reduce", [[7]], True))


class Shrinking(unittest.TestCase):
    """It comes last: afterwards, PyTorch gives the left-out rank's new groups other names than the others'."""

    @since(2, 10)
    def test_with_and_without_an_abort(self):
        for aborts, group in enumerate([dist.new_group(), dist.new_group()]):
            if RANK != 0:
                unmatched = dist.all_reduce(torch.ones(1), group=group, async_op=True) if aborts else None
                shrunk = dist.shrink_group([0], group, aborts)
                self.assertEqual(sum_of_ranks(shrunk), 3)
                dist.destroy_process_group(shrunk)  # PyTorch 2.13 would give the next one the same name
                if unmatched is not None:
                    self.assertRaises(dist.DistBackendError, unmatched.wait)
            dist.barrier()


unittest.main(failfast=True)
