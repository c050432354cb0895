"""Before 2.16, two of PyTorch's functions go by a list of its own backends. These wrappers add Weft's groups."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

_CPU = torch.device("cpu")
_UNSET = timedelta(milliseconds=-1)


def admit_weft(backend_of: Callable[[dist.ProcessGroup, torch.device], Any]) -> None:
    if torch.__version__ >= (2, 16):  # type: ignore[operator]
        return
    their_barrier, their_set_timeout = dist.monitored_barrier, distributed_c10d._set_pg_timeout

    def member_of(group: Any) -> Any:
        group = dist.group.WORLD if group is None else group
        return group if isinstance(group, dist.ProcessGroup) else None

    @functools.wraps(their_barrier)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        own = member_of(group)
        if own is None or backend_of(own, _CPU) is None:
            return their_barrier(group, timeout, wait_all_ranks)  # type: ignore[no-any-return]
        timeout = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
        own.monitored_barrier(_UNSET if timeout is None else timeout, wait_all_ranks=wait_all_ranks)

    @functools.wraps(their_set_timeout)
    def set_timeout(timeout: timedelta, group: Any = None) -> None:
        own = member_of(group)
        backends = [None] if own is None else [backend_of(own, device) for device in own._device_types]
        for backend in filter(None, backends):
            backend._set_default_timeout(timeout)
        if not backends or not all(backends):
            their_set_timeout(timeout, group)

    dist.monitored_barrier = distributed_c10d.monitored_barrier = monitored_barrier
    distributed_c10d._set_pg_timeout = set_timeout
