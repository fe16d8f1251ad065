"""Runs from Python: read what one has kept, or follow it while it goes on."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import pyarrow as pa

from flesim.arguments import PathLike, as_filter, as_names, as_path
from flesim.consumers.store import reading
from flesim.launch.following import Follower
from flesim.stream.errors import BadInput


def read_kept(
    run_dir: PathLike, table: str = "tracks", *, columns: Sequence[str] | None = None, filter: Any = None
) -> pa.Table:
    """What a run has committed so far, in order of events.

    Args:
        run_dir: a run's folder, or a farm's.
        table: `tracks`, which is a tracks table, `events` or `candidates`.
        columns: the ones to give. By default, all.
        filter: the rows to give, as an Arrow expression or as `pyarrow.parquet.read_table` takes its `filters`.
            It may use columns that are not given. What is left out is never in memory all at once.

    Example:
        masses = flesim.read_kept("first", "candidates", columns=["mass", "weight"], filter=[("pdg", "==", 3122)])
    """
    return reading.read_kept(as_path(run_dir, "run_dir"), table, _selection(columns, filter))


def follow(
    run: PathLike,
    table: str = "tracks",
    *,
    columns: Sequence[str] | None = None,
    filter: Any = None,
    bookmark: PathLike | None = None,
    after: str | None = None,
    until: Literal["ended", "complete"] = "ended",
    timeout: float | None = None,
) -> Follower:
    """An iterator over tables: each row that a run commits, once, until the run ends.

    It waits through kills for the resume. If `store.keep` deletes rows before they are read, a warning says how many,
    and the iterator's `missed` counts them.

    Args:
        run: a run's folder, or a farm's. It may take 15 s to appear.
        table, columns, filter: as for `read_kept`.
        bookmark: a file for the reader's place, from which a restarted reader goes on. It moves past a table when the
            next is asked for, so the one that a reader was killed over comes again.
        after: the iterator's `position` at an earlier time, for readers that store it together with their own output.
        until: with `complete`, it also waits for the resume of a run that was interrupted or has failed.
        timeout: raise TimeoutError after so many seconds without a row.

    Example:
        for candidates in flesim.follow("first", "candidates", bookmark="reader.json"):
            print(len(candidates), "more")
    """
    if bookmark is not None and after is not None:
        raise BadInput("give either bookmark or after")
    if until not in ("ended", "complete"):
        raise BadInput(f"until must be 'ended' or 'complete', not {until!r}")
    if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
        raise BadInput(f"timeout must be a number of seconds, not {timeout!r}")
    place = None if bookmark is None else as_path(bookmark, "bookmark")
    return Follower(as_path(run, "run"), table, _selection(columns, filter), after, place, until, timeout)


def _selection(columns: Any, filter: Any) -> reading.Selection:
    return reading.Selection(None if columns is None else as_names(columns, "columns"), as_filter(filter))
