"""Starts ranks as torchrun does."""

import os
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
EXAMPLES = ROOT / "examples/torch"
# Asked to stop, a launcher ends its ranks, and the test shows what they printed. The status is then 124.
TIME_LIMIT = ("timeout", "--foreground", "--kill-after=35", "240")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(ranks, *command, **environment):
    where = ("--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}")
    done = subprocess.run(
        [*TIME_LIMIT, sys.executable, "-m", "torch.distributed.run", *where, *command],
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise AssertionError(f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def start(ranks, *command, each=lambda rank: {}):
    """With no launcher to end the others when one fails. `each` gives a rank's own variables."""
    job = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": str(ranks),
        "OMP_NUM_THREADS": "1",
    }
    return [
        subprocess.Popen(
            [sys.executable, *command],
            env={**os.environ, **job, "RANK": str(rank), **each(rank)},
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        for rank in range(ranks)
    ]
