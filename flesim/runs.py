"""Runs from Python: start one, read what it has kept, or follow it while it goes on."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import pyarrow as pa

from flesim.arguments import PathLike, as_config, as_filter, as_names, as_options, as_path, for_pandas
from flesim.consumers.store import reading
from flesim.launch.background import Run
from flesim.launch.following import Follower
from flesim.launch.launcher import Launch
from flesim.launch.request import RunRequest
from flesim.stream.errors import BadInput


def start(
    config: PathLike | None = None,
    out: PathLike | None = None,
    *,
    resume: bool = False,
    settings: Mapping[str, Any] | None = None,
    **named: Any,
) -> Run:
    """Starts what `flesim run` runs, and returns while it goes on. The result can `wait`, `control` and `stop`.

    Args:
        config: a preset or a TOML file. By default `minbias`.
        out: a new or empty folder. By default, a new one under runs/.
        resume: finish the run in `out`, with the settings recorded there.
        settings: any, by dotted key or nested, as in {"simulation.beam.rate": "1MHz"}.
        named: top-level settings such as `events`, `duration`, `seed`, `workers`, `model` and `input`; and `rate`,
            `replay`, `overload`, `store`, `field_tesla`, `field_map` and `field_scale`, like the command's options.

    Example:
        summary = flesim.start(events=5000, rate="max", model="bdt", out="first").wait()

        with flesim.start(until_stopped=True, rate="1kHz") as run:
            first_rows = next(flesim.follow(run, "candidates"))
    """
    folder = None if out is None else as_path(out, "out")
    if resume and folder is None:
        raise BadInput("resume needs the run's folder, as `out`")
    options = as_options(settings, named)
    if {"events", "duration"} <= options.keys():
        raise BadInput("give events or duration, not both")
    request = RunRequest(None if config is None else as_config(config), (), options)
    return Run(Launch(request.settings(resume, folder), folder, resume), as_options)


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
    selection = _CopyingSelection(*_selection(columns, filter))
    return for_pandas(reading.read_kept(as_path(run_dir, "run_dir"), table, selection))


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
        run: what `start` returned, or a run's or a farm's folder, which may take 15 s to appear.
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
    selection, is_running = _selection(columns, filter), None
    if isinstance(run, Run) and until == "ended":
        is_running = run.may_commit_more
    return Follower(as_path(run, "run"), table, selection, after, place, until, timeout, is_running, for_pandas)


class _CopyingSelection(reading.Selection):
    """Parquet's reader leaves each column in far more memory than it fills. A copy takes only its own size."""

    def of(self, table: pa.Table, name: str) -> pa.Table:
        rows = super().of(table, name)
        if not len(rows):
            return rows
        columns = [pa.concat_arrays(column.chunks, pa.system_memory_pool()) for column in rows.columns]
        return pa.Table.from_arrays(columns, schema=rows.schema)


def _selection(columns: Any, filter: Any) -> reading.Selection:
    return reading.Selection(None if columns is None else as_names(columns, "columns"), as_filter(filter))
