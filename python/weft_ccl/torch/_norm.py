"""AllReduce fused with RMSNorm, as a torch.library operation."""

import torch
import torch.distributed as dist
from torch import Tensor

from .._native import DataType, Quantization
from ._extension import backend_of
from ._group import ProcessGroupWeft

Outputs = tuple[Tensor, Tensor, Tensor, Tensor]

_TYPES = {torch.float16: DataType.float16, torch.bfloat16: DataType.bfloat16}
_CODES = {"float8_e4m3": torch.float8_e4m3fn, "float8_e4m3_fnuz": torch.float8_e4m3fnuz}
_QUANTIZATIONS = ("none", *_CODES, "mxfp4")
_MX_BLOCK = 32


def _check(input: Tensor, residual: Tensor | None, weight: Tensor, quantization: str, scale: Tensor | None) -> None:
    """Weft sees only addresses, so all that depends on shapes, types and devices is checked here."""
    if input.dtype not in _TYPES or input.dim() == 0:
        raise ValueError(f"the input must have rows of float16 or bfloat16, but is {input.dtype} {list(input.shape)}.")
    if quantization not in _QUANTIZATIONS:
        raise ValueError(f"unknown quantization {quantization!r}. Choose from {', '.join(_QUANTIZATIONS)}.")
    if scale is not None and (quantization not in _CODES or scale.numel() != 1):
        raise ValueError("a scale must be one number, and only FP8 takes one.")
    for name, tensor, dtype, shape in (
        ("weight", weight, input.dtype, input.shape[-1:]),
        ("residual", residual, input.dtype, input.shape),
        ("scale", scale, torch.float32, None if scale is None else scale.shape),
    ):
        if tensor is not None and (tensor.dtype, tensor.shape, tensor.device) != (dtype, shape, input.device):
            raise ValueError(
                f"the {name} must be {dtype} {list(shape or ())} on {input.device}, "
                f"but is {tensor.dtype} {list(tensor.shape)} on {tensor.device}."
            )


def _allocate(
    input: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    epsilon: float,
    group_name: str,
    quantization: str = "none",
    scale: Tensor | None = None,
) -> Outputs:
    _check(input, residual, weight, quantization, scale)
    *tokens, hidden = input.shape
    codes, scales = input.new_empty(0, dtype=torch.uint8), input.new_empty(0, dtype=torch.float32)
    if quantization == "mxfp4":
        codes = input.new_empty((*tokens, hidden // 2), dtype=torch.uint8)
        scales = input.new_empty((*tokens, hidden // _MX_BLOCK), dtype=torch.uint8)
    elif quantization in _CODES:
        codes = input.new_empty(input.shape, dtype=_CODES[quantization])
        if scale is None:
            scales = input.new_empty((*tokens, 1), dtype=torch.float32)
    return input.new_empty(input.shape), input.new_empty(input.shape), codes, scales


# PyTorch 2.4 cannot infer a schema that has a string's default.
@torch.library.custom_op(
    "weft::all_reduce_rms_norm",
    mutates_args=(),
    schema="(Tensor input, Tensor? residual, Tensor weight, float epsilon, str group_name, "
    'str quantization="none", Tensor? scale=None) -> (Tensor, Tensor, Tensor, Tensor)',
)
def all_reduce_rms_norm(
    input: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    epsilon: float,
    group_name: str,
    quantization: str = "none",
    scale: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sums `input` over the group's ranks, adds `residual`, and takes the RMSNorm of the last dimension.

    Returns the norm, the new residual, the norm's codes and their scales. Those that do not apply are empty.
    `quantization` is "none", "float8_e4m3", "float8_e4m3_fnuz" or "mxfp4". FP8 divides by `scale`, or without one by a
    scale for each token. The group's backend must be "weft". There is no gradient.
    """
    outputs = _allocate(input, residual, weight, epsilon, group_name, quantization, scale)
    group = dist.distributed_c10d._resolve_process_group(group_name)  # type: ignore[attr-defined,arg-type]
    dense = [input.new_empty(0) if each is None else each.contiguous() for each in (input, residual, weight, scale)]
    if (backend := backend_of(group, input.device)) is not None:
        backend._all_reduce_rms_norm([*dense, *outputs], epsilon, Quantization[quantization].value)
        return outputs
    if not isinstance(group, ProcessGroupWeft):
        raise ValueError('the group\'s backend must be "weft". Make one with new_group(backend="weft").')
    addresses = [tensor.data_ptr() if tensor.numel() > 0 else 0 for tensor in (*dense, *outputs)]
    tokens, hidden = input.shape[:-1].numel(), input.size(-1)
    group._run_now(
        input.device,
        lambda communicator, stream: communicator.all_reduce_rms_norm(
            addresses, tokens, hidden, _TYPES[input.dtype], epsilon, Quantization[quantization], stream
        ),
    )
    return outputs


all_reduce_rms_norm.register_fake(_allocate)
# Other ranks count on each call, so the compiler must neither drop one whose results are unused nor swap two.
if hasattr(all_reduce_rms_norm, "register_effect"):
    all_reduce_rms_norm.register_effect(torch._library.effects.EffectType.ORDERED)
