"""Importing this lets `torch.distributed.init_process_group("weft")` work, and defines `torch.ops.weft`."""

from .._backend import register
from ._group import ProcessGroupWeft
from ._moe import Dispatched, Moe, MoeHandle
from ._norm import all_reduce_rms_norm

__all__ = ["Dispatched", "Moe", "MoeHandle", "ProcessGroupWeft", "all_reduce_rms_norm"]

register()
