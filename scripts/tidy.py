"""Runs clang-tidy on the sources that are not known to pass. scripts/lint calls it.

A source's digest covers all that decides the verdict: its commands, the content of every file that it includes, the
configuration and clang-tidy's version. A digest is known to pass if it has passed on this machine, or if the same
digest is found in the commit that .ci/linted names.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft/clang-tidy"
TIDY = ("clang-tidy-22", "--quiet")
DATABASE = "build/lint/compile_commands.json"
# The presets do not build these.
EXTENSIONS = ("python/native.cpp", "python/weft_ccl/torch/csrc/module.cpp", "tests/python/emulated_gpu.cpp")
GCC_ONLY = " -fvect-cost-model=dynamic"
CORES = len(os.sched_getaffinity(0))

Command = dict[str, str]


def output_of(*command: str | Path, folder: Path = ROOT) -> str:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def sources_under(paths: list[str]) -> list[str]:
    names = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *paths).splitlines()
    # The benchmark's own sources need the headers of peers that only it installs.
    names = [name for name in names if not name.startswith("scripts/benchmarks/")]
    return [name for name in names if name.endswith(".cpp") and (ROOT / name).exists()]


@functools.cache
def tidy_version() -> str:
    return output_of(TIDY[0], "--version").splitlines()[0].strip()


@functools.cache
def content_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def extensions_headers() -> list[str]:
    from torch.utils.cpp_extension import include_paths

    return [nanobind.include_dir(), sysconfig.get_path("include"), *include_paths()]


def configure(tree: Path) -> list[Command]:
    """Writes the tree's commands. They use no precompiled header, so a source must include what it needs."""
    options = ("-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON", "-DWEFT_CCACHE=OFF", "--no-warn-unused-cli")
    output_of("cmake", "--preset=release", "-B", (tree / DATABASE).parent, *options, folder=tree)
    headers = (f"-I{tree}/include", *(f"-isystem{folder}" for folder in extensions_headers()))
    extensions = [str(tree / name) for name in EXTENSIONS if (tree / name).exists()]
    commands: list[Command] = json.loads((tree / DATABASE).read_text())
    commands = [each for each in commands if each["file"] not in extensions]
    for each in commands:
        each["command"] = each["command"].replace(GCC_ONLY, "")
    for extension in extensions:
        command = shlex.join(("c++", "-std=c++20", *headers, "-c", extension))
        commands.append({"directory": str(tree), "file": extension, "command": command})
    (tree / DATABASE).write_text(json.dumps(commands, indent=2))
    return commands


def included_files(commands: list[Command]) -> dict[str, set[Path]]:
    """What clang-tidy's preprocessor reads for each source. A source that cannot be preprocessed is left out."""
    compiler = output_of("clang++-22", "-print-prog-name=clang++").strip()
    as_tidy = f"{compiler} -D__clang_analyzer__ -w"
    with tempfile.NamedTemporaryFile("w") as database:
        json.dump(
            [{**each, "command": f"{as_tidy} {each['command'].partition(' ')[2]}"} for each in commands], database
        )
        database.flush()
        scan = ("clang-scan-deps-22", "--format=experimental-full", f"--compilation-database={database.name}")
        report = subprocess.run(scan, capture_output=True, text=True, check=False).stdout
    included: dict[str, set[Path]] = defaultdict(set)
    for unit in json.loads(report)["translation-units"]:
        for command in unit["commands"]:
            included[command["input-file"]].update(map(Path, command["file-deps"]))
    return included


def digests(tree: Path) -> dict[str, str]:
    """The digest of each source that has a command, by its path in the tree. The tree's own path is no part of it."""
    commands = configure(tree)
    result = {}
    for source, included in included_files(commands).items():
        folders = [folder for folder in Path(source).parents if folder.is_relative_to(tree)]
        configuration = [folder / ".clang-tidy" for folder in folders if (folder / ".clang-tidy").exists()]
        inputs = [tidy_version(), *TIDY, *(each["command"] for each in commands if each["file"] == source)]
        inputs += [f"{path} {content_digest(path)}" for path in (*configuration, *included)]
        text = "\n".join(sorted(line.replace(sys.prefix, "").replace(str(tree), "") for line in inputs))
        result[os.path.relpath(source, tree)] = hashlib.sha256(text.encode()).hexdigest()
    return result


def linted_digests() -> set[str]:
    """The digests of the commit in .ci/linted, if the clone has it and it passed this version of clang-tidy."""
    commit, version = (line for line in (ROOT / ".ci/linted").read_text().splitlines() if not line.startswith("#"))
    is_missing = subprocess.run(("git", "cat-file", "-e", commit), cwd=ROOT, capture_output=True).returncode != 0
    if is_missing or version != tidy_version():
        print(f".ci/linted is of no use here: it needs commit {commit} and {version}.")
        return set()
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder).resolve()
        output_of("git", "archive", f"--output={tree}/tree.tar", commit)
        output_of("tar", "-xf", "tree.tar", folder=tree)
        return set(digests(tree).values())


def passes(source: str) -> bool:
    done = subprocess.run(
        (*TIDY, "-p", DATABASE, source), cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode != 0:
        print(done.stdout, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="also check the sources that are known to pass")
    parser.add_argument("paths", nargs="*", help="check only the sources under these paths of the tree")
    arguments = parser.parse_args()

    sources = sources_under(arguments.paths)
    if not sources:
        parser.error(f"there is no source under {' '.join(arguments.paths)}")
    before = digests(ROOT)
    PASSES.mkdir(parents=True, exist_ok=True)
    pending = sources
    if not arguments.all:
        known = {path.name for path in PASSES.iterdir()}
        if any(before.get(source) not in known for source in sources):
            known |= linted_digests()
        pending = [source for source in sources if before.get(source) not in known]
    print(f"clang-tidy checks {len(pending)} of {len(sources)} sources.", flush=True)

    with ThreadPoolExecutor(CORES) as pool:
        passed = [source for source, has_passed in zip(pending, pool.map(passes, pending), strict=True) if has_passed]

    # A file that was edited meanwhile may have passed in another state than its digest's.
    if passed:
        content_digest.cache_clear()
        after = digests(ROOT)
        for source in passed:
            if source in before and before[source] == after.get(source):
                (PASSES / before[source]).touch()
    return 0 if len(passed) == len(pending) else 1


if __name__ == "__main__":
    sys.exit(main())
