"""The stage that turns a slice of hits into events of complete tracks, with their dE/dx and their time of flight.

Hits are tracked in runs that a silence ends, and a run often holds several collisions. The tracks' times are finer,
so each run's tracks are parted again, by the rule that makes events of a stream of tracks.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.dedx import track_dedx
from flesim.consumers.cbm.events import HitEventBuilder
from flesim.consumers.cbm.hits.clusters import CROWDED
from flesim.consumers.cbm.raw import MARGINS_PS, RawBatch, RawData, raw_batches
from flesim.consumers.cbm.settings import FinderSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.time_of_flight import WallMatcher
from flesim.consumers.cbm.tracking.tracker import FoundTracks, Tracker
from flesim.stream.data.columns import Array, Columns, columns_of, taken
from flesim.stream.data.hits import HITS
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import TRACKS, Events, TrackEvents

TIME_BITS, ROW_BITS = 20, 22
"""Of a key that sorts tracks. A track's time counts in ps from half its range before its run's first hit."""


@dataclass(frozen=True)
class TrackedSlice:
    built: TrackEvents
    flagged: Array
    """Per event: its digis or hits were past a limit, and so not searched in full."""
    details: Columns
    """Per track: `chi2`, `ndf`, `dedx` in MeV/cm (NaN without digis) and `wall_hit` (a row, or −1)."""
    raw: RawData
    with_hits: TimeSlice
    """As the hit finder left it."""
    hit_runs: Events
    found: FoundTracks
    """As the tracker gave them, by run of hits."""
    order: Array
    """Each track's row in `found`."""


class SliceTracker:
    takes, laps = TimeSlice, (*HitEventBuilder.laps, *Tracker.laps, "dedx", "time_of_flight")

    def __init__(self, tracker: Tracker, matcher: WallMatcher, settings: FinderSettings) -> None:
        self._runs, self._tracker, self._matcher = HitEventBuilder(tracker.settings), tracker, matcher
        self._gap_ps = round(settings.event_gap * 1e12)

    def warm_up(self) -> None:
        nothing = pa.RecordBatch.from_pylist([], HITS)
        self.run(
            TimeSlice(0, 0, {"hits": nothing, "clusters": pa.record_batch({"charge": np.zeros(0, "f")})}), StageTimes()
        )

    def run(self, time_slice: TimeSlice, times: StageTimes) -> TrackedSlice:
        hit_events = self._runs.run(time_slice, times)
        raw, found = raw_batches(time_slice), self._tracker.find(*hit_events)
        times.lap("tracking")

        hits, tracks, runs = columns_of(hit_events.hits), columns_of(found.tracks), hit_events.events
        details = {"chi2": found.chi2, "ndf": found.ndf, "dedx": np.full(len(found.chi2), np.nan, np.float32)}
        if "clusters" in time_slice.data:
            charge = time_slice.data["clusters"]["charge"].to_numpy()
            details["dedx"] = track_dedx(tracks, hits, charge, found.hit_offsets, found.hit_rows)
        times.lap("dedx")

        spans = runs.identity, hits["time"].take(runs.offsets[1:] - 1)
        flagged = found.oversized | _crowded(time_slice, raw, *spans)
        order, events, run, last_ps = self._events(tracks["time"], found.events.offsets, flagged, runs.identity)
        tracks, details = taken(tracks, order), taken(details, order)
        times.lap("events")

        expected = self._matcher.expected(hits, found.hit_offsets, found.hit_rows, found.tracks["qp"].to_numpy())
        wall = raw["wall_hits"].rows, raw["start_times"].rows
        details["wall_hit"], tracks["tof_m2"] = self._matcher.match(
            expected.take(order, 1), tracks, events.offsets, *wall
        )
        built = TrackEvents(pa.record_batch(list(tracks.values()), schema=TRACKS), events)

        # What was not searched in full may hold any number of collisions, so it keeps all of its run's data
        flagged, core = flagged.take(run), (time_slice.core_start_ps, time_slice.core_stop_ps)
        first_ps, last_ps = np.where(flagged, np.take(spans, run, 1), (events.identity, last_ps))
        raw_data = RawData(raw, core, first_ps, last_ps)
        times.lap("time_of_flight")
        return TrackedSlice(built, flagged, details, raw_data, time_slice, runs, found, order)

    def _events(
        self, time: Array, offsets: Array, flagged: Array, first_ps: Array
    ) -> tuple[Array, Events, Array, Array]:
        """The tracks' order, their events, and each event's run and last time. A flagged run is one event."""
        run = np.repeat(np.arange(len(flagged)), np.diff(offsets))
        since = (time - first_ps.take(run) + (1 << TIME_BITS - 1)).clip(0, (1 << TIME_BITS) - 1)
        keys = np.sort((run << TIME_BITS | since) << ROW_BITS | np.arange(len(run)))
        order = keys & (1 << ROW_BITS) - 1
        time = time.take(order)
        parts = (np.diff(time, prepend=0) > self._gap_ps) | (np.diff(run, prepend=-1) > 0)
        starts = np.flatnonzero(parts & ~flagged.take(run))
        whole = np.flatnonzero(flagged)
        own_run = np.concatenate((run.take(starts), whole))
        by_run = np.argsort(own_run, kind="stable")
        identity = np.concatenate((time.take(starts), first_ps.take(whole))).take(by_run)
        bounds = np.append(np.concatenate((starts, offsets.take(whole))).take(by_run), len(time))
        return order, Events(identity, bounds), own_run.take(by_run), np.append(time, 0).take(bounds[1:] - 1)


def _crowded(time_slice: TimeSlice, raw: dict[str, RawBatch], first_ps: Array, last_ps: Array) -> Array:
    """For each run of hits, whether a sensor was then too crowded to make any."""
    if "digi_fates" not in time_slice.data:
        return np.zeros(len(first_ps), bool)
    rows, (before, after) = (
        np.flatnonzero(time_slice.data["digi_fates"]["fate"].to_numpy() == CROWDED),
        MARGINS_PS["digis"],
    )
    first, stop = (rows.searchsorted(raw["digis"].before(time)) for time in (first_ps - before, last_ps + after))
    return np.asarray(stop > first)
