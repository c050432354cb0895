"""Compiles `csrc/` against the installed PyTorch, once.

PyTorch's C++ interface changes with each release and build, so no wheel could carry a binary that suits them all.
"""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch

PACKAGE = Path(__file__).resolve().parents[1]
SOURCES = Path(__file__).resolve().with_name("csrc")


def _definitions() -> list[str]:
    """What must be as in PyTorch's own build."""
    pybind = (f"PYBIND11_{name}" for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI"))
    values = {name: getattr(torch._C, f"_{name}", None) for name in pybind}
    strings = f"-D_GLIBCXX_USE_CXX11_ABI={torch._C._GLIBCXX_USE_CXX11_ABI:d}"
    return [strings, *(f'-D{name}="{value}"' for name, value in values.items() if value is not None)]


def compiler_options() -> list[str]:
    from torch.utils.cpp_extension import include_paths  # slow to import

    folders = [*include_paths(), sysconfig.get_path("include")]
    # conda's PyTorch keeps its headers in its own prefix, which is not that of a virtual environment on top of it.
    if Path(sys.base_prefix, "conda-meta").is_dir():
        folders += [f"{sys.base_prefix}/include", f"{sys.base_prefix}/include/torch/csrc/api/include"]
    return ["-std=c++20", *_definitions(), *(f"-isystem{folder}" for folder in folders)]


def compile_extension(source: Path, output: Path) -> None:
    """The libraries have no search path in the result, since they are loaded before it is."""
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    options = ["-O1", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-w", f"-I{PACKAGE / 'include'}"]
    libraries = [f"-L{Path(torch.__file__).parent / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    libraries.append(str(PACKAGE / "lib/libweft.so.0"))
    command = [*compiler, *options, *compiler_options(), str(source), *libraries, "-o", str(output)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()
        raise RuntimeError("\n".join([f"{compiler[0]} ended with status {done.returncode}.", *errors[:5]]))


def _cached_path() -> Path:
    """Its name covers all that the binary depends on, so environments and hosts can share the folder."""
    digest = hashlib.sha256()
    for path in sorted([*SOURCES.iterdir(), *(PACKAGE / "include/weft").iterdir(), Path(__file__)]):
        digest.update(path.read_bytes())
    facts = (torch.__version__, torch.__config__.show().split("CPU capability")[0], torch.version.git_version)
    digest.update(repr((*facts, *_definitions(), os.confstr("CS_GNU_LIBC_VERSION"))).encode())
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or caches / "torch_extensions")
    return folder / "weft" / f"{digest.hexdigest()[:20]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def built_extension() -> Path:
    """One process compiles while the others wait. Raises RuntimeError or OSError."""
    path = _cached_path()
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            print(f"weft: compiling the backend for PyTorch {torch.__version__}, once, into {path}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                compile_extension(SOURCES / "module.cpp", Path(scratch) / path.name)
                (Path(scratch) / path.name).replace(path)
    return path
