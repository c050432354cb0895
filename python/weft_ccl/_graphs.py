"""The link graph and the plans for it, as `topo_dump` and `plan_dump` give them."""

import json
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ._error import Error
from ._programs import HOME

Source = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Gpu:
    index: int
    arch: str
    physical: int  # the GPU or GCD that a partition is part of
    hive: int
    numa: int


@dataclass(frozen=True)
class Link:
    """One direction of a direct xGMI connection between physical GPUs."""

    source: int
    target: int
    count: int
    gb_per_s: float


@dataclass(frozen=True)
class Nic:
    name: str
    gbit_per_s: float
    numa: int


@dataclass(frozen=True)
class Topology:
    gpus: tuple[Gpu, ...]
    xgmi: tuple[Link, ...]
    nics: tuple[Nic, ...]
    details: dict[str, Any] = field(repr=False)  # all of `topo_dump --json`


@dataclass(frozen=True)
class Plan:
    """Rates are bus bandwidths. They and the time are simulated, not measured."""

    algorithm: str
    simulated_us: float
    simulated_gb_per_s: float
    bound_gb_per_s: float | None
    details: dict[str, Any] = field(repr=False)  # all of `plan_dump --format json`


def _ask(program: str, source: Source, *arguments: str) -> dict[str, Any]:
    where = [] if source is None else ["--topo", os.fspath(source)]
    done = subprocess.run([HOME / "bin" / program, *where, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Error(done.stderr.strip().removeprefix(f"{program}: "))
    answer: dict[str, Any] = json.loads(done.stdout)
    return answer


def topology(source: Source = None) -> Topology:
    """The graph of a preset such as "mi300x", of a file, or of this machine."""
    found = _ask("topo_dump", source, "--json")
    return Topology(
        tuple(Gpu(gpu["index"], gpu["arch"], gpu["physical"], gpu["hive"], gpu["numa"]) for gpu in found["gpus"]),
        tuple(Link(link["from"], link["to"], link["count"], link["gb_per_s"]) for link in found["xgmi"]),
        tuple(Nic(nic["name"], nic["gbit_per_s"], nic["numa"]) for nic in found["nics"]),
        found,
    )


def plan(
    source: Source = None,
    collective: str = "all_reduce",
    input_bytes: int = 1 << 30,
    *,
    gpus: Iterable[int] = (),
    nodes: int = 1,
    algorithm: str = "auto",
) -> Plan:
    """What Weft would run on that machine, or on `nodes` of them."""
    subset = ",".join(map(str, gpus))
    found = _ask(
        "plan_dump",
        source,
        "--format=json",
        f"--collective={collective}",
        f"--bytes={input_bytes}",
        f"--nodes={nodes}",
        f"--algo={algorithm}",
        *([f"--gpus={subset}"] if subset else []),
    )
    chosen = found["plans"][0]["chosen"]
    bound = found["bound"]["bus_gb_per_s"] if found["bound"] else None
    return Plan(chosen["algorithm"], chosen["simulated_us"], chosen["simulated_bus_gb_per_s"], bound, found)
