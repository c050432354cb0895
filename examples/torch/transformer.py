"""Trains a small transformer with DDP or FSDP2, and prints each step's loss.

torchrun --standalone --nproc-per-node 2 transformer.py [--parallel fsdp2] [--backend gloo] [--distilgpt2]
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import weft_ccl.torch  # noqa: F401  (registers the backend)

TEXT = (
    "The warp is held under tension on the loom, and the weft is drawn through it, over and under, row after row. " * 40
)
CONTEXT = 32


class Transformer(nn.Module):
    def __init__(self, width: int = 192, depth: int = 4) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        self.head = nn.Linear(width, 256)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden: Tensor = self.tokens(tokens) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, tokens.device)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        logits: Tensor = self.head(hidden)
        return logits


def load(distilgpt2: bool) -> tuple[nn.Module, list[nn.Module], list[int]]:
    """The model, its blocks, and the text as its tokens."""
    if not distilgpt2:
        small = Transformer()
        return small, list(small.blocks), list(TEXT.encode())
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    return model, list(model.transformer.h), tokenizer(TEXT[:2000]).input_ids


def train(options: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    model, blocks, text = load(options.distilgpt2)
    model.to(device)
    if options.parallel == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        for module in (*blocks, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4 if options.distilgpt2 else 1e-3)

    windows = torch.tensor(text, device=device).unfold(0, CONTEXT + 1, 1)
    own_order = torch.Generator().manual_seed(dist.get_rank())
    times = []
    for step in range(options.steps):
        start = time.perf_counter()
        batch = windows[torch.randint(len(windows), (4,), generator=own_order)]
        output = model(batch[:, :-1])
        loss = nn.functional.cross_entropy(getattr(output, "logits", output).flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        dist.all_reduce(total)
        mean = total.item() / dist.get_world_size()
        times.append(time.perf_counter() - start)
        if dist.get_rank() == 0:
            print(f"step {step} loss {mean:.6f}", flush=True)
    if dist.get_rank() == 0:
        print(f"median step {1000 * statistics.median(times):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parallel", choices=["ddp", "fsdp2"], default="ddp")
    parser.add_argument("--backend", default="weft")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--distilgpt2", action="store_true", help="fine-tune that instead; needs transformers")
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(options.backend)
    # The model must go before the group. If DDP is left to free a Gloo group, it waits for Gloo's threads while it
    # holds the GIL, which they need.
    train(options, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
