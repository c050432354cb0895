"""Times expert dispatch and combine on two CPU ranks: Weft's Moe, and the same work written in PyTorch on Weft's and on
Gloo's all_to_all_single. They take turns on the same tensors. A result that differs makes it exit with 1.

torchrun --standalone --nproc-per-node 2 torch_moe_perf.py [--tokens 128 1024] [--turns 15]
"""

import argparse
import ctypes
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from weft_ccl.torch import Moe

HIDDEN, EXPERTS, TOP_K, RANKS = 7168, 256, 8, 2
SLOTS, BLOCKS = EXPERTS // RANKS, HIDDEN // 128
FLOAT8 = torch.float8_e4m3fn

Arrived = tuple[Tensor, Tensor, Tensor, Tensor]  # the rows, their scales, their weights, and the counts


def quantize(tokens: Tensor, codes: Tensor, scales: Tensor) -> None:
    """In pieces whose temporaries stay in the cache. What torch.compile makes of it is slower."""
    for piece, its_codes, its_scales in zip(tokens.split(16), codes.split(16), scales.split(16), strict=True):
        blocks = piece.view(-1, BLOCKS, 128)
        torch.div(blocks.abs().amax(-1).float().clamp_(min=1e-10), 448, out=its_scales)
        its_codes.copy_(blocks.float().div_(its_scales.unsqueeze(-1)).clamp_(-448, 448).view(-1, HIDDEN))


class WithMoe:
    def __init__(self, tokens: int) -> None:
        self.moe = Moe(EXPERTS, TOP_K, HIDDEN, tokens)
        self.rows = torch.empty(self.moe.max_rows(), HIDDEN, dtype=FLOAT8)
        self.output = torch.empty(tokens, HIDDEN, dtype=torch.bfloat16)

    def load(self, codes: Tensor, scales: Tensor) -> None:
        self.codes, self.scales = codes.clone(), scales.clone()

    def dispatch(self, tokens: Tensor | None, ids: Tensor, weights: Tensor) -> Arrived:
        given, scales = (self.codes, self.scales) if tokens is None else (tokens, None)
        self.got = self.moe.dispatch(given, ids, weights, quantization="float8_e4m3", scales=scales, out=self.rows)
        assert self.got.scales is not None and self.got.weights is not None
        return self.got.rows, self.got.scales, self.got.weights, self.got.counts

    def combine(self, rows: Tensor) -> Tensor:
        return self.moe.combine(rows, self.got.handle, self.got.weights, out=self.output)


class WithAllToAll:
    """A token crosses at most once each way, and a rank's own tokens are not sent at all.

    Both ranks' tokens lie in one pool, where a rank's own are from the start, so one gather makes the rows. With two
    ranks and top-8, nearly every token is needed by both. Without `selects` all are sent, which saves an exchange of
    counts and a copy.
    """

    def __init__(self, tokens: int, group: Any, selects: bool) -> None:
        self.tokens, self.group, self.selects = tokens, group, selects
        self.rank, self.peer = dist.get_rank(), 1 - dist.get_rank()
        self.codes = torch.empty(RANKS, tokens, HIDDEN, dtype=torch.uint8)
        self.extras = torch.empty(RANKS, tokens, BLOCKS + 2 * TOP_K, dtype=torch.int32)
        self.scales = self.extras[..., :BLOCKS].view(torch.float32)
        self.weights = self.extras[..., BLOCKS:-TOP_K].view(torch.float32)
        self.ids = self.extras[..., -TOP_K:]
        self.outgoing = [torch.empty_like(pool[0]) for pool in (self.codes, self.extras)]
        self.rows = torch.empty(RANKS * tokens * TOP_K, HIDDEN, dtype=torch.uint8)
        self.row_scales = torch.empty(len(self.rows), BLOCKS)
        self.returned = torch.empty(tokens, HIDDEN, dtype=torch.bfloat16)

    def load(self, codes: Tensor, scales: Tensor) -> None:
        self.codes[self.rank], self.scales[self.rank] = codes.view(torch.uint8), scales

    def swap(self, arriving: Tensor, leaving: Tensor) -> None:
        sizes = [[len(tensor) * (rank == self.peer) for rank in range(RANKS)] for tensor in (arriving, leaving)]
        dist.all_to_all_single(arriving, leaving, sizes[0], sizes[1], self.group)

    def dispatch(self, tokens: Tensor | None, ids: Tensor, weights: Tensor) -> Arrived:
        own, peer = self.rank, self.peer
        if tokens is not None:
            quantize(tokens, self.codes[own].view(FLOAT8), self.scales[own])
        self.ids[own], self.weights[own] = ids, weights
        leaving, self.arrivals = [self.codes[own], self.extras[own]], self.tokens
        if self.selects:
            self.sent = (ids // SLOTS == peer).any(1).nonzero()[:, 0]
            count = torch.empty(1, dtype=torch.int64)
            self.swap(count, torch.tensor([len(self.sent)]))
            self.arrivals = int(count)
            self.ids[peer, self.arrivals :] = -1
            leaving = [
                torch.index_select(whole, 0, self.sent, out=room[: len(self.sent)])
                for whole, room in zip(leaving, self.outgoing, strict=True)
            ]
        self.swap(self.codes[peer, : self.arrivals], leaving[0])
        self.swap(self.extras[peer, : self.arrivals], leaving[1])

        slots = (self.ids - own * SLOTS).view(-1)
        self.choices = ((slots >= 0) & (slots < SLOTS)).nonzero()[:, 0]
        slots, self.order = slots[self.choices].sort(stable=True)
        choices = self.choices[self.order]
        sources = choices // TOP_K
        rows = torch.index_select(self.codes.flatten(0, 1), 0, sources, out=self.rows[: len(sources)])
        scales = torch.index_select(self.scales.flatten(0, 1), 0, sources, out=self.row_scales[: len(sources)])
        self.row_weights = self.weights.take(choices)
        return rows.view(FLOAT8), scales, self.row_weights, slots.bincount(minlength=SLOTS)

    def combine(self, rows: Tensor) -> Tensor:
        by_token = torch.empty_like(self.order).index_put_((self.order,), torch.arange(len(self.order)))
        firsts = torch.searchsorted(self.choices, torch.arange(RANKS * self.tokens) * TOP_K)
        # One pass gathers, weights and adds in fp32.
        sums = torch.nn.functional.embedding_bag(
            by_token, rows, firsts, mode="sum", per_sample_weights=self.row_weights[by_token].bfloat16()
        ).view(RANKS, self.tokens, HIDDEN)
        returned = self.returned[: len(self.sent)] if self.selects else self.returned
        self.swap(returned, sums[self.peer, : self.arrivals])
        return sums[self.rank].index_add_(0, self.sent, returned) if self.selects else sums[self.rank].add_(returned)


def timed(samples: list[float], call: Callable[..., Any], *arguments: Any) -> Any:
    dist.barrier()
    start = time.perf_counter()
    result = call(*arguments)
    samples.append(time.perf_counter() - start)
    return result


def agree(found: list[Tensor], expected: list[Tensor]) -> bool:
    """Each has a dispatch's results, and the combine's. The latter may round a product where the other does not."""
    count = int(expected[3].sum())
    exact = [
        (a[:count].view(torch.uint8), b[:count].view(torch.uint8)) for a, b in zip(found[:3], expected, strict=False)
    ]
    return (
        all(torch.equal(*pair) for pair in exact)
        and found[3].tolist() == expected[3].tolist()
        and torch.allclose(found[4], expected[4], rtol=2**-7, atol=2**-7)
    )


def measure(count: int, turns: int, groups: dict[str, Any]) -> tuple[Any, bool]:
    """The slower rank's median seconds in each library's fastest variant of each step, and whether all agree."""
    tokens = torch.randn(count, HIDDEN, dtype=torch.bfloat16)
    ids = torch.rand(count, EXPERTS).topk(TOP_K).indices.int()
    weights = torch.rand(count, TOP_K).softmax(1).bfloat16().float()  # embedding_bag takes them only as bfloat16
    codes, scales = torch.empty(count, HIDDEN, dtype=FLOAT8), torch.empty(count, BLOCKS)
    quantize(tokens, codes, scales)
    outputs = torch.empty(RANKS * count * TOP_K, HIDDEN, dtype=torch.bfloat16).uniform_(-1, 1)

    variants: list[tuple[str, WithMoe | WithAllToAll]] = [("Moe", WithMoe(count))]
    variants += [
        (name, WithAllToAll(count, group, selects)) for name, group in groups.items() for selects in (True, False)
    ]
    samples: dict[tuple[int, str], list[float]] = defaultdict(list)
    is_right = True
    for turn in range(turns + 1):
        for step, given in (("FP8 input", None), ("quantized on the way", tokens)):
            results = []
            for index, (_, variant) in enumerate(variants):
                variant.load(codes if given is None else torch.zeros_like(codes), scales)
                arrived = timed(samples[index, step], variant.dispatch, given, ids, weights)
                results.append([*arrived, timed(samples[index, "combine"], variant.combine, outputs)])
            if turn == 0:
                is_right &= all(agree(results[0], other) for other in results[1:])
        if turn == 0:  # it has touched the buffers
            samples.clear()

    best: dict[tuple[str, str], float] = {}
    for (index, step), own in samples.items():
        slower = torch.tensor(own, dtype=torch.float64)
        dist.all_reduce(slower, dist.ReduceOp.MAX)
        key = variants[index][0], step
        best[key] = min(best.get(key, float("inf")), statistics.median(slower.tolist()))
    return best, is_right


def report(count: int, best: dict[tuple[str, str], float]) -> None:
    for dispatch in ("FP8 input", "quantized on the way"):
        print(f"\n{count} tokens, {dispatch}\n{'':16}{'dispatch ms':>12}{'combine ms':>12}{'both / Moe':>12}")
        for name in ("Moe", "PyTorch on Weft", "PyTorch on Gloo"):
            there, back = best[name, dispatch], best[name, "combine"]
            ratio = (there + back) / (best["Moe", dispatch] + best["Moe", "combine"])
            print(f"{name:16}{1e3 * there:12.2f}{1e3 * back:12.2f}{ratio:12.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 1024], help="of each rank")
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    dist.init_process_group("weft")
    if dist.get_world_size() != RANKS:
        parser.error("it needs two ranks")
    # Temporaries then reuse their pages, as if they had been allocated beforehand.
    no_trimming, no_mapping = (-1, -1), (-4, 0)
    for setting in (no_trimming, no_mapping):
        ctypes.CDLL(None).mallopt(*setting)
    torch.manual_seed(dist.get_rank())
    groups = {"PyTorch on Weft": None, "PyTorch on Gloo": dist.new_group(backend="gloo")}
    is_right = True
    with torch.no_grad():
        for count in options.tokens:
            best, agrees = measure(count, options.turns, groups)
            is_right &= agrees
            if dist.get_rank() == 0:
                report(count, best)
    dist.destroy_process_group()
    if not is_right:
        sys.exit("the results differ")


if __name__ == "__main__":
    main()
