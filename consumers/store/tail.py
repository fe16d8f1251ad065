"""Reads one table of one partition in the order of its commits, a piece at a time, while the run goes on.

A segment has its rows in the same order in the log and in Parquet, and a resume changes nothing that was committed.
So a count of rows marks a reader's place through both.
"""

import time
import warnings
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from flesim.consumers.store import layout
from flesim.consumers.store.checkpoint import START, Position
from flesim.consumers.store.layout import Damaged
from flesim.consumers.store.partition import Partition, Segment, decode_log
from flesim.consumers.store.version_1 import PartitionV1

LEDGER_S = 1.0
"""A kill can leave the marker a commit behind the ledger. That is dearer to read, so it is read only in a pause."""


class Cursor(NamedTuple):
    segment: int = 0
    earlier: int = 0
    """The table's rows in the segments before it."""
    passed: int = 0
    """The table's rows that have been given or missed, in all."""


class NewRows(NamedTuple):
    rows: pa.Table | None = None
    missed: int = 0
    """Rows that store.keep deleted before they were read."""


class Tail(Partition):
    def __init__(self, folder: Path, table: str, cursor: Cursor) -> None:
        super().__init__(folder)
        self.cursor, self._table = cursor, table
        self.tables = set(self.deleted.rows)
        """The names of all that it has met."""
        self._moved_at = time.monotonic()
        self._begin_segment()

    @property
    def has_ended(self) -> bool:
        """As of the last `refresh`. A resume may undo it."""
        return bool(self.summary)

    def refresh(self) -> None:
        """The summary is written after the last commit, so it is read before the position."""
        self.faults.clear()
        before, self.summary = self.summary, self._read_summary() or {}
        self.has_begun = self.has_begun or self.has_ended or self.position > START
        marked = self._noting_faults(self._read_marker) or START
        if self.summary != before or (marked <= self.position and time.monotonic() - self._moved_at > LEDGER_S):
            marked, self._moved_at = self._committed(read_ledger=True), time.monotonic()
        if marked > self.position:
            self.position, self._moved_at = marked, time.monotonic()
            self._lines.refresh()

    def next_rows(self) -> NewRows | None:
        """At most a segment. None once all has been given that was committed at the last `refresh`."""
        number, earlier, passed = self.cursor
        if number < self.deleted.segments:
            gone = self.deleted.rows.get(self._table, earlier)
            self.cursor = Cursor(self.deleted.segments, gone, max(gone, passed))
            self.tables.update(self.deleted.rows)
            self._begin_segment()
            return NewRows(missed=self.cursor.passed - passed)
        if (number, self._offset) >= self.position[:2]:
            if self.has_ended and (number > self.position.segment or earlier + self._rows_read < passed):
                raise self._older()
            return None
        if number == self.position.segment:
            try:
                return self._appended()
            except Damaged:
                self.refresh()  # The log may have been closed and converted meanwhile
                if number == self.position.segment:
                    raise
        if (segment := self._closed(number)) is None:
            return NewRows()
        self.tables.update(segment.rows)
        end = earlier + segment.rows.get(self._table, 0)
        if end < passed:
            raise self._older()
        self.cursor = Cursor(number + 1, end, end)
        self._begin_segment()
        return NewRows(None if segment.table is None else segment.table.slice(passed - earlier))

    def _begin_segment(self) -> None:
        self._log = layout.log_path(self.folder, self.cursor.segment)
        self._offset, self._rows_read, self._running = 0, 0, self._checksums.running(self._log)

    def _appended(self) -> NewRows:
        """Only the open log's new bytes are read."""
        with layout.reading(self._log), self._log.open("rb") as log:
            log.seek(self._offset)
            content = log.read(self.position.length - self._offset)
        running = self._running.copy()
        running.update(content)
        if running.intdigest() != self.position.checksum:
            raise Damaged(f"{self._log} is damaged, or belongs elsewhere: its checksum is wrong")
        tables = decode_log(self._log, content)
        self._offset, self._running = self.position.length, running
        self.tables.update(tables)
        if (rows := tables.get(self._table)) is None:
            return NewRows()
        first, passed = self.cursor.earlier + self._rows_read, self.cursor.passed
        self._rows_read += len(rows)
        self.cursor = self.cursor._replace(passed=max(passed, first + len(rows)))
        return NewRows(self._lines.applied_to(rows.slice(min(passed - first, len(rows)))))

    def _closed(self, number: int) -> Segment | None:
        return self._segment(number, self._table, checksums=True)

    def _older(self) -> Damaged:
        return Damaged(f"{self.folder} holds fewer {self._table} than were read from it before: it is an older copy")


class TailV1(Tail, PartitionV1):
    """Such a run cannot be resumed, so what it holds is all. Its open log has no checksum to read it in parts by."""

    def __init__(self, folder: Path, table: str, cursor: Cursor) -> None:
        super().__init__(folder, table, cursor)
        self._check_counts(table)
        if self.deleted.segments > cursor.segment and table not in self.deleted.rows:  # Nothing counted them
            warnings.warn(f"store.keep has deleted the oldest {table} of {folder}", stacklevel=1)
        self._last = self._segment(self.position.segment, table, checksums=True) if self.position.length else None
        self.position = Position(self.position.segment + (self.position.length > 0), 0)

    @property
    def has_ended(self) -> bool:
        return True

    def refresh(self) -> None:
        pass

    def _closed(self, number: int) -> Segment | None:
        return self._last if self._last and self._last.number == number else super()._closed(number)


def open_tail(folder: Path, table: str, cursor: Cursor) -> Tail:
    return (TailV1 if layout.read_manifest(folder)["format_version"] == 1 else Tail)(folder, table, cursor)
