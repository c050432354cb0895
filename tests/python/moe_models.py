"""One rank of three, which checks the examples and a Mixtral on Moe against the same models in one process."""

import enum
import itertools
import sys
import types
import unittest
import weakref
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from launch import EXAMPLES
from moe_reference import EXPERTS, HIDDEN, MAX_TOKENS, TOP_K, groups_of, same, scaled_by_experts, tokens_of
from torch import nn
from torch.testing import assert_close
from transformers import MixtralConfig, MixtralForCausalLM

from weft_ccl.torch import Moe
from weft_ccl.torch._extension import import_file

dist.init_process_group("weft", timeout=timedelta(seconds=120))
RANK, SLOTS = dist.get_rank(), 3
OWN = slice(RANK * SLOTS, (RANK + 1) * SLOTS)


class SpreadExperts(nn.Module):
    """Takes the place of a Mixtral layer's experts, and keeps only those in this rank's slots."""

    def __init__(self, whole, moe, own):
        super().__init__()
        self.moe, self.gate_up, self.down = moe, whole.gate_up_proj[own], whole.down_proj[own]

    def forward(self, hidden_states, top_k_index, top_k_weights):
        arrived = self.moe.dispatch(hidden_states, top_k_index, top_k_weights)
        for rows, gate_up, down in zip(groups_of(arrived.rows, arrived), self.gate_up, self.down, strict=True):
            gate, up = (rows @ gate_up.T).chunk(2, -1)
            rows.copy_((nn.functional.silu(gate) * up) @ down.T)
        return self.moe.combine(arrived.rows, arrived.handle, arrived.weights)


class Models(unittest.TestCase):
    def test_the_example_has_the_outputs_and_gradients_of_one_process(self):
        example = import_file("experts", EXAMPLES / "experts.py")
        torch.manual_seed(0)
        layer = example.Experts(Moe(example.EXPERTS, example.TOP_K, example.HIDDEN, 40, dtype=torch.float32))
        up, down = (torch.randn(3 * SLOTS, *each.shape[1:]).div(8).requires_grad_() for each in (layer.up, layer.down))
        layer.up.data, layer.down.data = up.data[OWN], down.data[OWN]
        tokens, targets = torch.randn(63, example.HIDDEN, requires_grad=True), torch.randn(63, example.HIDDEN)
        own = (slice(0, 40), slice(0, 0), slice(40, 63))[RANK]

        weights, choices = layer.router(tokens).softmax(-1).topk(example.TOP_K)
        inner = nn.functional.gelu(torch.einsum("th,tkhi->tki", tokens, up[choices]))
        whole = torch.einsum("tk,tki,tkih->th", weights, inner, down[choices])
        expected = torch.autograd.grad(whole, (tokens, up, down, *layer.router.parameters()), targets)

        output = layer(tokens[own])
        output.backward(targets[own])
        for shared in layer.router.parameters():
            dist.all_reduce(shared.grad)
        assert_close(
            (
                output,
                tokens.grad[own],
                layer.up.grad,
                layer.down.grad,
                layer.router.weight.grad,
                layer.router.bias.grad,
            ),
            (whole[own], expected[0][own], expected[1][OWN], expected[2][OWN], *expected[3:]),
        )

    @torch.no_grad()
    def test_a_mixtral_gives_the_same_logits_with_its_experts_spread(self):
        torch.manual_seed(0)
        sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3}
        config = MixtralConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.1)
        model = MixtralForCausalLM(config).eval()
        text = torch.randint(100, (2, 5 + 4 * RANK), generator=torch.Generator().manual_seed(RANK))
        expected = model(text).logits

        table = [[5, 0, 3], [7, 2, 6], [1, 4, 0]]
        moe = Moe(config.num_local_experts, config.num_experts_per_tok, 64, 26, dtype=torch.float32)
        moe.place(table)
        for layer in model.model.layers:
            layer.mlp.experts = SpreadExperts(layer.mlp.experts, moe, table[RANK])
        assert_close(model(text).logits, expected)
        moe.place(table[::-1])  # the logits do depend on the experts
        self.assertGreater((model(text).logits - expected).abs().max(), 0.1)


class Prepare:
    def __init__(self, moe_config, quant_config):
        pass


class VllmAdapter(unittest.TestCase):
    """The test stands in for vLLM: for the names that the adapter imports, its caller and its experts."""

    def setUp(self):
        vllm = mock.MagicMock()
        self.kernel = kernel = vllm.model_executor.layers.fused_moe.modular_kernel
        kernel.FusedMoEPrepareAndFinalizeModular, kernel.ExpertTokensMetadata = Prepare, types.SimpleNamespace
        kernel.FusedMoEActivationFormat = enum.Enum("Format", "Standard BatchedExperts")
        self.reducers = {"by_token": type("NoOP", (), {}), "batched": type("Delegate", (), {})}
        reducers = vllm.topk_weight_and_reduce
        reducers.TopKWeightAndReduceNoOP, reducers.TopKWeightAndReduceDelegate = self.reducers.values()
        names = ("vllm", "model_executor", "layers", "fused_moe", "modular_kernel")
        with mock.patch.dict(sys.modules, {".".join(names[:count]): vllm for count in range(1, 6)}):
            self.adapter = import_file("vllm_adapter", EXAMPLES / "vllm_adapter.py").WeftPrepareAndFinalize

    @torch.inference_mode()
    def test_both_formats_give_the_layers_output(self):
        moe, experts = Moe(EXPERTS, TOP_K, HIDDEN, MAX_TOKENS), torch.arange(9)[OWN]
        input, ids, weights = tokens = tokens_of(RANK, (12, 0, 7)[RANK], torch.bfloat16)
        mask = torch.isin(torch.arange(10), experts).int()
        for layout, codes in itertools.product(("by_token", "batched"), (None, torch.float8_e4m3fnuz)):
            config = types.SimpleNamespace(quant_dtype=codes, block_shape=[128, 128])
            adapter = self.adapter(None, config, moe, layout)
            given = input, weights, ids.to(adapter.topk_indices_dtype()), 9, mask, False, config
            rows, scales, meta, row_ids, row_weights = adapter.prepare(*given, defer_input_quant=False)
            self.assertEqual(rows.dtype, codes or input.dtype)
            delivered = weakref.ref(rows)
            rows = rows.float() * (1 if codes is None else scales.repeat_interleave(128, -1))
            if adapter.activation_format == self.kernel.FusedMoEActivationFormat.Standard:
                self.assertGreaterEqual(row_ids.min(), 0)
                factors = (row_weights * (row_ids + 1) * torch.isin(row_ids, experts)).sum(1)
            else:
                self.assertEqual(rows.shape[:2], (SLOTS, adapter.num_dispatchers() * adapter.max_num_tokens_per_rank()))
                factors = experts.unsqueeze(1) + 1
            is_used = torch.arange(rows.size(-2)) < meta.expert_num_tokens.unsqueeze(1)
            outputs = (rows * factors.where(is_used, torch.nan).view(*rows.shape[:-1], 1)).bfloat16()
            output = torch.empty_like(input)
            for name, reducer in self.reducers.items():
                if name != layout:
                    with self.assertRaisesRegex(NotImplementedError, "needs experts with"):
                        adapter.finalize(output, outputs, weights, ids, False, reducer())
            adapter.finalize(output, outputs, weights, ids, False, self.reducers[layout]())
            self.assertIsNone(delivered())
            same(output, scaled_by_experts(tokens))
        self.assertRaisesRegex(NotImplementedError, "fill all ranks' slots", adapter.prepare, *given[:3], 8, *given[4:])
        config.block_shape = None
        self.assertRaisesRegex(NotImplementedError, "blocks of 128", adapter.prepare, *given)


unittest.main(failfast=True)
