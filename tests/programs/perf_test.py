import csv
import json
import tempfile
import unittest
from itertools import product
from pathlib import Path

from programs import BUILD, HIPSIM, ROOT, perf, rows_of, run

QUICK = ("-b", 8, "-e", "1M", "-f", 19, "-n", 1, "-w", 0)

SPOILER = """
#include <rccl/rccl.h>
ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, hipStream_t stream) {
  return ncclBroadcast(in, out, count, type, 0, comm, stream);
}
"""

# Makes only those calls of one kind that meet a condition.
MOE_SPOILER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rccl/rccl.h>
ncclResult_t weftMoe%(call)s(weftMoe_t moe, const weftMoe%(call)s_t* call, hipStream_t stream) {
  static int calls;
  __typeof__(&weftMoe%(call)s) real = dlsym(RTLD_NEXT, __func__);
  return %(condition)s ? real(moe, call, stream) : ncclSuccess;
}
"""
SMALL_MOE = ("--hidden", 256, "--experts", 12, "--top-k", 3, "-n", 2, "-w", 1)


def spoiled(source, program, *arguments):
    """Runs a program with some of the library's functions replaced, and expects a wrong result."""
    with tempfile.TemporaryDirectory() as folder:
        spoiler = Path(folder) / "spoiler.so"
        run("cc", "-shared", "-fPIC", f"-I{ROOT}/include", "-xc", "-", "-o", spoiler, stdin=source)
        launcher = (ROOT / "scripts/mpirun-local", "-np", 2, "-x", f"LD_PRELOAD={spoiler}")
        return run(*launcher, BUILD / f"perf/{program}_perf", *arguments, status=1)


class Tables(unittest.TestCase):
    def assert_right(self, table, rows=None):
        self.assertIn("# Out of bounds values : 0 OK", table)
        self.assertEqual({(row[8], row[12]) for row in rows_of(table)}, {("0", "0")})
        if rows:
            self.assertEqual(len(rows_of(table)), rows)


class Perf(Tables):
    def test_fewer_ranks_are_right(self):
        for ranks in (1, 2, 3, 5):
            for memory in ({}, HIPSIM):
                for program in ("all_reduce", "alltoall"):
                    self.assert_right(perf(ranks, program, *QUICK, WEFT_TOPO="mi250x", **memory), 5)

    def test_every_type_operation_and_root(self):
        everything = ("-b", "70K", "-e", "70K", "-n", 1, "-w", 0, "-d", "all", "-o", "all", "-r", "all")
        self.assert_right(perf(5, "all_reduce", *everything), 60)
        self.assert_right(perf(3, "reduce_scatter", *everything, **HIPSIM), 60)
        self.assert_right(perf(2, "reduce", *everything), 120)
        self.assert_right(perf(3, "broadcast", *everything), 36)
        self.assert_right(perf(1, "all_gather", *everything, "-t", 3), 12)

    def test_gather_scatter_and_transfers(self):
        for memory in ({}, HIPSIM):
            for program in ("gather", "scatter"):
                self.assert_right(perf(3, program, *QUICK, "-r", "all", **memory), 15)
            for program in ("sendrecv", "alltoallv"):
                self.assertEqual([row[8] for row in rows_of(perf(3, program, *QUICK, **memory))], ["0"] * 5)

    def test_graphs_groups_and_registered_buffers(self):
        for flags in (("-G", 2), ("-m", 3, "-z", 1), ("-R", 1, "-T", 100), ("-R", 2, "-G", 1)):
            self.assert_right(perf(3, "all_reduce", *QUICK, *flags, **HIPSIM), 5)
        for program in ("all_reduce", "alltoall", "all_gather", "reduce_scatter"):
            self.assert_right(perf(3, program, *QUICK, "-R", 1), 5)

    def test_json_and_csv_hold_the_same_rows(self):
        results = json.loads(perf(2, "all_gather", *QUICK, "--format", "json"))["results"]
        rows = list(csv.DictReader(perf(2, "all_gather", *QUICK, "--format", "csv").splitlines()))
        self.assertEqual(
            [(list(row)[1:], row["count"]) for row in rows], [(list(row), str(row["count"])) for row in results]
        )
        self.assertEqual([row["wrong"] for row in results], [0] * 5)

    def test_compression_is_reported_as_an_error_not_as_wrong(self):
        table = perf(2, "all_reduce", "-b", "1M", "-e", "1M", "-n", 1, "--format", "json", WEFT_COMPRESS="mxfp4")
        (row,) = json.loads(table)["results"]
        self.assertEqual(row["wrong"], 0)
        self.assertTrue(0.05 < row["relative_rms_error"] < 0.2, row)

    def test_link_perf_names_the_links_that_are_slower_than_the_graph_says(self):
        small = ("-b", "1M", "-n", 1, "--percent", 0, "--format", "json")
        self.assertEqual([row["wrong"] for row in json.loads(perf(3, "link", *small))["results"]], [0] * 6)
        # The stand-in is far slower than xGMI.
        self.assertRegex(perf(2, "link", "-b", "1M", WEFT_TOPO="mi300x", **HIPSIM, status=1), "(?i)slow")

    def test_kernel_perf_says_what_it_ran_on(self):
        self.assertIn(
            "libhipsim", run(BUILD / "perf/kernel_perf", "-b", "64K", "-n", 1, NCCL_SOCKET_IFNAME="lo", **HIPSIM)
        )

    def test_the_header_says_what_ran_where(self):
        self.assertIn("run on the CPU; no GPU was found", perf(1, "all_reduce", *QUICK))
        for memory in ("fine", "host", "managed"):
            table = perf(2, "all_reduce", *QUICK, "-Y", memory, **HIPSIM)
            self.assertIn(f"{memory} memory, run by the GPU kernels on libhipsim", table)
            self.assert_right(table)

    def test_bus_bandwidth_follows_rccl_tests(self):
        for program, factor in (("all_reduce", 1.5), ("alltoall", 0.75)):
            row = rows_of(perf(4, program, "-b", "4M", "-e", "4M"))[0]
            self.assertAlmostEqual(float(row[6]), 4194.304 / float(row[5]), delta=0.02)
            self.assertAlmostEqual(float(row[7]), float(row[6]) * factor, delta=0.02)

    def test_mpi_agrees_on_the_same_buffers(self):
        programs = {path.name.removesuffix("_perf") for path in (BUILD / "perf").glob("*_perf")}
        for program in programs - {"link", "kernel", "limits", "overhead", "all_reduce_rms_norm", "moe"}:
            table = perf(2, program, "-b", "1M", "-e", "1M", "--compare-mpi")
            self.assert_right(table)
            self.assertIn("Speedup over MPI", table)

    def test_a_wrong_result_fails_the_run(self):
        self.assertIn("FAILED", spoiled(SPOILER, "all_reduce", *QUICK))

    def test_sixty_four_ranks_start_and_agree_over_tcp(self):
        self.assert_right(perf(8, "all_reduce", "-b", "4K", "-e", "4K", "-n", 1, "-t", 8, WEFT_TRANSPORT="tcp"), 1)

    def test_runs_that_would_hang_are_refused(self):
        self.assertIn(
            "5 ranks of one process would share a GPU",
            perf(1, "all_reduce", *QUICK, "-t", 5, HIPSIM_DEVICES="1", **HIPSIM, status=2),
        )
        self.assertIn(
            "its ranks need 134219776 MiB", perf(2, "all_reduce", "-b", "512G", "-e", "512G", "-t", 64, status=2)
        )

    def test_the_fused_call_is_right_in_each_form(self):
        for options, settings in (
            ((), {}),
            (("--quantization", "mxfp4", "-d", "half"), {}),
            (("--quantization", "float8_e4m3", "--tensor-scale"), {}),
            (("--quantization", "float8_e4m3_fnuz", "--graph"), HIPSIM),
        ):
            with self.subTest(options):
                shape = ("--tokens", "1,3", "--hidden", 160, "-n", 2, "-w", 1)
                rows = rows_of(perf(4, "all_reduce_rms_norm", *shape, *options, **settings))
                self.assertEqual([(row[1], row[-1]) for row in rows], [("320", "0"), ("960", "0")])

    def assert_experts_are_right(self, processes, options, **settings):
        with self.subTest(options, **settings):
            rows = rows_of(perf(processes, "moe", "--tokens", "1,19", *SMALL_MOE, *options.split(), **settings))
            cases = product(("1", "19"), ("uniform", "skewed"), ("dispatch", "combine"))
            self.assertEqual([(row[1], row[2], row[0], row[-1]) for row in rows], [(*case, "0") for case in cases])

    def test_experts_are_right_in_each_form_on_the_cpu(self):
        self.assert_experts_are_right(1, "-d float")
        self.assert_experts_are_right(3, "--layout by_token --quantization mxfp4 -d half")
        self.assert_experts_are_right(2, "-t 2 --layout batched --quantized-input", WEFT_TRANSPORT="tcp")

    def test_experts_are_right_in_each_form_on_the_gpu(self):
        self.assert_experts_are_right(3, "--graph", **HIPSIM)
        self.assert_experts_are_right(1, "-t 2 -Y host --layout by_token --quantization mxfp8", **HIPSIM)
        self.assert_experts_are_right(2, "-Y malloc --quantization none", **HIPSIM)

    def test_moe_perf_counts_bytes_to_others_and_as_mori_does(self):
        # Every token goes to all three ranks. In FP8 it has 256 codes and two scales.
        command = (3, "moe", "--tokens", 10, "--hidden", 256, "--experts", 6, "--top-k", 6, "--routing", "uniform")
        results = json.loads(perf(*command, "--format", "json"))["results"]
        self.assertEqual([row["bytes_to_others"] for row in results], [20 * (256 + 8), 20 * 512])
        for row, mori_bytes in zip(results, (30 * 256, 30 * 512), strict=True):
            self.assertAlmostEqual(row["mori_gb_per_s"] * row["time_us"] * 1000, mori_bytes)
        rows = csv.DictReader(perf(*command, "--format", "csv").splitlines())
        self.assertEqual([list(row)[1:] for row in rows], [list(row) for row in results])

    def test_a_wrong_dispatch_or_combine_fails_the_run(self):
        # Of four calls, the first is the warm-up, and only the last has new data.
        for call, condition, verdicts in (
            ("Dispatch", "++calls < 4", [True, False]),
            ("Combine", "++calls < 4", [False, True]),
            ("Combine", "++calls == 4", [False, True]),
        ):
            with self.subTest(call, condition=condition):
                source = MOE_SPOILER % {"call": call, "condition": condition}
                table = spoiled(source, "moe", "--tokens", 5, "--routing", "skewed", *SMALL_MOE)
                self.assertEqual([int(row[-1]) > 0 for row in rows_of(table)], verdicts)
                self.assertIn("FAILED", table)

    def test_moe_perf_names_bad_input(self):
        for options, message in (
            ("--tokens 0", "--tokens goes from 1 to 65535"),
            ("--experts 4", "--top-k 8 is more than the 4 experts"),
            ("--hidden 100", "multiple of 8"),
            ("--hidden 64", "multiple of 128"),
            ("--quantized-input --quantization none", "needs a --quantization"),
            ("--graph", "needs a GPU"),
        ):
            with self.subTest(options):
                self.assertIn(
                    message, run(BUILD / "perf/moe_perf", *options.split(), status=2, NCCL_SOCKET_IFNAME="lo")
                )

    def test_overhead_perf_makes_each_measurement(self):
        self.assertRegex(run(BUILD / "perf/overhead_perf", "--ranks", 4), r"all_to_all +[\d.]+ ms")
        self.assertIn("1024 sends and receives", perf(2, "overhead", "--measure", "groups", "--transfers", 1024))
        idle = ("--measure", "idle", "--communicators", 2, "--pause", 0, "--seconds", 1)
        self.assertIn("weft-network", perf(2, "overhead", *idle, WEFT_TRANSPORT="tcp"))

    def test_gpu_data_over_tcp_is_warned_of_or_refused(self):
        slow = {"WEFT_TRANSPORT": "tcp", **HIPSIM}
        command = f"{ROOT}/scripts/mpirun-local -np 2 {BUILD}/perf/all_reduce_perf -b 8 -e 1K -f 8 2>&1"
        self.assertEqual(run("sh", "-c", command, **slow).count("over TCP, because WEFT_TRANSPORT=tcp"), 2)
        self.assertIn(
            "WEFT_STRICT makes that an error", perf(2, "all_reduce", *QUICK, WEFT_STRICT="1", **slow, status=2)
        )

    def test_names_bad_input(self):
        self.assertIn("needs a GPU", perf(1, "all_reduce", "-Y", "coarse", status=2))
        self.assertIn("quad", perf(1, "all_reduce", "-d", "quad", status=2))
        self.assertIn("unknown algorithm 'spiral'", perf(2, "all_reduce", *QUICK, WEFT_ALGO="spiral", status=2))


class Sweeps(Tables):
    def test_each_algorithm_is_right_on_both_machines_and_memories(self):
        for topo in ("mi250x", "mi300x"):
            for memory in ({}, HIPSIM):
                for program, algorithms in (("all_reduce", "ring tree direct packed"), ("alltoall", "direct relay")):
                    for algorithm in algorithms.split():
                        with self.subTest(topo=topo, hipsim=bool(memory), program=program, algorithm=algorithm):
                            self.assert_right(
                                perf(8, program, *QUICK, WEFT_TOPO=topo, WEFT_ALGO=algorithm, **memory), 5
                            )

    def test_gpu_check_passes_on_the_stand_in_and_needs_a_gpu(self):
        with tempfile.NamedTemporaryFile("r") as report:
            command = (ROOT / "scripts/gpu-check", report.name, "20K")
            self.assertIn("no GPU", run(*command, BUILD=BUILD, status=2))
            self.assertIn("\n0 failed", run(*command, BUILD=BUILD, **HIPSIM))
            self.assertIn("libhipsim", report.read())

    def test_random_programs_give_what_mpi_gives(self):
        for ranks, transport in ((2, "auto"), (5, "auto"), (4, "tcp")):
            for memory in ({}, HIPSIM):
                command = (ROOT / "scripts/mpirun-local", "-np", ranks, BUILD / "tests/against_mpi")
                self.assertIn("calls match MPI", run(*command, WEFT_TRANSPORT=transport, **memory))
