"""Expert dispatch and combine as torch.library operations, with their gradients. `Moe` is the way to call them.

The compiler keeps only operations in order that write to none of their arguments. So a send half returns nothing, and
its receive half returns the results. That takes the same arguments, which keeps the compiler from reusing their memory
in between, and has the gradient of the whole call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._moe_exchange import CombineCall, DispatchCall, DispatchResults, exchange_named

_DISPATCH = (
    "Tensor input, Tensor expert_ids, Tensor? weights, Tensor? token_count, Tensor? input_scales, "
    "str quantization, str layout, int alignment, SymInt row_capacity, bool clears"
)
_DISPATCHED = f"({', '.join(['Tensor'] * len(DispatchResults._fields))})"
_COMBINE = "Tensor rows, Tensor? row_weights, Tensor handle, Tensor link, str layout, int alignment, bool clears"

ARE_ORDERED = hasattr(torch._library.custom_ops.CustomOpDef, "register_effect")


def _define(name: str, arguments: str, results: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """`run` and `fake` get the exchange that the first argument names, and then the other arguments."""
    operation = torch.library.custom_op(
        f"weft::_moe_{name}",
        lambda moe, *given: run(exchange_named(moe), *given),
        mutates_args=(),
        schema=f"(str moe, {arguments}) -> {results}",
    )
    operation.register_fake(lambda moe, *given: fake(exchange_named(moe), *given))
    # Other ranks count on each call, so the compiler must neither drop one whose results are unused nor swap two.
    if ARE_ORDERED:
        operation.register_effect(torch._library.effects.EffectType.ORDERED)
    return operation


def _fake_dispatch(exchange: Any, *given: Any) -> tuple[Tensor, ...]:
    return tuple(exchange.allocate_dispatch(DispatchCall(*given)._replace(clears=False)))


def _fake_combine(exchange: Any, *given: Any) -> Any:
    return exchange.allocate_combine(CombineCall(*given)._replace(clears=False))


def _send_dispatch(exchange: Any, *given: Any) -> None:
    exchange.dispatch(DispatchCall(*given), half="_send")


def _send_combine(exchange: Any, *given: Any) -> None:
    exchange.combine(CombineCall(*given), half="_send")


dispatch = _define(
    "dispatch", _DISPATCH, _DISPATCHED, lambda own, *given: tuple(own.dispatch(DispatchCall(*given))), _fake_dispatch
)
dispatch_send = _define("dispatch_send", _DISPATCH, "()", _send_dispatch, lambda *_: None)
dispatch_receive = _define(
    "dispatch_receive",
    _DISPATCH,
    _DISPATCHED,
    lambda own, *given: tuple(own.receive("dispatch", given)),
    _fake_dispatch,
)
dispatch_backward = _define(
    "dispatch_backward",
    "Tensor? rows, Tensor? weights, Tensor handle, SymInt tokens, SymInt row_capacity, str layout",
    "(Tensor, Tensor)",
    lambda own, *given: own.dispatch_backward(*given),
    lambda own, _rows, _weights, handle, tokens, *_: own.allocate_dispatch_backward(handle, tokens),
)

combine = _define("combine", _COMBINE, "Tensor", lambda own, *given: own.combine(CombineCall(*given)), _fake_combine)
combine_send = _define("combine_send", _COMBINE, "()", _send_combine, lambda *_: None)
combine_receive = _define(
    "combine_receive", _COMBINE, "Tensor", lambda own, *given: own.receive("combine", given), _fake_combine
)
combine_backward = _define(
    "combine_backward",
    "Tensor gradient, Tensor? rows, Tensor? weights, Tensor handle, SymInt[] shape, str layout, int alignment",
    "(Tensor, Tensor)",
    lambda own, *given: own.combine_backward(*given),
    lambda own, _gradient, _rows, _weights, handle, shape, *_: own.allocate_combine_backward(handle, shape),
)


def _save_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    call, results = DispatchCall(*inputs[1:]), DispatchResults(*output)
    ctx.exchange = exchange_named(inputs[0])
    ctx.rest = call.input.size(0), call.row_capacity, call.layout
    ctx.has_weights = call.weights is not None and call.weights.requires_grad
    ctx.save_for_backward(results.handle)
    ctx.mark_non_differentiable(results.row_scales, *([] if ctx.has_weights else [results.row_weights]))
    ctx.set_materialize_grads(False)


def _dispatch_gradients(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
    given = DispatchResults(*gradients)
    row_weights = given.row_weights if ctx.has_weights else None
    input, weights = dispatch_backward(ctx.exchange.name, given.rows, row_weights, *ctx.saved_tensors, *ctx.rest)
    return None, input, None, weights if ctx.has_weights else None, *[None] * 7


def _save_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    call = CombineCall(*inputs[1:])
    ctx.exchange = exchange_named(inputs[0])
    ctx.rest = call.rows.shape, call.layout, call.alignment
    ctx.has_weights = call.row_weights is not None and call.row_weights.requires_grad
    ctx.save_for_backward(call.rows if ctx.has_weights else None, call.row_weights, call.handle)


def _combine_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, weights = combine_backward(ctx.exchange.name, gradient, *ctx.saved_tensors, *ctx.rest)
    link = weights.new_zeros((gradient.size(0), 0))
    return None, rows, weights if ctx.has_weights else None, None, link, None, None, None


for _each in (dispatch, dispatch_receive):
    _each.register_autograd(_dispatch_gradients, setup_context=_save_dispatch)
for _each in (combine, combine_receive):
    _each.register_autograd(_combine_gradients, setup_context=_save_combine)
