"""vLLM's prepare and finalize steps on Weft. It has not run inside vLLM: its test plays vLLM's part.

The layout "by_token" is only for aiter's experts, which take vLLM's Standard format and skip rows beyond the count.
"batched" suits those that take BatchedExperts. vLLM has chosen among replicas by now, so the Moe keeps its first table.
Tokens travel to aiter's experts as FP8 only once their `expects_unquantized_inputs` is false, as it is for MORI.
Two microbatches at once (DBO) would each need a Moe and a dispatch of their own.
"""

from collections.abc import Callable
from typing import Any

import torch
import vllm.model_executor.layers.fused_moe.modular_kernel as mk
from torch import Tensor
from vllm.model_executor.layers.fused_moe import topk_weight_and_reduce as reducers

from weft_ccl.torch import Moe, MoeHandle

FLOAT8 = {torch.float8_e4m3fn: "float8_e4m3", torch.float8_e4m3fnuz: "float8_e4m3_fnuz"}


class WeftPrepareAndFinalize(mk.FusedMoEPrepareAndFinalizeModular):  # type: ignore[misc]
    # vLLM has an adapter for each layer, so none may keep its rows.
    way_back: tuple[MoeHandle, Tensor | None]

    def __init__(self, moe_config: Any, quant_config: Any, moe: Moe, layout: str) -> None:
        super().__init__(moe_config, quant_config)
        self.moe, self.layout, self.is_batched = moe, layout, layout == "batched"

    @property
    def activation_format(self) -> Any:
        return mk.FusedMoEActivationFormat.BatchedExperts if self.is_batched else mk.FusedMoEActivationFormat.Standard

    def topk_indices_dtype(self) -> torch.dtype:
        return torch.int32

    def max_num_tokens_per_rank(self) -> int:
        return self.moe.max_tokens

    def num_dispatchers(self) -> int:
        return self.moe.group.size()

    def output_is_reduced(self) -> bool:
        return True

    def supports_async(self) -> bool:
        return True

    def prepare_async(
        self,
        a1: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        num_experts: int,
        expert_map: Tensor | None,
        apply_router_weight_on_input: bool,
        quant_config: Any,
        defer_input_quant: bool = False,
    ) -> Callable[[], Any]:
        if apply_router_weight_on_input:
            raise NotImplementedError("this adapter weights the experts' outputs, not their inputs.")
        if num_experts != self.num_dispatchers() * self.moe.slots:
            raise NotImplementedError("vLLM places experts as the Moe does only if they fill all ranks' slots.")
        quantization = "none"
        if quant_config.quant_dtype is not None and not defer_input_quant:
            if quant_config.quant_dtype not in FLOAT8 or (quant_config.block_shape or [0])[-1] != 128:
                raise NotImplementedError("this adapter quantizes only to FP8 in blocks of 128.")
            quantization = FLOAT8[quant_config.quant_dtype]
        receive = self.moe.dispatch_send(a1, topk_ids, topk_weights, quantization=quantization, layout=self.layout)

        def receiver() -> Any:
            got = receive()
            self.way_back = got.handle, got.weights if self.is_batched else None
            counts = mk.ExpertTokensMetadata(expert_num_tokens=got.counts, expert_num_tokens_cpu=None)
            if self.is_batched:
                return got.rows, got.scales, counts, None, None
            # Some releases of aiter use -1 as an index. Its mask of experts has a last 0, which can stand for none.
            if got.slots is not None and expert_map is not None and len(expert_map) > num_experts:
                got.slots.masked_fill_(got.slots < 0, len(expert_map) - 1)
            return got.rows, got.scales, counts, got.slots, got.weights

        return receiver

    def finalize_async(
        self,
        output: Tensor,
        fused_expert_output: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        apply_router_weight_on_input: bool,
        weight_and_reduce_impl: Any,
    ) -> Callable[[], Tensor]:
        # aiter has weighted and summed a rank's experts. Batched ones leave both to this step.
        expected = reducers.TopKWeightAndReduceDelegate if self.is_batched else reducers.TopKWeightAndReduceNoOP
        if not isinstance(weight_and_reduce_impl, expected):
            raise NotImplementedError(f"the layout {self.layout!r} needs experts with {expected.__name__}.")
        rows, (handle, weights) = fused_expert_output, self.way_back
        del self.way_back
        if rows.data_ptr() == output.data_ptr():  # vLLM has the experts write there if the shapes happen to match
            rows = rows.clone()
        return self.moe.combine_send(rows, handle, weights, out=output)

    def prepare(self, *arguments: Any, **named: Any) -> Any:
        return self.prepare_async(*arguments, **named)()

    def finalize(self, *arguments: Any, **named: Any) -> None:
        self.finalize_async(*arguments, **named)()
