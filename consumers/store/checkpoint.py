"""How far the log is committed. The ledger's database records it, and a marker file repeats it for live readers."""

import sqlite3
import struct
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from flesim.consumers.store import layout
from flesim.consumers.store.layout import Checksums, Damaged

MARKER_ATTEMPTS, MARKER_PAUSE_S = 3, 0.01
"""The selector overwrites the marker in place, so a reader may catch half of a write."""

_MARKER = struct.Struct("<QQQ")


class Position(NamedTuple):
    """Earlier segments are closed. Of this one, so many bytes count, and these have that checksum."""

    segment: int
    length: int
    checksum: int = 0


START = Position(0, 0)


def pack_marker(checksums: Checksums, position: Position) -> bytes:
    return checksums.with_trailer(checksums.folder / layout.COMMITTED, _MARKER.pack(*position))


def read_marker(checksums: Checksums) -> Position:
    path = checksums.folder / layout.COMMITTED

    def read() -> Position:
        return Position(*_MARKER.unpack(checksums.without_trailer(path, layout.read_file(path))))

    for _ in range(MARKER_ATTEMPTS - 1):
        with suppress(Damaged):
            return read()
        time.sleep(MARKER_PAUSE_S)
    return read()


def pack_checkpoint(checksums: Checksums, position: Position, state: bytes | None) -> bytes:
    """SQLite has no checksums of its own."""
    return checksums.with_trailer(checksums.folder / layout.DATABASE, msgpack.packb([*position, state]))


def unpack_checkpoint(checksums: Checksums, row: Any) -> tuple[Position, bytes | None]:
    path = checksums.folder / layout.DATABASE
    if row is None or not isinstance(row[-1], bytes):
        raise older_ledger(checksums.folder)
    *position, state = msgpack.unpackb(checksums.without_trailer(path, row[-1]))
    return Position(*position), state


def checkpoint_row(database: sqlite3.Connection, folder: Path) -> Any:
    """None before the first is written."""
    try:
        if (verdict := database.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        return database.execute("select * from checkpoint").fetchone()
    except sqlite3.DatabaseError as error:
        raise Damaged(f"{folder / layout.DATABASE} is damaged: {error}") from None


class LedgerInUse(Exception):
    pass


def copied_checkpoint_row(folder: Path) -> Any:
    """From a copy, as a reader may neither lock the database nor recover it in place.

    Never call it in a process that has the Store open: closing any descriptor of a file drops that process's locks.
    """
    files = _database_files(folder)
    if files != _database_files(folder):
        raise LedgerInUse
    with tempfile.TemporaryDirectory(prefix="flesim-") as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        with closing(sqlite3.connect(Path(scratch, layout.DATABASE))) as database:
            return checkpoint_row(database, folder)


def _database_files(folder: Path) -> dict[str, bytes]:
    files = {layout.DATABASE: layout.read_file(folder / layout.DATABASE)}
    with suppress(Damaged):  # Only a live or killed run has one
        files[f"{layout.DATABASE}-wal"] = layout.read_file(folder / f"{layout.DATABASE}-wal")
    return files


def older_ledger(folder: Path) -> Damaged:
    return Damaged(
        f"{folder / layout.DATABASE} is missing or older than the kept events: "
        f"restore it, with any {layout.DATABASE}-wal"
    )
