"""Loads the backend that is written in C++."""

import atexit
import functools
import importlib.util
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from . import _build, _interrupts, _older_releases


def import_file(name: str, path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def load() -> Any:
    """The module, or the exception that says why there is none."""
    try:
        module = import_file("_c10d", _build.built_extension())
    except (RuntimeError, OSError, ImportError) as error:
        return error
    _interrupts.on_ctrl_c(module.abort_blocked_groups)
    _older_releases.admit_weft(backend_of)
    return module


@atexit.register  # now, so that the handlers that a program registers later run first
def _close_groups() -> None:
    if load.cache_info().currsize and not isinstance(module := load(), Exception):
        try:
            # After an uncaught exception, the launcher should soon see this rank end.
            module.close_groups(timedelta(seconds=2 if hasattr(sys, "last_value") else 30))
        finally:
            _interrupts.stop()


def backend_of(group: dist.ProcessGroup, device: torch.device) -> Any:
    """The group's backend for that device if it is this one, and otherwise None."""
    if torch.device(device.type) not in group._device_types:
        return None
    backend = group._get_backend(device)
    backend = getattr(backend, "wrapped_pg", backend)  # as under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return backend if backend.name() == "weft" else None


def stream_handle(stream_id: int, device_index: int, device_type: int) -> int:
    """The module calls this once for each stream."""
    return int(torch.cuda.Stream(stream_id=stream_id, device_index=device_index, device_type=device_type).cuda_stream)
