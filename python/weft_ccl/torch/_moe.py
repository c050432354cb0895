"""Dispatch and combine for mixture-of-experts layers. Weft sees only addresses, so the tensors are checked here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from . import _moe_ops as ops
from ._moe_exchange import CODES, LAYOUTS, CombineCall, DispatchCall, DispatchResults, Exchange

_Result = TypeVar("_Result")


class MoeHandle:
    """The way back for one dispatch's rows. It stays valid for any number of later calls."""

    def __init__(self, moe: str, call: DispatchCall, results: DispatchResults) -> None:
        self._moe, self._layout, self._alignment = moe, call.layout, call.alignment
        self._data, self._link, self._row_capacity = results.handle, results.link, call.row_capacity


class Dispatched(NamedTuple):
    """What a dispatch has delivered. In the layout "batched", `rows` below stands for `slots, row_capacity / slots`."""

    rows: Tensor  # [rows, hidden], or their codes
    scales: Tensor | None  # [rows, a token's scales]
    weights: Tensor | None  # float32 [rows], or [rows, top_k] "by_token"; None if the dispatch got none
    slots: Tensor | None  # only "by_token": int32 [rows, top_k], as rank * slots + slot or -1
    counts: Tensor  # int32: the rows of each group
    offsets: Tensor  # int32: the first row of each group
    handle: MoeHandle


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def _dense(tensor: Tensor | None, dtype: torch.dtype | None = None) -> Any:
    return None if tensor is None else tensor.to(dtype or tensor.dtype).contiguous()


def _detached(call: Sequence[Any]) -> list[Any]:
    return [each.detach() if isinstance(each, Tensor) else each for each in call]


def _would_lose_a_send() -> bool:
    """Unless operations are ordered, the compiler drops one that returns nothing."""
    return not ops.ARE_ORDERED and torch.compiler.is_compiling()


def _after_second_half(result: _Result) -> _Result:
    """A checkpoint recomputes only up to its last saved tensor. This saves one, so it cannot stop between halves."""
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        torch.empty(0, device="cpu", requires_grad=True).sin()
    return result


class Moe:
    """Takes tokens to the ranks of their experts, and the experts' outputs back. One serves all layers of its shape.

    All ranks of `group`, whose backend must be "weft", make it with the same numbers, and then make the same calls.
    `max_tokens` is the most that one rank gives to one call. Each rank has room for `slots` experts, by default as few
    as hold them all. Expert e starts in slot e % slots of rank e // slots.
    """

    def __init__(
        self,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        *,
        slots: int | None = None,
        dtype: torch.dtype = torch.bfloat16,
        device: torch.device | str | int | None = None,
        group: dist.ProcessGroup | None = None,
    ) -> None:
        group = dist.distributed_c10d._get_default_group() if group is None else group
        if not isinstance(group, dist.ProcessGroup):
            raise ValueError("only the members of a group can make a Moe on it.")
        self.experts, self.top_k, self.hidden, self.max_tokens = experts, top_k, hidden, max_tokens
        self.dtype, self.device, self.group = dtype, torch.empty(0, device=device).device, group
        shape = {"experts": experts, "top_k": top_k, "hidden": hidden, "max_tokens": max_tokens, "slots": slots or 0}
        if beyond := [name for name, value in shape.items() if not 0 <= value < 1 << 31]:
            raise ValueError(f"{beyond[0]} cannot be {shape[beyond[0]]}.")
        self._exchange = Exchange(group, self.device, dtype, **shape)
        self._ranks = group.size()
        self.slots: int = self._exchange.slots
        self.memory_bytes: int = self._exchange.memory_bytes

    def __deepcopy__(self, memo: dict[int, Any]) -> "Moe":
        """Copies of a layer share it, as layers do."""
        return self

    def max_rows(self, layout: str = "packed", alignment: int = 1) -> int:
        """The `row_capacity` that holds any routing. For "batched", any in which no token names an expert twice."""
        if layout not in LAYOUTS:
            raise ValueError(f"unknown layout {layout!r}. Choose from {', '.join(LAYOUTS)}.")
        if alignment < 1:
            raise ValueError(f"the alignment must be a power of two, not {alignment}.")
        tokens = self._ranks * self.max_tokens
        if layout == "packed":
            return (tokens * self.top_k + self.slots * (alignment - 1)) // alignment * alignment
        return tokens * self.slots if layout == "batched" else tokens

    def place(self, table: Sequence[int] | Sequence[Sequence[int]] | Tensor) -> None:
        """Says which expert is in each slot of each rank, or -1 for none. The table is [ranks, slots], or flat.

        All ranks give the same. It waits for their earlier calls, and moves no parameters.
        """
        given = torch.as_tensor(table, device="cpu")
        if given.is_floating_point() or not torch.equal(given.int(), given):
            raise ValueError("the table must hold the experts' numbers, or -1.")
        if given.dim() > 1 and given.shape != (self._ranks, self.slots):
            raise ValueError(f"the table must be [{self._ranks}, {self.slots}] or flat, but is {list(given.shape)}.")
        self._exchange.place(given.flatten().tolist())

    def dispatch(
        self,
        input: Tensor,
        expert_ids: Tensor,
        weights: Tensor | None = None,
        *,
        token_count: Tensor | None = None,
        quantization: str = "none",
        scales: Tensor | None = None,
        layout: str = "packed",
        alignment: int = 1,
        row_capacity: int | None = None,
        out: Tensor | None = None,
    ) -> Dispatched:
        """Sends each token of `input` [tokens, hidden] to the experts in `expert_ids` [tokens, top_k]; -1 is none.

        `token_count` is one int32 on the device: only so many tokens are sent. `quantization` is "none", "float8_e4m3",
        "float8_e4m3_fnuz", "mxfp8" or "mxfp4". An input that holds such codes is only carried, with its `scales`
        [tokens, any]. `layout` is "packed", whose groups start at multiples of `alignment`, "batched" or "by_token".
        `row_capacity` is by default that of `out`, which gets the rows, or else `max_rows`.

        Outside the groups, the results are zeros while gradients are enabled, and otherwise undefined.
        """
        call = self._dispatch_call(
            input, expert_ids, weights, token_count, quantization, scales, layout, alignment, row_capacity, out
        )
        if self._writes_directly(out):
            return self._dispatched(call, self._exchange.dispatch(call, out))
        return self._dispatched(call, ops.dispatch(self._exchange.name, *call), out)

    def dispatch_send(
        self,
        input: Tensor,
        expert_ids: Tensor,
        weights: Tensor | None = None,
        *,
        token_count: Tensor | None = None,
        quantization: str = "none",
        scales: Tensor | None = None,
        layout: str = "packed",
        alignment: int = 1,
        row_capacity: int | None = None,
        out: Tensor | None = None,
    ) -> Callable[[], Dispatched]:
        """The first half of `dispatch`. Returns the second, which must be this Moe's next call, on the same stream.

        Until then, the tensors must not be changed.
        """
        call = self._dispatch_call(
            input, expert_ids, weights, token_count, quantization, scales, layout, alignment, row_capacity, out
        )
        if self._writes_directly(out):
            self._exchange.dispatch(call, out, "_send")
            return lambda: self._dispatched(call, _after_second_half(self._exchange.receive("dispatch", call)))
        if _would_lose_a_send():
            return lambda: self._dispatched(call, ops.dispatch(self._exchange.name, *call), out)
        ops.dispatch_send(self._exchange.name, *_detached(call))
        return lambda: self._dispatched(call, _after_second_half(ops.dispatch_receive(self._exchange.name, *call)), out)

    def combine(
        self, rows: Tensor, handle: MoeHandle, weights: Tensor | None = None, *, out: Tensor | None = None
    ) -> Tensor:
        """Takes the experts' outputs back, and returns each token's sum of them: [tokens, hidden].

        `rows` has the outputs where the dispatch put the inputs, and `weights` a number for each, by default 1. Unless
        the layout is "batched", both may end with the last group. Tokens beyond the dispatch's `token_count` are zeros
        while gradients are enabled, and otherwise undefined.
        """
        call = self._combine_call(rows, handle, weights, out)
        if self._writes_directly(out):
            return self._exchange.combine(call, out)
        return _copied(ops.combine(self._exchange.name, *call), out)

    def combine_send(
        self, rows: Tensor, handle: MoeHandle, weights: Tensor | None = None, *, out: Tensor | None = None
    ) -> Callable[[], Tensor]:
        """The first half of `combine`, under the rules of `dispatch_send`."""
        call = self._combine_call(rows, handle, weights, out)
        if self._writes_directly(out):
            self._exchange.combine(call, out, "_send")
            return lambda: _after_second_half(self._exchange.receive("combine", call))
        if _would_lose_a_send():
            return lambda: _copied(ops.combine(self._exchange.name, *call), out)
        ops.combine_send(self._exchange.name, *_detached(call))
        return lambda: _copied(_after_second_half(ops.combine_receive(self._exchange.name, *call)), out)

    @staticmethod
    def _writes_directly(out: Tensor | None) -> bool:
        """The operations write to no argument, so compiled code copies into `out`."""
        if out is None or torch.compiler.is_compiling():
            return False
        if not out.is_inference():
            torch.autograd.graph.increment_version(out)
        return True

    def _require(self, name: str, tensor: Tensor | None, shape: Sequence[int], *dtypes: torch.dtype) -> None:
        if tensor is None:
            return
        if tensor.shape != shape or tensor.dtype not in dtypes or tensor.device != self.device:
            raise ValueError(
                f"`{name}` must be {' or '.join(map(str, dtypes))} {list(shape)} on {self.device}, "
                f"but is {tensor.dtype} {list(tensor.shape)} on {tensor.device}."
            )

    def _require_out(self, out: Tensor, shape: Sequence[int], dtype: torch.dtype, *inputs: Tensor | None) -> None:
        self._require("out", out, shape, dtype)
        if not out.is_contiguous():
            raise ValueError("`out` must be contiguous.")
        if _needs_gradient(out, *inputs):
            raise ValueError("a call with `out` has no gradient. Leave it out, or use torch.no_grad().")

    def _require_input(self, input: Tensor, quantization: str, scales: Tensor | None) -> None:
        if quantization != "none" and quantization not in CODES:
            raise ValueError(f"unknown quantization {quantization!r}. Choose from none, {', '.join(CODES)}.")
        if input.dim() != 2:
            raise ValueError(f"`input` must be [tokens, hidden], but is {list(input.shape)}.")
        tokens = input.size(0)
        if quantization == "none" or input.dtype == self.dtype:
            self._require("input", input, (tokens, self.hidden), self.dtype)
            if scales is not None:
                raise ValueError("there are `scales`, but the input is not quantized.")
        elif quantization == "mxfp4":
            pairs = getattr(torch, "float4_e2m1fn_x2", torch.uint8)
            self._require("input", input, (tokens, self.hidden // 2), torch.uint8, pairs)
        else:
            self._require("input", input, (tokens, self.hidden), CODES[quantization])
        if scales is not None:
            self._require("scales", scales, (tokens, scales.size(-1) if scales.dim() > 1 else 1), scales.dtype)

    def _dispatch_call(
        self,
        input: Tensor,
        expert_ids: Tensor,
        weights: Tensor | None,
        token_count: Tensor | None,
        quantization: str,
        scales: Tensor | None,
        layout: str,
        alignment: int,
        row_capacity: int | None,
        out: Tensor | None,
    ) -> DispatchCall:
        self._require_input(input, quantization, scales)
        choices = (input.size(0), self.top_k)
        self._require("expert_ids", expert_ids, choices, torch.int32, torch.int64)
        self._require("weights", weights, choices, torch.float32, self.dtype)
        if token_count is not None:
            self._require("token_count", token_count, (1,) * token_count.dim(), torch.int32)
        most = self.max_rows(layout, alignment)
        if row_capacity is None:
            row_capacity = most if out is None else out.shape[:-1].numel()
        if row_capacity < 0 or (layout == "batched" and row_capacity % self.slots != 0):
            raise ValueError(f"{row_capacity} rows cannot be laid out as {layout!r} for {self.slots} slots.")
        if quantization != "none" and _needs_gradient(input, weights, scales):
            raise ValueError("a quantized dispatch has no gradient. Detach its arguments, or use torch.no_grad().")
        if layout == "by_token" and _needs_gradient(weights):
            raise ValueError('the layout "by_token" has no gradient for the weights. Detach them, or use another.')
        tensors = _dense(input), _dense(expert_ids), _dense(weights, torch.float32), token_count, _dense(scales)
        call = DispatchCall(*tensors, quantization, layout, alignment, row_capacity, torch.is_grad_enabled())
        if out is not None:
            self._require_out(out, *self._exchange.rows_of(call), input, weights)
        return call

    def _dispatched(self, call: DispatchCall, tensors: Sequence[Tensor], out: Tensor | None = None) -> Dispatched:
        results = DispatchResults(*tensors)
        return Dispatched(
            _copied(results.rows, out),
            results.row_scales if results.row_scales.dim() > 1 else None,
            None if call.weights is None else results.row_weights,
            results.row_slots if call.layout == "by_token" else None,
            results.counts,
            results.offsets,
            MoeHandle(self._exchange.name, call, results),
        )

    def _combine_call(self, rows: Tensor, handle: MoeHandle, weights: Tensor | None, out: Tensor | None) -> CombineCall:
        if not isinstance(handle, MoeHandle) or handle._moe != self._exchange.name:
            raise ValueError("`handle` must be that of one of this Moe's dispatches.")
        is_batched = handle._layout == "batched"
        shape = (self.slots, handle._row_capacity // self.slots) if is_batched else rows.shape[:1] or (0,)
        self._require("rows", rows, (*shape, self.hidden), self.dtype)
        self._require("weights", weights, tuple(shape), torch.float32, self.dtype)
        if out is not None:
            self._require_out(out, (handle._link.size(0), self.hidden), self.dtype, rows, weights, handle._link)
        tensors = _dense(rows), _dense(weights, torch.float32), handle._data, handle._link
        return CombineCall(*tensors, handle._layout, handle._alignment, torch.is_grad_enabled())


def _copied(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.copy_(result)
