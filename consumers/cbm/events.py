"""Event building: from a time-ordered stream of tracks or hits to the runs of them that are searched together.

A silence starts a new event. Where there is none for a whole cell of a fixed grid in time, the cell's longest gap
does. So no event is longer than two cells, and each boundary depends on one cell alone, whatever the slices are.
An event's seed time, its identity, is that of its first row.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.consumers.cbm.settings import FinderSettings, TrackerSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.stream.data.columns import Columns, columns_of
from flesim.stream.data.hits import HITS, HitEvents
from flesim.stream.data.timeslice import EARLIEST_PS, LATEST_PS, TimeSlice
from flesim.stream.data.tracks import EVENTS, LONGEST_EVENT_PS, PRIMARY_VERTEX, TRACKS, Events, TrackEvents
from flesim.stream.errors import BadInput
from flesim.stream.kernels.compile import compiled, inline
from flesim.stream.kernels.device import open_device

CELL_PS = LONGEST_EVENT_PS // 2
STRIDE = 16
"""Tracks that are looked at together. Most such runs lie inside an event."""


@inline
def _is_unbroken(time: NDArray[np.int64], gap: int) -> bool:
    """Whether each of the first STRIDE times is followed within the gap."""
    longest = np.uint64(0)
    for row in range(STRIDE):
        longest = max(longest, np.uint64(time[row + 1] - time[row]))  # unsigned, a step back is a long one
    return bool(longest <= np.uint64(gap))


@inline
def _after_longest_gap(time: NDArray[np.int64], first: int, stop: int) -> int:
    best = first
    for row in range(first + 1, stop):
        if time[row] - time[row - 1] > time[best] - time[best - 1]:
            best = row
    return best


@compiled
def _find_starts(time: NDArray[np.int64], gap: int, starts: NDArray[np.int64]) -> int:
    """Returns how many events start, or -1 if the times are out of order or out of range."""
    found = row = 0
    while row < len(time):
        if not EARLIEST_PS < time[row] < LATEST_PS:
            return -1
        cell_stop = (time[row] // CELL_PS + 1) * CELL_PS
        before, first = found, row
        while row < len(time) and time[row] < cell_stop:
            if row and time[row] < time[row - 1]:
                return -1
            if row == 0 or time[row] - time[row - 1] > gap:
                starts[found] = row
                found += 1
            while row + STRIDE < len(time) and time[row + STRIDE] < cell_stop and _is_unbroken(time[row:], gap):
                row += STRIDE
            row += 1
        if found == before and cell_stop - time[row - 1] <= gap:
            starts[found] = _after_longest_gap(time, first, row)
            found += 1
    return found


def build_events(time_ps: NDArray[np.int64], settings: FinderSettings | TrackerSettings) -> Events:
    time_ps = open_device("cpu").constant(np.ascontiguousarray(time_ps))
    offsets = np.empty(len(time_ps) + 1, np.int64)
    found = _find_starts(time_ps, round(settings.event_gap * 1e12), offsets)
    if found < 0:
        raise BadInput("the times of tracks or hits are out of order or out of range")
    offsets[found] = len(time_ps)
    return Events(time_ps[offsets[:found]], offsets[: found + 1])


def events_of(time_slice: TimeSlice, settings: FinderSettings) -> Events:
    """The events that belong to a slice, ready built or seeded in its core."""
    tracks = checked_batch(time_slice, "tracks", TRACKS)
    if "events" in time_slice.data:
        return _ready_built(columns_of(checked_batch(time_slice, "events", EVENTS)), len(tracks))
    return _seeded_in_core(time_slice, tracks, settings)


def _seeded_in_core(time_slice: TimeSlice, rows: pa.RecordBatch, settings: FinderSettings | TrackerSettings) -> Events:
    events = build_events(columns_of(rows, ["time"])["time"], settings)
    first, stop = np.searchsorted(events.identity, (time_slice.core_start_ps, time_slice.core_stop_ps))
    return Events(events.identity[first:stop], events.offsets[first : max(first, stop) + 1])


@dataclass(frozen=True)
class EventBuilder:
    settings: FinderSettings
    takes, laps = TimeSlice, ("events",)

    def warm_up(self) -> None:
        build_events(np.zeros(0, np.int64), self.settings)

    def run(self, time_slice: TimeSlice, times: StageTimes) -> TrackEvents:
        events = events_of(time_slice, self.settings)
        times.lap("events")
        return TrackEvents(time_slice.data["tracks"], events)


@dataclass(frozen=True)
class HitEventBuilder:
    """For a slice of `hits`, in front of the tracker."""

    settings: TrackerSettings
    takes, laps = TimeSlice, ("hit_events",)

    def warm_up(self) -> None:
        build_events(np.zeros(0, np.int64), self.settings)

    def run(self, time_slice: TimeSlice, times: StageTimes) -> HitEvents:
        hits = checked_batch(time_slice, "hits", HITS)
        events = _seeded_in_core(time_slice, hits, self.settings)
        times.lap("hit_events")
        return HitEvents(hits, events)


def checked_batch(time_slice: TimeSlice, name: str, schema: pa.Schema) -> pa.RecordBatch:
    batch = time_slice.data.get(name)
    if batch is None or not batch.schema.equals(schema):
        raise BadInput(f"slice {time_slice.number} has no `{name}` with the columns {', '.join(schema.names)}")
    return batch


def _ready_built(events: Columns, tracks: int) -> Events:
    sizes = events["tracks"]
    offsets = np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))
    if (sizes < 0).any() or offsets[-1] != tracks:
        raise BadInput(f"a slice's events own {offsets[-1]} tracks, or a negative number, where it has {tracks}")
    vertex = np.stack([events[name] for name in PRIMARY_VERTEX], axis=1)
    return Events(events["event"], offsets, vertex)
