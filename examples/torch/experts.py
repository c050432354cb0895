"""Trains a mixture-of-experts layer with one expert on each rank. Tokens travel by AllToAll with uneven splits.

torchrun --standalone --nproc-per-node 3 experts.py [BACKEND]
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

import weft_ccl.torch  # noqa: F401  (registers the backend)

WIDTH = 32


class Exchange(torch.autograd.Function):
    """Gradients go back the way that the tokens came."""

    @staticmethod
    def forward(context: Any, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        context.way_back = (received, sent)
        arrived = rows.new_empty((sum(received), WIDTH))
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent)
        return arrived

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return exchange(gradients[0], *context.way_back), None, None


exchange: Callable[..., Tensor] = Exchange.apply


class Experts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, dist.get_world_size())
        self.expert = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        weights, choices = self.router(tokens).softmax(-1).max(-1)
        order = choices.argsort(stable=True)
        sent = choices.bincount(minlength=dist.get_world_size())
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        answers = self.expert(exchange(tokens[order], sent.tolist(), received.tolist()))
        mixed: Tensor = weights[:, None] * exchange(answers, received.tolist(), sent.tolist())[order.argsort()]
        return mixed


def main() -> None:
    dist.init_process_group(sys.argv[1] if len(sys.argv) > 1 else "weft")
    torch.manual_seed(0)
    layer = Experts()
    optimizer = torch.optim.Adam(layer.parameters(), lr=1e-2)
    torch.manual_seed(1 + dist.get_rank())
    for step in range(20):
        tokens = torch.randn(256, WIDTH)
        loss = nn.functional.mse_loss(layer(tokens), tokens.flip(1))
        loss.backward()
        for shared in layer.router.parameters():
            dist.all_reduce(shared.grad)
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step} loss {loss.item():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
