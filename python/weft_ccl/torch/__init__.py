"""Importing this lets `torch.distributed.init_process_group("weft")` work."""

from .._backend import register
from ._group import ProcessGroupWeft

__all__ = ["ProcessGroupWeft"]

register()
