"""The search of a table of tracks, hits or digis for one decay, behind `flesim find` and `find_lambdas`."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator

from flesim.consumers.cbm.chain import Chain, SearchCounts
from flesim.consumers.cbm.checks.table_start import TableStart
from flesim.consumers.cbm.checks.tracks import check_tracks
from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.settings import FinderSettings
from flesim.consumers.cbm.truth.matching import MatchedTruth
from flesim.digis import DigiCounts
from flesim.experiments.cbm.models import make_chain
from flesim.models import ModelName
from flesim.stream.data.candidates import TRACK_ROWS
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Columns
from flesim.stream.data.geometry import Target
from flesim.stream.data.truth import LABELS, TruthLevel
from flesim.stream.io.digis import open_any
from flesim.stream.io.fields import FieldSettings, field_for, field_notes
from flesim.stream.io.files import refuse_existing
from flesim.stream.io.formats import notes_of, with_notes
from flesim.stream.io.hit_pieces import HitsPiece
from flesim.stream.io.ordering import KeyedRows, OrderedTable
from flesim.stream.io.pieces import Piece, TracksPiece, pieces, with_distinct_mothers
from flesim.stream.io.tables import TableWriter
from flesim.stream.io.tracks import TRUTH, TracksFile
from flesim.stream.threads import ObjectPool, map_in_threads
from flesim.track import (
    HitsOfFile,
    TableTracker,
    TrackedPiece,
    TrackingCounts,
    TrackSettings,
)
from flesim.views.progress import progress

if TYPE_CHECKING:
    from flesim.consumers.cbm.tracking.tracker import Tracker

PIECE_TRACKS = 60_000

LEADING = (
    *("event", *TRACK_ROWS, "mass", "mass_err", "pt", "chi2_geo", "chi2_prim", "chi2_topo", "l_over_dl"),
    *("pt_pos", "pt_neg", "chi2_prim_pos", "chi2_prim_neg", "x", "y", "z", "px", "py", "pz", "score", "accepted"),
    "truth",
)
"""The chain's other columns follow these, so that a model can be trained on the table."""
INTERNAL = ("event_row", "v0_row")

_LABELS = pa.array(LABELS)


class SearchSettings(TrackSettings):
    channel: str = "lambda"
    model: ModelName = "default"
    threshold: float | None = Field(None, ge=0, le=1)
    device: Literal["cpu", "cuda"] = "cpu"
    finder: FinderSettings = FinderSettings()

    @field_validator("channel")
    @classmethod
    def _is_known(cls, channel: str) -> str:
        if channel not in CHANNELS:
            raise ValueError(f"the channels are {', '.join(CHANNELS)}")
        return channel


class TableSearch:
    """Safe to share between threads: each piece borrows a chain. With a tracker, the pieces are of hits."""

    def __init__(
        self, settings: SearchSettings, field: FieldSettings, target: Target, tracker: TableTracker | None = None
    ) -> None:
        self._settings, self._channel, self._target = settings, CHANNELS[settings.channel], target
        self._field, self._notes, self._tracker = field.build(target), field_notes(field) | target.notes, tracker
        self._chains = ObjectPool(self._new_chain, ready=1)
        self._schemas: dict[bool, pa.Schema] = {}

    def tables(
        self, pieces: Iterable[Piece], threads: int, tally: SearchCounts, hits: TrackingCounts | None = None
    ) -> Iterator[pa.Table]:
        """Each piece's candidates, in the pieces' order. Tracks that are found in hits count on from piece to piece."""
        for table, counted, tracked in map_in_threads(self._searched, pieces, threads):
            if tracked is not None:
                table = _with_rows_from(table, tally.tracks)
                if hits is not None:
                    hits.add(tracked.piece, tracked.found)
            tally.add(counted)
            yield table

    def empty(self, schema: pa.Schema) -> pa.Table:
        """For a table with these columns."""
        kind = TracksPiece if self._tracker is None else HitsPiece
        return self._searched(kind.empty(schema))[0]

    def _new_chain(self) -> tuple[Chain, Tracker | None]:
        settings, front = self._settings, () if self._tracker is None else self._tracker.new_stages()
        models, thresholds = {settings.channel: settings.model}, {settings.channel: settings.threshold}
        chain = make_chain(settings.finder, self._field, models, settings.device, thresholds, self._target, front=front)
        return chain, front[-1] if front else None

    def _searched(self, piece: Piece) -> tuple[pa.Table, SearchCounts, TrackedPiece | None]:
        with self._chains.borrowed() as (chain, tracker):
            if isinstance(piece, HitsPiece) and tracker is not None:
                found = chain.run(piece.for_chain())
                tracked = TrackedPiece.labelled(piece, tracker.found)
                truth = with_distinct_mothers(tracked.truth) if TRUTH[0] in tracked.truth else None
                return self._table(found, None, truth), SearchCounts.of(found), tracked
            assert isinstance(piece, TracksPiece)
            found = chain.run(piece.for_chain())
            table = self._table(found, piece.rows, piece.truth())
            return table, SearchCounts.of(found, piece.core.stop - piece.core.start), None

    def _table(self, found: Found, rows: KeyedRows | None, truth: Columns | None) -> pa.Table:
        """`rows` are the tracks', if they are a table's."""
        candidates, events = found.candidates[self._channel.name], found.events
        columns = self._target.absolute(candidates) | {"event": events.identity.take(candidates["event_row"])}
        for name in TRACK_ROWS:
            if name in candidates:
                columns[name] = candidates[name].astype(np.int64) if rows is None else rows.places_of(candidates[name])
        arrays = {name: pa.array(values) for name, values in columns.items() if name not in INTERNAL}
        truth = truth if TruthLevel.MOTHERS.labels(self._channel.name) else None
        if truth is not None:
            labels = MatchedTruth({"tracks": truth}, TruthLevel.MOTHERS, found).labels[self._channel.name]
            arrays["truth"] = _LABELS.take(pa.array(labels))
        schema = self._schemas.get(truth is not None)
        if schema is None:
            names = dict.fromkeys([*(name for name in LEADING if name in arrays), *arrays])
            schema = with_notes(pa.schema((name, arrays[name].type) for name in names), self._notes)
            self._schemas[truth is not None] = schema
        return pa.Table.from_batches(
            [pa.RecordBatch.from_arrays([arrays[name] for name in schema.names], schema=schema)]
        )


def _with_rows_from(candidates: pa.Table, first: int) -> pa.Table:
    for place, name in enumerate(candidates.column_names):
        if first and name in TRACK_ROWS:
            candidates = candidates.set_column(place, name, pc.add(candidates[name], first))
    return candidates


_OPTIONAL = {"pv_x": "given vertices", "tof_m2": "time of flight"}


def search_file(path: Path, out: Path, settings: SearchSettings, threads: int) -> str:
    """Returns a few lines on what was found."""
    pa.set_cpu_count(threads)
    file = open_any(path, threads, column_map=settings.columns)
    field = field_for(settings.field, file.notes, str(path))
    tally, hits, accepted, labels = SearchCounts(), TrackingCounts(), 0, Counter[str]()
    refuse_existing(out)
    source, tracker = None, None
    parts: Iterator[Piece]
    if not isinstance(file, TracksFile):
        source = HitsOfFile(file, field, settings, threads)
        tracker, hits_start, first_parts = source.checked()
        start = tracker.tracks_start(hits_start, first_parts)
        parts, rows, schema = source.pieces(), source.rows, source.schema
    else:
        ordered = OrderedTable(file)
        rows, schema = ordered.rows, pa.schema(file.types)
        chunks = ordered.chunks()
        start = TableStart.of_file(ordered, chunks)
        parts = pieces(TracksPiece, chain([start.head], chunks), PIECE_TRACKS, path)
    target, finder = check_tracks(start, field, settings.target, settings.finder, settings.check_input)
    search = TableSearch(settings.model_copy(update={"finder": finder}), field, target, tracker)
    empty, digis = search.empty(schema), DigiCounts() if source is None else source.digis
    with (
        TableWriter(out, notes_of(empty.schema), tree="candidates") as writer,
        progress("Searching", rows, f"{file.kind.row}s") as advance,
    ):
        writer.write(empty)
        shown = 0
        for table in search.tables(parts, threads, tally, hits):
            writer.write(table)
            accepted += pc.sum(table["accepted"], min_count=0).as_py()
            if "truth" in table.column_names:
                counts = table["truth"].filter(table["accepted"]).value_counts().to_pylist()
                labels.update({count["values"]: count["counts"] for count in counts})
            done = tally.tracks if source is None else source.rows_done(hits)
            advance(done - shown)
            shown = done
        writer.add_notes({**hits.notes, **digis.notes})
    for note in (*digis.warnings(), *hits.warnings(), *tally.warnings()):
        warnings.warn(note, stacklevel=1)
    by_truth = f" ({', '.join(f'{labels[label]:,} {label}' for label in LABELS)})" if labels else ""
    present = ", ".join(f"{'with' if name in file.types else 'no'} {what}" for name, what in _OPTIONAL.items())
    if source is not None:
        present = f"found in {source.described(hits)}"
    return (
        f"Searched {tally.tracks:,} tracks in {tally.events:,} events ({present}), in {field}, "
        f"with the target at {target}.\n"
        f"Wrote {writer.rows:,} {settings.channel} candidates to {out}: {accepted:,} accepted{by_truth}."
    )
