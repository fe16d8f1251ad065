"""flesim from Python. A wrong argument or file raises BadInput, which is a ValueError."""

import functools
import os
import warnings
import weakref
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flesim.config import validated
from flesim.stream.data.geometry import Target
from flesim.stream.errors import BadInput
from flesim.stream.io import tables as files
from flesim.stream.io import tracks as tracks_table
from flesim.stream.io.fields import FieldOptions, FieldSettings, field_for
from flesim.stream.io.formats import file_and_tree, notes_of
from flesim.stream.io.ordering import keyed
from flesim.stream.io.pieces import pieces
from flesim.stream.threads import threads_for

if TYPE_CHECKING:
    from flesim.consumers.cbm.checks.tracks import Placement
    from flesim.search import SearchSettings, TableSearch

PathLike = str | os.PathLike[str]
_SOURCE = "the tracks table"
_FIELD_ARGUMENTS = FieldOptions("field_tesla=B", "field_map=FILE", "field_scale=1")
_checked: dict[object, "Placement"] = {}
"""For the tables that passed the check and still exist. One is often searched again, for another decay."""


def read_tracks(path: PathLike) -> pa.Table:
    """A tracks table in Parquet, CSV or ROOT, in the file's order, with the field that the file records."""
    return tracks_table.read_tracks(_path(path, "path"))


def read_kept(run_dir: PathLike, table: str = "tracks") -> pa.Table:
    """The tracks of a run's kept events, as a tracks table; or, with `table`, its `events` or `candidates`."""
    from flesim.consumers.store import reading

    return reading.read_kept(_path(run_dir, "run_dir"), table)


def write_table(table: Any, path: PathLike, tree: str = "tracks") -> None:
    """To a new .parquet, .csv or .root file, with the field that the table records. `tree` names ROOT's TTree."""
    table = _table(table, "table")
    files.write_table(_path(path, "path"), table, notes_of(table.schema), tree)


def find_lambdas(
    tracks: Any,
    cuts: str = "relaxed",
    model: PathLike | None = None,
    field_tesla: float | None = None,
    *,
    field_map: PathLike | None = None,
    field_scale: float | None = None,
    threads: int = 1,
    device: str = "cpu",
    target: Sequence[float] | None = None,
    check_input: bool = True,
) -> pa.Table:
    """The Λ → pπ⁻ candidates, by event. Those that the model rejects stay, with `accepted` false.

    Args:
        tracks: any table with the columns of a tracks table, in any order of rows.
        cuts: `standard` or `relaxed`.
        model: `default`, `paper`, `bdt` or a model's path. With None, the cuts alone select.
        field_tesla: a uniform By. A table that does not record its field needs this or one of the next two.
        field_map: a table of the field on a grid.
        field_scale: multiplies the map or, without one, flesim's dipole.
        threads: how many to use, or 0 for one on each core.
        device: `cpu` or `cuda`.
        target: its x, y and z in cm. By default it is found from the table's vertices or tracks.
        check_input: whether to refuse tracks that cannot be what they are taken for, such as in other units.
    """
    return find_candidates(
        tracks,
        "lambda",
        cuts,
        model,
        field_tesla,
        field_map=field_map,
        field_scale=field_scale,
        threads=threads,
        device=device,
        target=target,
        check_input=check_input,
    )


def find_candidates(
    tracks: Any,
    channel: str,
    cuts: str = "relaxed",
    model: PathLike | None = None,
    field_tesla: float | None = None,
    *,
    field_map: PathLike | None = None,
    field_scale: float | None = None,
    threads: int = 1,
    device: str = "cpu",
    target: Sequence[float] | None = None,
    check_input: bool = True,
) -> pa.Table:
    """As `find_lambdas`, for any channel: lambda, antilambda, kshort, xi, antixi, omega or antiomega."""
    from flesim.consumers.cbm.chain import SearchCounts
    from flesim.consumers.cbm.checks.tracks import TableStart, check_tracks
    from flesim.search import PIECE_TRACKS

    tracks = read_tracks(tracks) if isinstance(tracks, str | os.PathLike) else _table(tracks, "tracks")
    if not isinstance(threads, Integral) or threads < 0:
        raise BadInput(f"threads must be a positive whole number, or 0 for every core, not {threads!r}")
    threads = threads_for(int(threads))
    model = "none" if model is None else str(model) if isinstance(model, str) else str(_path(model, "model"))
    notes, named = notes_of(tracks.schema), _field(field_tesla, field_map, field_scale)
    field, settings = field_for(named, notes, _SOURCE, _FIELD_ARGUMENTS), _settings(channel, cuts, model, device)

    stored = keyed(tracks_table.conformed(tracks, _SOURCE), _SOURCE)
    rows = stored.in_order()
    first_rows = b"".join(batch.serialize() for batch in stored.table[:64].to_batches())  # NumPy's may change in place
    asked = id(tracks), first_rows, field, _stamp(field.map), _target(target), bool(check_input)
    if (place := _checked.get(asked)) is None:
        start = TableStart(
            _SOURCE, rows, len(rows), Target.noted(notes), None if rows is stored else lambda _: [stored]
        )
        place = _checked[asked] = check_tracks(start, field, _target(target), settings.finder, check_input)
        weakref.finalize(tracks, _checked.pop, asked, None)
    search = _search(channel, cuts, model, device, field, place, (_stamp(model), _stamp(field.map)))
    size = min(PIECE_TRACKS, len(rows) // threads + 1)
    tally = SearchCounts()
    tables = list(search.tables(pieces([rows], size, _SOURCE), threads, tally)) or [search.empty(rows.table.schema)]
    for note in tally.warnings():
        warnings.warn(note, stacklevel=2)
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def _path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise BadInput(f"{name} must be a name or a path, not a {type(value).__name__}")
    return Path(value)


def _table(value: Any, name: str) -> pa.Table:
    """From Arrow, pandas, polars, a dict of columns, a NumPy array of records or a flat awkward array."""
    if isinstance(value, pa.Table):
        return value
    try:
        if type(value).__module__.startswith("awkward"):
            import awkward

            return awkward.to_arrow_table(value, extensionarray=False).replace_schema_metadata()
        if fields := getattr(getattr(value, "dtype", None), "names", None):
            return pa.table({field: value[field] for field in fields})
        table = pa.table(value)
    except (TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise BadInput(f"{name} must be a table with named columns, not a {type(value).__name__} ({error})") from None
    return table.drop_columns([column for column in table.column_names if column.startswith("__index_level_")])


def _field(tesla: float | None, path: PathLike | None, scale: float | None) -> FieldSettings:
    try:
        return validated(FieldSettings, {"tesla": tesla, "map": path, "scale": scale})
    except BadInput as error:
        raise BadInput(str(error).replace("setting ", "argument field_").replace("setting:", "arguments:")) from None


def _target(place: Sequence[float] | None) -> Target | None:
    try:
        return None if place is None else Target.at(place)
    except (TypeError, ValueError):
        raise BadInput(f"target must be three numbers, x, y and z in cm, not {place!r}") from None


def _settings(channel: str, cuts: str, model: str, device: str) -> "SearchSettings":
    from flesim.search import SearchSettings

    try:
        return validated(
            SearchSettings, {"channel": channel, "finder": {"cuts": cuts}, "model": model, "device": device}
        )
    except BadInput as error:
        raise BadInput(str(error).replace("setting ", "argument ").replace("finder.cuts", "cuts")) from None


@functools.lru_cache(maxsize=8)
def _search(
    channel: str, cuts: str, model: str, device: str, field: FieldSettings, place: "Placement", stamps: object
) -> "TableSearch":
    """Kept between calls, as a chain takes far longer to set up than to run. `stamps` renew it when a file changes."""
    from flesim.search import TableSearch

    settings = _settings(channel, cuts, model, device)
    finder = settings.finder.model_copy(update={"target_sigma": place.finder.target_sigma})
    return TableSearch(settings.model_copy(update={"finder": finder}), field, place.target)


def _stamp(name: PathLike | None) -> object:
    if name is None or not (file := file_and_tree(Path(name))[0]).is_file():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
