"""One rank of three, which checks Moe against plain PyTorch in one process."""

import copy
import gc
import itertools
import resource
import unittest
from datetime import timedelta
from unittest import mock

import ml_dtypes
import numpy
import torch
import torch.distributed as dist
from moe_reference import (
    EXPERTS,
    HIDDEN,
    MAX_TOKENS,
    TOP_K,
    Tokens,
    check_groups,
    groups_of,
    job_of,
    joined,
    same,
    scaled_by_experts,
    spread_layer,
    tokens_of,
    with_gradients,
)
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from weft_ccl.torch import Moe, _moe_ops

dist.init_process_group("weft", timeout=timedelta(seconds=120))
RANK, SLOTS = dist.get_rank(), 3
COUNTS = (12, 0, 7)
OWN = torch.arange(SLOTS) + RANK * SLOTS
SHAPE = (EXPERTS, TOP_K, HIDDEN, MAX_TOKENS)
MOE, NARROW = Moe(*SHAPE, dtype=torch.float32), Moe(*SHAPE)
# `empty` then gives NaNs, so that a result that nothing has written shows.
torch._C._set_deterministic_algorithms(True)


def layer(tokens):
    return spread_layer(MOE, tokens, OWN)


def in_halves(tokens):
    receive = MOE.dispatch_send(*tokens, layout="batched")
    factors = (OWN + 1).view(-1, 1, 1)
    arrived = receive()
    return MOE.combine_send(arrived.rows * factors, arrived.handle, arrived.weights)()


class Calls(unittest.TestCase):
    def test_rows_arrive_grouped_by_expert_and_return_summed(self):
        layouts = (("packed", 1), ("packed", 8), ("batched", 1))
        for (layout, alignment), dtype in itertools.product(layouts, (torch.bfloat16, torch.float16, torch.float32)):
            moe, job = Moe(*SHAPE, dtype=dtype), job_of(COUNTS, dtype=dtype)
            input, ids, weights = job[RANK]
            with torch.no_grad():
                given = input.T.contiguous().T, ids.int() if alignment > 1 else ids, weights.to(dtype)
                arrived = moe.dispatch(*given, layout=layout, alignment=alignment)
                check_groups(arrived, job, OWN)
                self.assertEqual(
                    arrived.rows.shape[:-1], {1: (108,), 8: (128,)}[alignment] if layout == "packed" else (3, 36)
                )
                self.assertFalse((arrived.offsets % alignment).any())
                for expert, rows in zip(OWN, groups_of(arrived.rows, arrived), strict=True):
                    rows *= expert + 1
                same(moe.combine(arrived.rows, arrived.handle, arrived.weights), scaled_by_experts(job[RANK]))

    def test_by_token_gives_each_token_once_with_all_its_choices(self):
        job = job_of(COUNTS)
        whole, arrived = joined(job), MOE.dispatch(*job[RANK], layout="by_token")
        wanted = torch.isin(whole.ids, OWN).any(1)
        for found, expected in ((arrived.rows, whole.input), (arrived.slots, whole.ids.int())):
            same(groups_of(found, arrived), [expected[wanted]])
        factors = (arrived.weights * (arrived.slots + 1) * torch.isin(arrived.slots, OWN)).sum(1)
        same(MOE.combine(arrived.rows, arrived.handle, factors), scaled_by_experts(job[RANK]))
        self.assertEqual(arrived.slots[wanted.sum() :].unique().tolist(), [-1])

    def test_the_default_capacity_holds_all_tokens_for_one_expert(self):
        input, ids, _ = tokens_of(RANK, MAX_TOKENS)
        arrived = MOE.dispatch(input, torch.full_like(ids, 4))
        self.assertEqual(arrived.counts.tolist(), [0, 108 * (RANK == 1), 0])
        self.assertEqual((arrived.weights, arrived.scales, arrived.slots), (None, None, None))
        same(MOE.combine(arrived.rows, arrived.handle), TOP_K * input)

    @torch.no_grad()
    def test_a_token_count_and_the_callers_tensors_leave_the_rest_alone(self):
        job = job_of((12, 12, 12))
        sent = [Tokens(*(each[:count] for each in tokens)) for tokens, count in zip(job, COUNTS, strict=True)]
        for dispatch, combine in (
            (MOE.dispatch, MOE.combine),
            (lambda *a, **k: MOE.dispatch_send(*a, **k)(), lambda *a, **k: MOE.combine_send(*a, **k)()),
        ):
            rows, output = torch.full((50, HIDDEN), 9.0), torch.full((12, HIDDEN), 9.0)
            arrived = dispatch(*job[RANK], token_count=torch.tensor(COUNTS[RANK], dtype=torch.int32), out=rows)
            check_groups(arrived, sent, OWN)
            self.assertIs(arrived.rows, rows)
            self.assertIs(combine(rows, arrived.handle, out=output), output)
            same(output[: COUNTS[RANK]], sent[RANK].input * (sent[RANK].ids >= 0).sum(1, keepdim=True))
            self.assertEqual(torch.cat((rows[arrived.counts.sum() :], output[COUNTS[RANK] :])).unique().tolist(), [9])

    def test_halves_keep_their_tensors_and_let_other_collectives_between(self):
        job = job_of(COUNTS)
        receive = MOE.dispatch_send(*(each.clone() for each in job[RANK]))
        dist.all_reduce(litter := torch.full((12, HIDDEN), 5.0))
        self.assertRaisesRegex(dist.DistBackendError, "lacks its dispatch_receive", MOE.dispatch, *job[RANK])
        check_groups(receive(), job, OWN)
        self.assertRaisesRegex(ValueError, "has been received", receive)
        self.assertEqual(litter.unique().tolist(), [15])

    def test_a_table_moves_experts_and_replicas_share_their_tokens(self):
        moe, job = Moe(*SHAPE, slots=4, dtype=torch.float32), job_of((12, 12, 12))
        table = torch.tensor([[7, -1, 5, 0], [1, 6, -1, -1], [4, 3, 2, -1]])
        moe.place(table)
        check_groups(moe.dispatch(*job[RANK]), job, table[RANK])
        table[:, 3] = 0
        moe.place(table.flatten().tolist())
        same(
            with_gradients(lambda own: spread_layer(moe, own, table[RANK]), job[RANK]),
            with_gradients(scaled_by_experts, job[RANK]),
        )
        self.assertIn(moe.dispatch(job[RANK].input, torch.zeros_like(job[RANK].ids)).counts[3], range(30, 43))
        self.assertIs(copy.deepcopy(moe), moe)


class Quantization(unittest.TestCase):
    def send(self, quantization):
        """Returns this rank's tokens in blocks, after their trip to its own expert, with their codes and scales."""
        random = torch.Generator().manual_seed(RANK)
        input = (torch.randn(12, HIDDEN, generator=random) * torch.logspace(-14, 8, 12).unsqueeze(1)).bfloat16()
        input[3, :128] = 0
        ids = torch.tensor([OWN[0], -1, -1]).expand(12, -1)
        arrived = NARROW.dispatch(input, ids, quantization=quantization, row_capacity=12)
        return input.float().view(12, arrived.scales.size(1), -1), arrived.rows, arrived.scales

    def test_float8_is_vllms_quantization_by_groups(self):
        formats = (("float8_e4m3", torch.float8_e4m3fn, 448), ("float8_e4m3_fnuz", torch.float8_e4m3fnuz, 224))
        for name, dtype, limit in formats:
            blocks, codes, scales = self.send(name)
            self.assertEqual((codes.dtype, blocks.size(2)), (dtype, 128))
            same(scales, blocks.abs().amax(-1).clamp(min=1e-10) / limit)
            expected = (blocks / scales.unsqueeze(-1)).clamp(-limit, limit).to(dtype)
            same(codes.view(torch.uint8), expected.view(torch.uint8).flatten(1))

    def test_mx_has_the_codes_of_ml_dtypes(self):
        # As in aiter, a largest magnitude of 1.75 times a power of two counts as the next power for MXFP4, and anything
        # above that for MXFP8.
        formats = (
            ("mxfp8", ml_dtypes.float8_e4m3fn, 2 / 1.75 * (1 - 1e-9), 8),
            ("mxfp4", ml_dtypes.float4_e2m1fn, 2 / 1.75 * (1 + 1e-9), 2),
        )
        for name, dtype, rounding, top_exponent in formats:
            blocks, codes, scales = self.send(name)
            exponents = ((blocks.double().abs().amax(-1) * rounding).log2().floor() - top_exponent).clamp(min=-127)
            same(torch.from_numpy(scales.numpy().view(ml_dtypes.float8_e8m0fnu).astype(float)), exponents.exp2())
            limit = float(ml_dtypes.finfo(dtype).max)
            expected = (blocks / exponents.exp2().unsqueeze(-1)).clamp(-limit, limit).numpy().astype(dtype)
            codes = torch.stack((codes & 15, codes >> 4), -1) if name == "mxfp4" else codes.view(torch.uint8)
            same(codes.view(12, -1, 32), torch.from_numpy(expected.view(numpy.uint8)))

    def test_codes_and_any_scales_are_only_carried(self):
        job = job_of(COUNTS, dtype=torch.uint8)
        input, ids, weights = job[RANK]
        for name, codes, scales in (
            ("float8_e4m3", input.view(torch.float8_e4m3fn), weights[:, :1]),
            ("float8_e4m3_fnuz", input.view(torch.float8_e4m3fnuz), None),
            ("mxfp4", input[:, :128], input[:, 128:136]),
        ):
            arrived = NARROW.dispatch(codes, ids, weights, quantization=name, scales=scales, layout="by_token")
            whole = joined(job)
            wanted = torch.isin(whole.ids, OWN).any(1)
            self.assertEqual(arrived.rows.dtype, codes.dtype)
            same(groups_of(arrived.rows.view(torch.uint8), arrived), [whole.input[wanted, : codes.size(1)]])
            if scales is None:
                self.assertIsNone(arrived.scales)
            else:
                expected = whole.input[wanted, 128:136] if name == "mxfp4" else whole.weights[wanted, :1]
                same(groups_of(arrived.scales, arrived), [expected])


class Gradients(unittest.TestCase):
    def assert_like_one_process(self, spread, whole=scaled_by_experts, **options):
        tokens = tokens_of(RANK, COUNTS[RANK], **options)
        same(with_gradients(spread, tokens), with_gradients(whole, tokens))

    def test_whole_calls_halves_and_recomputed_layers(self):
        for spread in (layer, in_halves, lambda tokens: checkpoint(layer, tokens, use_reentrant=False)):
            self.assert_like_one_process(spread)

    def test_a_checkpoint_does_not_stop_between_halves_that_need_no_gradient(self):
        tokens = tokens_of(RANK, COUNTS[RANK])

        def beside_dispatch(learned, out):
            receive = MOE.dispatch_send(*tokens, out=out and torch.empty(99, HIDDEN))
            shared = tokens.input * learned
            receive()
            return shared

        def beside_combine(learned, out):
            arrived = MOE.dispatch(*tokens)
            receive = MOE.combine_send(arrived.rows, arrived.handle, out=out and torch.empty_like(tokens.input))
            return tokens.input * learned + receive()

        for spread, out in itertools.product((beside_dispatch, beside_combine), (None, True)):
            learned = torch.ones(HIDDEN, requires_grad=True)
            checkpoint(spread, learned, out, use_reentrant=False).sum().backward()
            same((learned.grad, layer(tokens)), (tokens.input.sum(0), scaled_by_experts(tokens)))

    def test_layers_with_live_handles_share_a_moe(self):
        def twice(one):
            return lambda tokens: one(Tokens(one(tokens).clamp(-3, 3), tokens.ids.roll(1, 0), tokens.weights))

        self.assert_like_one_process(twice(layer), twice(scaled_by_experts))

    def test_nans_outside_the_groups_reach_no_gradient(self):
        for options in ({"layout": "batched"}, {"alignment": 4}):
            seen = []

            def spread(tokens, options=options, seen=seen):
                arrived = MOE.dispatch(*tokens, **options)
                factors = torch.full_like(arrived.weights, torch.nan)
                for expert, group in zip(OWN, groups_of(factors, arrived), strict=True):
                    group.fill_(expert + 1)
                nans = factors * 0
                outputs, weights = (
                    arrived.rows * factors.nan_to_num().unsqueeze(-1) + nans.unsqueeze(-1),
                    arrived.weights + nans,
                )
                seen.append(arrived.rows[nans.isnan()].detach())
                for each in (outputs, weights):
                    each.register_hook(lambda gradient: seen.append(gradient[nans.isnan()].flatten()))
                return MOE.combine(outputs, arrived.handle, weights)

            self.assert_like_one_process(spread)
            self.assertEqual([each.unique().tolist() for each in seen], [[0]] * 3)

    def test_a_rank_that_uses_none_of_its_rows_takes_part(self):
        def spread(tokens):
            arrived = MOE.dispatch(*tokens)
            if RANK == 2:
                return MOE.combine(torch.empty(0, HIDDEN), arrived.handle, torch.empty(0))
            outputs = torch.cat(
                [rows * (expert + 1) for expert, rows in zip(OWN, groups_of(arrived.rows, arrived), strict=True)]
            )
            return MOE.combine(outputs, arrived.handle, arrived.weights[: len(outputs)])

        self.assert_like_one_process(spread, experts=6)

    def test_by_token_and_tokens_beyond_the_count(self):
        input, ids, weights = tokens_of(RANK, 12, torch.bfloat16)
        count = torch.tensor([COUNTS[RANK]], dtype=torch.int32)
        arrived = NARROW.dispatch(input.requires_grad_(), ids, weights, token_count=count, layout="by_token")
        factors = (arrived.weights * torch.isin(arrived.slots, OWN)).sum(1)
        output = NARROW.combine(arrived.rows, arrived.handle, factors)
        output.sum().backward()
        expected = (weights * (ids >= 0)).sum(1, keepdim=True).bfloat16() * (torch.arange(12) < count).unsqueeze(1)
        same((output, input.grad), (input * expected, expected.expand(-1, HIDDEN)))

    def test_room_that_the_routing_leaves_free_takes_no_memory(self):
        def spread(tokens):
            arrived = MOE.dispatch(*tokens, row_capacity=1 << 20)  # 1 GiB
            return MOE.combine(arrived.rows, arrived.handle, arrived.weights)

        before_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.assert_like_one_process(spread, lambda own: own.input * (own.weights * (own.ids >= 0)).sum(1, True))
        self.assertLess(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kib, 256 << 10)


class Compiler(unittest.TestCase):
    def test_the_operations_pass_the_checks_of_pytorch(self):
        input, ids, weights = tokens_of(RANK, 5)
        for layout, quantization in (("by_token", "mxfp4"), ("batched", "float8_e4m3")):
            given = input.bfloat16(), ids, weights, None, None, quantization, layout, 1, 108, True
            checks = ("test_schema", "test_faketensor")[quantization != "mxfp4" :]  # the first cannot compare FP8
            torch.library.opcheck(_moe_ops.dispatch, (NARROW._exchange.name, *given), test_utils=checks)
        # Two dispatches' handles differ, which the check of the compiled results would count as a fault.
        given = input.requires_grad_(), ids, weights.requires_grad_(), None, None, "none", "packed", 2, 112, True
        checks = ("test_schema", "test_faketensor", "test_autograd_registration")
        torch.library.opcheck(_moe_ops.dispatch, (MOE._exchange.name, *given), test_utils=checks)
        rows, _, weights, *_, handle, link = _moe_ops.dispatch(MOE._exchange.name, *given)
        leaves = [each.detach().requires_grad_() for each in (rows, weights)]
        given = *leaves, handle, link.detach(), "packed", 2, True
        torch.library.opcheck(_moe_ops.combine, (MOE._exchange.name, *given))

    def test_forward_and_backward_compile_whole_for_any_number_of_tokens(self):
        for spread in (layer, in_halves):
            compiled = torch.compile(spread, fullgraph=True, dynamic=True, backend="aot_eager")
            for count in (COUNTS[RANK], 5 + RANK):
                tokens = tokens_of(RANK, count)
                same(with_gradients(compiled, tokens), with_gradients(scaled_by_experts, tokens))

    def test_a_checkpoint_goes_around_compiled_code_or_saves_the_calls_results(self):
        def policy(_context, operation, *_arguments, **_named):
            return CheckpointPolicy.MUST_SAVE if operation.namespace == "weft" else CheckpointPolicy.PREFER_RECOMPUTE

        def contexts():
            return create_selective_checkpoint_contexts(policy)

        def inside(tokens):
            return checkpoint(lambda *own: in_halves(Tokens(*own)), *tokens, use_reentrant=False, context_fn=contexts)

        def compiled(function):
            return torch.compile(function, fullgraph=True, dynamic=False, backend="aot_eager")

        tokens = tokens_of(RANK, COUNTS[RANK])
        for spread in (inside, compiled(inside), lambda own: checkpoint(compiled(layer), own, use_reentrant=False)):
            same(with_gradients(spread, tokens), with_gradients(scaled_by_experts, tokens))

    def test_halves_compile_where_the_compiler_keeps_no_order(self):
        def without_dead_code(module, _inputs):
            module.graph.eliminate_dead_code(lambda node: node.op != "call_function")
            module.recompile()
            return module

        tokens = tokens_of(RANK, COUNTS[RANK])
        with mock.patch.object(_moe_ops, "ARE_ORDERED", False):
            compiled = torch.compile(in_halves, fullgraph=True, dynamic=False, backend=without_dead_code)
            same(with_gradients(compiled, tokens), with_gradients(scaled_by_experts, tokens))

    def test_inductor_keeps_the_calls_their_order_and_the_inputs_of_halves(self):
        def spread(tokens):
            NARROW.dispatch(tokens.input.detach().bfloat16(), tokens.ids)
            receive = MOE.dispatch_send(tokens.input * 2, *tokens[1:], layout="batched")
            beside = (tokens.input * 3).cumsum(0)  # could take the memory of what is being sent
            arrived = receive()
            output = MOE.combine_send(arrived.rows * (OWN + 1).view(-1, 1, 1), arrived.handle, arrived.weights)()
            return output + beside

        tokens = tokens_of(RANK, 7)
        # The other ranks make the calls as they are written.
        found = with_gradients(torch.compile(spread, fullgraph=True) if RANK == 1 else spread, tokens)
        same(found, with_gradients(lambda own: 2 * scaled_by_experts(own) + 3 * own.input.cumsum(0), tokens))

    @torch.no_grad()
    def test_compiled_code_fills_the_callers_tensors(self):
        def spread(tokens, rows, output):
            arrived = MOE.dispatch(*tokens, layout="batched", out=rows)
            MOE.combine(rows * (OWN + 1).view(-1, 1, 1), arrived.handle, arrived.weights, out=output)

        tokens, output = tokens_of(RANK, 4), torch.empty(4, HIDDEN)
        torch.compile(spread, fullgraph=True, backend="aot_eager")(tokens, torch.empty(SLOTS, 12, HIDDEN), output)
        same(output, scaled_by_experts(tokens))


class Errors(unittest.TestCase):
    def test_wrong_arguments_are_named_and_leave_the_group_usable(self):
        input, ids, weights = tokens = tokens_of(RANK, 4)
        learned, narrow = weights.clone().requires_grad_(), input.bfloat16()
        arrived, gloo = MOE.dispatch(*tokens, layout="batched"), dist.new_group(backend="gloo")
        for words, call in (
            ("backend for cpu must be", lambda: Moe(*SHAPE, group=gloo)),
            ("dtype must be", lambda: Moe(*SHAPE, dtype=torch.float64)),
            ("experts cannot be -1", lambda: Moe(-1, *SHAPE[1:])),
            (r"`input` must be torch.float32 \[4, 256\]", lambda: MOE.dispatch(input[:, :8], ids)),
            (r"`input` must be \[tokens, hidden\]", lambda: MOE.dispatch(input[None], ids)),
            ("`input` must be .* on cpu, but .* on meta", lambda: MOE.dispatch(input.to("meta"), ids)),
            ("`input` must be torch.float8_e4m3fn", lambda: NARROW.dispatch(input, ids, quantization="mxfp8")),
            ("`expert_ids` must be torch.int32 or torch.int64", lambda: MOE.dispatch(input, ids.short())),
            (r"`weights` must be .* \[4, 3\]", lambda: MOE.dispatch(input, ids, weights[:3])),
            ("`token_count` must be torch.int32", lambda: MOE.dispatch(*tokens, token_count=torch.tensor(1))),
            ("unknown quantization 'int8'", lambda: MOE.dispatch(*tokens, quantization="int8")),
            ("unknown layout 'flat'", lambda: MOE.dispatch(*tokens, layout="flat")),
            ("input is not quantized", lambda: MOE.dispatch(*tokens, scales=weights)),
            ("10 rows cannot be laid out", lambda: MOE.dispatch(*tokens, layout="batched", row_capacity=10)),
            (r"`out` must be .* \[9, 256\]", lambda: MOE.dispatch(*tokens, row_capacity=9, out=input)),
            ("`out` must be contiguous", lambda: MOE.dispatch(*tokens, out=torch.empty(HIDDEN, 99).T)),
            ("`out` has no gradient", lambda: MOE.dispatch(input, ids, learned, out=torch.empty(99, HIDDEN))),
            ("quantized dispatch has no gradient", lambda: NARROW.dispatch(narrow, ids, learned, quantization="mxfp4")),
            ("no gradient for the weights", lambda: MOE.dispatch(input, ids, learned, layout="by_token")),
            (r"`rows` must be .* \[3, 36, 256\]", lambda: MOE.combine(arrived.rows[:, :4], arrived.handle)),
            (r"`weights` must be .* \[3, 36\]", lambda: MOE.combine(arrived.rows, arrived.handle, weights)),
            (r"`out` must be .* \[4, 256\]", lambda: MOE.combine(arrived.rows, arrived.handle, out=input[:3])),
            ("one of this Moe's dispatches", lambda: NARROW.combine(arrived.rows.bfloat16(), arrived.handle)),
            ("experts' numbers", lambda: MOE.place([1 << 32] * 9)),
            (r"table must be \[3, 3\] or flat", lambda: MOE.place(torch.arange(-1, 8).view(9, 1))),
        ):
            self.assertRaisesRegex(ValueError, words, call)
        for words, call in (
            (f"rank {RANK}: token 12 is beyond the capacity", lambda: MOE.dispatch(*tokens_of(RANK, 13))),
            ("power of two", lambda: MOE.dispatch(*tokens, alignment=3)),
            ("`rows` overlaps `input`", lambda: MOE.dispatch(*tokens, out=input)),
            ("the table has 2 entries", lambda: MOE.place([0, 1])),
            ("hidden must be a multiple of 8", lambda: Moe(EXPERTS, TOP_K, 12, MAX_TOKENS)),
            ("ranks disagree about a Moe", lambda: Moe(EXPERTS + RANK, *SHAPE[1:])),
        ):
            self.assertRaisesRegex(dist.DistBackendError, words, call)
        same(layer(tokens), scaled_by_experts(tokens))

    def test_an_id_out_of_range_is_named_on_all_ranks(self):
        moe, (input, ids, _) = Moe(*SHAPE, dtype=torch.float32, group=dist.new_group()), tokens_of(RANK, 4)
        ids[2, 1] = EXPERTS if RANK == 1 else 0
        with self.assertRaisesRegex(dist.DistBackendError, "token 2 of rank 1 has the expert id 8"):
            moe.dispatch(input, ids)
        dist.barrier()

    def test_a_backward_pass_keeps_its_moe_but_not_its_group(self):
        group, tokens = dist.new_group(), tokens_of(RANK, 4)

        def spread(own):
            output = spread_layer(Moe(*SHAPE, dtype=torch.float32, group=group), own, OWN)
            gc.collect()
            return output

        same(with_gradients(spread, tokens), with_gradients(scaled_by_experts, tokens))
        moe = Moe(*SHAPE, dtype=torch.float32, group=group)
        dist.barrier()
        dist.destroy_process_group(group)
        self.assertRaisesRegex(dist.DistBackendError, "destroyed", moe.dispatch, *tokens)


unittest.main(failfast=True)
