"""One rank of three, whose rank 1 is killed. The others shrink the group, and take its experts into their slots."""

import itertools
import sys

import torch
import torch.distributed as dist
from moe_reference import (
    EXPERTS,
    HIDDEN,
    MAX_TOKENS,
    TOP_K,
    same,
    scaled_by_experts,
    spread_layer,
    tokens_of,
    with_gradients,
)

from weft_ccl.torch import Moe

dist.init_process_group("weft")
RANK = dist.get_rank()


def train(steps, table, group):
    moe = Moe(EXPERTS, TOP_K, HIDDEN, MAX_TOKENS, slots=len(table[0]), dtype=torch.float32, group=group)
    moe.place(table)
    own = torch.tensor(table[group.rank()])
    for step in steps:
        tokens = tokens_of(RANK, 9, seed=step)
        same(
            with_gradients(lambda each: spread_layer(moe, each, own), tokens), with_gradients(scaled_by_experts, tokens)
        )
        if step == 2:
            print(f"{group.size()} ranks are right", flush=True)


try:
    train(itertools.count(), [[0, 1, 2], [3, 4, 5], [6, 7, -1]], dist.group.WORLD)
except dist.DistBackendError as error:
    print(error, file=sys.stderr)
    train(range(3), [[0, 1, 2, 4, 3], [6, 7, -1, 5, 3]], dist.shrink_group([1]))
