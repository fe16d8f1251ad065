"""Tracks, hits or digis in order of their event number or else of their time, whatever their table's order and size."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.errors import BadInput, FlesimError
from flesim.stream.io.kinds import FileOfKind, picoseconds

SORT_ROWS = 400_000
"""About this many rows are sorted in memory at once."""
SAMPLE_STEP = 100
MOST_PAIRS = 20


@dataclass(frozen=True)
class KeyedRows:
    """Rows of a table, each with its key and its place in the input."""

    table: pa.Table
    keys: NDArray[np.int64]
    """Event numbers, or times in ps."""
    places: range | NDArray[np.int64]
    """A range while the rows are in the input's own order, which is the usual case and costs nothing."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, part: slice) -> KeyedRows:
        return KeyedRows(self.table[part], self.keys[part], self.places[part])

    def places_of(self, rows: NDArray[np.integer]) -> NDArray[np.int64]:
        if not isinstance(self.places, range):
            return self.places.take(rows)
        places = rows.astype(np.int64)
        places += self.places.start
        return places

    def in_order(self) -> KeyedRows:
        """Rows with equal keys keep their order."""
        if _ascending(self.keys):
            return self
        order = np.argsort(self.keys, kind="stable")
        return KeyedRows(self.table.take(order), self.keys[order], self.places_of(order))


def key_column(schema: pa.Schema) -> str:
    return "event" if schema.get_field_index("event") >= 0 else "time"


def keyed(table: pa.Table, source: object, first_row: int = 0, what: str = "track") -> KeyedRows:
    """`what` is a row, in a word."""
    name = key_column(table.schema)
    keys = table[name].to_numpy()
    if keys.dtype.kind == "f":
        if not (finite := np.isfinite(keys)).all():
            row = first_row + int(finite.argmin())
            raise BadInput(f"{source}: the {what} in row {row} (counted from 0) has no {name}, so it is in no event")
        keys = picoseconds(keys, source)
    return KeyedRows(table, keys, range(first_row, first_row + len(keys)))


def concatenated(parts: Sequence[KeyedRows]) -> KeyedRows:
    if len(parts) == 1:
        return parts[0]
    ranges = [part.places for part in parts if isinstance(part.places, range)]
    consecutive = len(ranges) == len(parts) and all(left.stop == right.start for left, right in pairwise(ranges))
    return KeyedRows(
        pa.concat_tables(part.table for part in parts),
        np.concatenate([part.keys for part in parts]),
        range(ranges[0].start, ranges[-1].stop) if consecutive else np.concatenate([_places(part) for part in parts]),
    )


def _places(rows: KeyedRows) -> NDArray[np.int64]:
    return rows.places_of(np.arange(len(rows)))


def _ascending(keys: NDArray[np.int64]) -> bool:
    return not (keys[1:] < keys[:-1]).any()


def separate_runs(
    stored: Callable[[Sequence[str] | None], Iterable[KeyedRows]], shortest: int
) -> Iterator[tuple[KeyedRows, KeyedRows]]:
    """Pairs of runs of rows that share an event number, with other events' rows between: the first few of a table.

    `stored` gives those columns of the table, or all, in its own order.
    """
    parts = []
    for chunk in stored(["event"]):
        edges = run_edges(chunk.keys)
        runs = np.array([chunk.keys[edges[:-1]], edges[:-1] + chunk.places[0], edges[1:] + chunk.places[0]])
        parts.append(runs[:, np.diff(edges) >= shortest])
    keys, starts, stops = np.concatenate(parts, axis=1)
    order = np.argsort(keys, kind="stable")
    early, late = order[:-1], order[1:]
    pairs = np.array([early, late]).T[(keys[early] == keys[late]) & (stops[early] < starts[late])]
    pairs = pairs[np.argsort(pairs[:, 1])[:MOST_PAIRS]]
    waiting, rows = np.unique(pairs).tolist(), {}
    for chunk in stored(None) if waiting else ():
        first = chunk.places[0]
        while waiting and starts[waiting[0]] < first + len(chunk):
            run = waiting.pop(0)
            rows[run] = chunk[starts[run] - first : stops[run] - first]
        if not waiting:
            break
    return ((rows[one], rows[other]) for one, other in pairs.tolist())


def run_edges(keys: NDArray[np.number]) -> NDArray[np.int64]:
    """Where each run of equal keys starts, and where the last ends."""
    edges = np.ones(len(keys) + 1, np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=edges[1:-1])
    return np.flatnonzero(edges)


def head_of(chunks: Iterator[KeyedRows], schema: pa.Schema, rows: int) -> KeyedRows:
    """Over so many rows from `chunks`, which then has the rest, or all that there are."""
    head = [next(chunks, keyed(schema.empty_table(), ""))]
    while sum(map(len, head)) <= rows and (chunk := next(chunks, None)) is not None:
        head.append(chunk)
    return concatenated(head)


class OrderedTable:
    """Opening one reads the file's keys. A file that is in order is then streamed, and any other sorted on disk."""

    def __init__(self, file: FileOfKind) -> None:
        self.file = file
        self.key = key_column(pa.schema(file.types))
        self.rows, self.is_ordered = 0, True
        sample, last = [np.empty(0, np.int64)], None
        for chunk in self.as_stored([self.key]):
            self.is_ordered &= _ascending(chunk.keys) and (last is None or bool(last <= chunk.keys[0]))
            last = chunk.keys[-1]
            sample.append(chunk.keys[::SAMPLE_STEP].copy())
            self.rows += len(chunk)
        per_bucket = SORT_ROWS // SAMPLE_STEP
        self._bounds = np.unique(np.sort(np.concatenate(sample))[per_bucket::per_bucket])

    def chunks(self, names: Sequence[str] | None = None) -> Iterator[KeyedRows]:
        """`names` must include the key."""
        if self.is_ordered:
            yield from self.as_stored(names)
        elif not len(self._bounds):
            yield concatenated(list(self.as_stored(names))).in_order()
        else:
            try:
                with tempfile.TemporaryFile() as scratch:
                    yield from self._by_bucket(names, scratch)
            except OSError as error:
                folder = tempfile.gettempdir()
                raise FlesimError(f"cannot sort {self.file.path} in {folder} (set TMPDIR): {error}") from None

    def head(self, chunks: Iterator[KeyedRows], rows: int) -> KeyedRows:
        return head_of(chunks, pa.schema(self.file.types), rows)

    def as_stored(self, names: Sequence[str] | None) -> Iterator[KeyedRows]:
        first_row = 0
        for table in self.file.chunks(names):
            if len(table):
                yield keyed(table, self.file.path, first_row, self.file.kind.row)
                first_row += len(table)

    def _by_bucket(self, names: Sequence[str] | None, scratch: IO[bytes]) -> Iterator[KeyedRows]:
        """Deal the rows into buckets of keys on disk, then sort one bucket at a time."""
        buckets: list[list[tuple[int, int]]] = [[] for _ in range(len(self._bounds) + 1)]
        schema = None
        for chunk in _gathered(self.as_stored(names)):
            rows = chunk.in_order()
            table = rows.table.append_column("key", [rows.keys]).append_column("place", [_places(rows)])
            batch, schema = table.combine_chunks().to_batches()[0], table.schema
            edges = [0, *np.searchsorted(rows.keys, self._bounds), len(rows)]
            for bucket, (start, stop) in zip(buckets, pairwise(edges), strict=True):
                if stop > start:
                    bucket.append((scratch.tell(), scratch.write(batch[start:stop].serialize())))
        for bucket in filter(None, buckets):
            batches = []
            for position, size in bucket:
                scratch.seek(position)
                batches.append(pa.ipc.read_record_batch(pa.py_buffer(scratch.read(size)), schema))
            table = pa.Table.from_batches(batches)
            keys, places = table["key"].to_numpy(), table["place"].to_numpy()
            yield KeyedRows(table.drop_columns(["key", "place"]), keys, places).in_order()


def _gathered(chunks: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
    waiting: list[KeyedRows] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) >= SORT_ROWS:
            yield concatenated(waiting)
            waiting = []
    if waiting:
        yield concatenated(waiting)
