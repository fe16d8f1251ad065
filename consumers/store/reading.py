"""Reads what a run or a farm has committed, live, killed or finished: all of it, or an error that names the file."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Final, NamedTuple, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flesim.consumers.store import layout
from flesim.consumers.store.index import summed
from flesim.consumers.store.joining import joined
from flesim.consumers.store.layout import Checksums, Damaged
from flesim.consumers.store.partition import Partition, Segment
from flesim.consumers.store.version_1 import PartitionV1
from flesim.stream.errors import BadInput

LONG_RUN_ROWS = 1000


class Selection(NamedTuple):
    """Which of a table's rows and columns to give."""

    columns: Sequence[str] | None = None
    filter: pc.Expression | None = None

    def of(self, table: pa.Table, name: str) -> pa.Table:
        has = f"It has: {', '.join(table.column_names)}"
        if missing := [column for column in self.columns or () if column not in table.column_names]:
            raise BadInput(f"the table {name} has no column {', '.join(missing)}. {has}")
        if self.filter is not None:
            try:
                table = table.filter(self.filter)
            except (pa.ArrowException, TypeError) as error:
                cause = str(error).splitlines()[0].partition(" in event:")[0]
                raise BadInput(f"the filter {self.filter} does not fit the table {name}: {cause}. {has}") from None
        return table if self.columns is None else table.select(self.columns)


EVERYTHING = Selection()


def read_kept(run_dir: str | Path, table: str = "tracks", selection: Selection = EVERYTHING) -> pa.Table:
    """One table of a run or a farm, in order of events. A run that has stored nothing at all gives an empty one.

    If store.keep has deleted some, a warning says so.
    """

    def selected(part: pa.Table) -> pa.Table:
        if selection.columns is None or "event" in selection.columns or "event" not in part.column_names:
            return selection.of(part, table)
        return selection._replace(columns=[*selection.columns, "event"]).of(part, table)

    partitions = open_partitions(Path(run_dir))
    segments = [segment for partition in partitions for segment in segments_left(partition, table, selected=selected)]
    left = summed(segment.rows for segment in segments)
    require_stored(run_dir, table, summed([left, *(partition.deleted.rows for partition in partitions)]))
    _warn_of_deleted(run_dir, partitions, table, left.get(table, 0))
    parts = [segment.table for segment in segments if segment.table is not None]
    del segments
    whole = _by_event(parts) if parts else pa.table({})
    return whole.select(selection.columns) if selection.columns is not None and whole.num_columns else whole


def require_stored(run_dir: str | Path, table: str, stored: Collection[str]) -> None:
    if stored and table not in stored:
        raise BadInput(f"the run in {run_dir} stored no {table} (see store.mode): it has {', '.join(sorted(stored))}")


def _by_event(parts: list[pa.Table]) -> pa.Table:
    """Empties the list, so that each column's memory is free once it has been put in order."""
    table = joined(parts)
    parts.clear()
    if "event" not in table.column_names or not len(table):
        return table
    order = pc.sort_indices(table["event"]).to_numpy().view(np.int64)
    edges = np.r_[0, np.flatnonzero(np.diff(order) != 1) + 1, len(order)]
    if len(order) >= LONG_RUN_ROWS * len(edges):  # Each slice's tracks are in order already, so no copy is needed
        return pa.concat_tables(table.slice(order[start], stop - start) for start, stop in pairwise(edges))
    schema, columns = table.schema, table.columns
    del table, edges
    for place in range(len(columns)):
        columns[place] = columns[place].take(order)
        pa.default_memory_pool().release_unused()
    return pa.Table.from_arrays(columns, schema=schema)


def iter_kept(run_dir: str | Path, table: str = "tracks") -> Iterator[pa.Table]:
    """A segment at a time, in the order of commits, for runs that are larger than memory."""
    partitions, rows = open_partitions(Path(run_dir)), 0
    for partition in partitions:
        for segment in partition.segments(table):
            if segment.table is not None:
                rows += len(segment.table)
                yield segment.table
    _warn_of_deleted(run_dir, partitions, table, rows)


def kept_tables(run_dir: str | Path) -> list[str]:
    partitions = open_partitions(Path(run_dir))
    return sorted(summed(segment.rows for each in partitions for segment in each.segments(checksums=False)))


def open_partition(folder: Path, read_ledger: bool = True) -> Partition:
    is_old = layout.read_manifest(folder)["format_version"] == 1
    return (PartitionV1 if is_old else Partition)(folder, read_ledger)


def open_partitions(run_dir: Path) -> list[Partition]:
    folders = layout.partitions(run_dir)
    partitions = [open_partition(folder) for folder in folders]
    # A farm's partitions make their folders as they start, which is well before any has stored something
    if folders != [run_dir] and any(partition.has_begun for partition in partitions):
        layout.require_all_partitions(folders)
    return partitions


def segments_left(
    partition: Partition,
    table: str | None = None,
    checksums: bool = True,
    selected: Callable[[pa.Table], pa.Table] = lambda table: table,
) -> list[Segment]:
    """Without those that a live run was seen to delete meanwhile, so that there is no gap and none counts twice."""
    segments = [
        segment if segment.table is None else segment._replace(table=selected(segment.table))
        for segment in partition.segments(table, checksums)
    ]
    return [segment for segment in segments if segment.number >= partition.deleted.segments]


def _warn_of_deleted(run_dir: str | Path, partitions: Sequence[Partition], table: str, left: int) -> None:
    if any(partition.deleted.segments for partition in partitions):
        gone = summed(partition.deleted.rows for partition in partitions).get(table)
        deleted = "the oldest" if gone is None else f"the oldest {gone:,}"
        warnings.warn(f"store.keep has deleted {deleted} {table} of {run_dir}: {left:,} are left", stacklevel=4)


DAMAGED: Final = "damaged"


class Contents(TypedDict):
    """The key `store` of a summary."""

    rows: dict[str, int]
    """What is left, by table."""
    bytes: int
    """What that takes on disk."""
    deleted_rows: dict[str, int]
    segments: int
    """Closed since the run began, the deleted ones included."""
    deleted_segments: int


def concluded(folder: Path, files: Mapping[str, bytes]) -> tuple[dict[str, str], Contents]:
    """What a run adds to its summary as it ends: the checksums of the given files, and the contents.

    Of the kept files it checks only names and sizes, so that a large run ends as soon as a small one.
    """
    checksums = Checksums(folder)
    own = {name: f"{checksums.of(folder / name, content):016x}" for name, content in files.items()}
    return own, _contents(open_partition(folder, read_ledger=False), checksums=False)


def verified(folder: Path, state: dict[str, Any], checksums: bool = True) -> dict[str, Any]:
    """A run's summary or status, with `store` as the folder is now. Raises Damaged if any of it is not whole."""
    verify_concluding_files(folder, state)
    return state | {"store": _contents(open_partition(folder), checksums)}


def audited[State: Mapping[str, Any]](folder: Path, state: State, checksums: bool = True) -> State:
    """As `verified`, but damage becomes the status and the error. The counts still say what the run did."""
    try:
        return cast(State, verified(folder, dict(state), checksums))
    except Damaged as damage:
        counts = {key: value for key, value in state.items() if key != "store"}
        return cast(State, counts | {"status" if "status" in state else "state": DAMAGED, "error": str(damage)})


def verify_concluding_files(folder: Path, summary: Mapping[str, Any]) -> None:
    for name, checksum in summary.get("checksums", {}).items():
        Checksums(folder).verify(folder / name, layout.read_file(folder / name), int(checksum, 16))


def together(parts: Sequence[Contents]) -> Contents:
    return {
        "rows": summed(part["rows"] for part in parts),
        "bytes": sum(part["bytes"] for part in parts),
        "deleted_rows": summed(part["deleted_rows"] for part in parts),
        "segments": sum(part["segments"] for part in parts),
        "deleted_segments": sum(part["deleted_segments"] for part in parts),
    }


def _contents(partition: Partition, checksums: bool) -> Contents:
    segments, deleted = segments_left(partition, None, checksums), partition.deleted
    if partition.faults:
        raise partition.faults[0]
    return {
        "rows": summed([dict.fromkeys(deleted.rows, 0), *(segment.rows for segment in segments)]),
        "bytes": sum(segment.size for segment in segments),
        "deleted_rows": dict(deleted.rows),
        "segments": partition.position.segment,
        "deleted_segments": deleted.segments,
    }
