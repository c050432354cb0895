"""Trains a mixture-of-experts layer whose experts are spread over the ranks.

torchrun --standalone --nproc-per-node 3 experts.py
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from weft_ccl.torch import Moe

EXPERTS, TOP_K, HIDDEN, TOKENS = 8, 2, 32, 256


class Experts(nn.Module):
    """Each rank has a copy of the router, and the parameters of the experts in its own slots."""

    def __init__(self, moe: Moe) -> None:
        super().__init__()
        self.moe = moe
        self.router = nn.Linear(HIDDEN, EXPERTS)
        self.up = nn.Parameter(torch.randn(moe.slots, HIDDEN, 4 * HIDDEN) / HIDDEN**0.5)
        self.down = nn.Parameter(torch.randn(moe.slots, 4 * HIDDEN, HIDDEN) / (4 * HIDDEN) ** 0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        weights, choices = self.router(tokens).softmax(-1).topk(TOP_K)
        # The rows are [slots, capacity, hidden] whatever the routing, so the host never needs the counts.
        arrived = self.moe.dispatch(tokens, choices, weights, layout="batched")
        outputs = nn.functional.gelu(arrived.rows @ self.up) @ self.down
        return self.moe.combine(outputs, arrived.handle, arrived.weights)


def main() -> None:
    dist.init_process_group("weft")
    torch.manual_seed(dist.get_rank())
    layer = Experts(Moe(EXPERTS, TOP_K, HIDDEN, TOKENS, dtype=torch.float32))
    for shared in layer.router.parameters():
        dist.broadcast(shared.detach(), 0)
    optimizer = torch.optim.Adam(layer.parameters(), lr=1e-2)
    for step in range(20):
        tokens = torch.randn(TOKENS, HIDDEN)
        loss = nn.functional.mse_loss(layer(tokens), tokens.flip(1))
        loss.backward()
        # An expert's gradient is the sum over all ranks' tokens already.
        for shared in layer.router.parameters():
            dist.all_reduce(shared.grad)
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step} loss {loss.item():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
