"""What an asynchronous operation returns."""

import queue
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import _native
from .._error import Error
from ._job import Job


def as_torch_error(error: Error) -> dist.DistBackendError:
    return dist.DistBackendError(f"weft: {error}")


class Done(dist.Work):
    def __init__(self, result: list[Tensor]) -> None:
        super().__init__()
        self._result = result

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def get_future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future()
        future.set_result(self._result)
        return future


DONE = Done([])


class Completer:
    """A thread that waits for work in turn, and then runs its callback. It starts with the first."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def add(self, task: Callable[[], None]) -> None:
        self._queue.put(task)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="weft-futures", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
            self._thread.join()

    def _run(self) -> None:
        while task := self._queue.get():
            task()
            del task


class OnCpu(Done):
    """Weft's own thread runs it. Whoever first sees it end does the copies that follow."""

    def __init__(self, job: Job, request: _native.Request, completer: Completer) -> None:
        super().__init__(list(job.result))
        self._job = job
        self.request = request
        self._completer = completer
        self._lock = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        deadline = time.monotonic() + timeout.total_seconds() if timeout else None
        while deadline is not None and not self.request.is_done():
            if time.monotonic() > deadline:
                raise dist.DistBackendError(f"weft: the operation has not ended within {timeout}.")
            time.sleep(0.0005)
        try:
            self.request.wait()
        except Error as error:
            raise as_torch_error(error) from None
        with self._lock:
            self._job.copy_back()
            self._job.copies.clear()
        return True

    def is_completed(self) -> bool:
        return self.request.is_done() and self.wait()

    def get_future(self) -> Future[list[Tensor]]:
        # Only an exception from a callback gives a future an error that C++ code, such as DDP's, recognises.
        turn: Future[None] = Future()
        future = turn.then(lambda _: self.result())
        self._completer.add(lambda: turn.set_result(None))
        return future


class OnGpu(Done):
    """It runs on a side stream. Waiting holds up the caller's stream, not the host."""

    def __init__(self, job: Job, stream: torch.cuda.Stream, check: Callable[[], None]) -> None:
        super().__init__(list(job.result))
        self.job = job
        self.ended = torch.cuda.Event()
        self._stream = stream
        self._check = check  # also launches work that was being held back

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._check()
        torch.cuda.current_stream(self._stream.device).wait_event(self.ended)
        return True

    def is_completed(self) -> bool:
        self._check()
        return bool(self.ended.query())

    def get_future(self) -> Future[list[Tensor]]:
        self._check()
        future: Future[list[Tensor]] = Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._result)
        return future
