"""The finding of tracks in a table of hits or digis, behind `flesim track` and `find_tracks`."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from dataclasses import field as attribute
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from flesim.consumers.cbm.chain import run_stages
from flesim.consumers.cbm.checks.digis import HEAD_DIGIS, check_digis
from flesim.consumers.cbm.checks.table_start import SAMPLE_TRACKS, TableStart
from flesim.consumers.cbm.events import HitEventBuilder
from flesim.consumers.cbm.settings import HitFinderSettings, TrackerSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.truth.track_figures import PARTICLE_COLUMNS, TrackingFigures, TrackingTally, TrueParticles
from flesim.consumers.cbm.truth.track_labels import LABELS_FROM, TrackMatches, match_tracks, track_truth
from flesim.digis import DigiCounts, TableHitFinder
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.geometry import NOTE, ORIGIN, Target
from flesim.stream.errors import BadInput
from flesim.stream.io.column_map import ColumnMap
from flesim.stream.io.digis import DIGIS_TABLE, open_any
from flesim.stream.io.fields import FieldSettings, field_for, field_notes
from flesim.stream.io.files import refuse_existing
from flesim.stream.io.formats import FLAGGED, Notes, file_and_tree
from flesim.stream.io.hit_pieces import HitsPiece
from flesim.stream.io.kinds import FileOfKind
from flesim.stream.io.ordering import KeyedRows, OrderedTable, head_of, keyed
from flesim.stream.io.pieces import pieces
from flesim.stream.io.tables import TableWriter, open_table, read_table
from flesim.stream.io.tracks import HITS_NOTE, TRACKS_TABLE
from flesim.stream.settings import Section
from flesim.stream.threads import ObjectPool, map_in_threads
from flesim.views.progress import progress

if TYPE_CHECKING:
    from flesim.consumers.cbm.tracking.tracker import FoundTracks, Tracker

PIECE_HITS = 400_000
MOST_CHECKED_HITS = 4_000_000
"""Tracked for the check of tracks, should they give too few."""
WARNED_EVENTS, NOTED_EVENTS = 10, 1000
"""So many flagged events are named in the warning, and in the notes."""


class TrackSettings(Section):
    """The keys are those of a run, so that `--set` means the same in both."""

    check_input: bool = True
    columns: ColumnMap = Field(default={})
    field: FieldSettings = FieldSettings()
    target: Target | None = None
    hit_finder: HitFinderSettings = HitFinderSettings()
    tracker: TrackerSettings = TrackerSettings()


@dataclass
class TrackingCounts:
    hits: int = 0
    events: int = 0
    skipped: int = 0
    flagged: int = 0
    first_flagged: list[int] = attribute(default_factory=list)

    def add(self, piece: HitsPiece, found: FoundTracks) -> None:
        flagged = found.events.identity[found.oversized]
        self.hits += piece.core.stop - piece.core.start
        self.events += len(found.events)
        self.skipped += found.skipped
        self.flagged += len(flagged)
        self.first_flagged += flagged[: NOTED_EVENTS - len(self.first_flagged)].tolist()

    @property
    def notes(self) -> Notes:
        named = {FLAGGED: str(self.flagged), f"{FLAGGED}_events": "/".join(map(str, self.first_flagged))}
        return named if self.flagged else {}

    def warnings(self) -> Iterator[str]:
        if self.skipped:
            yield (
                f"{self.skipped:,} of {self.hits:,} hits were skipped for a NaN, an impossible covariance, "
                "a station out of range or a place that is not downstream of the target and in the field's reach"
            )
        if self.flagged:
            names = ", ".join(map(str, self.first_flagged[:WARNED_EVENTS])) + ", …" * (self.flagged > WARNED_EVENTS)
            yield (
                f"{self.flagged:,} of {self.events:,} events were flagged, and searched in part or not at all, for "
                f"exceeding tracker.max_hits, tracker.max_cluster_hits or tracker.max_seeds: event {names}"
            )


class TrackedPiece(NamedTuple):
    piece: HitsPiece
    found: FoundTracks
    matches: TrackMatches | None
    truth: Columns
    """The tracks' own."""

    @classmethod
    def labelled(cls, piece: HitsPiece, found: FoundTracks) -> TrackedPiece:
        if (truth := piece.truth(LABELS_FROM)) is None:
            return cls(piece, found, None, {})
        matches = match_tracks(truth, found.events.offsets, found.hit_offsets, found.hit_rows)
        return cls(piece, found, matches, track_truth(truth, matches))

    def table(self) -> pa.Table:
        piece, found = self.piece, self.found
        hits = pa.ListArray.from_arrays(pa.array(found.hit_offsets), pa.array(piece.rows.places_of(found.hit_rows)))
        flagged = np.repeat(found.oversized, np.diff(found.events.offsets))
        fit = {"chi2": found.chi2, "ndf": found.ndf, "hits": hits, "flagged": flagged}
        columns = piece.track_columns(found.tracks, found.events)
        columns |= {name: _as_arrow(values) for name, values in (fit | self.truth).items()}
        return pa.Table.from_batches([pa.RecordBatch.from_arrays(list(columns.values()), list(columns))])


def _as_arrow(values: Array | pa.Array) -> pa.Array:
    """NumPy packs booleans into bits many times faster than Arrow does."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype != np.bool_:
        return pa.array(values)
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, pa.py_buffer(np.packbits(values, bitorder="little"))])


class TableTracker:
    """Safe to share between threads: each piece borrows a tracker."""

    def __init__(self, settings: TrackerSettings, field: FieldSettings, target: Target) -> None:
        self.target, self._settings = target, settings
        self._field, self._notes = field.build(target), field_notes(field) | target.notes
        self._stages = ObjectPool(self.new_stages)

    def notes(self, hits: int) -> dict[str, str]:
        """Of the tracks that are found in a table of so many hits."""
        return self._notes | {HITS_NOTE: str(hits)}

    def new_stages(self) -> tuple[HitEventBuilder, Tracker]:
        from flesim.consumers.cbm.tracking.tracker import Tracker  # A search of tracks starts sooner without it

        return HitEventBuilder(self._settings), Tracker(self._settings, self._field, self.target)

    def tables(
        self, pieces: Iterable[HitsPiece], threads: int, counts: TrackingCounts, tally: TrackingTally | None = None
    ) -> Iterator[pa.Table]:
        """Each piece's tracks, in the pieces' order."""
        for table, (piece, found, matches, _) in map_in_threads(self._tracked, pieces, threads):
            counts.add(piece, found)
            if tally is not None and matches is not None:
                tally.add(piece, matches, found.hit_rows[found.hit_offsets[:-1]], found.tracks["qp"].to_numpy())
            yield table

    def empty(self, hits: pa.Schema) -> pa.Table:
        return self._tracked(HitsPiece.empty(hits))[0]

    def tracks_start(self, hits: TableStart, more: Iterable[HitsPiece]) -> TableStart:
        """What the check of tracks would read of the table that these pieces, the hits' first, give."""
        tables, counts = [self.empty(hits.head.table.schema)], TrackingCounts()
        for table in self.tables(more, 1, counts):
            tables.append(table)
            if sum(map(len, tables)) > SAMPLE_TRACKS or counts.hits > MOST_CHECKED_HITS:
                break
        rows = keyed(TRACKS_TABLE.conformed(pa.concat_tables(tables), hits.name), hits.name).in_order()
        return TableStart.noting(hits.name, rows, len(rows), self.notes(hits.rows))

    def _tracked(self, piece: HitsPiece) -> tuple[pa.Table, TrackedPiece]:
        with self._stages.borrowed() as stages:
            run_stages(stages, piece.for_chain(), StageTimes())
            tracked = TrackedPiece.labelled(piece, stages[-1].found)
        return tracked.table(), tracked


def given_target(named: Target | None, notes: Notes) -> Target | None:
    return named or (Target.noted(notes) if NOTE in notes else None)


def true_particles(table: pa.Table, source: object, hit_columns: Iterable[str]) -> TrueParticles:
    return TrueParticles.of(table, source, by_event=bool({"event", "mc_event"} & set(hit_columns)))


def figures_of(piece: HitsPiece, tracks: pa.Table, particles: TrueParticles | None) -> TrackingFigures:
    """For any tracks with `hits` and `qp`, and a piece that is their whole hits table as it is stored."""
    truth, lists = piece.truth(), tracks["hits"].combine_chunks()
    if truth is None:
        raise BadInput(f"{piece.source} has no column mc_particle, which says whose each hit is")
    if not (hasattr(lists.type, "value_field") and pa.types.is_integer(lists.type.value_type)):
        raise BadInput(f"the tracks' hits must be lists of rows, not {lists.type}")
    sizes = lists.value_lengths().fill_null(0).to_numpy()
    rows = lists.flatten().cast(pa.int64(), safe=False).fill_null(-1).to_numpy()
    if len(sizes) and (sizes.min() < 1 or rows.min() < 0 or rows.max() >= len(piece.rows)):
        raise BadInput(f"each track's hits must be rows of {piece.source}, from 0 to {len(piece.rows) - 1}")
    if "event" in piece.columns and "mc_event" not in truth:
        truth["mc_event"] = piece.rows.keys
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    no_events = np.zeros(1, np.int64)  # The tally counts the clones itself
    matches, tally = match_tracks(truth, no_events, offsets, rows), TrackingTally(particles)
    tally.add(piece, matches, rows[offsets[:-1]], tracks["qp"].to_numpy())
    figures = tally.figures()
    if tally.lacks_particles:
        raise BadInput(f"the particles table lacks particles that {piece.source} has")
    return figures


def _particles_beside(file: FileOfKind) -> tuple[Path, TrueParticles] | None:
    """NAME.particles.EXT, for NAME.hits.EXT, NAME.digis.EXT or NAME.EXT. The hits' own columns come first."""
    if "mc_particle" not in file.types or {"mc_primary", "mc_mother_pdg", "mc_p"} <= file.types.keys():
        return None
    hits = file_and_tree(file.path)[0]
    stems = hits.stem, hits.stem.removesuffix(f".{file.kind.row}s")
    paths = (hits.with_name(f"{stem}.particles{hits.suffix}") for stem in stems)
    if (path := next((path for path in paths if path.is_file()), None)) is None:
        return None
    try:
        names = [name for name in open_table(path).names if name in PARTICLE_COLUMNS]
        return path, true_particles(read_table(path, names), path, file.types)
    except BadInput as error:
        warnings.warn(f"{error}. So the figures do without it", stacklevel=1)
        return None


class HitsOfFile:
    """A file's hits in order: its own rows, or those that are found in its digis."""

    def __init__(self, file: FileOfKind, field: FieldSettings, settings: TrackSettings, threads: int) -> None:
        self._file, self._field, self._settings, self._threads = file, field, settings, threads
        self._ordered, self._target = OrderedTable(file), given_target(settings.target, file.notes)
        self.rows, self.schema, self.digis = self._ordered.rows, pa.schema(file.types), DigiCounts()
        self._hit_finder: TableHitFinder | None = None
        if file.kind is DIGIS_TABLE:
            self._target = self._target or ORIGIN
            self._hit_finder = TableHitFinder(settings.hit_finder, field, self._target)
            self.schema = self._hit_finder.empty(self.schema).schema

    def checked(self) -> tuple[TableTracker, TableStart, Iterator[HitsPiece]]:
        """A tracker for them, what the check read of them, and all their pieces."""
        from flesim.consumers.cbm.checks.hits import HEAD_HITS, check_hits

        settings, chunks = self._settings, self._chunks()
        if self._hit_finder is None:
            start = TableStart.of_file(self._ordered, chunks, HEAD_HITS)
        else:
            start = TableStart(hits_in(self._file.path), head_of(chunks, self.schema, HEAD_HITS), self.rows)
        of_digis = self._hit_finder is not None
        target = check_hits(start, self._field, self._target, settings.tracker, settings.check_input, of_digis)
        return TableTracker(settings.tracker, self._field, target), start, self._pieces(chain([start.head], chunks))

    def pieces(self) -> Iterator[HitsPiece]:
        """From the start again."""
        return self._pieces(self._chunks())

    def rows_done(self, counts: TrackingCounts) -> int:
        return counts.hits if self._hit_finder is None else self.digis.digis

    def described(self, counts: TrackingCounts) -> str:
        return f"{counts.hits:,} hits" + ("" if self._hit_finder is None else f" of {self.rows:,} digis")

    def _chunks(self) -> Iterator[KeyedRows]:
        chunks, path = self._ordered.chunks(), self._file.path
        if self._hit_finder is None:
            return chunks
        head, self.digis = self._ordered.head(chunks, HEAD_DIGIS), DigiCounts()
        if self._settings.check_input:
            check_digis(head, path, self._settings.hit_finder)
        return self._hit_finder.chunks(chain([head], chunks), path, self._threads, self.digis)

    def _pieces(self, chunks: Iterable[KeyedRows]) -> Iterator[HitsPiece]:
        return pieces(HitsPiece, chunks, PIECE_HITS, self._file.path)


def hits_in(digis: object) -> str:
    """What the checks call them."""
    return f"the hits of {digis}"


def track_file(path: Path, out: Path, settings: TrackSettings, threads: int) -> str:
    """Returns a few lines on what was found."""
    pa.set_cpu_count(threads)
    file = open_any(path, threads, may_be_tracks=False, column_map=settings.columns)
    field = field_for(settings.field, file.notes, str(path))
    refuse_existing(out)
    hits = HitsOfFile(file, field, settings, threads)
    tracker, start, parts = hits.checked()
    beside, particles = _particles_beside(file) or (None, None)
    rows, counts, tally = start.rows, TrackingCounts(), TrackingTally(particles)
    with TableWriter(out, tracker.notes(rows)) as writer, progress("Tracking", rows, f"{file.kind.row}s") as advance:
        writer.write(tracker.empty(hits.schema))
        shown = 0
        for table in tracker.tables(parts, threads, counts, tally):
            writer.write(table)
            advance(hits.rows_done(counts) - shown)
            shown = hits.rows_done(counts)
        writer.add_notes({**counts.notes, **hits.digis.notes})
    figures = tally.figures()
    lacking = [f"{beside} lacks particles that {path} has. So the figures do without it"] * tally.lacks_particles
    for note in (*hits.digis.warnings(), *counts.warnings(), *lacking):
        warnings.warn(note, stacklevel=1)
    lines = (
        f"Searched {hits.described(counts)} in {counts.events:,} events, in {field}, "
        f"with the target at {tracker.target}.",
        f"Wrote {writer.rows:,} tracks to {out}.",
        str(figures),
    )
    return "\n".join(filter(None, lines))
