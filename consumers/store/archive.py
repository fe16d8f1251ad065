"""Turns closed segments of the log into Parquet, off the commit path, and deletes the oldest if asked to."""

import itertools
import os
import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq

from consumers.store import layout
from consumers.store.reading import read_log
from stream.data.tables.output import new_file
from stream.data.tables.parquet import quick_options

MOST_WAITING = 4
"""Beyond so many closed segments, commits wait. That bounds the log on disk, and the time that a run takes to end."""


class Archive:
    def __init__(self, folder: Path, keep_bytes: float | None) -> None:
        self._folder, self._keep_bytes = folder, keep_bytes
        self._thread = ThreadPoolExecutor(1, "archive", _give_way)
        self._jobs: deque[Future[None]] = deque()
        for leftover in folder.glob(f"{layout.KEPT}/*/.*.partial.parquet"):
            leftover.unlink()

    def add(self, segment: int) -> None:
        self._jobs.append(self._thread.submit(self._convert, segment))

    def check(self, most_waiting: int = MOST_WAITING) -> None:
        """Raises what went wrong in the thread."""
        while self._jobs and (self._jobs[0].done() or len(self._jobs) > most_waiting):
            self._jobs.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _convert(self, segment: int) -> None:
        log = layout.log_path(self._folder, segment)
        for name, table in read_log(log, closed=True).items():
            path = layout.parquet_path(self._folder, name, segment)
            if not path.exists():
                with new_file(path) as temporary:
                    pq.write_table(table, temporary, **quick_options(table.schema))
                _evict(path)
            for parent in path.parents[:2]:
                layout.sync_folder(parent)
        log.unlink()
        if self._keep_bytes is not None:
            self._trim(self._keep_bytes)

    def _trim(self, keep_bytes: float) -> None:
        """Whole segments go, so that the tables stay in step. The newest always stays."""
        size = 0
        by_segment = itertools.groupby(reversed(layout.parquet_paths(self._folder)), key=lambda path: path.stem)
        for age, (_, group) in enumerate(by_segment):
            paths = list(group)
            size += sum(path.stat().st_size for path in paths)
            if age and size > keep_bytes:
                for path in paths:
                    path.unlink()


def _give_way() -> None:
    """A segment takes a core for a tenth of a second, which slices in flight should not wait for."""
    if sys.platform == "linux":  # elsewhere it would slow the whole process
        os.nice(10)


def _evict(path: Path) -> None:
    """The run will not read it again. Left in the page cache, it would make each later write claim fresh memory."""
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
