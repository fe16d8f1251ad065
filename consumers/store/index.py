"""The index: a small file for each segment that has become Parquet, and one for all that store.keep has deleted."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from flesim.consumers.store import layout
from flesim.consumers.store.layout import Checksums
from flesim.stream.io.files import replace_file

Rows = Mapping[str, int]
"""By table."""


class KeptFile(NamedTuple):
    rows: int
    size: int
    """In bytes."""
    checksum: int | None


Files = dict[str, KeptFile]
"""A segment's, by table. A table of which the segment has no rows may have no file."""


class Deleted(NamedTuple):
    """The oldest so many segments, which had these rows."""

    segments: int
    rows: Rows


def read_files(checksums: Checksums, segment: int) -> Files | None:
    record = _read(checksums, layout.index_path(checksums.folder, segment))
    return None if record is None else {table: KeptFile(*values) for table, values in record.items()}


def write_files(checksums: Checksums, segment: int, files: Files) -> None:
    _write(checksums, layout.index_path(checksums.folder, segment), files)


def read_deleted(checksums: Checksums) -> Deleted:
    return Deleted(*_read(checksums, checksums.folder / layout.DELETED) or (0, {}))


def write_deleted(checksums: Checksums, deleted: Deleted) -> None:
    _write(checksums, checksums.folder / layout.DELETED, deleted)


def rows_of(files: Files) -> Rows:
    return {table: file.rows for table, file in files.items()}


def size_of(files: Files) -> int:
    return sum(file.size for file in files.values())


def summed(parts: Iterable[Rows]) -> dict[str, int]:
    total: dict[str, int] = {}
    for part in parts:
        for table, rows in part.items():
            total[table] = total.get(table, 0) + rows
    return total


def _read(checksums: Checksums, path: Path) -> Any:
    """None if there is no such file."""
    with layout.reading(path):
        try:
            whole = path.read_bytes()
        except FileNotFoundError:
            return None
    return msgpack.unpackb(checksums.without_trailer(path, whole))


def _write(checksums: Checksums, path: Path, record: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    replace_file(path, checksums.with_trailer(path, msgpack.packb(record)), durable=True)
    layout.sync_folder(path.parent)
