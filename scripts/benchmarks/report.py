"""The benchmark's table and plots."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

COLLECTIVES = {
    "all_reduce": "AllReduce",
    "alltoall": "AllToAll",
    "all_gather": "AllGather",
    "reduce_scatter": "ReduceScatter",
}


@dataclass(frozen=True)
class Sweep:
    """One type's sizes from one run, in which Weft and the peer took turns."""

    scenario: str
    peer: str
    collective: str
    type: str
    sizes: list[int]
    weft_us: list[float]
    peer_us: list[float]

    @property
    def speedups(self) -> list[float]:
        return [theirs / ours for ours, theirs in zip(self.weft_us, self.peer_us, strict=True)]


def table(sweeps: list[Sweep]) -> str:
    rows: dict[tuple[str, str, str], dict[str, str]] = {}
    for sweep in sweeps:
        cell = f"{statistics.geometric_mean(sweep.speedups):.2f} ({min(sweep.speedups):.2f})"
        rows.setdefault((sweep.scenario, sweep.peer, sweep.type), {})[sweep.collective] = cell
    lines = [
        ["Scenario", "Peer", "Type", *COLLECTIVES.values()],
        ["---"] * (3 + len(COLLECTIVES)),
        *([*key, *(cells.get(name, "") for name in COLLECTIVES)] for key, cells in rows.items()),
    ]
    return "The peer's time over Weft's: the geometric mean over the sizes, and (the worst size).\n\n" + "".join(
        f"| {' | '.join(line)} |\n" for line in lines
    )


def plot(sweeps: list[Sweep], limits: dict[str, Any], path: Path) -> None:
    """One scenario in fp32: times beside the machine's limits, and below them the ratios."""
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weft"})
    collectives = [name for name in COLLECTIVES if any(sweep.collective == name for sweep in sweeps)]
    figure = Figure(figsize=(1 + 3 * len(collectives), 6.4), layout="constrained")
    figure.suptitle(f"{sweeps[0].scenario}, fp32, on the CPU")
    panels = figure.subplots(2, len(collectives), sharex=True, sharey="row", squeeze=False)
    colours = {peer: f"C{index}" for index, peer in enumerate(dict.fromkeys(sweep.peer for sweep in sweeps))}
    for collective, times, ratios in zip(collectives, *panels, strict=True):
        own = [sweep for sweep in sweeps if (sweep.collective, sweep.type) == (collective, "float")]
        for sweep in own:
            times.loglog(sweep.sizes, sweep.peer_us, color=colours[sweep.peer], label=sweep.peer)
            ratios.loglog(sweep.sizes, sweep.speedups, color=colours[sweep.peer])
        times.loglog(own[0].sizes, own[0].weft_us, "k", linewidth=2.5, label=f"Weft (beside {own[0].peer})")
        copies = limits["results"]
        times.plot(
            [row["bytes"] for row in copies], [row["memcpy_us"] for row in copies], "k--", linewidth=1, label="memcpy"
        )
        times.axhline(limits["round_trip_us"], color="k", linestyle=":", linewidth=1, label="cache line round trip")
        times.set(title=COLLECTIVES[collective], ylim=(0.05, None))
        ratios.axhline(1, color="k", linewidth=1)
        ratios.set_xlabel("bytes")
    panels[0][0].set_ylabel("µs")
    panels[1][0].set_ylabel("the peer's time over Weft's")
    figure.legend(*panels[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, metadata={"Date": None})
