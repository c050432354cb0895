"""Runs a program that uses Gloo, and leaves without finalizing the interpreter.

PyTorch's caches can keep a Gloo group and its threads alive after destroy_process_group. If one of those threads is
still waiting for the GIL, to drop its last tensor, when the interpreter is finalized, the process aborts.
"""

import os
import runpy
import sys

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
sys.stdout.flush()
os._exit(0)
