"""The search of a tracks table for one decay, behind `flesim find` and `find_lambdas`."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator

from flesim.consumers.cbm.chain import Chain, SearchCounts
from flesim.consumers.cbm.checks.tracks import TableStart, check_tracks
from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.settings import FinderSettings
from flesim.consumers.cbm.truth.matching import MatchedTruth
from flesim.experiments.cbm.models import make_chain
from flesim.models import ModelName
from flesim.stream.data.candidates import TRACK_ROWS
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.geometry import Target
from flesim.stream.data.truth import LABELS, TruthLevel
from flesim.stream.io.fields import FieldSettings, field_for, field_notes
from flesim.stream.io.files import refuse_existing
from flesim.stream.io.formats import notes_of, with_notes
from flesim.stream.io.ordering import OrderedTracks, keyed
from flesim.stream.io.pieces import Piece, pieces
from flesim.stream.io.tables import TableWriter
from flesim.stream.io.tracks import TracksFile
from flesim.stream.settings import Section
from flesim.stream.threads import map_in_threads
from flesim.views.progress import progress

PIECE_TRACKS = 60_000

LEADING = (
    *("event", *TRACK_ROWS, "mass", "mass_err", "pt", "chi2_geo", "chi2_prim", "chi2_topo", "l_over_dl"),
    *("pt_pos", "pt_neg", "chi2_prim_pos", "chi2_prim_neg", "x", "y", "z", "px", "py", "pz", "score", "accepted"),
    "truth",
)
"""The chain's other columns follow these, so that a model can be trained on the table."""
INTERNAL = ("event_row", "v0_row")

_LABELS = pa.array(LABELS)


class SearchSettings(Section):
    """The keys are those of a run, so that `--set` means the same in both."""

    channel: str = "lambda"
    model: ModelName = "default"
    threshold: float | None = Field(None, ge=0, le=1)
    device: Literal["cpu", "cuda"] = "cpu"
    check_input: bool = True
    field: FieldSettings = FieldSettings()
    target: Target | None = None
    finder: FinderSettings = FinderSettings()

    @field_validator("channel")
    @classmethod
    def _is_known(cls, channel: str) -> str:
        if channel not in CHANNELS:
            raise ValueError(f"the channels are {', '.join(CHANNELS)}")
        return channel


class TableSearch:
    """Safe to share between threads: each piece borrows a chain."""

    def __init__(self, settings: SearchSettings, field: FieldSettings, target: Target) -> None:
        self._settings, self._channel, self._target = settings, CHANNELS[settings.channel], target
        self._field, self._notes = field.build(target), field_notes(field) | target.notes
        self._idle = [self._new_chain()]
        self._schemas: dict[bool, pa.Schema] = {}

    def tables(self, pieces: Iterable[Piece], threads: int, tally: SearchCounts) -> Iterator[pa.Table]:
        """Each piece's candidates, in the pieces' order."""
        for table, counted in map_in_threads(self._searched, pieces, threads):
            tally.add(counted)
            yield table

    def empty(self, tracks: pa.Schema) -> pa.Table:
        return self._searched(Piece(keyed(tracks.empty_table(), ""), slice(0, 0), ""))[0]

    def _new_chain(self) -> Chain:
        settings = self._settings
        models, thresholds = {settings.channel: settings.model}, {settings.channel: settings.threshold}
        return make_chain(settings.finder, self._field, models, settings.device, thresholds, self._target)

    def _searched(self, piece: Piece) -> tuple[pa.Table, SearchCounts]:
        try:
            chain = self._idle.pop()
        except IndexError:
            chain = self._new_chain()
        found = chain.run(piece.for_chain())
        table = self._table(found, piece)
        self._idle.append(chain)
        return table, SearchCounts.of(found, piece.core.stop - piece.core.start)

    def _table(self, found: Found, piece: Piece) -> pa.Table:
        candidates, events = found.candidates[self._channel.name], found.events
        columns = self._target.absolute(candidates) | {"event": events.identity.take(candidates["event_row"])}
        columns |= {name: piece.rows.places_of(candidates[name]) for name in TRACK_ROWS if name in candidates}
        arrays = {name: pa.array(values) for name, values in columns.items() if name not in INTERNAL}
        truth = piece.truth() if TruthLevel.MOTHERS.labels(self._channel.name) else None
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


_OPTIONAL = {"pv_x": "given vertices", "tof_m2": "time of flight"}


def search_file(path: Path, out: Path, settings: SearchSettings, threads: int) -> str:
    """Returns a few lines on what was found."""
    pa.set_cpu_count(threads)
    file = TracksFile(path, threads)
    field = field_for(settings.field, file.notes, str(path))
    tally, accepted, labels = SearchCounts(), 0, Counter[str]()
    refuse_existing(out)
    tracks = OrderedTracks(file)
    chunks = tracks.chunks()
    start = TableStart.of_file(tracks, chunks)
    target, finder = check_tracks(start, field, settings.target, settings.finder, settings.check_input)
    search = TableSearch(settings.model_copy(update={"finder": finder}), field, target)
    empty = search.empty(pa.schema(file.types))
    with (
        TableWriter(out, notes_of(empty.schema), tree="candidates") as writer,
        progress("Searching", tracks.rows, "tracks") as advance,
    ):
        writer.write(empty)
        shown = 0
        for table in search.tables(pieces(chain([start.head], chunks), PIECE_TRACKS, path), threads, tally):
            writer.write(table)
            accepted += pc.sum(table["accepted"], min_count=0).as_py()
            if "truth" in table.column_names:
                counts = table["truth"].filter(table["accepted"]).value_counts().to_pylist()
                labels.update({count["values"]: count["counts"] for count in counts})
            advance(tally.tracks - shown)
            shown = tally.tracks
    for note in tally.warnings():
        warnings.warn(note, stacklevel=1)
    by_truth = f" ({', '.join(f'{labels[label]:,} {label}' for label in LABELS)})" if labels else ""
    present = ", ".join(f"{'with' if name in file.types else 'no'} {what}" for name, what in _OPTIONAL.items())
    return (
        f"Searched {tally.tracks:,} tracks in {tally.events:,} events ({present}), in {field}, "
        f"with the target at {target}.\n"
        f"Wrote {writer.rows:,} {settings.channel} candidates to {out}: {accepted:,} accepted{by_truth}."
    )
