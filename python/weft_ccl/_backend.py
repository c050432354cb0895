"""Registers the backend. PyTorch calls this while it is still being imported, so the rest waits for the first group."""

from datetime import timedelta
from typing import Any


def _create(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    from .torch._create import create

    return create(store, rank, size, timeout)


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and "weft" not in dist.Backend.backend_list:
        dist.Backend.register_backend("weft", _create, devices=["cpu", "cuda"])
