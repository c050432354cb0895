"""Measures Weft beside other CPU libraries. On two cores, `--scenarios shm alloc` takes five minutes."""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from peers import PEERS, PERF, ROOT, SCENARIOS, Peer, Scenario
from report import COLLECTIVES, Sweep, plot, table


def output_of(command: list[str], settings: dict[str, str]) -> Any:
    environment = {**os.environ, "NCCL_SOCKET_IFNAME": "lo", "UCX_NET_DEVICES": "lo", **settings}
    done = subprocess.run(["timeout", "900", *command], env=environment, capture_output=True, text=True, check=True)
    return json.JSONDecoder().raw_decode(done.stdout, done.stdout.index("{"))[0]  # launchers add lines of their own


@contextlib.contextmanager
def busy_processes() -> Iterator[None]:
    """One on each core. Each ends by itself if this process is killed."""
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with contextlib.ExitStack() as stack:
        for cpu in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", loop]))
            stack.callback(process.kill)
            os.sched_setaffinity(process.pid, {cpu})
        yield


def measure(peer: Peer, collective: str, scenario: Scenario) -> list[Sweep]:
    command, settings = peer.command(collective, scenario)
    with busy_processes() if scenario.is_loaded else contextlib.nullcontext():
        rows = output_of(command, {**settings, "WEFT_TRANSPORT": "tcp" if scenario.tcp else "shm"})["results"]
    if any(row["wrong"] or row.get("mpi_wrong") for row in rows):
        raise ValueError("a result was wrong")
    sweeps = []
    for type in peer.types.split(","):
        # A size of less than one element for each rank moves nothing.
        own = [row for row in rows if row["type"] == type and row["bytes"] > 0]
        times = [row["us"] for row in own], [row.get("mpi_us") or row["gloo_us"] for row in own]
        sweeps.append(Sweep(scenario.title, peer.title, collective, type, [row["bytes"] for row in own], *times))
    return sweeps


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    for name, choices in (("--scenarios", SCENARIOS), ("--peers", PEERS), ("--collectives", COLLECTIVES)):
        parser.add_argument(name, nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument("--output", type=Path, default=ROOT / "build/benchmark")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    limits = output_of([str(PERF / "limits_perf")], {})
    sweeps: list[Sweep] = []
    failures = 0
    for name in options.scenarios:
        scenario = SCENARIOS[name]
        for peer, collective in itertools.product(map(PEERS.__getitem__, options.peers), options.collectives):
            runs = peer.can_run(scenario)
            print(f"{scenario.title}: {peer.title}, {collective}{'' if runs else ' is skipped'}", file=sys.stderr)
            try:
                sweeps += measure(peer, collective, scenario) if runs else []
            except (subprocess.CalledProcessError, ValueError) as error:
                failures += 1
                print(f"It failed: {error}\n{getattr(error, 'stderr', '')}", file=sys.stderr)
            results = {"version": 1, "limits": limits, "sweeps": list(map(asdict, sweeps))}
            (options.output / "results.json").write_text(json.dumps(results))
        if own := [sweep for sweep in sweeps if sweep.scenario == scenario.title]:
            plot(own, limits, options.output / f"{name}.svg")

    largest = limits["results"][-1]
    summary = (
        f"{table(sweeps)}\nA cache line's round trip took {1000 * limits['round_trip_us']:.0f} ns, and memcpy moved "
        f"{largest['bytes'] / largest['memcpy_us'] / 1000:.1f} GB/s on each of two cores. {failures} runs failed.\n"
    )
    (options.output / "table.md").write_text(summary)
    print(summary, end="")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
