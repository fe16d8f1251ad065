"""Reads what a run has committed, whether it is live, was killed or has finished. It takes no lock."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from consumers.store import layout
from stream.data.errors import BadInput
from stream.delivery.wire import BadFrame, read_batch

LONG_RUN_ROWS = 1000


def read_kept(run_dir: str | Path, table: str = "tracks") -> pa.Table:
    """One table of a run or a farm, in order of events. A run that has stored nothing at all gives an empty one."""
    parts = list(iter_kept(run_dir, table))
    if not parts:
        names = kept_tables(run_dir)  # A live run may have made its first commit just now
        if names and table not in names:
            raise BadInput(f"the run in {run_dir} stored no {table} (see store.mode): it has {', '.join(names)}")
        return pa.table({})
    whole = pa.concat_tables(parts)
    return _by_event(whole) if "event" in whole.column_names else whole


def _by_event(table: pa.Table) -> pa.Table:
    """Each slice's tracks are in order already, so they can be rearranged without a copy."""
    order = pc.sort_indices(table["event"]).to_numpy()
    edges = np.r_[0, np.flatnonzero(order[1:] != order[:-1] + 1) + 1, len(order)]
    if len(order) < LONG_RUN_ROWS * len(edges):
        return table.take(order)
    return pa.concat_tables(table.slice(order[start], stop - start) for start, stop in pairwise(edges))


def iter_kept(run_dir: str | Path, table: str = "tracks") -> Iterator[pa.Table]:
    """A segment at a time, in the order of commits, for runs that are larger than memory."""
    for folder, segment, length in _segments(Path(run_dir)):
        # A log goes only after all its Parquet files have come, so trying it first misses nothing
        try:
            part = read_log(layout.log_path(folder, segment), length).get(table)
        except FileNotFoundError:
            part = _read_parquet(layout.parquet_path(folder, table, segment))
        if part is not None:
            yield part


def kept_tables(run_dir: str | Path) -> list[str]:
    names = set[str]()
    for folder, segment, length in _segments(Path(run_dir)):
        with suppress(FileNotFoundError):
            names.update(read_log(layout.log_path(folder, segment), length))
    for folder in layout.partitions(Path(run_dir)):
        names.update(path.parent.name for path in layout.parquet_paths(folder))
    return sorted(names)


def read_log(path: Path, length: int | None = None, closed: bool = False) -> dict[str, pa.Table]:
    """A log is Arrow IPC streams, end to end, each with one batch that names its table.

    Only a `closed` one is mapped and not copied: recovery may cut the last one short, under a reader's feet.
    """
    batches = defaultdict(list)
    with (pa.memory_map if closed else pa.OSFile)(str(path)) as file:
        stop = file.size() if length is None else length
        try:
            while file.tell() < stop:
                name, batch = read_batch(file)
                batches[name].append(batch)
        except BadFrame as error:
            raise BadInput(f"{path} is damaged near byte {file.tell()}: {error}") from None
    return {name: pa.Table.from_batches(parts) for name, parts in batches.items()}


def _segments(run_dir: Path) -> Iterator[tuple[Path, int, int | None]]:
    """Each with its partition's folder and the length that counts, which is None for all of it."""
    for folder in layout.partitions(run_dir):
        layout.read_manifest(folder)
        last, length = layout.committed_position(folder)
        found = {*layout.log_segments(folder), *(int(path.stem) for path in layout.parquet_paths(folder))}
        yield from ((folder, one, length if one == last else None) for one in sorted(found) if one <= last)


def _read_parquet(path: Path) -> pa.Table | None:
    try:
        return pq.ParquetFile(path).read()
    except FileNotFoundError:
        return None
    except (OSError, pa.ArrowException) as error:
        raise BadInput(f"cannot read {path}: {error}") from None
