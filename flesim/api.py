"""flesim from Python. A wrong argument or file raises BadInput, which is a ValueError."""

import functools
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from flesim.config import validated
from stream.data.errors import BadInput
from stream.data.tables import tracks as tracks_table
from stream.data.tables import writing
from stream.data.tables.fields import FieldSettings, field_for
from stream.data.tables.notes import notes_of
from stream.data.tables.ordering import keyed
from stream.data.tables.pieces import pieces
from stream.threads import threads_for

if TYPE_CHECKING:
    from flesim.search import Search

PathLike = str | os.PathLike[str]
_SOURCE = "the tracks table"


def read_tracks(path: PathLike) -> pa.Table:
    """A tracks table in Parquet, CSV or ROOT, in the file's order, with the field that the file records."""
    return tracks_table.read_tracks(Path(path))


def read_kept(run_dir: PathLike, table: str = "tracks") -> pa.Table:
    """The tracks of a run's kept events, as a tracks table; or, with `table`, its `events` or `candidates`."""
    from consumers.store import reading

    return reading.read_kept(Path(run_dir), table)


def write_table(table: pa.Table, path: PathLike, tree: str = "tracks") -> None:
    """To a new .parquet, .csv or .root file, with the field that the table records. `tree` names ROOT's TTree."""
    writing.write_table(Path(path), table, None, notes_of(table.schema), tree)


def find_lambdas(
    tracks: pa.Table,
    cuts: str = "relaxed",
    model: PathLike | None = None,
    field_tesla: float | None = None,
    *,
    field_map: PathLike | None = None,
    field_scale: float | None = None,
    threads: int = 1,
    device: str = "cpu",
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
    )


def find_candidates(
    tracks: pa.Table,
    channel: str,
    cuts: str = "relaxed",
    model: PathLike | None = None,
    field_tesla: float | None = None,
    *,
    field_map: PathLike | None = None,
    field_scale: float | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> pa.Table:
    """As `find_lambdas`, for any channel: lambda, antilambda, kshort, xi, antixi, omega or antiomega."""
    from flesim.search import PIECE_TRACKS, Tally  # Reading a file should not have to load the compiler.

    if not isinstance(tracks, pa.Table):
        tracks = read_tracks(tracks) if isinstance(tracks, str | os.PathLike) else pa.table(tracks)
    if threads < 0:
        raise BadInput(f"threads must be a positive number, or 0 for every core, not {threads}")
    threads = threads_for(threads)
    named = validated(FieldSettings, {"tesla": field_tesla, "map": field_map, "scale": field_scale})
    field = field_for(named, notes_of(tracks.schema), _SOURCE)
    search = _search(channel, cuts, os.fspath(model or "none"), field, device, (_stamp(model), _stamp(field.map)))

    rows = keyed(tracks_table.conformed(tracks, _SOURCE), _SOURCE).in_order()
    size = min(PIECE_TRACKS, len(rows) // threads + 1)
    tally = Tally()
    tables = list(search.tables(pieces([rows], size, _SOURCE), threads, tally)) or [search.empty(rows.table.schema)]
    for note in tally.warnings():
        warnings.warn(note, stacklevel=2)
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


@functools.lru_cache(maxsize=8)
def _search(channel: str, cuts: str, model: str, field: FieldSettings, device: str, stamps: object) -> "Search":
    """Kept between calls, as a chain takes far longer to set up than to run. `stamps` renew it when a file changes."""
    from flesim.search import Search, SearchSettings

    settings = {"channel": channel, "finder": {"cuts": cuts}, "model": model, "device": device}
    return Search(validated(SearchSettings, settings), field)


def _stamp(name: PathLike | None) -> object:
    if name is None or not Path(name).is_file():
        return None
    status = Path(name).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
