"""flesim from Python. A wrong argument or file raises BadInput, which is a ValueError."""

import functools
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from flesim.config import validated
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.errors import BadInput
from flesim.stream.io import hits as hits_table
from flesim.stream.io import tables as files
from flesim.stream.io import tracks as tracks_table
from flesim.stream.io.digis import DIGIS_TABLE, DigisFile, kind_of, open_any
from flesim.stream.io.fields import FieldOptions, FieldSettings, field_for
from flesim.stream.io.formats import file_and_tree, noted, notes_of, plain_name, require_once
from flesim.stream.io.kinds import TableKind
from flesim.stream.io.ordering import keyed
from flesim.stream.io.pieces import TracksPiece, pieces
from flesim.stream.settings import Section
from flesim.stream.threads import threads_for

if TYPE_CHECKING:
    from flesim.consumers.cbm.checks.tracks import Placement, TableStart
    from flesim.consumers.cbm.settings import HitFinderSettings, TrackerSettings
    from flesim.consumers.cbm.truth.track_figures import TrackingFigures
    from flesim.digis import DigiCounts, TableHitFinder
    from flesim.search import SearchSettings, TableSearch
    from flesim.stream.io.hit_pieces import HitsPiece
    from flesim.track import TableTracker

PathLike = str | os.PathLike[str]
Checked = TypeVar("Checked")
Settings = TypeVar("Settings", bound=Section)
_FIELD_ARGUMENTS = FieldOptions("field_tesla=B", "field_map=FILE", "field_scale=1")
_checked: dict[object, Any] = {}
"""For the tables that passed the check and still exist. One is often searched again, for another decay."""


def read_tracks(path: PathLike) -> pa.Table:
    """A tracks table in Parquet, CSV or ROOT, in the file's order, with the field that the file records."""
    return tracks_table.read_tracks(_path(path, "path"))


def read_hits(path: PathLike) -> pa.Table:
    """A hits table in Parquet, CSV or ROOT, in the file's order, with the field that the file records."""
    return hits_table.read_hits(_path(path, "path"))


def read_kept(run_dir: PathLike, table: str = "tracks") -> pa.Table:
    """The tracks of a run's kept events, as a tracks table; or, with `table`, its `events` or `candidates`."""
    from flesim.consumers.store import reading

    return reading.read_kept(_path(run_dir, "run_dir"), table)


def write_table(table: Any, path: PathLike, tree: str = "tracks") -> None:
    """To a new .parquet, .csv or .root file, with the field that the table records. `tree` names ROOT's TTree."""
    table = _table(table, "table")
    files.write_table(_path(path, "path"), table, notes_of(table.schema), tree)


def find_hits(
    digis: Any,
    field_tesla: float | None = None,
    *,
    field_map: PathLike | None = None,
    field_scale: float | None = None,
    target: Sequence[float] | None = None,
    threads: int = 1,
    check_input: bool = True,
    **hit_finder: Any,
) -> pa.Table:
    """The hits in a digis table, as a hits table in order of time. Given the digis' truth, they have theirs.

    Args:
        digis: any table with the columns of a digis table, in any order of rows, or its path.
        target: its x, y and z in cm, from which the sensors are placed. By default the table's, or else the origin.
        hit_finder: the settings of that name, such as `threshold_e`, `time_ns` and `stations_cm`.

    The other arguments are those of `find_lambdas`. The field gives the Lorentz shift.
    """
    digis = DigisFile(Path(digis)).whole() if isinstance(digis, str | os.PathLike) else _table(digis, "digis")
    given = _Given(digis, DIGIS_TABLE, _field(field_tesla, field_map, field_scale), target, check_input)
    hits, counts = given.found_hits(hit_finder, _threads(threads))
    for note in counts.warnings():
        warnings.warn(note, stacklevel=2)
    return hits


def find_tracks(
    hits: Any,
    field_tesla: float | None = None,
    *,
    field_map: PathLike | None = None,
    field_scale: float | None = None,
    target: Sequence[float] | None = None,
    threads: int = 1,
    check_input: bool = True,
    **tracker: Any,
) -> pa.Table:
    """The tracks in a hits table, as a tracks table. Each has `hits`: its rows of the input, in order of z.

    It takes a digis table too. Then `hits` are rows of the table that `find_hits` gives.

    Args:
        hits: any table with the columns of a hits table, in any order of rows, or its path.
        tracker: the settings of that name, such as `mass`, `thickness` and `remove_outliers`. For digis, also those
            that `find_hits` takes.

    The other arguments are those of `find_lambdas`.
    """
    from flesim.track import TrackingCounts

    hits = _read(Path(hits), may_be_tracks=False) if isinstance(hits, str | os.PathLike) else _table(hits, "hits")
    threads, counts = _threads(threads), TrackingCounts()
    kind = DIGIS_TABLE if kind_of(hits.column_names) is DIGIS_TABLE else hits_table.HITS_TABLE
    given = _Given(hits, kind, _field(field_tesla, field_map, field_scale), target, check_input)
    given, finder, digis = given.for_tracking(tracker, threads)
    tables = list(finder.tables(given.hit_pieces(threads), threads, counts)) or [finder.empty(given.rows.table.schema)]
    for note in (*digis.warnings(), *counts.warnings()):
        warnings.warn(note, stacklevel=2)
    return noted(_joined(tables), {**finder.notes(len(hits)), **counts.notes, **digis.notes})


def tracking_figures(hits: Any, tracks: Any, particles: Any = None) -> "TrackingFigures":
    """Efficiencies, ghosts, clones and the momentum resolution, as CBM defines them. Each argument may be a path.

    Args:
        hits: a hits table with `mc_particle`.
        tracks: any table with `qp` and `hits`, each track's rows of the hits table in order of z.
        particles: a particles table, for hits that lack `mc_primary`, `mc_mother_pdg` or `mc_p`.
    """
    from flesim.stream.io.hit_pieces import HitsPiece
    from flesim.track import figures_of, true_particles

    hits = read_hits(hits) if isinstance(hits, str | os.PathLike) else _table(hits, "hits")
    rows = keyed(hits_table.HITS_TABLE.conformed(hits, "the hits table"), "the hits table", what="hit")
    tracks = _any_table(tracks, "tracks")
    require_once(tracks.column_names, ["hits", "qp"], "the tracks table")
    tracks = files.converted(tracks_table.with_hit_lists(tracks), {"qp": pa.float32()}, "the tracks table")
    if particles is not None:
        particles = true_particles(_any_table(particles, "particles"), "the particles table", rows.table.column_names)
    return figures_of(HitsPiece(rows, slice(0, len(rows)), "the hits table"), tracks, particles)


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
    **tracker: Any,
) -> pa.Table:
    """The Λ → pπ⁻ candidates, by event. Those that the model rejects stay, with `accepted` false.

    Args:
        tracks: any table with the columns of a table of tracks, hits or digis, in any order of rows.
        cuts: `standard` or `relaxed`.
        model: `default`, `paper`, `bdt` or a model's path. With None, the cuts alone select.
        field_tesla: a uniform By. A table that does not record its field needs this or one of the next two.
        field_map: a table of the field on a grid.
        field_scale: multiplies the map or, without one, flesim's dipole.
        threads: how many to use, or 0 for one on each core.
        device: `cpu` or `cuda`.
        target: its x, y and z in cm. By default it is found from the table's vertices or tracks.
        check_input: whether to refuse tracks that cannot be what they are taken for, such as in other units.
        tracker: for hits or digis, the settings that `find_tracks` takes.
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
        **tracker,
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
    **tracker: Any,
) -> pa.Table:
    """As `find_lambdas`, for any channel: lambda, antilambda, kshort, xi, antixi, omega or antiomega."""
    from flesim.consumers.cbm.chain import SearchCounts
    from flesim.consumers.cbm.checks.tracks import check_tracks
    from flesim.digis import DigiCounts
    from flesim.search import PIECE_TRACKS
    from flesim.track import TrackingCounts

    if isinstance(tracks, str | os.PathLike):
        tracks = _read(Path(tracks))
    tracks, threads = _table(tracks, "tracks"), _threads(threads)
    model = "none" if model is None else str(model) if isinstance(model, str) else str(_path(model, "model"))
    kind = tracks_table.TRACKS_TABLE if tracks.schema.get_field_index("c44") >= 0 else kind_of(tracks.column_names)
    are_hits = kind is not tracks_table.TRACKS_TABLE
    if tracker and not are_hits:
        raise BadInput(f"a tracks table takes no argument {next(iter(tracker))}")
    settings = _settings(channel, cuts, model, device)
    given = _Given(tracks, kind, _field(field_tesla, field_map, field_scale), target, check_input)
    given, front, digis = given.for_tracking(tracker, threads) if are_hits else (given, None, DigiCounts())
    field, rows = given.field, given.rows

    def check() -> "Placement":
        start = given.start() if front is None else front.tracks_start(given.start(), given.hit_pieces(1))
        return check_tracks(start, field, given.target, settings.finder, check_input)

    place = given.remembered(("tracks", front), check)
    search = _search(channel, cuts, model, device, field, place, front, (_stamp(model), _stamp(field.map)))
    size = min(PIECE_TRACKS, len(rows) // threads + 1)
    parts = given.hit_pieces(threads) if are_hits else pieces(TracksPiece, [rows], size, given.source)
    tally, hits = SearchCounts(), TrackingCounts()
    found = _joined(list(search.tables(parts, threads, tally, hits)) or [search.empty(rows.table.schema)])
    for note in (*digis.warnings(), *hits.warnings(), *tally.warnings()):
        warnings.warn(note, stacklevel=2)
    flagged = {**hits.notes, **digis.notes}
    return noted(found, {**notes_of(found.schema), **flagged}) if flagged else found


class _Given:
    """A table in order, with its field and with what is asked of its check."""

    def __init__(
        self, table: pa.Table, kind: TableKind, named: FieldSettings, target: Sequence[float] | None, check: bool
    ) -> None:
        self._table, self._notes, self.source = table, notes_of(table.schema), f"the {kind.row}s table"
        self.field = field_for(named, self._notes, self.source, _FIELD_ARGUMENTS)
        self.target, self._check = _target(target), bool(check)
        self._stored = keyed(kind.conformed(table, self.source), self.source, what=kind.row)
        self.rows, self._kind, self._input_rows = self._stored.in_order(), kind, len(table)
        # A table that shares NumPy's memory may change in place
        first_rows = b"".join(batch.serialize() for batch in self._stored.table[:64].to_batches())
        self._asked = id(table), first_rows, self.field, _stamp(self.field.map), self.target, self._check

    def start(self) -> "TableStart":
        from flesim.consumers.cbm.checks.tracks import TableStart

        unordered = None if self.rows is self._stored else lambda _: [self._stored]
        return TableStart.noting(self.source, self.rows, self._input_rows, self._notes, unordered)

    def remembered(self, question: object, check: Callable[[], Checked]) -> Checked:
        asked = self._asked, question
        answer: Checked | None = _checked.get(asked)
        if answer is None:
            answer = _checked[asked] = check()
            weakref.finalize(self._table, _checked.pop, asked, None)
        return answer

    def found_hits(self, keywords: dict[str, Any], threads: int) -> tuple[pa.Table, "DigiCounts"]:
        """Of digis."""
        from flesim.consumers.cbm.checks.digis import check_digis
        from flesim.consumers.cbm.settings import HitFinderSettings
        from flesim.digis import DigiCounts
        from flesim.track import given_target

        settings, counts = _keywords(HitFinderSettings, keywords), DigiCounts()
        if self._check:
            check_digis(self.rows, self.source, settings)
        target = given_target(self.target, self._notes) or ORIGIN
        finder = _hit_finder(settings, self.field, target, _stamp(self.field.map))
        tables = [chunk.table for chunk in finder.chunks([self.rows], self.source, threads, counts)]
        hits = _joined(tables or [finder.empty(self.rows.table.schema)])
        return noted(hits, {**finder.notes, **counts.notes}), counts

    def for_tracking(self, keywords: dict[str, Any], threads: int) -> tuple["_Given", "TableTracker", "DigiCounts"]:
        """The hits, which are these rows or are found in them, and a tracker for them."""
        from flesim.consumers.cbm.settings import HitFinderSettings, TrackerSettings
        from flesim.digis import DigiCounts
        from flesim.track import hits_in

        if self._kind is not DIGIS_TABLE:
            return self, self._tracker(_keywords(TrackerSettings, keywords)), DigiCounts()
        own = {key: value for key, value in keywords.items() if key in HitFinderSettings.model_fields}
        settings = _keywords(TrackerSettings, {key: value for key, value in keywords.items() if key not in own})
        table, counts = self.found_hits(own, threads)
        hits = _Given(table, hits_table.HITS_TABLE, self.field, None, self._check)
        hits.target, hits.source, hits._input_rows = self.target, hits_in(self.source), self._input_rows
        return hits, hits._tracker(settings, of_digis=True), counts

    def _tracker(self, settings: "TrackerSettings", of_digis: bool = False) -> "TableTracker":
        from flesim.consumers.cbm.checks.hits import check_hits
        from flesim.track import given_target

        named = given_target(self.target, self._notes)
        target = self.remembered(
            settings, lambda: check_hits(self.start(), self.field, named, settings, self._check, of_digis)
        )
        return _tracker(settings, self.field, target, _stamp(self.field.map))

    def hit_pieces(self, threads: int) -> Iterator["HitsPiece"]:
        from flesim.stream.io.hit_pieces import pieces_in_memory
        from flesim.track import PIECE_HITS

        return pieces_in_memory(self.rows, min(PIECE_HITS, len(self.rows) // threads + 1), self.source)


def _read(path: Path, may_be_tracks: bool = True) -> pa.Table:
    file = open_any(path, may_be_tracks=may_be_tracks)
    if file.kind is DIGIS_TABLE:
        return file.whole()
    return read_hits(path) if file.kind is hits_table.HITS_TABLE else read_tracks(path)


def _joined(tables: list[pa.Table]) -> pa.Table:
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def _threads(threads: object) -> int:
    if not isinstance(threads, Integral) or threads < 0:
        raise BadInput(f"threads must be a positive whole number, or 0 for every core, not {threads!r}")
    return threads_for(int(threads))


def _any_table(value: Any, name: str) -> pa.Table:
    table = files.read_table(Path(value)) if isinstance(value, str | os.PathLike) else _table(value, name)
    return table.rename_columns([plain_name(column) for column in table.column_names])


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


def _keywords(kind: type[Settings], values: dict[str, Any]) -> Settings:
    try:
        return validated(kind, values)
    except BadInput as error:
        raise BadInput(str(error).replace("setting ", "argument ")) from None


@functools.lru_cache(maxsize=2)
def _hit_finder(settings: "HitFinderSettings", field: FieldSettings, target: Target, stamp: object) -> "TableHitFinder":
    """Kept between calls, like the tracker."""
    from flesim.digis import TableHitFinder

    return TableHitFinder(settings, field, target)


@functools.lru_cache(maxsize=4)
def _tracker(settings: "TrackerSettings", field: FieldSettings, target: Target, stamp: object) -> "TableTracker":
    """Kept between calls, with its scratch memory. `stamp` renews it when a field map changes."""
    from flesim.track import TableTracker

    return TableTracker(settings, field, target)


@functools.lru_cache(maxsize=8)
def _search(
    channel: str,
    cuts: str,
    model: str,
    device: str,
    field: FieldSettings,
    place: "Placement",
    front: "TableTracker | None",
    stamps: object,
) -> "TableSearch":
    """Kept between calls, as a chain takes far longer to set up than to run. `stamps` renew it when a file changes."""
    from flesim.search import TableSearch

    settings = _settings(channel, cuts, model, device)
    finder = settings.finder.model_copy(update={"target_sigma": place.finder.target_sigma})
    return TableSearch(settings.model_copy(update={"finder": finder}), field, place.target, front)


def _stamp(name: PathLike | None) -> object:
    if name is None or not (file := file_and_tree(Path(name))[0]).is_file():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
