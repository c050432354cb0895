"""Runs the cases of the installed PyTorch's distributed_test.py that it runs for Gloo, with Weft in Gloo's place.

A case that fails is tried on Gloo, and counts only if it passes there. WORLD_SIZE is 3 unless it is set. The cases on
subgroups need 8.
"""

import argparse
import collections
import importlib
import multiprocessing.connection
import os
import re
import sys
import tempfile
import time
import unittest

import torch
import torch.distributed as dist

RANKS = int(os.environ.setdefault("WORLD_SIZE", "3"))
SIDE_BY_SIDE = max(12 // RANKS, 1)  # they mostly sleep in PyTorch's barrier
# DDP logs the name of the backend's type, which is "custom" for all but PyTorch's own.
ONLY_FOR_PYTORCHS_OWN = {"test_ddp_logging_data_cpu": "'custom' != 'weft'"}

# The decorators choose cases by this name, as the module is imported.
os.environ.update(BACKEND="gloo", CUDA_VISIBLE_DEVICES="")
torch.set_num_threads(1)
upstream = importlib.import_module("torch.testing._internal.distributed.distributed_test")
fork = multiprocessing.get_context("fork")


class InGloosPlace(str):
    """Some cases make their model only if the backend's name is Gloo's."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in (str(self), "gloo")


class Cases(upstream.TestDistBackend, upstream.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(fork.Process)  # spawning would import PyTorch again for each rank of each case

    def run_test(self, *arguments):
        assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == os.environ["BACKEND"]
        super().run_test(*arguments)


def run_case(name, backend, log):
    """Its exit status is 0 for a pass, 1 for a failure and 2 for a skip."""
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    os.environ["BACKEND"] = backend
    upstream.BACKEND = InGloosPlace(backend) if "accumulate_gradients" in name else backend
    for backends in upstream.DistTestCases.backend_feature.values():
        backends.add(backend)
    upstream.PROFILING_SUPPORTED_BACKENDS.append(backend)
    upstream.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append(backend)
    result = unittest.TextTestRunner().run(unittest.TestSuite([Cases(name)]))
    sys.exit(2 if result.skipped else int(not result.wasSuccessful()))


def run_all(names, backend):
    """Gives each case's verdict, its seconds and its output."""
    waiting, running, results = list(names), {}, {}
    while waiting or running:
        while waiting and len(running) < SIDE_BY_SIDE:
            name, log = waiting.pop(0), tempfile.TemporaryFile("w+")  # noqa: SIM115
            process = fork.Process(target=run_case, args=(name, backend, log))
            process.start()
            running[process.sentinel] = name, process, log, time.monotonic()
        for sentinel in multiprocessing.connection.wait(running):
            name, process, log, start = running.pop(sentinel)
            process.join()
            with log:
                log.seek(0)
                verdict = {0: "passed", 2: "skipped"}.get(process.exitcode, "failed")
                results[name] = verdict, time.monotonic() - start, log.read()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="weft")
    parser.add_argument("--verbose", action="store_true", help="list each case")
    parser.add_argument("pattern", nargs="?", default="")
    options = parser.parse_args()

    importlib.import_module("weft_ccl.torch._build").built_extension()
    importlib.import_module("torch._dynamo")  # optimizers import it, which takes seconds
    names = [name for name in unittest.defaultTestLoader.getTestCaseNames(Cases) if re.search(options.pattern, name)]
    results = run_all(names, options.backend)
    failed = [name for name in names if results[name][0] == "failed"]
    for name, (verdict, *_) in run_all(failed, "gloo").items():
        if verdict == "failed":
            results[name] = "failed on Gloo too", *results[name][1:]
        elif name in ONLY_FOR_PYTORCHS_OWN and ONLY_FOR_PYTORCHS_OWN[name] in results[name][2]:
            results[name] = "failed for the backend's name", *results[name][1:]
    for name in names:
        verdict, seconds, output = results[name]
        if options.verbose or verdict.startswith("failed"):
            print(f"{name}: {verdict} in {seconds:.1f} s", output[-2000:] * (verdict == "failed"))
    totals = collections.Counter(verdict for verdict, *_ in results.values())
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(totals.items())))
    return int(totals["failed"] > 0 or totals["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
