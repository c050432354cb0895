"""Hears of Ctrl-C while the main thread is blocked outside Python, where no handler of Python's can run."""

import os
import signal
import socket
import struct
import threading
from collections.abc import Callable

_SO_TIMESTAMP = 29
_TIMEVAL = struct.Struct("ll")
_unblocking = threading.Lock()


def _listen(signals: socket.socket, unblock: Callable[[int], None]) -> None:
    while True:
        number, stamps, *_ = signals.recvmsg(1, socket.CMSG_SPACE(_TIMEVAL.size))
        # A handler of the program's own may want the call to go on.
        if signal.SIGINT in number and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            for *_, stamp in stamps:
                seconds, microseconds = _TIMEVAL.unpack(stamp)
                with _unblocking:
                    unblock(1_000_000 * seconds + microseconds)


def _leave_in_child(descriptor: int) -> None:
    """A forked child's signals are not its parent's."""
    if (other := signal.set_wakeup_fd(-1)) != descriptor:
        signal.set_wakeup_fd(other)


def stop() -> None:
    """A thread that returns from C++ after the interpreter has ended would abort the process."""
    _unblocking.acquire(timeout=10)  # in a forked child it may be held for good


def on_ctrl_c(unblock: Callable[[int], None]) -> None:
    """Gives `unblock` the signal's time, in microseconds. By the time that it runs, the program may have gone on.

    Python has one descriptor to write signals to. If an event loop has taken it, it stays with that loop.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    reading, writing = socket.socketpair(type=socket.SOCK_DGRAM)
    reading.settimeout(None)
    reading.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
    writing.setblocking(False)
    if (other := signal.set_wakeup_fd(writing.fileno(), warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(other)
        reading.close()
        writing.close()
        return
    descriptor = writing.detach()
    os.register_at_fork(after_in_child=lambda: _leave_in_child(descriptor))
    threading.Thread(target=_listen, args=(reading, unblock), name="weft-interrupts", daemon=True).start()
