"""The stage that picks a run's stored events out of the tracks that were found in their raw data again.

The margins of an event's raw data hold parts of its neighbours, whose tracks are left out here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.events import checked_batch
from flesim.consumers.cbm.raw import RawBatch, RawData
from flesim.consumers.cbm.settings import FinderSettings
from flesim.consumers.cbm.slice_tracker import TrackedSlice
from flesim.consumers.cbm.stage import StageTimes
from flesim.stream.data.columns import Array, Columns, columns_of, taken
from flesim.stream.data.stored_events import SPACING_PS, STORED_EVENTS
from flesim.stream.data.tracks import TRACKS, Events, TrackEvents


@dataclass(frozen=True)
class StoredEventPicker:
    settings: FinderSettings
    takes, laps = TrackedSlice, ("events",)

    def warm_up(self) -> None:
        pass

    def run(self, tracked: TrackedSlice, times: StageTimes) -> TrackedSlice:
        if "stored_events" not in tracked.with_hits.data:
            return tracked
        stored = columns_of(checked_batch(tracked.with_hits, "stored_events", STORED_EVENTS))
        first_ps, last_ps, reach_ps = stored["first"], stored["last"], round(self.settings.event_gap * 1e12 / 2)
        starts_ps, moved_ps = first_ps - SPACING_PS // 2, first_ps - stored["event"]
        tracks, found = columns_of(tracked.built.tracks), tracked.built.events

        def owner(time_ps: Array) -> Array:
            return np.asarray(starts_ps.searchsorted(time_ps, "right") - 1)

        time, event = tracks["time"], owner(tracks["time"])
        rows = np.flatnonzero((time >= first_ps[event] - reach_ps) & (time <= last_ps[event] + reach_ps))
        rows = rows[np.argsort(time[rows], kind="stable")]
        tracks = taken(tracks | {"time": time - moved_ps[event]}, rows)
        events = Events(stored["event"], event[rows].searchsorted(np.arange(len(first_ps) + 1)))
        flagged = np.zeros(len(events), bool)
        flagged[owner(found.identity[tracked.flagged])] = True

        raw = RawData(tracked.raw.batches, (0, int(last_ps[-1]) + SPACING_PS), starts_ps, last_ps + SPACING_PS // 2)
        raw.batches = _moved_back(raw.batches, starts_ps, moved_ps)
        built = TrackEvents(pa.record_batch(list(tracks.values()), schema=TRACKS), events)
        details, order = taken(tracked.details, rows), tracked.order[rows]
        times.lap("events")
        return replace(tracked, built=built, flagged=flagged, details=details, raw=raw, order=order)


class _MovedBatch(RawBatch):
    """Gives its rows the times that they had in the run."""

    starts_ps: Array
    moved_ps: Array

    def columns(self, rows: Array) -> Columns:
        columns = super().columns(rows)
        return columns | {"time": columns["time"] - self.moved_ps[self.starts_ps.searchsorted(columns["time"]) - 1]}


def _moved_back(batches: Mapping[str, RawBatch], starts_ps: Array, moved_ps: Array) -> dict[str, RawBatch]:
    moved = {name: _MovedBatch(*batch) for name, batch in batches.items()}
    for batch in moved.values():
        batch.starts_ps, batch.moved_ps = starts_ps, moved_ps
    return dict(moved)
