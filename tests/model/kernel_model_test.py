import json
import os
import subprocess
import tempfile
import unittest
from itertools import product
from pathlib import Path

PROGRAM = Path(os.environ["TEST_BUILD"]) / "tests" / "kernel_model"


def run(arguments):
    return subprocess.run([PROGRAM, *arguments.split()], capture_output=True, text=True, timeout=120, check=False)


def reports(arguments):
    result = run(f"{arguments} --json")
    if result.returncode != 0:
        raise AssertionError(f"kernel_model {arguments}: {result.stdout}{result.stderr}")
    return [json.loads(line) for line in result.stdout.splitlines()]


def report(arguments):
    [only] = reports(arguments)
    return only


class KernelModel(unittest.TestCase):
    def assert_right(self, arguments):
        with self.subTest(arguments):
            found = report(arguments)
            self.assertEqual(found["wrong"], 0)
            self.assertGreater(found["modelled_us"], found["link_limit_us"])
            for field in ("link_limit_us", "planned_us", "instructions", "cold_trips_to_first_put", "workgroups"):
                self.assertGreater(found[field], 0, field)

    def test_every_collective_is_right_and_slower_than_its_links(self):
        for collective in ("allgather", "reducescatter", "alltoall", "broadcast", "reduce", "gather", "scatter"):
            self.assert_right(f"--collective {collective} --gpus 5,0,2 --bytes 100000")

    def test_relayed_groups_come_near_their_bounds(self):
        for group in ("0,1", "0,1 --siblings", "0,2,4,6", "0,2,4,6 --siblings"):
            with self.subTest(group):
                found = report(f"--gpus {group} --relays all --bytes 256M --budget 32M")
                self.assertEqual((found["wrong"], found["algorithm"]), (0, "detour"))
                self.assertGreater(found["link_limit_us"] / found["modelled_us"], 0.85)
                self.assertAlmostEqual(found["planned_us"] / found["modelled_us"], 1, delta=0.2)

    def test_every_target_and_path_is_right(self):
        for options in (
            "--topo mi100",
            "--topo mi250x --gpus 0,1,2,5",
            "--topo mi355x --type bfloat16",
            "--gpus 0,1,2,3 --link-down 0-1",
            "--gpus 0,1 --compress mxfp4 --type bfloat16",
            "--gpus 0,1 --registered",
        ):
            self.assert_right(f"{options} --bytes 256K --max-ctas 8")

    def test_a_norm_is_fused_where_it_fits_and_otherwise_a_second_step(self):
        norm = "--gpus 0,1,2,3 --type bfloat16 --quantization float8_e4m3 --rms-norm"
        fused, apart = report(f"{norm} 1024 --bytes 4096"), report(f"{norm} 1023 --bytes 4092")
        self.assertEqual((fused["kernel"], fused["wrong"]), ("weft_run_small_norm_one_shot", 0))
        self.assertEqual((apart["kernel"], apart["wrong"]), ("weft_run_small_one_shot", 0))
        self.assertLess(fused["modelled_us"], apart["modelled_us"])

    def test_ll_takes_more_operands_than_a_wave_looks_up_at_once(self):
        for ranks, options in ((18, "--algorithm one-shot"), (34, "--collective broadcast --algorithm direct")):
            with self.subTest(options), tempfile.NamedTemporaryFile("w") as machine:
                links = [{"from": a, "to": b} for a in range(ranks) for b in range(ranks) if a != b]
                json.dump({"version": 1, "gpus": [{"arch": "gfx942"}] * ranks, "xgmi": links}, machine)
                machine.flush()
                found = report(f"--topo {machine.name} {options} --bytes 132 --grain 1K --ll --max-ctas 1")
                self.assertEqual((found["kernel"], found["wrong"]), ("weft_run_ll", 0))

    def test_the_link_limit_is_the_bound_at_the_measured_rate(self):
        # Each of a GPU's three links carries a quarter of the buffer twice.
        found = report("--gpus 0,1,2,3 --bytes 64K")
        self.assertAlmostEqual(found["link_limit_us"], 2 * 16384 / 46552, places=3)

    def test_a_short_calls_time_does_not_depend_on_the_sizes_before_it(self):
        small, large = reports("--gpus 0,1,2 --bytes 1K,256K")
        self.assertEqual((small["bytes"], large["bytes"]), (1024, 262144))
        self.assertEqual(large, report("--gpus 0,1,2 --bytes 256K"))

    def test_the_plan_obeys_the_options(self):
        found = report("--gpus 0,1,2 --bytes 1M --algorithm ring --max-ctas 2")
        self.assertEqual((found["algorithm"], found["workgroups"]), ("ring", 2))

    def test_the_planners_costs_have_not_drifted_from_the_kernels(self):
        for options, kernel in (
            ("--bytes 8,1K,16K", "small_one_shot"),
            ("--bytes 64K,512K", "small_two_shot"),
            ("--topo mi355x --collective alltoall --bytes 1K,512K", "small_all_to_all"),
            ("--bytes 1M", "direct"),
            ("--bytes 256K --max-ctas 8", "direct"),
            ("--gpus 0,1 --bytes 4M --max-ctas 2 --algorithm two-shot", "direct"),
            ("--topo mi355x --collective alltoall --bytes 1M", "direct"),
            ("--gpus 0,1,2,3 --algorithm ring --bytes 1M", "group"),
            ("--gpus 0,1,2,3 --type int32 --bytes 1M", "group"),
            ("--type int32 --bytes 1K", "ll"),
            ("--type bfloat16 --compress mxfp8 --bytes 1M --max-ctas 8", "direct_compressed"),
        ):
            for found in reports(options):
                with self.subTest(options, bytes=found["bytes"]):
                    self.assertEqual(found["kernel"], f"weft_run_{kernel}")
                    self.assertAlmostEqual(found["planned_us"] / found["modelled_us"], 1, delta=0.2)

    def test_a_small_all_reduce_is_a_short_chain(self):
        for machine in ("mi300x", "mi355x"):
            with self.subTest(machine):
                found = report(f"--topo {machine} --type bfloat16 --bytes 1K")
                self.assertLessEqual(found["cold_trips_to_first_put"], 4)
                self.assertLessEqual(found["instructions"], 400)

    def test_an_extrapolation_matches_the_full_run(self):
        # The links limit the first, and the compute units the second.
        for options in ("--collective alltoall --algorithm direct --gpus 0,1", "--max-ctas 2 --gpus 0,1,2"):
            with self.subTest(options):
                full = report(f"{options} --bytes 48M")
                estimate = report(f"{options} --bytes 48M --budget 16M")
                self.assertEqual((full["extrapolated"], estimate["extrapolated"]), (False, True))
                self.assertAlmostEqual(estimate["modelled_us"] / full["modelled_us"], 1, delta=0.01)

    def test_a_profile_shows_the_links_and_the_waits(self):
        for call in ("--bytes 1M", "--collective moe_combine --tokens 32"):
            text = run(f"--gpus 0,1 {call} --profile").stdout
            self.assertRegex(text, r"0>1 .*\|.*[5-9#].*\|")
            self.assertIn("s_waitcnt", text)

    def test_experts_are_right_and_slower_than_their_links(self):
        for collective, options in product(
            ("moe_dispatch", "moe_combine"),
            (
                "--gpus 5,0,2 --routing skewed",
                "--gpus 0,1 --layout by_token --quantization mxfp4 --type float16 --max-ctas 4",
                "--topo mi355x --gpus 0,1 --layout batched --quantized-input",
                "--topo mi250x",
                "--gpus 0,1,2,3 --link-down 0-1",
            ),
        ):
            with self.subTest(collective, options=options):
                found = report(f"--collective {collective} --tokens 9 --hidden 512 --experts 16 --top-k 4 {options}")
                self.assertEqual((found["kernel"], found["wrong"]), (f"weft_{collective}", 0))
                self.assertGreater(found["modelled_us"], found["link_limit_us"])
                self.assertGreater(found["link_limit_us"], 0)

    def test_experts_have_a_collectives_fields_but_no_plan(self):
        found = report("--collective moe_dispatch --gpus 0,1 --tokens 1")
        self.assertEqual(set(found), {"tokens", *report("--gpus 0,1 --bytes 1K")})
        self.assertEqual((found["tokens"], found["bytes"], found["planned_us"]), (1, 7168 + 56 * 4, None))

    def test_the_experts_link_limit_counts_a_token_once_for_each_rank(self):
        # Every token chooses both experts of every rank.
        layer = "--gpus 0,1,2,3 --experts 8 --top-k 8 --hidden 1024 --tokens 3,6"
        for options, token_bytes in (
            ("--collective moe_dispatch", 1024 + 8 * 4),
            ("--collective moe_combine", 2048),
            ("--collective moe_combine --link-down 0-1", 2048 * 3 / 2),
        ):
            for tokens, found in zip((3, 6), reports(f"{layer} {options}"), strict=True):
                with self.subTest(options, tokens=tokens):
                    self.assertAlmostEqual(found["link_limit_us"], tokens * token_bytes / 46552, places=4)

    def test_128_tokens_take_less_than_moris_published_times(self):
        for collective, mori_us in (("moe_dispatch", 35), ("moe_combine", 47)):
            with self.subTest(collective):
                found = report(f"--collective {collective} --tokens 128")
                self.assertLess(found["modelled_us"], mori_us)

    def test_bad_input_gets_a_clear_error(self):
        for arguments, message in (
            ("--topo mi300x-cpx", "whole GPUs"),
            ("--topo mi210", "one hive"),
            ("--gpus 0", "two GPUs"),
            ("--gpus 0,8", "8"),
            ("--bytes 1M,lots", "'lots' is not a size"),
            ("--bytes 2", "at least 4"),
            ("--bytes 1T", "64 GiB"),
            ("--compress mxfp8 --type int32", "--compress needs"),
            ("--collective alltoall --algorithm tree", "tree cannot run"),
            ("--profile --json", "Leave out --json"),
            ("--tokens 4", "need moe_dispatch or moe_combine"),
            ("--collective moe_combine --bytes 4K", "takes --tokens"),
            ("--collective moe_dispatch --tokens 0", "from 1 to 65535"),
            ("--collective moe_dispatch --type int32", "must be bfloat16"),
            ("--collective moe_dispatch --hidden 64", "multiple of 128"),
        ):
            with self.subTest(arguments):
                result = run(arguments)
                self.assertEqual((result.returncode, result.stdout), (2, ""))
                self.assertIn(message, result.stderr)
