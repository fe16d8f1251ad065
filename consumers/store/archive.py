"""Turns closed segments of the log into Parquet, off the commit path, and deletes the oldest if asked to."""

import os
import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flesim.consumers.store import index, layout
from flesim.consumers.store.index import Deleted, Files, KeptFile
from flesim.consumers.store.layout import Checksums
from flesim.consumers.store.partition import decode_log
from flesim.stream.io.files import new_file
from flesim.stream.io.parquet import quick_options

MOST_WAITING = 4
"""Beyond so many closed segments, commits wait. That bounds the log on disk, and the time that a run takes to end."""
WRITE_BYTES = 1 << 21
"""Unbuffered, each page is two system calls, which cost about as much as its checksum."""


class Archive:
    def __init__(self, checksums: Checksums, keep_bytes: float | None) -> None:
        self._folder, self._checksums, self._keep_bytes = checksums.folder, checksums, keep_bytes
        self._thread = ThreadPoolExecutor(1, "archive", _give_way)
        self._jobs: deque[Future[None]] = deque()
        self._deleted = index.read_deleted(checksums)
        self._left: deque[Files] = deque()
        """The segments in Parquet, from the first that is not deleted."""
        self._left_bytes = 0

    def recover(self) -> int:
        """Finishes what a death cut short. Returns the first segment that is not Parquet."""
        for path in self._folder.glob(f"{layout.KEPT}/*/.*.partial.parquet"):
            path.unlink()
        for path in [*layout.parquet_paths(self._folder), *self._folder.glob(f"{layout.INDEX}/*.msgpack")]:
            if (segment := layout.segment_of(path)) is not None and segment < self._deleted.segments:
                path.unlink()
        segment = self._deleted.segments
        while (files := index.read_files(self._checksums, segment)) is not None:
            self._retire_log(segment, files)
            segment += 1
        self._trim()
        return segment

    def add(self, segment: int) -> None:
        self._jobs.append(self._thread.submit(self._convert, segment))

    def check(self, most_waiting: int = MOST_WAITING) -> None:
        """Raises what went wrong in the thread."""
        while self._jobs and (self._jobs[0].done() or len(self._jobs) > most_waiting):
            self._jobs.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _convert(self, segment: int) -> None:
        if segment != self._deleted.segments + len(self._left):
            return  # An earlier one has failed, and the run is ending with that error
        log = layout.log_path(self._folder, segment)
        with layout.reading(log):
            content = self._checksums.without_trailer(log, _mapped(log))
        files = {name: self._write(segment, name, table) for name, table in decode_log(log, content).items()}
        index.write_files(self._checksums, segment, files)
        layout.sync_folder(self._folder)
        self._retire_log(segment, files)
        self._trim()

    def _write(self, segment: int, name: str, table: pa.Table) -> KeptFile:
        path = layout.parquet_path(self._folder, name, segment)
        path.unlink(missing_ok=True)  # Left by a death before the index was written
        with new_file(path) as temporary, pa.output_stream(temporary, buffer_size=WRITE_BYTES) as stream:
            # Page checksums are for those who open one file without the index, as `flesim find` does
            pq.write_table(table, stream, write_page_checksum=True, **quick_options(table.schema))
        file = KeptFile(len(table), path.stat().st_size, self._checksums.of(path, _mapped(path)))
        _evict(path)
        for parent in path.parents[:2]:
            layout.sync_folder(parent)
        return file

    def _retire_log(self, segment: int, files: Files) -> None:
        layout.log_path(self._folder, segment).unlink(missing_ok=True)
        self._left.append(files)
        self._left_bytes += index.size_of(files)

    def _trim(self) -> None:
        """Whole segments go, so that the tables stay in step. The newest always stays."""
        while self._keep_bytes is not None and self._left_bytes > self._keep_bytes and len(self._left) > 1:
            segment, files = self._deleted.segments, self._left[0]
            deleted = Deleted(segment + 1, index.summed([self._deleted.rows, index.rows_of(files)]))
            index.write_deleted(self._checksums, deleted)
            self._deleted = deleted
            self._left_bytes -= index.size_of(self._left.popleft())
            for name in files:
                layout.parquet_path(self._folder, name, segment).unlink(missing_ok=True)
            layout.index_path(self._folder, segment).unlink()


def _mapped(path: Path) -> memoryview:
    """Only for files that nobody cuts short any more."""
    with pa.memory_map(str(path)) as file:
        return memoryview(file.read_buffer())


def _give_way() -> None:
    """A segment takes a core for a tenth of a second, which slices in flight should not wait for."""
    if sys.platform == "linux":  # elsewhere it would slow the whole process
        os.nice(10)


def _evict(path: Path) -> None:
    """The run will not read it again. Left in the page cache, it would make each later write claim fresh memory."""
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
