"""Turns tensors into Weft's calls."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._native import DataType, Kind, ReduceOp

_RENAMED = {
    "float8_e4m3": "float8_e4m3fn",
    "float8_e4m3_fnuz": "float8_e4m3fnuz",
    "float8_e5m2_fnuz": "float8_e5m2fnuz",
}
_TYPES = {getattr(torch, _RENAMED.get(name, name)): member for name, member in DataType.__members__.items()}
_OPS = {
    "SUM": ReduceOp.sum,
    "PRODUCT": ReduceOp.product,
    "MAX": ReduceOp.max,
    "MIN": ReduceOp.min,
    "AVG": ReduceOp.average,
}
_LOGICAL_OPS = {
    **dict.fromkeys(("SUM", "MAX", "BOR"), ReduceOp.max),
    **dict.fromkeys(("PRODUCT", "MIN", "BAND"), ReduceOp.min),
}
_OP_NAMES = {op.value: name for name, op in dist.ReduceOp.RedOpType.__members__.items()}
_BYTE = DataType.uint8
_SUM = ReduceOp.sum
_ALL_REDUCE = Kind.all_reduce

Call = tuple[Kind, int, int, int, DataType, ReduceOp, int]


def _arithmetic(dtype: torch.dtype, name: str) -> tuple[DataType, ReduceOp, int]:
    """Weft's type and operation, and how many of its elements make one of the tensor's."""
    if name in _OPS and dtype in _TYPES:
        return _TYPES[dtype], _OPS[name], 1
    if name in _LOGICAL_OPS and dtype == torch.bool:
        return _BYTE, _LOGICAL_OPS[name], 1
    if name in ("SUM", "AVG") and dtype.is_complex:
        return _TYPES[dtype.to_real()], _OPS[name], 2
    raise ValueError(f"Weft cannot combine tensors of {dtype} by {name}.")


def _is_plain(tensor: Tensor) -> bool:
    if tensor.layout is not torch.strided:
        raise ValueError(f"Weft takes only dense tensors, not {tensor.layout}.")
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def plain_all_reduce(tensor: Tensor, op: Any) -> Call | None:
    """The call for a tensor that Weft can take as it is. A Job would take ten times as long as a small call itself."""
    element, operation = _TYPES.get(tensor.dtype), _OPS.get(_OP_NAMES[int(op.op)])
    if element is None or operation is None or not _is_plain(tensor):
        return None
    address = tensor.data_ptr()
    return (_ALL_REDUCE, address, address, tensor.numel(), element, operation, 0)


class Job:
    """The calls for one operation, the tensors that they need, and the copies that follow them."""

    __slots__ = ("calls", "copies", "device", "ranks", "result", "tensors")

    def __init__(self, ranks: int, device: torch.device, result: Sequence[Tensor]) -> None:
        self.ranks = ranks
        self.device = device
        self.result = result
        self.calls: list[Call] = []
        self.tensors: list[Tensor] = []
        self.copies: list[tuple[Tensor, Tensor]] = []  # to, from

    def read(self, tensor: Tensor) -> Tensor:
        """The tensor, or a copy that is laid out plainly."""
        return tensor if _is_plain(tensor) else tensor.detach().resolve_conj().resolve_neg().contiguous()

    def write(self, tensor: Tensor) -> Tensor:
        """The same, and the copy is copied back afterwards."""
        plain = self.read(tensor)
        if plain is not tensor:
            self.copies.append((tensor, plain))
        return plain

    def read_parts(self, parts: Sequence[Tensor], like: Tensor) -> Tensor:
        """One tensor that holds a part for each rank."""
        self._check_parts(parts, like)
        return torch.cat([part.detach().reshape(-1) for part in parts])

    def write_parts(self, parts: Sequence[Tensor], like: Tensor) -> Tensor:
        self._check_parts(parts, like)
        whole = torch.empty((self.ranks, like.numel()), dtype=like.dtype, device=like.device)
        self.copies += [(part, row.view(part.shape)) for part, row in zip(parts, whole, strict=True)]
        return whole

    def add(
        self,
        kind: Kind,
        source: Tensor | None,
        target: Tensor | None,
        *,
        op: Any = None,
        other: int = 0,
        parts: tuple[int, int] = (1, 1),
    ) -> None:
        """`parts` are the equal parts of the source and of the target. `op` is torch's."""
        first = source if source is not None else target
        assert first is not None
        count = first.numel() // parts[source is None]
        for tensor, its_parts in ((source, parts[0]), (target, parts[1])):
            if tensor is None:
                continue
            if tensor.numel() != count * its_parts or tensor.dtype != first.dtype or tensor.device != self.device:
                raise ValueError(
                    f"{kind.name} needs {its_parts} equal parts of {first.dtype} on {self.device}, "
                    f"with {count} elements each, "
                    f"but a tensor has {tensor.numel()} of {tensor.dtype} on {tensor.device}."
                )
            self.tensors.append(tensor)
        if op is None:
            element = _TYPES.get(first.dtype)
            element, operation, width = (_BYTE, _SUM, first.element_size()) if element is None else (element, _SUM, 1)
        elif (name := _OP_NAMES[int(op.op)]) == "PREMUL_SUM" and source is not None:
            scaled = source.detach() * op.__getstate__()[1]
            return self.add(kind, scaled, target, op=dist.ReduceOp(dist.ReduceOp.SUM), other=other, parts=parts)
        else:
            element, operation, width = _arithmetic(first.dtype, name)
        addresses = (0 if source is None else source.data_ptr(), 0 if target is None else target.data_ptr())
        self.calls.append((kind, *addresses, count * width, element, operation, other))

    def copy_back(self) -> None:
        for tensor, plain in self.copies:
            tensor.detach().copy_(plain)

    def _check_parts(self, parts: Sequence[Tensor], like: Tensor) -> None:
        if len(parts) != self.ranks or any(part.numel() != like.numel() or part.dtype != like.dtype for part in parts):
            raise ValueError(
                f"the list must have {self.ranks} tensors, each with {like.numel()} elements of {like.dtype}."
            )
