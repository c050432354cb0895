"""One rank's `weft::Moe`, on either of Weft's groups: it allocates a call's results and hands over the addresses."""

import itertools
import math
import mmap
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._native import DataType, Quantization
from . import _extension
from ._group import ProcessGroupWeft

LAYOUTS = ("packed", "batched", "by_token")
CODES = {
    "float8_e4m3": torch.float8_e4m3fn,
    "float8_e4m3_fnuz": torch.float8_e4m3fnuz,
    "mxfp4": torch.uint8,
    "mxfp8": torch.float8_e4m3fn,
}
_TYPES = {torch.bfloat16: DataType.bfloat16, torch.float16: DataType.float16, torch.float32: DataType.float32}
_FLOAT8_BLOCK, _MX_BLOCK = 128, 32
_MAPPED_BYTES = 32 << 20  # from this size on, glibc maps fresh pages for each allocation anyway
_PIECE_ELEMENTS = 1 << 25

_numbers = itertools.count()
_exchanges: "weakref.WeakValueDictionary[str, Exchange]" = weakref.WeakValueDictionary()


class DispatchCall(NamedTuple):
    input: Tensor
    expert_ids: Tensor
    weights: Tensor | None
    token_count: Tensor | None
    input_scales: Tensor | None
    quantization: str
    layout: str
    alignment: int
    row_capacity: int
    clears: bool  # whether the results are to be zero where the call does not write


class DispatchResults(NamedTuple):
    """Those that do not apply are empty."""

    rows: Tensor
    row_scales: Tensor
    row_weights: Tensor
    row_slots: Tensor
    counts: Tensor
    offsets: Tensor
    handle: Tensor
    # [tokens, 0]. It leads autograd from a combine to its dispatch, even on a rank that uses none of its rows.
    link: Tensor


class CombineCall(NamedTuple):
    rows: Tensor
    row_weights: Tensor | None
    handle: Tensor
    link: Tensor
    layout: str
    alignment: int
    clears: bool


def exchange_named(name: str) -> "Exchange":
    if (exchange := _exchanges.get(name)) is None:
        raise ValueError("the Moe has been deleted. Keep it for as long as compiled code uses it.")
    return exchange


def _new(like: Tensor, shape: Sequence[int], dtype: torch.dtype, clears: bool = False) -> Tensor:
    """Room for the worst routing is large, so on the CPU even zeros take no memory until they are written."""
    if not clears:
        return like.new_empty(shape, dtype=dtype)
    size = math.prod(shape) * dtype.itemsize
    if not like.is_cpu or size < _MAPPED_BYTES:
        return like.new_zeros(shape, dtype=dtype)
    pages = torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=torch.uint8)
    return like.new_empty(0, dtype=dtype).set_(pages.untyped_storage(), 0, shape)  # type: ignore[call-overload,no-any-return]


def _addresses(call: Sequence[Any]) -> list[int]:
    return [each.data_ptr() for each in call if isinstance(each, Tensor) and each.numel() > 0]


class Exchange:
    """Its callers have checked the tensors' shapes, types and devices."""

    def __init__(self, group: dist.ProcessGroup, device: torch.device, dtype: torch.dtype, **options: int) -> None:
        if dtype not in _TYPES:
            raise ValueError(f"the dtype must be bfloat16, float16 or float32, not {dtype}.")
        self._group, self._device, self._dtype = group, device, dtype
        self._top_k, self._hidden = options["top_k"], options["hidden"]
        self._backend = _extension.backend_of(group, device)
        if self._backend is None and not isinstance(group, ProcessGroupWeft):
            raise ValueError(
                f'the group\'s backend for {device} must be "weft". Make one with new_group(backend="weft").'
            )
        self._moe = (_native if self._backend is None else _extension.load()).Moe()
        # At the exit the groups end first, and give a GPU that waits only so long.
        weakref.finalize(self, self._moe.close).atexit = False  # type: ignore[misc]
        self._call("create", (), type=_TYPES[dtype].value, on_gpu=device.type != "cpu", **options)
        self.slots, self._handle_bytes, self.memory_bytes = self._moe.sizes()
        self._between_halves: tuple[list[int], Any, list[Tensor]] | None = None
        # The compiler's caches outlast the process, so the name has all that decides the results' shapes.
        self.name = f"{next(_numbers)} {dtype} {self._hidden} {self._top_k} {self.slots} {self._handle_bytes}"
        _exchanges[self.name] = self

    def _call(self, member: str, table: Sequence[int] = (), /, **given: Tensor | int | None) -> list[Tensor]:
        """Returns the tensors whose addresses it has given."""
        fields, tensors = {}, []
        for name, each in given.items():
            if isinstance(each, Tensor):
                tensors.append(each.contiguous())
                fields[name] = tensors[-1].data_ptr() if each.numel() > 0 else 0
            elif each:
                fields[name] = int(each)
        if isinstance(self._group, ProcessGroupWeft):
            self._group._run_now(
                self._device, lambda rank, stream: rank.call_moe(self._moe, member, fields, list(table), stream)
            )
        else:
            self._backend._call_moe(self._moe, self._device, member, fields, table)
        return tensors

    def place(self, table: Sequence[int]) -> None:
        self._call("place", table)

    def rows_of(self, call: DispatchCall) -> tuple[tuple[int, ...], torch.dtype]:
        """The shape and the type."""
        capacity, width, dtype = call.row_capacity, call.input.size(1), call.input.dtype
        if call.quantization != "none" and dtype == self._dtype:
            width, dtype = width // 2 if call.quantization == "mxfp4" else width, CODES[call.quantization]
        return (self.slots, capacity // self.slots, width) if call.layout == "batched" else (capacity, width), dtype

    def allocate_dispatch(self, call: DispatchCall, out: Tensor | None = None) -> DispatchResults:
        like, is_by_token = call.input, call.layout == "by_token"
        shape, dtype = self.rows_of(call)
        rows, groups = shape[:-1], (1 if is_by_token else self.slots,)
        choices = (*rows, self._top_k) if is_by_token else rows
        scales: tuple[Sequence[int], torch.dtype] = (0,), torch.uint8
        if call.input_scales is not None:
            scales = (*rows, call.input_scales.size(1)), call.input_scales.dtype
        elif dtype != like.dtype and call.quantization.startswith("mx"):
            scales = (*rows, self._hidden // _MX_BLOCK), torch.uint8
        elif dtype != like.dtype:
            scales = (*rows, self._hidden // _FLOAT8_BLOCK), torch.float32
        slots = _new(like, choices if is_by_token else (0,), torch.int32)
        return DispatchResults(
            _new(like, shape, dtype, call.clears) if out is None else out,
            _new(like, *scales, call.clears),
            _new(like, (0,) if call.weights is None else choices, torch.float32, call.clears),
            slots.fill_(-1) if call.clears else slots,
            _new(like, groups, torch.int32),
            _new(like, groups, torch.int32),
            _new(like, (self._handle_bytes,), torch.uint8),
            _new(like, (like.size(0), 0), torch.float32),
        )

    def allocate_combine(self, call: CombineCall, out: Tensor | None = None) -> Tensor:
        return _new(call.rows, (call.link.size(0), self._hidden), self._dtype, call.clears) if out is None else out

    def dispatch(self, call: DispatchCall, out: Tensor | None = None, half: str = "") -> DispatchResults:
        """`half` is "" or "_send"."""
        results, scales = self.allocate_dispatch(call, out), call.input_scales
        held = self._call(
            f"dispatch{half}",
            tokens=call.input.size(0),
            token_count=call.token_count,
            input=call.input,
            expert_ids=call.expert_ids,
            id_type=(DataType.int32 if call.expert_ids.dtype == torch.int32 else DataType.int64).value,
            weights=call.weights,
            quantization=Quantization[call.quantization].value,
            is_quantized=call.input.dtype != self._dtype,
            input_scales=scales,
            scale_bytes=0 if scales is None else scales.size(1) * scales.element_size(),
            layout=LAYOUTS.index(call.layout),
            alignment=call.alignment,
            row_capacity=call.row_capacity,
            **results._asdict(),
        )
        if half:
            self._between_halves = _addresses(call), results, held
        return results

    def combine(self, call: CombineCall, out: Tensor | None = None, half: str = "") -> Tensor:
        output = self.allocate_combine(call, out)
        held = self._call(
            f"combine{half}",
            handle=call.handle,
            row_capacity=call.rows.shape[:-1].numel(),
            rows=call.rows,
            row_weights=call.row_weights,
            tokens=output.size(0),
            output=output,
        )
        if half:
            self._between_halves = _addresses(call), output, held
        return output

    def receive(self, function: str, call: Sequence[Any]) -> Any:
        """Ends the call that has been sent, and returns its results."""
        if self._between_halves is None or self._between_halves[0] != _addresses(call):
            raise ValueError(f"this is not the {function} that the Moe has last sent, or it has been received.")
        self._call(f"{function}_receive")
        results, self._between_halves = self._between_halves[1], None
        return results

    def allocate_dispatch_backward(self, handle: Tensor, tokens: int, clears: bool = False) -> tuple[Tensor, Tensor]:
        return (
            _new(handle, (tokens, self._hidden), self._dtype, clears),
            _new(handle, (tokens, self._top_k), torch.float32, clears),
        )

    def dispatch_backward(
        self, rows: Tensor | None, weights: Tensor | None, handle: Tensor, tokens: int, capacity: int, layout: str
    ) -> tuple[Tensor, Tensor]:
        """From the gradients of the rows and of their weights, those of the input and of its weights."""
        output, values = self.allocate_dispatch_backward(handle, tokens, clears=True)
        # Ranks must agree about returning values, so it cannot depend on which of them has a gradient.
        returns_values = layout != "by_token"
        if returns_values and weights is None:
            weights = _new(handle, (capacity,), torch.float32, clears=True)
        self._call(
            "combine",
            handle=handle,
            row_capacity=capacity,
            rows=_new(handle, (capacity, self._hidden), self._dtype, clears=True) if rows is None else rows,
            tokens=tokens,
            output=output,
            returns_values=returns_values,
            row_values=weights if returns_values else None,
            values=values if returns_values else None,
        )
        return output, values

    def allocate_combine_backward(
        self, handle: Tensor, shape: Sequence[int], clears: bool = False
    ) -> tuple[Tensor, Tensor]:
        return _new(handle, shape, self._dtype, clears), _new(handle, shape[:-1], torch.float32, clears)

    def combine_backward(
        self,
        gradient: Tensor,
        rows: Tensor | None,
        weights: Tensor | None,
        handle: Tensor,
        shape: Sequence[int],
        layout: str,
        alignment: int,
    ) -> tuple[Tensor, Tensor]:
        """From the output's gradient, those of the rows and, if `rows` are given, of their weights."""
        results = self.allocate_combine_backward(handle, shape, clears=True)
        counts, offsets = (_new(handle, (1 if layout == "by_token" else self.slots,), torch.int32) for _ in range(2))
        capacity = math.prod(shape[:-1])
        self._call(
            "dispatch",
            tokens=gradient.size(0),
            input=gradient,
            id_type=DataType.int32.value,
            layout=LAYOUTS.index(layout),
            alignment=alignment,
            row_capacity=capacity,
            rows=results[0],
            counts=counts,
            offsets=offsets,
            handle=handle,
            follows_handle=True,
        )
        if weights is None:
            return results
        # Outside the groups, the caller's rows and weights may be NaN, so multiplying them by 0 would not do.
        row = torch.arange(capacity, dtype=torch.int32, device=counts.device)
        is_used = row < (offsets + counts)[torch.searchsorted(offsets, row, right=True) - 1]
        factors = weights.reshape(-1).where(is_used, 0).unsqueeze(1)
        arrived, products = results[0].view(capacity, self._hidden), results[1].view(capacity)
        rows = None if rows is None else rows.reshape(capacity, self._hidden)
        for piece in self._pieces(counts, offsets, capacity):
            if rows is not None:
                products[piece] = (arrived[piece].float() * rows[piece]).sum(1).where(is_used[piece], 0)
            arrived[piece].mul_(factors[piece])
        return results

    def _pieces(self, counts: Tensor, offsets: Tensor, capacity: int) -> list[slice]:
        """Cover the groups, and keep temporaries small. Reading the counts of a GPU would make the host wait."""
        spans = zip(offsets.tolist(), (offsets + counts).tolist(), strict=True) if counts.is_cpu else [(0, capacity)]
        step = _PIECE_ELEMENTS // self._hidden
        return [slice(at, min(at + step, end)) for first, end in spans for at in range(first, end, step)]
