"""Tables from Python: simulate, read, write and reconstruct them. A wrong argument or file raises BadInput."""

import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flesim.arguments import (
    ATTRS_KEYS,
    PathLike,
    as_any_table,
    as_column_map,
    as_config,
    as_field,
    as_options,
    as_path,
    as_settings,
    as_table,
    as_threads,
    file_stamp,
    for_pandas,
)
from flesim.given_table import GivenTable, concatenated
from flesim.stream.errors import BadInput
from flesim.stream.io import hits as hits_table
from flesim.stream.io import tables as files
from flesim.stream.io import tracks as tracks_table
from flesim.stream.io.digis import DIGIS_TABLE, DigisFile, kind_of, open_any
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.formats import noted, notes_of, require_once
from flesim.stream.io.ordering import keyed
from flesim.stream.io.pieces import TracksPiece, pieces

if TYPE_CHECKING:
    from flesim.consumers.cbm.checks.tracks import Placement
    from flesim.consumers.cbm.truth.track_figures import TrackingFigures
    from flesim.search import SearchSettings, TableSearch
    from flesim.track import TableTracker


def simulate(
    config: PathLike = "minbias",
    events: int | None = None,
    seed: int | None = None,
    level: str | None = None,
    *,
    table: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **named: Any,
) -> pa.Table:
    """The table that `flesim simulate` writes, with its field.

    Args:
        config: a preset or a TOML file.
        events: collisions. With `input`, a generator's file, all of them by default.
        level: `tracks`, `hits` or `digis`. By default the settings' own.
        table: `collisions`, `particles` or `decays`, for that table of the same collisions' truth.
        settings, named: as for `start`.

    Example:
        tracks = flesim.simulate("central", events=100, seed=1)
        hits = flesim.simulate(events=10, level="hits", field_tesla=-1, settings={"simulation.beam.rate": "1MHz"})
    """
    from flesim.config import load_settings
    from flesim.experiments.cbm import Cbm, CbmSettings
    from flesim.producers.cbm.export import BESIDE, simulate_tables

    if level is not None and level not in BESIDE:
        raise BadInput(f"level must be one of {', '.join(BESIDE)}, not {level!r}")
    if events is not None and not (isinstance(events, Real) and events >= 1 and events % 1 == 0):
        raise BadInput(f"events must be a positive whole number, not {events!r}")
    chosen = load_settings(as_config(config), (), as_options(settings, named | {"seed": seed}))
    if not isinstance(chosen, CbmSettings):
        raise BadInput(f"`simulate` makes CBM's tables, and {config} is a {chosen.experiment} run")
    level = level or chosen.level
    if table not in (None, level, *BESIDE[level]):
        raise BadInput(f"table must be one of {', '.join((level, *BESIDE[level]))}, not {table!r}")
    experiment = Cbm(chosen)
    if experiment.recording is not None:
        raise BadInput(f"{chosen.input} is simulated already: `simulate` takes a generator's file")
    if experiment.table is not None:
        raise BadInput(f"{chosen.input} is a table already: `simulate` takes a generator's file")
    experiment.check_simulation()
    generator = experiment.generator
    if not (count := int(events or len(generator or ()))):
        raise BadInput("say how many collisions to simulate, with events=N")
    made = simulate_tables(level, chosen.simulation, chosen.field, chosen.seed, count, experiment.target, generator)
    if (table or level) not in made:
        raise BadInput(f"the table {table} is truth, and simulation.truth is false")
    return for_pandas(made[table or level])


def read_tracks(path: PathLike, columns: Mapping[str, str] | PathLike | None = None) -> pa.Table:
    """A tracks table in Parquet, CSV or ROOT, in the file's order, with the field that the file records.

    `columns` is the setting of that name, for a file with other names or units than ours.
    """
    return for_pandas(tracks_table.read_tracks(as_path(path, "path"), as_column_map(columns)))


def read_hits(path: PathLike, columns: Mapping[str, str] | PathLike | None = None) -> pa.Table:
    """As `read_tracks`, for a hits table."""
    return for_pandas(hits_table.read_hits(as_path(path, "path"), as_column_map(columns)))


def write_table(table: Any, path: PathLike, tree: str = "tracks") -> None:
    """To a new .parquet, .csv or .root file, with the field that the table records. `tree` names ROOT's TTree."""
    table = as_table(table, "table")
    own = {key: value for key, value in (table.schema.metadata or {}).items() if key not in ATTRS_KEYS}
    files.write_table(as_path(path, "path"), table.replace_schema_metadata(own), notes_of(table.schema), tree)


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

    Example:
        hits = flesim.find_hits(flesim.simulate(events=10, level="digis"))
    """
    digis = DigisFile(Path(digis)).whole() if isinstance(digis, str | os.PathLike) else as_table(digis, "digis")
    given = GivenTable(digis, DIGIS_TABLE, as_field(field_tesla, field_map, field_scale), target, check_input)
    hits, counts = given.found_hits(hit_finder, as_threads(threads))
    for note in counts.warnings():
        warnings.warn(note, stacklevel=2)
    return for_pandas(hits)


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

    Example:
        tracks = flesim.find_tracks(flesim.simulate(events=10, level="hits"))
    """
    from flesim.track import TrackingCounts

    hits = _read(Path(hits), may_be_tracks=False) if isinstance(hits, str | os.PathLike) else as_table(hits, "hits")
    threads, counts = as_threads(threads), TrackingCounts()
    kind = DIGIS_TABLE if kind_of(hits.column_names) is DIGIS_TABLE else hits_table.HITS_TABLE
    given = GivenTable(hits, kind, as_field(field_tesla, field_map, field_scale), target, check_input)
    given, finder, digis = given.for_tracking(tracker, threads)
    tables = list(finder.tables(given.hit_pieces(threads), threads, counts)) or [finder.empty(given.rows.table.schema)]
    for note in (*digis.warnings(), *counts.warnings()):
        warnings.warn(note, stacklevel=2)
    return for_pandas(noted(concatenated(tables), {**finder.notes(len(hits)), **counts.notes, **digis.notes}))


def tracking_figures(hits: Any, tracks: Any, particles: Any = None) -> TrackingFigures:
    """Efficiencies, ghosts, clones and the momentum resolution, as CBM defines them. Each argument may be a path.

    Args:
        hits: a hits table with `mc_particle`.
        tracks: any table with `qp` and `hits`, each track's rows of the hits table in order of z.
        particles: a particles table, for hits that lack `mc_primary`, `mc_mother_pdg` or `mc_p`.
    """
    from flesim.stream.io.hit_pieces import HitsPiece
    from flesim.track import figures_of, true_particles

    hits = read_hits(hits) if isinstance(hits, str | os.PathLike) else as_table(hits, "hits")
    rows = keyed(hits_table.HITS_TABLE.conformed(hits, "the hits table"), "the hits table", what="hit")
    tracks = as_any_table(tracks, "tracks")
    require_once(tracks.column_names, ["hits", "qp"], "the tracks table")
    tracks = files.converted(tracks_table.with_hit_lists(tracks), {"qp": pa.float32()}, "the tracks table")
    if particles is not None:
        particles = true_particles(as_any_table(particles, "particles"), "the particles table", rows.table.column_names)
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

    Example:
        candidates = flesim.find_lambdas(flesim.simulate(events=1000), model="default")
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
    tracks, threads = as_table(tracks, "tracks"), as_threads(threads)
    model = "none" if model is None else str(model) if isinstance(model, str) else str(as_path(model, "model"))
    kind = tracks_table.TRACKS_TABLE if tracks.schema.get_field_index("c44") >= 0 else kind_of(tracks.column_names)
    are_hits = kind is not tracks_table.TRACKS_TABLE
    if tracker and not are_hits:
        raise BadInput(f"a tracks table takes no argument {next(iter(tracker))}")
    settings = _settings(channel, cuts, model, device)
    given = GivenTable(tracks, kind, as_field(field_tesla, field_map, field_scale), target, check_input)
    given, front, digis = given.for_tracking(tracker, threads) if are_hits else (given, None, DigiCounts())
    field, rows = given.field, given.rows

    def check() -> Placement:
        start = given.start() if front is None else front.tracks_start(given.start(), given.hit_pieces(1))
        return check_tracks(start, field, given.target, settings.finder, check_input)

    place = given.remembered(("tracks", front), check)
    search = _search(channel, cuts, model, device, field, place, front, (file_stamp(model), file_stamp(field.map)))
    size = min(PIECE_TRACKS, len(rows) // threads + 1)
    parts = given.hit_pieces(threads) if are_hits else pieces(TracksPiece, [rows], size, given.source)
    tally, hits = SearchCounts(), TrackingCounts()
    found = concatenated(list(search.tables(parts, threads, tally, hits)) or [search.empty(rows.table.schema)])
    for note in (*digis.warnings(), *hits.warnings(), *tally.warnings()):
        warnings.warn(note, stacklevel=2)
    flagged = {**hits.notes, **digis.notes}
    return for_pandas(noted(found, {**notes_of(found.schema), **flagged}) if flagged else found)


def _read(path: Path, may_be_tracks: bool = True) -> pa.Table:
    file = open_any(path, may_be_tracks=may_be_tracks)
    if file.kind is DIGIS_TABLE:
        return file.whole()
    return read_hits(path) if file.kind is hits_table.HITS_TABLE else read_tracks(path)


def _settings(channel: str, cuts: str, model: str, device: str) -> SearchSettings:
    from flesim.search import SearchSettings

    try:
        return as_settings(
            SearchSettings, {"channel": channel, "finder": {"cuts": cuts}, "model": model, "device": device}
        )
    except BadInput as error:
        raise BadInput(str(error).replace("finder.cuts", "cuts")) from None


@functools.lru_cache(maxsize=8)
def _search(
    channel: str,
    cuts: str,
    model: str,
    device: str,
    field: FieldSettings,
    place: Placement,
    front: TableTracker | None,
    stamps: object,
) -> TableSearch:
    """Kept between calls, as a chain takes far longer to set up than to run. `stamps` renew it when a file changes."""
    from flesim.search import TableSearch

    settings = _settings(channel, cuts, model, device)
    finder = settings.finder.model_copy(update={"target_sigma": place.finder.target_sigma})
    return TableSearch(settings.model_copy(update={"finder": finder}), field, place.target, front)
