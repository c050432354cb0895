"""The programs that the package carries."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from . import _native

HOME = Path(_native.__file__).parent


def _become(name: str) -> NoReturn:
    os.execv(HOME / "bin" / name, [name, *sys.argv[1:]])


def topo_dump() -> NoReturn:
    _become("topo_dump")


def plan_dump() -> NoReturn:
    _become("plan_dump")


def trace_merge() -> NoReturn:
    _become("trace_merge")
