"""One partition's committed segments, each checked as it is read. It takes no lock, and the run may be live.

A live run changes under its reader in three ways, and the order of the selector's steps tells each from damage:
1. A file appears only after the position that covers it. So files are listed before the position is read.
2. A log goes only after its Parquet files and their index have come.
3. Parquet files go only after the index lists their segment as deleted.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from flesim.consumers.store import checkpoint, index, layout
from flesim.consumers.store.checkpoint import START, Position
from flesim.consumers.store.index import Deleted, Files, KeptFile, Rows
from flesim.consumers.store.joining import RunLines, joined
from flesim.consumers.store.layout import Checksums, Content, Damaged
from flesim.stream.delivery.wire import BadFrame, read_batch


class Segment(NamedTuple):
    number: int
    rows: Rows
    size: int
    """Bytes on disk."""
    table: pa.Table | None
    """The one that was asked for, if the segment has it."""


class Partition:
    def __init__(self, folder: Path, read_ledger: bool = True) -> None:
        """The selector's own process must leave `read_ledger` off."""
        self.folder, self._checksums = folder, Checksums(folder)
        self.faults: list[Damaged] = []
        """Damage to the summary, the marker or the ledger. Either of the last two is enough to read by."""
        self.summary: dict[str, Any] = self._noting_faults(self._read_summary) or {}
        self._logs, self._parquet = layout.log_paths(folder), layout.parquet_paths(folder)
        self.has_begun = bool(self.summary or self._logs or self._parquet)
        self.position = self._committed(read_ledger)
        self.deleted = self._read_deleted()
        self._lines = RunLines(folder)

    def segments(self, table: str | None = None, checksums: bool = True) -> Iterator[Segment]:
        """Oldest first. With a table, it reads and checks that. With none, it checks all: by size, or by checksum too.

        `deleted` may grow meanwhile, and cover segments that have been given already.
        """
        listed = self._listed(table)
        for number in range(self.deleted.segments, self.position.segment + (self.position.length > 0)):
            if segment := self._segment(number, table, checksums):
                for path in listed[number]:
                    if path.parent.name not in segment.rows:
                        raise _foreign(path)
                yield segment

    def segment(self, number: int, table: str) -> Segment | None:
        """One of those that `segments` gives. None once it is deleted."""
        return self._segment(number, table, checksums=True)

    def _committed(self, read_ledger: bool) -> Position:
        marked, recorded = self._noting_faults(self._read_marker), None
        if read_ledger:
            with suppress(checkpoint.LedgerInUse):
                recorded = self._noting_faults(self._read_ledger)
        if marked and recorded and recorded < marked:
            self.faults.append(checkpoint.older_ledger(self.folder))
        if not self.has_begun:
            self.faults.clear()  # A selector that is starting has not written them yet
        elif not (marked or recorded):
            raise Damaged(", and ".join(map(str, self.faults)))
        # The marker is not synced, so after a kill or a power cut the ledger may be ahead of it
        position = max(marked or START, recorded or START)
        if position.segment < self.summary.get("store", {}).get("segments", 0):
            raise Damaged(f"{self.folder / layout.DATABASE} is older than {layout.SUMMARY}: copy the folder again")
        return position

    def _noting_faults(self, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except Damaged as fault:
            self.faults.append(fault)
            return None

    def _listed(self, table: str | None) -> defaultdict[int, list[Path]]:
        """The Parquet files that were there, by segment. Refuses what no committed segment can account for."""
        for path in self._logs:
            if (number := layout.segment_of(path)) is None or number > self.position.segment:
                raise _foreign(path)
        listed = defaultdict(list)
        for path in self._parquet:
            if table in (None, path.parent.name):
                if (number := layout.segment_of(path)) is None or number >= self.position.segment:
                    raise _foreign(path)
                listed[number].append(path)
        return listed

    def _segment(self, number: int, table: str | None, checksums: bool) -> Segment | None:
        """None once it is deleted."""
        files = self._read_files(number)
        while number >= self.deleted.segments:
            try:
                if files is None:
                    return self._from_log(number, table)
                return self._from_parquet(number, files, table, checksums)
            except Damaged:
                before, files = files, self._read_files(number)
                self.deleted = self._read_deleted()
                if files == before and number >= self.deleted.segments:
                    if files is None and number < self.position.segment:
                        self._require_log(number)
                    raise
        return None

    def _from_log(self, number: int, table: str | None) -> Segment:
        path, is_open = layout.log_path(self.folder, number), number == self.position.segment
        content = layout.read_file(path, self.position.length if is_open else None)
        tables = decode_log(path, self._verified_log(path, content, is_open))
        found = self._lines.applied_to(tables[table]) if table in tables else None
        return Segment(number, {name: len(each) for name, each in tables.items()}, len(content), found)

    def _from_parquet(self, number: int, files: Files, table: str | None, checksums: bool) -> Segment:
        found = None
        for name, file in files.items():
            if table in (None, name):
                path = layout.parquet_path(self.folder, name, number)
                with layout.reading(path):
                    size = path.stat().st_size
                if size != file.size:
                    raise Damaged(f"{path} is damaged, or belongs elsewhere: it has {size:,} bytes, not {file.size:,}")
                if checksums:
                    content = layout.read_file(path)
                    self._verify_parquet(path, content, file)
                    if table or file.checksum is None:
                        found = self._lines.applied_to(_decode_parquet(path, content))
        return Segment(number, index.rows_of(files), index.size_of(files), found if table else None)

    def _read_summary(self) -> Any:
        path = self.folder / layout.SUMMARY
        with layout.reading(path):
            try:
                return dict(json.loads(path.read_bytes()))
            except FileNotFoundError:
                return None
            except ValueError, TypeError:
                raise Damaged(f"{path} is damaged: it is not the JSON of a summary") from None

    # What follows differs in format 1

    def _read_marker(self) -> Position:
        return checkpoint.read_marker(self._checksums)

    def _read_ledger(self) -> Position:
        return checkpoint.unpack_checkpoint(self._checksums, checkpoint.copied_checkpoint_row(self.folder))[0]

    def _read_deleted(self) -> Deleted:
        return index.read_deleted(self._checksums)

    def _read_files(self, number: int) -> Files | None:
        return index.read_files(self._checksums, number)

    def _require_log(self, number: int) -> None:
        if not (log := layout.log_path(self.folder, number)).exists():
            raise Damaged(f"{layout.index_path(self.folder, number)} is missing, and so is {log}") from None

    def _verified_log(self, path: Path, content: bytes, is_open: bool) -> Content:
        if not is_open:
            return self._checksums.without_trailer(path, content)
        self._checksums.verify(path, content, self.position.checksum)
        return content

    def _verify_parquet(self, path: Path, content: bytes, file: KeptFile) -> None:
        self._checksums.verify(path, content, file.checksum)


def decode_log(path: Path, content: Content) -> dict[str, pa.Table]:
    """A log is Arrow IPC streams, end to end, each with one batch that names its table."""
    batches, source = defaultdict(list), pa.BufferReader(content)
    try:
        while source.tell() < len(content):
            name, batch = read_batch(source)
            batches[name].append(pa.Table.from_batches([batch]))
        return {name: joined(parts) for name, parts in batches.items()}
    except (BadFrame, pa.ArrowInvalid) as error:
        raise Damaged(f"{path} is damaged near byte {source.tell()}: {error}") from None


def _decode_parquet(path: Path, content: bytes) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read()
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None


def _foreign(path: Path) -> Damaged:
    return Damaged(f"{path} is not among the files that the run's ledger lists: move it away")
