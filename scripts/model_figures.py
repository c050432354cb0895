#!/usr/bin/env python3
"""Runs kernel_model over the speed goals, prints their table, and draws the modelled AllReduce curve.

Results are kept in tests/model/results.json. A case runs only if this build of kernel_model has not run it yet.
"""

import argparse
import csv
import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from threading import Lock
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests/model"
RESULTS_VERSION = 1
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
RANKS = 8
MESHES = ("mi300x", "mi355x")
COLLECTIVES = ("allreduce", "allgather", "reducescatter", "alltoall")
CURVE_SIZES = [KIB << shift for shift in range(21)]
PLANNER_TOLERANCE = 0.20
# The times that MORI publishes for 8 MI300X, by the tokens of a rank.
MORI_US = {"moe_dispatch": {128: 35.0}, "moe_combine": {128: 47.0, 4096: 924.0}}
PEER_STYLES = (("RCCL", "#c53030", "s"), ("MSCCL++", "#2f855a", "^"), ("QuickReduce", "#b7791f", "v"))

Report = dict[str, Any]  # what kernel_model --json writes


def size_name(size: int) -> str:
    unit, letter = next(pair for pair in ((GIB, "G"), (MIB, "M"), (KIB, "K")) if size % pair[0] == 0)
    return f"{size // unit}{letter}"


@dataclass(frozen=True)
class Case:
    topo: str
    collective: str
    size: int  # of one rank's input: in bytes, or in tokens for experts
    type: str = "float32"
    options: str = ""

    @classmethod
    def of_message(cls, topo: str, collective: str, size: int) -> "Case":
        """By the size that rccl-tests prints, which for AllGather is the output's."""
        return cls(topo, collective, size // RANKS if collective == "allgather" else size)

    @property
    def message_size(self) -> int:
        return self.size * RANKS if self.collective == "allgather" else self.size

    @property
    def is_moe(self) -> bool:
        return self.collective in MORI_US

    def with_options(self, options: str) -> "Case":
        return replace(self, options=f"{self.options} {options}".strip())

    def arguments(self) -> str:
        size = f"--tokens {self.size}" if self.is_moe else f"--bytes {size_name(self.size)}"
        call = f"--collective {self.collective} {size} --type {self.type}"
        return f"--topo {self.topo} {call} {self.options}".strip()

    def __str__(self) -> str:
        size = f"{self.size} tokens" if self.is_moe else size_name(self.size)
        return f"{self.topo} {self.collective} {size} {self.type} {self.options}".strip()


@dataclass(frozen=True)
class Goal:
    """`judge` gets the reports of the case and its rivals, and returns the limit in words and whether it is kept."""

    group: str
    case: Case
    judge: Callable[[Report, list[Report]], tuple[str, bool]] | None = None
    rivals: tuple[Case, ...] = ()


def at_most(own: Report, limit_us: float, reason: str) -> tuple[str, bool]:
    return f"{limit_us:.1f} ({reason})", own["modelled_us"] <= limit_us


def near_links(group: str, case: Case, share: float, extra_us: float = 0) -> Goal:
    reason = f"link / {share:.2f}" + (f" + {extra_us:g}" if extra_us else "")
    return Goal(group, case, lambda own, _: at_most(own, own["link_limit_us"] / share + extra_us, reason))


def against(group: str, case: Case, rivals: list[Case], factor: float, reason: str) -> Goal:
    def judge(own: Report, others: list[Report]) -> tuple[str, bool]:
        return at_most(own, factor * min(other["modelled_us"] for other in others), reason)

    return Goal(group, case, judge, tuple(rivals))


def has_fewest_workgroups(own: Report, capped: list[Report]) -> tuple[str, bool]:
    best_us = min(report["modelled_us"] for report in (own, *capped))
    fewest = min(report["workgroups"] for report in (own, *capped) if report["modelled_us"] <= 1.03 * best_us)
    return f"{fewest} workgroups (the fewest within 3%)", own["workgroups"] == fewest


def size_goals() -> Iterator[Goal]:
    cases = [Case("mi300x", "allreduce", size) for size in CURVE_SIZES]
    cases += [Case("mi355x", "allreduce", size) for size in (1536 * KIB, 64 * MIB)]  # which have published times
    for topo, collective, size in product(MESHES, COLLECTIVES, (MIB, 8 * MIB, 128 * MIB, GIB)):
        cases.append(Case.of_message(topo, collective, size))
        if "reduce" in collective:  # the others copy bytes, whatever their type
            cases.append(Case(topo, collective, size, "bfloat16"))
    for case in sorted(set(cases), key=lambda case: (case.topo, case.collective, case.type, case.size)):
        if case.message_size < MIB:
            yield Goal("small", case)
        elif case.message_size < GIB:
            yield near_links("sizes", case, 0.95, 8)
        else:
            yield near_links("sizes", case, 0.98)


def expert_goals() -> Iterator[Goal]:
    for collective in MORI_US:
        yield near_links("experts", Case("mi300x", collective, 128, "bfloat16"), 0.90, 10)
        yield near_links("experts", Case("mi300x", collective, 4096, "bfloat16"), 0.95)
        yield near_links("experts", Case("mi250x", collective, 4096, "bfloat16"), 0.85)


def goals() -> Iterator[Goal]:
    yield from size_goals()
    yield from expert_goals()
    for topo, collective, size in product(MESHES, COLLECTIVES, (MIB, 8 * MIB, 128 * MIB)):
        plain = Case.of_message(topo, collective, size)
        yield against("registered", plain.with_options("--registered"), [plain], 1, "unregistered")
    for topo, collective in product(MESHES, COLLECTIVES):
        plain = Case.of_message(topo, collective, 128 * MIB)
        yield near_links("max-ctas", plain.with_options("--max-ctas 32"), 0.85)
    for collective, size in product(("allreduce", "alltoall"), (8 * MIB, 128 * MIB)):
        plain = Case("mi300x", collective, size)
        capped = tuple(plain.with_options(f"--max-ctas {count}") for count in (16, 24, 32))
        yield Goal("workgroups", plain, has_fewest_workgroups, capped)
    for collective in ("allreduce", "alltoall"):
        yield near_links("irregular", Case("mi250x", collective, 128 * MIB), 0.90)
        yield near_links("irregular", Case("mi300x", collective, 128 * MIB, options="--link-down 0-1"), 0.90)
    plain = Case("mi300x", "allreduce", 64 * MIB, "bfloat16")
    for codec, gain in (("mxfp8", 1.7), ("mxfp4", 2.8)):
        yield against("compressed", plain.with_options(f"--compress {codec}"), [plain], 1 / gain, f"plain / {gain}")
    for topo, size in product(("mi300x", "mi250x"), (MIB, 8 * MIB)):
        plain = Case(topo, "allreduce", size)
        forced = [plain.with_options(f"--algorithm {name}") for name in ("one-shot", "two-shot", "ring", "packed")]
        yield against("choice", plain, forced, 1.05, "best algorithm + 5%")


class Results:
    """The reports so far, each with a digest of the program that made it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        empty: Report = {"version": RESULTS_VERSION, "reports": {}}
        stored = json.loads(path.read_text()) if path.exists() else empty
        if stored["version"] != RESULTS_VERSION:
            sys.exit(f"{path} has version {stored['version']}, and this script reads {RESULTS_VERSION}. Delete it.")
        self.reports: dict[str, Report] = stored["reports"]

    def get(self, case: Case) -> Report | None:
        return self.reports.get(str(case))

    def add(self, case: Case, report: Report) -> None:
        self.reports[str(case)] = report
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(self.reports[name])}" for name in sorted(self.reports))
        draft = self.path.with_suffix(".draft")
        draft.write_text(f'{{"version": {RESULTS_VERSION}, "reports": {{\n{lines}\n}}}}\n')
        draft.replace(self.path)


def run_missing(cases: list[Case], results: Results, program: Path, budget: str, jobs: int) -> bool:
    """Returns whether every run has succeeded."""
    if not program.exists():
        sys.exit(f"{program} is missing. Build the target kernel_model, or give --program or --no-run.")
    origin = {"build": hashlib.sha256(program.read_bytes()).hexdigest()[:12], "budget": budget}
    missing = [case for case in dict.fromkeys(cases) if not origin.items() <= (results.get(case) or {}).items()]

    most_of_memory = Lock()  # the experts' calls are never shortened

    def run(case: Case) -> subprocess.CompletedProcess[str]:
        command = [str(program), *case.arguments().split(), "--budget", budget, "--json"]
        with most_of_memory if case.is_moe else nullcontext():
            return subprocess.run(command, capture_output=True, text=True, check=False)

    succeeded = True
    pool = ThreadPoolExecutor(jobs)
    try:
        running = {pool.submit(run, case): case for case in missing}
        for count, future in enumerate(as_completed(running), 1):
            case, process = running[future], future.result()
            failure = "" if process.returncode == 0 else f": FAILED. {process.stdout}{process.stderr}".strip()
            print(f"[{count}/{len(missing)}] {case}{failure}", file=sys.stderr)
            if failure:
                results.reports.pop(str(case), None)
                succeeded = False
            else:
                results.add(case, json.loads(process.stdout) | origin)
    finally:
        pool.shutdown(cancel_futures=True)
    return succeeded


def read_table(name: str) -> list[dict[str, str]]:
    lines = (DATA / name).read_text().splitlines()
    return list(csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t"))


class Peers:
    """Other libraries' published times, and what the model makes of their kernels."""

    def __init__(self) -> None:
        self.published = {
            (row["topo"], row["library"], int(row["bytes"])): float(row["time_us"])
            for row in read_table("published.tsv")
        }
        self.modelled = {
            (row["library"], int(row["bytes"])): float(row["modelled_us"]) for row in read_table("validation.tsv")
        }

    def stretch(self, size: int) -> float:
        """The most by which a published time exceeds its modelled one, from half the size to twice the size."""
        size = min(size, max(known for _, known in self.modelled))
        ratios = [
            self.published["mi300x", library, known] / modelled_us
            for (library, known), modelled_us in self.modelled.items()
            if size / 2 <= known <= size * 2
        ]
        return max([1.0, *ratios])

    def stretched_us(self, report: Report) -> float:
        link_us: float = report["link_limit_us"]
        modelled_us: float = report["modelled_us"]
        return link_us + (modelled_us - link_us) * self.stretch(report["bytes"])

    def curve(self, library: str) -> dict[int, float]:
        return {size: us for (topo, name, size), us in self.published.items() if (topo, name) == ("mi300x", library)}

    def best(self, case: Case) -> tuple[float, str] | None:
        if case.is_moe and case.topo == "mi300x" and case.size in MORI_US[case.collective]:
            return MORI_US[case.collective][case.size], "MORI"
        if case.collective != "allreduce" or case.options:
            return None
        rows = self.published.items()
        times = [(us, name) for (topo, name, size), us in rows if (topo, size) == (case.topo, case.size)]
        return min(times, default=None)


def verdict(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def row_of(goal: Goal, own: Report, rivals: list[Report], peers: Peers) -> list[str]:
    cells = [str(goal.case), str(own["workgroups"]), f"{own['link_limit_us']:.1f}"]
    cells.append(f"{own['modelled_us']:.1f}" + ("*" if own["extrapolated"] else ""))
    if goal.judge:
        limit, is_met = goal.judge(own, rivals)
        cells += [limit, verdict(is_met)]
    else:
        cells += ["", ""]
    if own["planned_us"] is None:
        cells += ["", ""]
    else:
        error = own["planned_us"] / own["modelled_us"] - 1
        cells += [f"{error:+.0%}", verdict(abs(error) <= PLANNER_TOLERANCE)]
    best = peers.best(goal.case)
    if best is None:
        return [*cells, "", "", ""]
    stretched_us = peers.stretched_us(own)
    return [*cells, f"{stretched_us:.1f}", f"{best[0]:g} ({best[1]})", verdict(stretched_us < best[0])]


def print_table(chosen: list[Goal], results: Results, peers: Peers) -> None:
    columns = ["Goal", "Case", "Workgroups", "Link time", "Modelled", "Limit", "Met", "Planned against modelled"]
    columns += ["Within 20%", "Stretched", "Best published by others", "Below it"]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    builds, left_out = set(), 0
    for goal in chosen:
        reports = [report for case in (goal.case, *goal.rivals) if (report := results.get(case))]
        if len(reports) <= len(goal.rivals):
            left_out += 1
            continue
        builds |= {report["build"] for report in reports}
        print(f"| {' | '.join([goal.group, *row_of(goal, reports[0], reports[1:], peers)])} |")
    print("\nTimes are in µs, and a size is that of one rank's input. A time with * is extrapolated.")
    if left_out:
        print(f"Rows that have no result yet: {left_out}.")
    if len(builds) > 1:
        print(f"The rows come from {len(builds)} different builds of kernel_model.")


def draw(results: Results, peers: Peers, path: Path) -> None:
    reports = [report for size in CURVE_SIZES if (report := results.get(Case("mi300x", "allreduce", size)))]
    curves = [
        (f"{library}, published by others", peers.curve(library), {"color": colour, "marker": marker, "linewidth": 1})
        for library, colour, marker in PEER_STYLES
    ]
    modelled = {report["bytes"]: report["modelled_us"] for report in reports}
    stretched = {report["bytes"]: peers.stretched_us(report) for report in reports}
    curves.append(("Weft, modelled", modelled, {"color": "#2b6cb0", "marker": "o"}))
    curves.append(("Weft, modelled and stretched", stretched, {"color": "#2b6cb0", "marker": "x", "linestyle": "--"}))

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weft", "font.size": 9})
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle("AllReduce on 8 MI300X. Weft's times come from a model, and the others' from hardware.")
    latency, bandwidth = figure.subplots(1, 2)
    for label, times, style in curves:
        small = [size for size in sorted(times) if size <= 4 * MIB]
        large = [size for size in sorted(times) if size >= MIB]
        latency.plot(small, [times[size] for size in small], label=label, markersize=4, **style)
        bandwidth.plot(large, [2 * 7 / 8 * size / times[size] / 1000 for size in large], markersize=4, **style)
    for axes, label, sizes in (
        (latency, "Time in µs (lower is better)", CURVE_SIZES[:13:2]),
        (bandwidth, "Bus bandwidth in GB/s (higher is better)", CURVE_SIZES[10::2]),
    ):
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes, [f"{size_name(size)[:-1]} {size_name(size)[-1]}iB" for size in sizes])
        axes.set(xlabel="Size", ylabel=label, ylim=(0, None))
        axes.grid(alpha=0.3)
    latency.legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="regular expressions for a row's goal and case, as in 'sizes mi300x'")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument("--no-run", action="store_true", help="print and draw the results that are stored")
    parser.add_argument("--jobs", type=int, default=2, help="processes at a time")
    parser.add_argument("--budget", default="128M", help="as kernel_model's")
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/tests/kernel_model")
    parser.add_argument("--results", type=Path, default=DATA / "results.json")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/modelled-all-reduce.svg")
    options = parser.parse_args()
    patterns = options.rows or [""]
    chosen = [goal for goal in goals() if any(re.search(pattern, f"{goal.group} {goal.case}") for pattern in patterns)]
    if not chosen:
        parser.error("no row matches. --list names them.")
    if options.list:
        print("\n".join(f"{goal.group} {goal.case}" for goal in chosen))
        return
    results, peers = Results(options.results), Peers()
    cases = [case for goal in chosen for case in (goal.case, *goal.rivals)]
    succeeded = options.no_run or run_missing(cases, results, options.program, options.budget, options.jobs)
    print_table(chosen, results, peers)
    draw(results, peers, options.plot)
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
