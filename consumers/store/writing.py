"""The commit: append to the log and sync it, then record everything else in one SQLite transaction.

Whatever the log holds beyond the recorded position was never acknowledged, and recovery cuts it off.
The position has the checksum of the open segment so far. A closed segment ends in its own.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import msgpack

from flesim.consumers.store import checkpoint, layout
from flesim.consumers.store.archive import Archive
from flesim.consumers.store.checkpoint import START, Position
from flesim.consumers.store.layout import Checksums, Damaged, trailer
from flesim.consumers.store.partition import Partition
from flesim.consumers.store.settings import StoreSettings
from flesim.stream.delivery.wire import Frame
from flesim.stream.errors import BadInput, FlesimError

SCHEMA = """
pragma locking_mode = exclusive;  -- a network file system has no shared memory for the WAL's index
pragma journal_mode = wal;
pragma synchronous = full;
begin exclusive;
create table if not exists checkpoint (id integer primary key, record blob);
create table if not exists losses (slice integer, fate text);
create table if not exists epoch_totals (epoch integer primary key, record blob);
commit;
"""
MOST_LOSSES = 1_000_000
"""Slices that were not processed are listed by number, the latest so many. All are counted."""


@dataclass
class Commit:
    records: list[Frame] = field(default_factory=list)
    losses: list[tuple[int, str]] = field(default_factory=list)
    quarantine: dict[int, tuple[str, list[Frame]]] = field(default_factory=dict)
    """The reason and the slice's frames, by its number."""
    epoch_states: dict[int, bytes] = field(default_factory=dict)
    """Of the epochs whose counts have changed."""

    @property
    def size(self) -> int:
        return sum(map(len, chain(self.records, *(frames for _, frames in self.quarantine.values()))))


class Store:
    def __init__(self, folder: Path, settings: StoreSettings) -> None:
        refuse_older_format(folder)
        self._folder, self._settings, self._checksums = folder, settings, Checksums(folder)
        with self._reporting(), ExitStack() as resources:
            self._database = resources.enter_context(closing(_connect(folder)))
            row = checkpoint.checkpoint_row(self._database, folder)
            self._position, state = (START, None) if row is None else checkpoint.unpack_checkpoint(self._checksums, row)
            self.state: bytes | None = state
            """What the last commit was given."""
            self.epoch_states = [
                bytes(self._checksums.without_trailer(folder / layout.DATABASE, record))
                for (record,) in self._database.execute("select record from epoch_totals order by epoch")
            ]
            """As they were when the store was opened."""
            self._refuse_older_ledger(is_empty=row is None)
            (folder / layout.LOG).mkdir(exist_ok=True)
            (folder / layout.COMMITTED).touch()
            self._marker = resources.enter_context((folder / layout.COMMITTED).open("r+b", buffering=0))
            self._archive = resources.enter_context(closing(Archive(self._checksums, settings.keep)))
            self._recover()
            self._resources = resources.pop_all()

    def commit(self, commit: Commit, state: bytes) -> None:
        """When this returns, all of it is durable. If it raises, none of it counts, and the store must be closed."""
        with self._reporting(), self._stopping_archive_on_failure():
            self._archive.check()
            require_space(self._folder, self._settings)
            for number, (reason, frames) in commit.quarantine.items():
                self._quarantine(number, reason, frames)
            size = sum(map(len, commit.records))
            close = size > 0 and self._position.length + size >= self._settings.segment
            self._advance(self._append(commit.records, close) if size else self._position, state, commit)

    def finish(self) -> None:
        """Leaves everything in Parquet."""
        with self._reporting(), self._stopping_archive_on_failure():
            if self._position.length:
                self._advance(self._append([], close=True), self.state, Commit())
            self._archive.check(most_waiting=0)

    def close(self) -> None:
        self._resources.close()

    def _refuse_older_ledger(self, is_empty: bool) -> None:
        """Going on would take later files for its own, and so lose some events and repeat others."""
        closed = map(layout.segment_of, layout.parquet_paths(self._folder))
        reached = [Position(segment + 1, 0) for segment in closed if segment is not None]
        if (self._folder / layout.COMMITTED).exists():
            with suppress(Damaged):  # It is written again
                reached.append(checkpoint.read_marker(self._checksums))
        if max(reached, default=START) > self._position or (is_empty and layout.log_paths(self._folder)):
            raise checkpoint.older_ledger(self._folder)

    def _recover(self) -> None:
        segment, length, _ = self._position
        self._advance(self._position, self.state, Commit())
        self._marker.truncate(len(checkpoint.pack_marker(self._checksums, self._position)))
        os.fsync(self._marker.fileno())
        for folder in (self._folder / layout.LOG, self._folder):
            layout.sync_folder(folder)
        first_log = self._archive.recover()
        try:
            list(Partition(self._folder, read_ledger=False).segments(checksums=False))
        except Damaged as damage:
            raise Damaged(f"{damage}. To go on, restore it, or let store.keep delete that part") from None
        path = layout.log_path(self._folder, segment)
        if length:
            os.truncate(path, length)
        else:
            path.unlink(missing_ok=True)
        self._checksum = self._checksums.running(path, layout.read_file(path) if length else b"")
        for closed in range(first_log, segment):
            self._archive.add(closed)

    def _append(self, records: list[Frame], close: bool) -> Position:
        segment = self._position.segment
        path = layout.log_path(self._folder, segment)
        for record in records:
            self._checksum.update(record)
        with path.open("ab") as log:
            log.writelines([*records, trailer(self._checksum)] if close else records)
            log.flush()
            os.fsync(log.fileno())
            length = log.tell()
        if self._position.length == 0:
            layout.sync_folder(path.parent)
        return Position(segment + 1, 0) if close else Position(segment, length, self._checksum.intdigest())

    def _advance(self, position: Position, state: bytes | None, commit: Commit) -> None:
        with self._database as transaction:
            record = checkpoint.pack_checkpoint(self._checksums, position, state)
            transaction.execute("replace into checkpoint values (0, ?)", (record,))
            for epoch, counts in commit.epoch_states.items():
                record = self._checksums.with_trailer(self._folder / layout.DATABASE, counts)
                transaction.execute("replace into epoch_totals values (?, ?)", (epoch, record))
            if commit.losses:
                transaction.executemany("insert into losses values (?, ?)", commit.losses)
                transaction.execute("delete from losses where rowid <= last_insert_rowid() - ?", (MOST_LOSSES,))
        before, self._position, self.state = self._position, position, state
        os.pwrite(self._marker.fileno(), checkpoint.pack_marker(self._checksums, position), 0)
        if position.segment > before.segment:
            self._checksum = self._checksums.running(layout.log_path(self._folder, position.segment))
            self._archive.add(before.segment)

    def _quarantine(self, number: int, reason: str, frames: list[Frame]) -> None:
        folder = self._folder / layout.QUARANTINE
        folder.mkdir(exist_ok=True)
        packed = msgpack.packb([bytes(frame) for frame in frames])
        for suffix, content in (("msgpack", packed), ("txt", reason.encode())):
            with (folder / f"slice-{number}.{suffix}").open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        layout.sync_folder(folder)

    @contextmanager
    def _stopping_archive_on_failure(self) -> Iterator[None]:
        """The summary that follows says what is on disk, so that must not change any more."""
        try:
            yield
        except BaseException:
            self._archive.close()
            raise

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise FlesimError(f"cannot write in {self._folder}: {cause}. What was committed is safe") from None


def require_space(folder: Path, settings: StoreSettings) -> None:
    free = shutil.disk_usage(folder).free
    if free < settings.min_free:
        raise FlesimError(
            f"the disk of {folder} is nearly full: {free / 1e6:.0f} MB are free, and store.min_free is "
            f"{settings.min_free / 1e6:.0f} MB. What was committed is safe: make room outside the run's folder, "
            "or set store.keep, then use --resume"
        )


def refuse_older_format(folder: Path) -> None:
    if (version := layout.read_manifest(folder)["format_version"]) != layout.FORMAT_VERSION:
        raise BadInput(
            f"the run in {folder} has format {version}, which this flesim reads but cannot resume: "
            "finish it with the flesim that began it"
        )


def refuse_live(folder: Path) -> None:
    if (folder / layout.DATABASE).exists():
        try:
            _connect(folder).close()
        except sqlite3.Error as error:
            raise BadInput(f"cannot open {folder / layout.DATABASE}: {error}") from None


def _connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / layout.DATABASE, timeout=1.0, check_same_thread=False)
    try:
        database.executescript(SCHEMA)
    except sqlite3.Error as error:
        database.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise BadInput(f"the run in {folder} is still going: another selector has it") from None
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise Damaged(f"{folder / layout.DATABASE} is damaged: {error}") from None
        raise
    return database
