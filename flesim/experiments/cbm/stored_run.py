"""A run's folder as an input: the events that it kept whole, as slices of their raw data. One segment is in memory."""

import hashlib
import itertools
import math
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.store import layout
from flesim.consumers.store.partition import Partition, Segment
from flesim.consumers.store.reading import open_partitions
from flesim.stream.data.columns import Array, Columns, taken
from flesim.stream.data.digis import TICK_BITS, TICK_PS, packed, slice_data
from flesim.stream.data.geometry import Target
from flesim.stream.data.hits import CLUSTERS, HITS
from flesim.stream.data.outcome import REPEATED
from flesim.stream.data.stored_events import SPACING_PS, STORED_EVENTS
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import LONGEST_EVENT_PS
from flesim.stream.data.wall import START_TIMES, WALL_HITS
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import notes_of

ROWS_PER_TRACK = {"digis": 50, "hits": 15}
"""Roughly: it only sizes slices."""
STEP_PS = math.lcm(TICK_PS, LONGEST_EVENT_PS)
"""Events move by a multiple of this, and so keep their place on the grids of ticks and of event building."""
MOST_SLICE_EVENTS = (TICK_PS << TICK_BITS) // (4 * SPACING_PS)
_SCHEMAS = {"hits": HITS, "wall_hits": WALL_HITS, "start_times": START_TIMES}


class _Stored(NamedTuple):
    partition: Partition
    number: int
    events: int
    """Kept whole, and not repeated by a replay."""
    rows_per_event: float


class StoredRun:
    def __init__(self, path: Path) -> None:
        self.path, self._partitions = path, open_partitions(path)
        if not all(partition.summary for partition in self._partitions):
            raise BadInput(f"the run in {path} has not ended: wait for it, or finish it with --resume")
        manifests = [layout.read_manifest(partition.folder) for partition in self._partitions]
        self.level: str = manifests[0]["terms"].get("level", "tracks").strip('"')
        if self.level not in ROWS_PER_TRACK:
            raise BadInput(
                f"the run in {path} has no digis or hits to reconstruct again. To stream the tracks of a CBM run, "
                "save them with flesim.write_table(flesim.read_kept(RUN), 'kept.parquet') and give that as the input"
            )
        extents = [(each.position, each.deleted.segments) for each in self._partitions]
        self.hash = hashlib.sha256(repr(([each["run"] for each in manifests], extents)).encode()).hexdigest()

    @cached_property
    def notes(self) -> dict[str, str]:
        """They record the field."""
        tracks = self.table(self.contents[0][0], "tracks")
        return dict(notes_of(tracks.schema))

    @cached_property
    def contents(self) -> tuple[list[_Stored], int]:
        """The segments that have such events, and the range of their identities."""
        segments, ends = [], []
        for partition in self._partitions:
            for segment in partition.segments("events"):
                if segment.rows.get(self.level) and len(events := _whole_events(segment)):
                    whole = np.count_nonzero(segment.table["weight_whole"].to_numpy())  # type: ignore[index]
                    segments.append(_Stored(partition, segment.number, len(events), segment.rows[self.level] / whole))
                    ends += [int(events[0]), int(events[-1])]
        if not segments:
            raise BadInput(f"the run in {self.path} kept no event whole: see store.mode, and each line's `store`")
        return segments, max(ends) - min(ends) + SPACING_PS

    def segment(self, stored: _Stored, name: str) -> Segment:
        if (segment := stored.partition.segment(stored.number, name)) is None:
            raise BadInput(f"the run in {self.path} has lost events since it was opened")
        return segment

    def table(self, stored: _Stored, name: str) -> pa.Table:
        table = self.segment(stored, name).table
        return pa.table({"event": np.zeros(0, np.int64), "time": np.zeros(0)}) if table is None else table


def _whole_events(segment: Segment) -> Array:
    """Their identities, in order."""
    if (events := segment.table) is None:
        return np.zeros(0, np.int64)
    wanted = events["weight_whole"].to_numpy() > 0
    if REPEATED in events.column_names:
        wanted &= ~events[REPEATED].to_numpy()
    return np.sort(np.asarray(events["event"].to_numpy()[wanted]))


class _ByEvent:
    """A stored table, in which each event's rows lie together."""

    def __init__(self, table: pa.Table, names: list[str] | None = None) -> None:
        self._columns = {name: table[name].to_numpy() for name in names or table.column_names}
        event = table["event"].to_numpy()
        starts = np.flatnonzero(np.diff(event, prepend=event[:1] - 1))
        order = np.argsort(event[starts])
        self._events, self._starts = event[starts][order], np.append(starts[order], 0)
        self._sizes = np.append(np.diff(starts, append=len(event))[order], 0)

    def of(self, events: Array) -> tuple[Columns, Array]:
        """Those events' rows, with times in ps, and how many each has."""
        places = np.where(np.isin(events, self._events), self._events.searchsorted(events), -1)
        sizes = self._sizes[places]
        rows = np.arange(sizes.sum()) + np.repeat(self._starts[places] - (np.cumsum(sizes) - sizes), sizes)
        columns = taken(self._columns, rows)
        return columns | {"time": np.rint(columns["time"] * 1000).astype(np.int64)}, sizes


class StoredStream:
    """Both the plan and the source. Each stored event counts as one collision."""

    def __init__(self, run: StoredRun, collisions: int | None, tracks: int, target: Target) -> None:
        """`tracks` sizes the slices. Their positions count from the target, as a simulation's do."""
        self._run, self._target, (segments, self.span) = run, target, run.contents
        self._parts: list[tuple[_Stored, slice]] = []
        left = sum(stored.events for stored in segments) if collisions is None else collisions
        for stored in segments:
            step = min(math.ceil(tracks * ROWS_PER_TRACK[run.level] / stored.rows_per_event), MOST_SLICE_EVENTS)
            count = min(stored.events, left)
            self._parts += [(stored, slice(*ends)) for ends in itertools.pairwise([*range(0, count, step), count])]
            left -= count
        self.slices = len(self._parts)
        self._open: tuple[_Stored, Array, dict[str, _ByEvent]] | None = None

    def collisions(self, number: int) -> int:
        return int(self._parts[number][1].stop - self._parts[number][1].start)

    def make(self, number: int) -> TimeSlice:
        (stored, part), level = self._parts[number], self._run.level
        if self._open is None or self._open[0] is not stored:
            self._open = None  # Two segments would double the memory
            tables = {name: _ByEvent(self._run.table(stored, name)) for name in (level, "wall_hits", "start_times")}
            tables["tracks"] = _ByEvent(self._run.table(stored, "tracks"), ["time"])
            self._open = stored, _whole_events(self._run.segment(stored, "events")), tables
        events = self._open[1][part]
        rows = {name: table.of(events) for name, table in self._open[2].items()}
        (tracks, counts), (own, sizes) = rows.pop("tracks"), rows[level]
        # An event that was past a limit may have no track, and then lasts as long as its raw data
        ends = [np.append(0, columns["time"])[np.cumsum(each)] for columns, each in ((tracks, counts), (own, sizes))]
        length_ps = (np.where(counts > 0, *ends) - events).clip(0)
        room_ps = (length_ps + SPACING_PS) // STEP_PS * STEP_PS + 2 * STEP_PS
        first_ps = SPACING_PS + np.cumsum(room_ps) - room_ps + events % STEP_PS
        data = {"stored_events": pa.record_batch([events, first_ps, first_ps + length_ps], schema=STORED_EVENTS)}
        for name, (columns, sizes) in rows.items():
            columns["time"] += np.repeat(first_ps - events, sizes)
            data |= self._batches(name, columns, sizes)
        return TimeSlice(number, len(events), data)

    def _batches(self, name: str, columns: Columns, sizes: Array) -> dict[str, pa.RecordBatch]:
        if name == "digis":
            start_ps = int(columns["time"][0]) if len(columns["time"]) else 0
            parts = (columns["time"] - start_ps) // TICK_PS, columns["module"], columns["channel"], columns["charge"]
            return slice_data(packed(*(part.astype(np.uint64) for part in parts)), start_ps)
        if not sizes.any():
            return {name: pa.RecordBatch.from_pylist([], _SCHEMAS[name])}
        for side in CLUSTERS if name == "hits" else ():  # Their ids count from 0 in each event
            before = np.repeat(np.cumsum(sizes) - sizes, sizes).astype(np.int32)
            columns[side] = np.where(columns[side] < 0, -1, columns[side] + before)
        columns = self._target.relative(columns)
        return {name: pa.record_batch([columns[column] for column in _SCHEMAS[name].names], schema=_SCHEMAS[name])}
