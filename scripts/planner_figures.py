#!/usr/bin/env python3
"""Prints the tables of docs/planner.md, and draws its plot, from plan_dump's reports."""

import json
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MACHINES = {
    "MI300X": "mi300x",
    "MI300X, link 0-1 down": "mi300x --link-down 0-1",
    "MI250X, 8 GCDs": "mi250x",
    "MI250X, GCDs 0-5": "mi250x --gpus 0,1,2,3,4,5",
    "MI250X, 16 GCDs": "mi250x-hive8",
    "MI210, two hives": "mi210",
    "MI300X, 64 partitions": "mi300x-cpx",
    "MI300X, 16 nodes": "mi300x --nodes 16",
}
# Each collective, and the usual way to run it.
RIVALS = {"allreduce": ("AllReduce", "ring", "best rings"), "alltoall": ("AllToAll", "direct", "shortest routes")}
HOSTS = (2, 8, 128)
MANY_HOSTS = (32, 48, 64, 80, 96, 128, 256)
SHORT_CALLS = [(title, mib) for title in ("AllGather", "ReduceScatter") for mib in (256, 384)]
CLUSTER_CALLS = [("AllReduce", 1024), ("AllToAll", 1024)] + [
    (title, mib) for title in ("AllGather", "ReduceScatter") for mib in (256, 512, 1024)
]


def plan(machine: str, collective: str, size: str, algorithm: str = "auto") -> Any:
    command = [str(ROOT / "build/release/tools/plan_dump"), *machine.split(), "--collective", collective]
    report = subprocess.check_output([*command, "--bytes", size, "--algo", algorithm, "--format", "json"])
    return json.loads(report)["plans"][0]["chosen"]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(x: float, y: float, share: float, colour: str) -> str:
    shape = f'<rect x="{x}" y="{y}" width="{240 * share:.1f}" height="12" fill="{colour}"/>'
    return shape + text(x + 240 * share + 4, y + 10, f"{share:.0%}", 'font-size="11"')


def cluster_cell(collective: str, mib: int, hosts: int) -> str:
    block_bytes = (mib << 20) // (8 * hosts) // 16 * 16
    input_bytes = block_bytes * (1 if collective == "allgather" else 8 * hosts)
    chosen = plan(f"mi300x --nodes {hosts}", collective, str(input_bytes))
    bound = chosen["link_limit_bus_gb_per_s"] / chosen["link_limit_share_of_bound"]
    rate = chosen["network_messages"] / chosen["simulated_us"]
    return f"{chosen['simulated_bus_gb_per_s'] / bound:.0%} ({rate:.2f})"


def print_clusters(calls: list[tuple[str, int]], counts: tuple[int, ...]) -> None:
    print("| Collective | MiB |", " | ".join(f"{hosts} hosts" for hosts in counts), "|")
    print("|---" * (2 + len(counts)) + "|")
    for title, mib in calls:
        print(f"| {title} | {mib} |", " | ".join(cluster_cell(title.lower(), mib, hosts) for hosts in counts), "|")
    print()


def main() -> None:
    print_clusters(CLUSTER_CALLS, HOSTS)
    print_clusters(SHORT_CALLS, MANY_HOSTS)
    print("| Machine | Collective | Bound | Weft | Rings or shortest routes | Simulated at 256 MiB |")
    print("|---|---|---|---|---|---|")
    shapes = [text(10, 22, "Share of the links' bound that the busiest link allows (computed)", 'font-weight="bold"')]
    for row, (name, machine) in enumerate(MACHINES.items()):
        y = 70 + 36 * row
        shapes.append(text(10, y + 17, name))
        for column, (collective, (title, algorithm, rival_name)) in enumerate(RIVALS.items()):
            x = 175 + 300 * column
            own, rival = plan(machine, collective, "1G"), plan(machine, collective, "1G", algorithm)
            share, links = own["link_limit_share_of_bound"], own["link_limit_links"]
            simulated = plan(machine, collective, "256M")
            of_links = share * simulated["simulated_bus_gb_per_s"] / own["link_limit_bus_gb_per_s"]
            print(
                f"| {name} | {title} | {links / share:.2f} | {links:.2f} ({own['algorithm']}) "
                f"| {rival['link_limit_links']:.2f} | {of_links:.0%} |"
            )
            shapes += [bar(x, y, share, "#2b6cb0"), bar(x, y + 13, rival["link_limit_share_of_bound"], "#a0aec0")]
            if row == 0:
                legend = f'{title}: <tspan fill="#2b6cb0">Weft</tspan>, <tspan fill="#718096">{rival_name}</tspan>'
                shapes.append(text(x, 56, legend))
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="770" height="365" font-family="Helvetica, Arial, sans-serif"'
    body = "\n".join(['<rect width="100%" height="100%" fill="white"/>', *shapes])
    (ROOT / "docs/images/planner.svg").write_text(f'{head} font-size="13">\n{body}\n</svg>\n')


if __name__ == "__main__":
    main()
