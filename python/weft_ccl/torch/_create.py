"""Makes one rank of a group: the backend in C++ if every rank can load that, and otherwise the group in Python."""

import os
import warnings
from datetime import timedelta
from typing import Any

import torch

from .. import _native
from .._error import Error
from . import _extension
from ._group import ProcessGroupWeft
from ._work import as_torch_error

_IN_PYTHON = b"python"


def _agree(store: Any, rank: int, size: int, has_extension: bool) -> bytes:
    """Gives all ranks the same unique id, or `_IN_PYTHON`."""
    # A store outlives the groups that use it, as when torchrun restarts its workers. So no key is reused.
    key = f"weft/group/{store.add(f'weft/group/joins/{rank}', 1)}"
    if not has_extension:
        store.add(f"{key}/without", 1)
    if store.add(f"{key}/arrived", 1) == size:
        store.set(key, _IN_PYTHON if store.add(f"{key}/without", 0) else _native.unique_id())
    return bytes(store.get(key))


def create(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    choice = os.environ.get("TORCH_WEFT_BACKEND", "").strip().lower() or "auto"
    if choice not in ("auto", "compiled", "python"):
        raise ValueError(f"TORCH_WEFT_BACKEND is {choice!r}, but must be auto, compiled or python.")
    module = None if choice == "python" else _extension.load()
    has_extension = module is not None and not isinstance(module, Exception)
    try:
        id = _agree(store, rank, size, has_extension)
    except Error as error:
        raise as_torch_error(error) from None
    if module is not None and id != _IN_PYTHON:
        return module.join(id, rank, size, timeout, torch.cuda.device_count() > 0)

    if choice != "python":
        cause = "another rank has none" if has_extension else module
        message = (
            f"weft: the compiled backend is not available: {cause}\nIt needs g++ 11 or later and Python's headers."
        )
        if choice == "compiled":
            raise torch.distributed.DistBackendError(message)
        warnings.warn(
            f"{message} ProcessGroupWeft serves all devices instead, and has fewer features. "
            "TORCH_WEFT_BACKEND=python chooses it without this warning.",
            stacklevel=2,
        )
    return ProcessGroupWeft(store, rank, size, timeout)
