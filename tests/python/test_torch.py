import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from launch import EXAMPLES, HERE, ROOT, start, torchrun

from weft_ccl.torch import _build

HIPSIM = str(ROOT / "build/release/tests/libhipsim.so")


def setUpModule():
    # After a failure, PyTorch's flight recorder would import its compiler to write stack traces.
    os.environ.update(TORCH_WEFT_BACKEND="compiled", TORCH_INCLUDE_STACK_TRACE="0")
    _build.built_extension()


@contextlib.contextmanager
def started(ranks, *command, **options):
    processes = start(ranks, *command, **options)
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            with process:
                pass


def losses(ranks, *command):
    return [float(loss) for loss in re.findall(r"loss (\S+)", torchrun(ranks, *command))]


class Backend(unittest.TestCase):
    def test_it_can_be_imported_before_pytorch(self):
        subprocess.run([sys.executable, "-c", "import weft_ccl.torch"], check=True)

    def test_each_operation_matches_gloo(self):
        for ranks in (2, 3):
            torchrun(ranks, HERE / "operations.py")

    def test_the_fused_norm_matches_fp64(self):
        torchrun(3, HERE / "fused_norm.py")

    def test_a_tensor_parallel_block_matches_the_whole_one(self):
        self.assertIn("4 ranks: the split block differs", torchrun(4, EXAMPLES / "tensor_parallel.py"))

    def test_futures_groups_and_observers(self):
        torchrun(3, HERE / "backend.py")

    def test_pytorchs_own_cases(self):
        done = subprocess.run([sys.executable, HERE / "upstream.py"], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertGreaterEqual(int(re.search(r"(\d+) passed", done.stdout)[1]), 85)

    def test_streams_and_events_on_the_emulator(self):
        with tempfile.TemporaryDirectory() as folder:
            device = Path(folder, "emulated_gpu.so")
            _build.compile_extension(HERE / "emulated_gpu.cpp", device)
            # The cases' groups and pairs have more side streams than the default of four hardware queues.
            torchrun(3, HERE / "gpu_backend.py", device, WEFT_HIP_LIBRARY=HIPSIM, GPU_MAX_HW_QUEUES="8")

    def assert_trains_like_gloo(self, ranks, *command):
        weft = losses(ranks, *command, "weft")
        gloo = losses(ranks, HERE / "reference.py", *command, "gloo")
        self.assertEqual(len(weft), 20)
        self.assertLess(weft[-1], 0.9 * weft[0])
        for ours, theirs in zip(weft, gloo, strict=True):
            self.assertAlmostEqual(ours, theirs, delta=1e-4)

    def test_ddp(self):
        self.assert_trains_like_gloo(2, EXAMPLES / "transformer.py", "--backend")

    def test_fsdp2(self):
        self.assert_trains_like_gloo(3, EXAMPLES / "transformer.py", "--parallel=fsdp2", "--backend")

    def test_expert_dispatch_and_combine_match_one_process(self):
        torchrun(3, HERE / "moe_calls.py")

    def test_models_with_spread_experts_match_one_process(self):
        torchrun(3, HERE / "moe_models.py", HF_HUB_OFFLINE="1")

    def test_the_mixture_of_experts_learns(self):
        found = losses(2, EXAMPLES / "experts.py")
        self.assertEqual(len(found), 20)
        self.assertLess(found[-1], 0.5 * found[0])

    def test_the_versions_that_moe_is_timed_against_agree_with_it(self):
        command = (ROOT / "perf/torch_moe_perf.py", "--tokens=16", "--turns=1")
        self.assertIn("PyTorch on Gloo", torchrun(2, HERE / "reference.py", *command))

    @unittest.skipUnless(hasattr(torch.distributed, "shrink_group"), "this PyTorch does not have it")
    def test_experts_carry_on_with_a_new_table_after_a_rank_is_killed(self):
        with started(3, HERE / "moe_survivors.py") as ranks:
            for rank in ranks:
                self.assertEqual(rank.stdout.readline(), "3 ranks are right\n")
            ranks[1].kill()
            for survivor in ranks[::2]:
                output, errors = survivor.communicate(timeout=60)
                self.assertEqual((output, survivor.returncode), ("2 ranks are right\n", 0), errors)
                self.assertRegex(errors, rf"rank 1 \(.*pid {ranks[1].pid}")

    def test_a_rank_killed_in_training_is_named_by_the_others(self):
        with started(3, EXAMPLES / "transformer.py", "--steps=100000") as ranks:
            self.assertIn("step 0", ranks[0].stdout.readline())
            ranks[2].kill()
            for survivor in ranks[:2]:
                self.assertRegex(survivor.communicate(timeout=60)[1], rf"Error.*rank 2 \(.*pid {ranks[2].pid}")
                self.assertEqual(survivor.returncode, 1)

    def test_ctrl_c_ends_a_blocked_call_and_leaves_an_idle_group_alone(self):
        for case in ("all_reduce", "recv", "future", "between calls"):
            with self.subTest(case), started(2, HERE / "endings.py", case) as (first, _):
                self.assertEqual(first.stdout.readline(), "blocked\n")
                first.send_signal(signal.SIGINT)
                output, errors = first.communicate(timeout=30)
                self.assertEqual((output, first.returncode), ("interrupted\n", 0), errors)

    def test_the_interpreter_exits_cleanly_with_work_in_flight(self):
        with started(2, HERE / "endings.py", "work in flight") as (first, _):
            output, errors = first.communicate(timeout=60)
            self.assertEqual((output, first.returncode), ("called back\n", 0), errors)


class InPython(unittest.TestCase):
    """ProcessGroupWeft, which needs no compiler."""

    def test_all_ranks_take_it_when_one_has_no_compiler(self):
        with tempfile.TemporaryDirectory() as empty:

            def variables(rank):
                return {
                    "TORCH_WEFT_BACKEND": "",
                    **({"CXX": "no-such-c++", "TORCH_EXTENSIONS_DIR": empty} if rank else {}),
                }

            with started(2, HERE / "operations.py", each=variables) as ranks:
                for rank, cause in zip(ranks, ("another rank has none", "no-such-c++"), strict=True):
                    errors = rank.communicate(timeout=240)[1]
                    self.assertEqual(rank.returncode, 0, errors)
                    self.assertIn(cause, errors)

    def test_the_fused_norm_matches_fp64(self):
        torchrun(3, HERE / "fused_norm.py", TORCH_WEFT_BACKEND="python")

    def test_expert_dispatch_and_combine_match_one_process(self):
        torchrun(3, HERE / "moe_calls.py", "Calls", "Errors", TORCH_WEFT_BACKEND="python")

    def test_streams_and_events_on_the_emulator(self):
        torchrun(1, HERE / "gpu_streams.py", WEFT_HIP_LIBRARY=HIPSIM)
