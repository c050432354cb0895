"""One rank of two, which ends in the way that its argument names. Rank 1 makes no call, and waits for its stdin."""

import signal
import sys
import threading
import time

import torch
import torch.distributed as dist

import weft_ccl.torch  # noqa: F401

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
dist.init_process_group("weft")
if dist.get_rank() == 1:
    if sys.argv[1] == "between calls":
        time.sleep(2)
        dist.all_reduce(torch.ones(1))
    sys.stdin.read()
    sys.exit()

if sys.argv[1] == "work in flight":
    dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: None)
    dist.all_reduce(torch.ones(1), async_op=True)
    dist.irecv(torch.ones(1), 1).get_future().then(lambda _: time.sleep(3) or print("called back"))
    sys.exit()

BLOCKED = {
    "all_reduce": lambda: dist.all_reduce(torch.ones(1)),
    "recv": lambda: dist.recv(torch.ones(1), 1),
    "future": lambda: dist.all_reduce(torch.ones(1), async_op=True).get_future().wait(),
    "between calls": lambda: time.sleep(60),
}
threading.Timer(0.3, print, ["blocked"], {"flush": True}).start()
try:
    try:
        BLOCKED[sys.argv[1]]()
    except RuntimeError:  # PyTorch's future raises the abort, and KeyboardInterrupt follows
        assert sys.argv[1] == "future"
        for _ in range(100):
            time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted", flush=True)
if sys.argv[1] == "between calls":
    dist.all_reduce(torch.ones(1))
