"""Times a collective through torch.distributed, with Weft and Gloo in turns on the same tensors. It writes JSON.

torchrun --standalone --nproc-per-node 2 torch_perf.py all_reduce float,bfloat16 8 1048576
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import weft_ccl.torch  # noqa: F401  (registers the backend)

# Whether the input and the output have a block for each rank, and the call.
COLLECTIVES: dict[str, tuple[bool, bool, Callable[..., Any]]] = {
    "all_reduce": (False, False, lambda _, tensor, group: dist.all_reduce(tensor, group=group)),
    "alltoall": (True, True, dist.all_to_all_single),
    "all_gather": (False, True, dist.all_gather_into_tensor),
    "reduce_scatter": (True, False, dist.reduce_scatter_tensor),
}


def measure(collective: str, dtype: torch.dtype, size: int, groups: list[Any]) -> dict[str, float]:
    wide_input, wide_output, call = COLLECTIVES[collective]
    ranks = dist.get_world_size()
    count = max(size // dtype.itemsize // (ranks if wide_input or wide_output else 1), 1)
    values = torch.randint(16, (count * (ranks if wide_input else 1),), dtype=dtype)
    tensor = torch.empty_like(values)
    output = tensor if collective == "all_reduce" else values.new_empty(count * (ranks if wide_output else 1))
    times: list[list[float]] = [[], []]
    wrong = 0
    for turn in range(-2, 7 if size > 1 << 20 else 51):
        results: list[Tensor] = []
        for library in (turn & 1, ~turn & 1):
            torch.add(values, turn % 4, out=tensor)
            dist.barrier(groups[0])
            start = time.perf_counter()
            call(output, tensor, group=groups[library])
            times[library] += [time.perf_counter() - start] * (turn >= 0)
            results.append(output.clone())
        wrong += not torch.equal(*results)
    own, gloo = map(statistics.median, times)
    return {"bytes": size, "us": 1e6 * mean(own), "gloo_us": 1e6 * mean(gloo), "wrong": mean(wrong)}


def mean(value: float) -> float:
    """Over the ranks."""
    total = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(total, dist.ReduceOp.AVG)
    return total.item()


def main() -> None:
    collective, types, *sizes = sys.argv[1:]
    dist.init_process_group("weft")
    torch.manual_seed(dist.get_rank())
    groups = [None, dist.new_group(backend="gloo")]
    rows = [
        {"type": name, **measure(collective, getattr(torch, name), int(size), groups)}
        for name in types.split(",")
        for size in sizes
    ]
    if dist.get_rank() == 0:
        print(json.dumps({"version": 1, "program": "torch_perf", "results": rows}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
