"""What every role's loop needs: to hear a signal, and to have slow work done without going deaf."""

import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
DRAIN_SIGNAL = signal.SIGUSR1
"""How a supervisor passes on a SIGTERM that the role may have had as well. It counts as the first, and no further."""


class StopRequests:
    """Counts Ctrl-C and SIGTERM. The first asks for a clean stop, and the second for a quick one."""

    def __init__(self) -> None:
        self.first_at = 0.0
        self._signals = 0

    @property
    def count(self) -> int:
        return max(self._signals, int(self.first_at > 0))

    def install(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self.add())
        signal.signal(DRAIN_SIGNAL, lambda *_: self.drain())

    def add(self) -> None:
        self.drain()
        self._signals += 1

    def drain(self) -> None:
        self.first_at = self.first_at or time.monotonic()


class Background:
    """One thread, whose finished jobs wake a poll that watches `fileno`."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._reader, self._writer = socket.socketpair()

    def fileno(self) -> int:
        return self._reader.fileno()

    def submit[T](self, job: Callable[[], T]) -> Future[T]:
        future = self._thread.submit(job)
        future.add_done_callback(lambda done: done.cancelled() or self._writer.send(b"!"))
        return future

    def clear(self) -> None:
        """Call it only when the poll has reported `fileno`."""
        self._reader.recv(4096)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._reader.close()
        self._writer.close()
