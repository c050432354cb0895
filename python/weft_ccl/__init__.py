"""Collective communication for AMD Instinct machines. For PyTorch, see `weft_ccl.torch`."""

from ._communicator import Communicator, unique_id
from ._error import Error
from ._graphs import Gpu, Link, Nic, Plan, Topology, plan, topology

__all__ = ["Communicator", "Error", "Gpu", "Link", "Nic", "Plan", "Topology", "plan", "topology", "unique_id"]
