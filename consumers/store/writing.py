"""The commit: append to the log and sync it, then record everything else in one SQLite transaction.

Whatever the log holds beyond the recorded position was never acknowledged, and recovery cuts it off.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import msgpack

from consumers.store import layout
from consumers.store.archive import Archive
from consumers.store.layout import Position
from consumers.store.settings import StoreSettings
from stream.data.errors import BadInput, FlesimError
from stream.delivery.wire import Frame

SCHEMA = """
pragma locking_mode = exclusive;  -- a network file system has no shared memory for the WAL's index
pragma journal_mode = wal;
pragma synchronous = full;
begin exclusive;
create table if not exists checkpoint (id integer primary key, segment integer, length integer, state blob);
create table if not exists losses (slice integer, fate text);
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

    @property
    def size(self) -> int:
        return sum(map(len, chain(self.records, *(frames for _, frames in self.quarantine.values()))))


class Store:
    def __init__(self, folder: Path, settings: StoreSettings) -> None:
        self._folder, self._settings = folder, settings
        with self._reporting(), ExitStack() as resources:
            self._database = resources.enter_context(closing(_connect(folder)))
            row = self._database.execute("select segment, length, state from checkpoint").fetchone() or (0, 0, None)
            self._position = Position(*row[:2])
            self.state: bytes | None = row[2]
            """What the last commit was given."""
            (folder / layout.LOG).mkdir(exist_ok=True)
            (folder / layout.COMMITTED).touch()
            self._marker = resources.enter_context((folder / layout.COMMITTED).open("r+b", buffering=0))
            self._archive = resources.enter_context(closing(Archive(folder, settings.keep)))
            self._recover()
            self._resources = resources.pop_all()

    def commit(self, commit: Commit, state: bytes) -> None:
        """When this returns, all of it is durable. If it raises, none of it counts."""
        with self._reporting():
            self._archive.check()
            require_space(self._folder, self._settings)
            for number, (reason, frames) in commit.quarantine.items():
                self._quarantine(number, reason, frames)
            length = self._append(commit.records) if commit.records else self._position.length
            self._record(length, state, commit.losses, close=length >= self._settings.segment)

    def finish(self) -> None:
        """Leaves everything in Parquet."""
        with self._reporting():
            if self._position.length:
                self._record(self._position.length, self.state, [], close=True)
            self._archive.check(most_waiting=0)

    def close(self) -> None:
        self._resources.close()

    def _recover(self) -> None:
        segment, length = self._position
        path = layout.log_path(self._folder, segment)
        if (path.stat().st_size if path.exists() else 0) < length:
            raise BadInput(f"{path} has lost data that was committed, so the run cannot go on")
        if any(int(kept.stem) >= segment for kept in layout.parquet_paths(self._folder)):
            # Going on would take those files for its own, and so lose some events and repeat others
            raise BadInput(
                f"{self._folder / layout.DATABASE} is missing or older than the kept events, so the run cannot go on: "
                f"restore it, with any {layout.DATABASE}-wal"
            )
        if length:
            os.truncate(path, length)
        else:
            path.unlink(missing_ok=True)
        self._publish()
        layout.sync_folder(self._folder)
        for closed in layout.log_segments(self._folder):
            if closed < segment:
                self._archive.add(closed)

    def _append(self, records: list[Frame]) -> int:
        path = layout.log_path(self._folder, self._position.segment)
        with path.open("ab") as log:
            log.writelines(records)
            log.flush()
            os.fsync(log.fileno())
            length = log.tell()
        if self._position.length == 0:
            layout.sync_folder(path.parent)
        return length

    def _record(self, length: int, state: bytes | None, losses: list[tuple[int, str]], close: bool) -> None:
        segment = self._position.segment
        position = Position(segment + 1, 0) if close else Position(segment, length)
        with self._database as transaction:
            transaction.execute("replace into checkpoint values (0, ?, ?, ?)", (*position, state))
            if losses:
                transaction.executemany("insert into losses values (?, ?)", losses)
                transaction.execute("delete from losses where rowid <= last_insert_rowid() - ?", (MOST_LOSSES,))
        self._position, self.state = position, state
        self._publish()
        if close:
            self._archive.add(segment)

    def _publish(self) -> None:
        os.pwrite(self._marker.fileno(), self._position.pack(), 0)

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
            f"{settings.min_free / 1e6:.0f} MB. What was committed is safe: make room, then use --resume"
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
        raise
    return database
