"""The tables that a CBM run stores, in their final form.

`events` has a row per kept event, `candidates` a row per candidate that a fired line counted, and `tracks`, a valid
tracks table, the tracks of the events that are stored whole. A candidate names its tracks by their places within the
event, from 0. A V⁰ has no bachelor: −1. From digis or hits, those events also keep their raw data.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.raw import RawData
from flesim.consumers.cbm.truth.matching import Labels
from flesim.consumers.menu.decision import Decision, Picked, records
from flesim.consumers.menu.lines import Menu
from flesim.stream.data.candidates import TRACK_ROWS, Candidates
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import taken
from flesim.stream.data.geometry import AXES, ORIGIN, Target
from flesim.stream.data.hits import CLUSTERS
from flesim.stream.data.tracks import PRIMARY_VERTEX, TRACKS, Events
from flesim.stream.data.truth import LABELS
from flesim.stream.io.formats import with_notes
from flesim.stream.kernels.compile import compiled

QUANTITIES = (
    *("mass", "mass_err", "pt", "rapidity", "chi2_geo", "chi2_prim", "chi2_topo", "l_over_dl"),
    *("pt_pos", "pt_neg", "chi2_prim_pos", "chi2_prim_neg", "x", "y", "z", "px", "py", "pz", "score"),
    *("mass_v0", "pt_bachelor", "chi2_prim_bachelor"),
)
"""A cascade's `_pos` and `_neg` are its V⁰'s daughters. What a V⁰ does not have is NaN."""

CANDIDATES = pa.schema(
    [
        *((name, pa.int64()) for name in ("event", "lines")),
        *((name, pa.int32()) for name in ("pdg", *TRACK_ROWS)),
        *((name, pa.float32()) for name in (*QUANTITIES, "weight")),
    ]
)
CANDIDATE_BYTES = sum(kind.byte_width for kind in CANDIDATES.types)
TRACK_BYTES = sum(kind.byte_width for kind in TRACKS.types)

DETAILS = pa.schema([("chi2", pa.float32()), ("ndf", pa.int32()), ("dedx", pa.float32())])
"""What a track that was found in hits also has."""
DETAIL_BYTES = sum(kind.byte_width for kind in DETAILS.types)

_MEASURED = TRACKS.names[1:]
_TRUTH = np.array([*LABELS, None], object)


@compiled
def _copy_runs(source: NDArray[Any], starts: NDArray[np.int64], sizes: NDArray[np.int64], out: NDArray[Any]) -> None:
    filled = 0
    for run in range(len(starts)):
        part, room = source[starts[run] : starts[run] + sizes[run]], out[filled:]
        for row in range(len(part)):
            room[row] = part[row]
        filled += len(part)


def stored_sizes(found: Found) -> NDArray[np.int64]:
    """Each event's bytes, if it is stored whole."""
    tracks: NDArray[np.int64] = np.diff(found.events.offsets)
    if found.tracked is None:
        return tracks * TRACK_BYTES
    return np.asarray(tracks * (TRACK_BYTES + DETAIL_BYTES) + found.tracked.raw.event_bytes)


def offered_bytes(found: Found) -> int:
    """Of the slice's core, at the level at which it came."""
    return int(stored_sizes(found).sum()) if found.tracked is None else found.tracked.raw.core_bytes


def _rows_of_runs(starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.asarray(np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes))


def _numbered_by_event(ids: NDArray[np.int32], sizes: NDArray[np.int64]) -> NDArray[np.int32]:
    """Clusters count from 0 within each event, so that what is stored does not depend on the slice. −1 stays."""
    event = np.repeat(np.arange(len(sizes)), sizes)
    keys, rank = np.unique(event << 32 | ids.astype(np.uint32), return_inverse=True)
    return np.where(ids < 0, -1, rank - keys.searchsorted(event << 32)).astype(np.int32)


class KeptTables:
    def __init__(
        self,
        menu: Menu,
        notes: Mapping[str, str],
        target: Target,
        *,
        times: bool,
        vertices: bool,
        truth: bool,
        copies: bool,
        simulated: bool,
        tracked: bool = False,
    ) -> None:
        """`notes` record the field. The flags say whether the stream has track times, given vertices, truth and
        replayed collisions, whether its tracks are simulated, and so count from the target, and whether the chain
        finds them itself.
        """
        notes, self.copies = {**notes, **target.notes}, copies
        self._target, self._track_origin = target, target if simulated else ORIGIN
        self._menu, self._times, self._vertices, self._truth = menu, times, vertices, truth
        fields = [("event", pa.int64()), *([("time", pa.float64())] * times)]
        fields += [(name, pa.float32()) for name in (*_MEASURED, *(PRIMARY_VERTEX * vertices))]
        self._notes, self._track_schema = notes, with_notes(pa.schema([*fields, *(DETAILS if tracked else ())]), notes)
        self._no_tracks = pa.RecordBatch.from_pylist([], self._track_schema)
        candidates = CANDIDATES.append(pa.field("truth", pa.string())) if truth else CANDIDATES
        self._candidate_schema = with_notes(candidates.with_metadata(menu.schema.metadata), notes)

    def warm_up(self) -> None:
        for kind in (np.int64, np.float32):
            nothing = np.zeros(0, np.int64)
            _copy_runs(np.frombuffer(b"", kind), nothing, nothing, np.zeros(0, kind))

    def events(self, decision: Decision, embedding: NDArray[np.float64] | None) -> pa.RecordBatch:
        return records(self._menu, decision, embedding)

    def raw(self, raw: RawData, decision: Decision, shift: int) -> dict[str, pa.RecordBatch]:
        """Tables of digis or hits, of wall hits and of start times. A row that two events share is stored for each."""
        whole, tables = decision.whole.nonzero()[0], {}
        for name, (first, stop) in raw.windows.items():
            sizes = stop[whole] - first[whole]
            columns = raw.batches[name].columns(_rows_of_runs(first[whole], sizes))
            columns["time"] = (columns["time"] + shift) / 1000
            columns |= {side: _numbered_by_event(columns[side], sizes) for side in CLUSTERS if side in columns}
            batch = pa.record_batch(
                {"event": decision.identity[whole].repeat(sizes), **self._track_origin.absolute(columns)}
            )
            tables[name] = pa.record_batch(batch.columns, schema=with_notes(batch.schema, self._notes))
        return tables

    def tracks(self, found: Found, decision: Decision, shift: int) -> pa.RecordBatch:
        tracks, events, whole = found.tracks, found.events, decision.whole.nonzero()[0]
        if not len(whole):
            return self._no_tracks
        starts = events.offsets[whole]
        sizes = events.offsets[whole + 1] - starts
        columns: list[Any] = [decision.identity[whole].repeat(sizes)]
        if self._times:
            time_ps = np.empty(len(columns[0]), np.int64)
            _copy_runs(tracks["time"], starts, sizes, time_ps)
            columns.append((time_ps + shift) / 1000)
        measured = np.empty((len(_MEASURED), len(columns[0])), np.float32)
        for name, out in zip(_MEASURED, measured, strict=True):
            _copy_runs(tracks[name], starts, sizes, out)
        _place(measured, _MEASURED, self._track_origin)
        columns += _arrays(measured)
        if self._vertices:
            unknown = np.full((len(whole), len(PRIMARY_VERTEX)), np.nan, np.float32)
            given = unknown if events.vertex is None else events.vertex[whole]
            columns += [values.repeat(sizes) for values in given.T]
        if found.tracked is not None:
            columns += taken(found.tracked.details, _rows_of_runs(starts, sizes), DETAILS.names).values()
        return pa.RecordBatch.from_arrays(columns, schema=self._track_schema)

    def candidates(
        self,
        candidates: Mapping[str, Candidates],
        events: Events,
        decision: Decision,
        labels: Mapping[str, Labels],
        embedding: Mapping[str, NDArray[np.float64]],
    ) -> pa.RecordBatch:
        """By channel, and within one by event. `embedding` has what each candidate weighs before any prescale."""
        total = sum(len(picked.rows) for picked in decision.picked.values())
        keys = np.empty((2, total), np.int64)
        places = np.full((1 + len(TRACK_ROWS), total), -1, np.int32)
        values = np.full((len(QUANTITIES) + 1, total), np.nan, np.float32)
        truth = np.full(total, len(LABELS), np.int8)
        part = slice(0, 0)
        for channel, picked in decision.picked.items():
            part = slice(part.stop, part.stop + len(picked.rows))
            keys[0, part], keys[1, part] = decision.identity[picked.event_row], picked.lines
            places[0, part] = CHANNELS[channel].pdg
            _gather(candidates[channel], picked, events, places[1:, part], values[:, part])
            if channel in labels:
                truth[part] = labels[channel][picked.rows]
            if channel in embedding:
                values[-1, part] *= embedding[channel][picked.rows]
        _place(values, QUANTITIES, self._target)
        columns = [*_arrays(keys), *_arrays(places), *_arrays(values)]
        if self._truth:
            columns.append(pa.array(_TRUTH[truth], pa.string()))
        return pa.RecordBatch.from_arrays(columns, schema=self._candidate_schema)


def _place(block: NDArray[np.float32], names: Sequence[str], target: Target) -> None:
    """From the target's coordinates to the user's."""
    for axis, offset in zip(AXES, target.place, strict=True):
        if offset:
            block[names.index(axis)] += np.float32(offset)


def _arrays(block: NDArray[Any]) -> list[pa.Array]:
    """A column for each row. Slicing one array is several times quicker than wrapping each."""
    flat, length = pa.array(block.ravel()), block.shape[1]
    return [flat.slice(row * length, length) for row in range(len(block))]


def _gather(
    candidates: Candidates, picked: Picked, events: Events, places: NDArray[np.int32], values: NDArray[np.float32]
) -> None:
    first_track = events.offsets[picked.event_row]
    for place, name in enumerate(TRACK_ROWS):
        if name in candidates:
            places[place] = candidates[name][picked.rows] - first_track
    for place, name in enumerate(QUANTITIES):
        if name in candidates:
            values[place] = candidates[name][picked.rows]
    values[-1] = picked.weight
