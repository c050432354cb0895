"""weft-run: puts Weft's librccl.so.1 under a program that is not changed."""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ._programs import HOME


def _smi_library() -> Path | None:
    """The SMI library that RCCL would have loaded. Some PyTorch wheels use it without naming it themselves."""
    torch = importlib.util.find_spec("torch")
    bundled = [Path(folder) / "lib" for folder in (torch and torch.submodule_search_locations) or []]
    for folder in [*bundled, Path(os.environ.get("ROCM_PATH", "/opt/rocm")) / "lib"]:
        if any(folder.glob("librccl.so*")):
            return min(folder.glob("librocm_smi64.so*"), default=None)
    return None


def _environment(report: str) -> dict[str, str]:
    environment = {**os.environ, "WEFT_REPORT": report}
    for name, library in (("LD_AUDIT", HOME / "lib/libweft_redirect.so"), ("LD_PRELOAD", _smi_library())):
        if library is not None:
            environment[name] = ":".join(filter(None, [str(library), environment.get(name)]))
    return environment


def _summary(report: str) -> str:
    calls: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for name, count, size in (line.split() for line in report.splitlines()):
        calls[name] += int(count)
        sizes[name] += int(size)
    if not calls:
        return "Weft served no call. The program made none through RCCL, or its ranks were killed or ran elsewhere."
    rows = "".join(f"\n  {name:16}{count:12} calls{sizes[name]:18} bytes" for name, count in calls.most_common())
    return f"Weft served these, summed over this host's ranks:{rows}"


def _advice(command: list[str]) -> str | None:
    line = " ".join(command).replace("_", "-")
    if ("vllm" in line or "sglang" in line) and "--disable-custom-all-reduce" not in line:
        return "vLLM and SGLang run most AllReduces themselves. --disable-custom-all-reduce leaves them to Weft."
    return None


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="weft-run", description="Runs a command with Weft in RCCL's place, and reports the calls that it served."
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    command: list[str] = parser.parse_args().command
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        parser.error("name a command")
    if advice := _advice(command):
        print(f"weft-run: {advice}", file=sys.stderr)

    with tempfile.NamedTemporaryFile("r", prefix="weft-report-") as report:
        try:
            child = subprocess.Popen(command, env=_environment(report.name), close_fds=False)
        except OSError as error:
            print(f"weft-run: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            return 127
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the child too
        for passed_on in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(passed_on, lambda number, _: child.send_signal(number))
        status = child.wait()
        print(f"weft-run: {_summary(report.read())}", file=sys.stderr)
    return status if status >= 0 else 128 - status
