"""Expert dispatch and combine in one process. Every rank can compute every other's inputs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.testing import assert_close

EXPERTS, TOP_K, HIDDEN, MAX_TOKENS = 8, 3, 256, 12


class Tokens(NamedTuple):
    input: Tensor
    ids: Tensor
    weights: Tensor


def same(found, expected):
    assert_close(found, expected, rtol=0, atol=0)


def tokens_of(rank, count, dtype=torch.float32, seed=0, experts=EXPERTS):
    """Small whole numbers, so that sums are exact. Some choices are -1, and all those of token 1."""
    random = torch.Generator().manual_seed(100 * seed + rank)
    ids = torch.rand(count, experts + 1, generator=random).topk(TOP_K).indices - 1
    ids[1:2] = -1
    input, weights = (torch.randint(-2, 3, (count, width), generator=random) for width in (HIDDEN, TOP_K))
    return Tokens(input.to(dtype), ids, weights.float())


def job_of(counts, **options):
    return [tokens_of(rank, count, **options) for rank, count in enumerate(counts)]


def joined(job):
    return Tokens(*map(torch.cat, zip(*job, strict=True)))


def groups_of(tensor, arrived):
    """The rows of each group in one of a dispatch's results."""
    rows = tensor.flatten(0, arrived.rows.dim() - 2)
    return [
        rows[first : first + count]
        for first, count in zip(arrived.offsets.tolist(), arrived.counts.tolist(), strict=True)
    ]


def check_groups(arrived, job, experts):
    """`experts` are those in this rank's slots, none of which has a replica."""
    whole = joined(job)
    found = zip(groups_of(arrived.rows, arrived), groups_of(arrived.weights, arrived), strict=True)
    for expert, (rows, weights) in zip(experts, found, strict=True):
        token, choice = ((whole.ids == expert) & (whole.ids >= 0)).nonzero().T
        same(rows, whole.input[token])
        same(weights, whole.weights[token, choice])


def scaled_by_experts(tokens):
    """The output of a layer in which expert e multiplies by e + 1."""
    return (tokens.input * (tokens.weights * (tokens.ids + 1)).sum(1, keepdim=True)).to(tokens.input.dtype)


def spread_layer(moe, tokens, experts, **options):
    """That layer on a Moe. `experts` is a tensor of those in this rank's slots."""
    arrived = moe.dispatch(*tokens, layout="batched", **options)
    return moe.combine(arrived.rows * (experts + 1).view(-1, 1, 1), arrived.handle, arrived.weights)


def with_gradients(layer, tokens):
    """The output, and the gradients of half its sum of squares."""
    input, weights = tokens.input.detach().requires_grad_(), tokens.weights.detach().requires_grad_()
    output = layer(Tokens(input, tokens.ids, weights))
    output.backward(output.detach())
    return output.detach(), input.grad, weights.grad
