"""The tracker: from a batch of events' hits to their fitted tracks. It gives the kernels their memory and runs them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.kalman.field_model import FieldModel, fit_field
from flesim.consumers.cbm.settings import TrackerSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.tracking.filter import Point
from flesim.consumers.cbm.tracking.finding import SEARCHES, Scratch, find_tracks
from flesim.consumers.cbm.tracking.fit import SUSPECTS, FittedTrack, Fitting, Tracks, fit_tracks, remove_outliers
from flesim.consumers.cbm.tracking.following import Candidates, Following, Progress
from flesim.consumers.cbm.tracking.index import (
    FARTHEST_CM,
    MIDDLE,
    MOST_BINS,
    HitColumns,
    HitIndex,
    sort_hits,
    time_origin,
)
from flesim.consumers.cbm.tracking.material import material_of
from flesim.consumers.cbm.tracking.seeds import Pair, Tracking
from flesim.consumers.cbm.tracking.selection import RANKS_PER_HIT, Ranking
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.data.field import KAPPA, Field
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.data.hits import CLUSTERS, HITS, MOST_STATIONS, HitEvents
from flesim.stream.data.tracks import TRACKS, Events, TrackEvents
from flesim.stream.errors import BadInput
from flesim.stream.kernels.device import Workspace, open_device
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import LINE, F
from flesim.stream.kernels.records import leaves

USUAL_REACH_CM = 110.0
"""The field is fitted this far from the target, unless there are hits beyond."""
FITTED_TOGETHER = 128
"""Tracks are fitted once there are so many, while their hits are still in the cache."""
_COLUMNS = {record: len(leaves(record)) for record in (Pair, Progress, Following, FittedTrack)}
CHI2, TIME = leaves(FittedTrack).index("chi2"), leaves(FittedTrack).index("time")


class FoundTracks(NamedTuple):
    tracks: pa.RecordBatch
    events: Events
    chi2: Array
    ndf: Array
    hit_offsets: Array
    hit_rows: Array
    """Each track's rows of the hits, in order of z."""
    skipped: int
    """Hits with NaN, an impossible covariance or station, or a place that is not behind the target."""
    oversized: Array
    """Per event: past a limit, and so not searched in full."""


class _Limits(NamedTuple):
    hits: int
    cluster_hits: int
    removes_outliers: bool


class _PerEvent(NamedTuple):
    offsets: Array
    """Of the tracks."""
    time_origin: Array
    skipped: Array
    flagged: Array


@kernel
def _track_events(
    of: Tracking,
    fitting: Fitting,
    searches: Array,
    limits: _Limits,
    offsets: Array,
    scratch: Scratch,
    trials: Tracks,
    tracks: Tracks,
    out: _PerEvent,
) -> bool:
    """False if an event's cluster ids lie too far apart."""
    index, found, fitted = of.index, np.int64(0), np.int64(0)
    for event in range(len(offsets) - 1):
        first, stop = offsets[event], offsets[event + 1]
        is_too_large = stop - first > limits.hits
        sorting = sort_hits(of.hits, first, first if is_too_large else stop, limits.cluster_hits, scratch.spare, index)
        if sorting.clusters > len(index.used):
            return False
        found, is_cut_short = find_tracks(of, searches, scratch, tracks, found)
        out.offsets[event + 1], out.time_origin[event] = found, time_origin(of.hits, first, stop)
        out.skipped[event], out.flagged[event] = sorting.skipped, is_too_large or is_cut_short or sorting.overfull > 0
        tracks.event[out.offsets[event] : found] = event
        for station in range(MOST_STATIONS):
            fitting.planes[event * MOST_STATIONS + station] = index.planes[MIDDLE, station]
        while found - fitted >= (FITTED_TOGETHER if event + 2 < len(offsets) else 1):
            first, fitted = fitted, min(fitted + FITTED_TOGETHER, found)
            fit_tracks(fitting, tracks, first, fitted)
            if limits.removes_outliers:
                remove_outliers(fitting, tracks, first, fitted, trials, scratch.pairs[0])
    return True


@kernel
def _list_rows(rows: Array, tracks: Array, offsets: Array, listed: Array) -> None:
    filled = 0
    for place in range(len(tracks)):
        for station in range(len(rows)):
            listed[filled] = row = rows[station, tracks[place]]
            filled += row >= 0
        offsets[place + 1] = filled


class Tracker:
    """Holds scratch memory, so each thread needs its own. An event's tracks depend on its own hits alone."""

    takes, laps = HitEvents, ("tracking",)

    def __init__(self, settings: TrackerSettings, field: Field, target: Target = ORIGIN) -> None:
        """`field` counts from the target. Hits and tracks are in the user's coordinates."""
        self.settings, self._field, self._target = settings, field, target
        self._device = open_device("cpu")
        self._space, self._material = Workspace(self._device), material_of(settings.thickness)
        z = np.linspace(0, USUAL_REACH_CM)
        self._strongest = F(KAPPA * np.linalg.norm(field.at(0 * z, 0 * z, z), axis=0).max())
        self._searches = np.array(SEARCHES, F).T.copy()

    def warm_up(self) -> None:
        self.find(pa.RecordBatch.from_pylist([], HITS), Events(np.zeros(0, np.int64), np.zeros(1, np.int64)))

    def run(self, built: HitEvents, times: StageTimes) -> TrackEvents:
        found = self.find(*built)
        times.lap("tracking")
        return TrackEvents(found.tracks, found.events)

    def find(self, hits: pa.RecordBatch, events: Events) -> FoundTracks:
        offsets = self._device.constant(np.ascontiguousarray(events.offsets, np.int64))
        if not hits.schema.equals(HITS):
            raise BadInput(f"hits must have the columns {', '.join(HITS.names)}")
        if len(offsets) != len(events) + 1 or (np.diff(offsets, prepend=0, append=len(hits)) < 0).any():
            raise BadInput(f"events must own runs of the {len(hits)} hits, in order")
        columns = columns_of(hits)
        is_far = np.fmax.reduce(columns["z"], initial=-np.inf) - self._target.z > USUAL_REACH_CM
        field = FieldModel(
            *map(self._device.constant, fit_field(self._field, FARTHEST_CM if is_far else USUAL_REACH_CM))
        )
        while (result := self._track(columns, field, offsets)) is None:
            columns |= {name: _renumbered(columns[name], offsets) for name in CLUSTERS}
        return _results(*result, events)

    def _index(self, name: str, hits: int, clusters: int) -> HitIndex:
        space, room = self._space, hits + (MOST_STATIONS + 1) * LINE
        return HitIndex(
            space.table(f"{name} reals", 5, room),
            space.table(f"{name} whole", 4, room, np.int32),
            space.table(f"{name} stations", 3, MOST_STATIONS, np.int32),
            space.table(f"{name} planes", 2, MOST_STATIONS),
            space.table(f"{name} starts", MOST_STATIONS, MOST_BINS + 2, np.int32),
            space.column(f"{name} used", max(clusters, room), np.int32),
            space.column(f"{name} typical", 4),
        )

    def _tracks(self, name: str, stations: int, tracks: int) -> Tracks:
        return Tracks(
            self._space.table(f"{name} rows", stations, tracks, np.int32),
            self._space.column(f"{name} qp", tracks),
            self._space.column(f"{name} event", tracks, np.int32),
            self._space.table(f"{name} fitted", _COLUMNS[FittedTrack], tracks),
        )

    def _track(self, columns: Columns, field: FieldModel, offsets: Array) -> tuple[Tracks, _PerEvent] | None:
        """Memory that a batch does not reach is never touched, and so costs nothing."""
        settings, space, events, sizes = self.settings, self._space, len(offsets) - 1, np.diff(offsets)
        most = int(sizes[sizes <= settings.max_hits].max(initial=0))
        seeds, room = settings.max_seeds, max(settings.max_seeds, most)
        stations = min(max(int(columns["station"].max(initial=0)) + 1, 1), MOST_STATIONS)
        given = [self._device.constant(columns[name]) for name in HITS.names]
        hits = HitColumns._make([*given, Point(*map(F, self._target.place)), space.column("lag", len(columns["z"]))])
        index, windows = self._index("index", most, 8 * most), space.table("windows", 8, room)
        bins = space.table("bins", 2, room, np.int32)
        of = Tracking(
            hits,
            field,
            self._material,
            index,
            windows,
            bins,
            space.table("pair", _COLUMNS[Pair], room),
            seeds,
            self._strongest,
        )
        fitting = Fitting(hits, field, self._material, F(settings.mass), space.column("planes", events * MOST_STATIONS))
        pairs = space.table("pairs", 4, room, np.int32)
        scratch = Scratch(
            self._index("spare", most, 0),
            pairs,
            space.table("seeds", 3, seeds, np.int32),
            Candidates(
                space.table("hits", stations, seeds, np.int32),
                space.table("progress", _COLUMNS[Progress], seeds),
                space.table("following", _COLUMNS[Following], seeds),
            ),
            np.zeros(MOST_STATIONS + 1, np.int32),
            Ranking(
                np.zeros(MOST_STATIONS * RANKS_PER_HIT, np.int32), pairs[0], pairs[1], space.column("slopes", most)
            ),
        )
        limits = _Limits(settings.max_hits, settings.max_cluster_hits, settings.remove_outliers)
        tracks = self._tracks("found", stations, len(columns["z"]) // 3)
        trials = self._tracks("trial", stations, SUSPECTS * FITTED_TOGETHER)
        out = _PerEvent(
            *(np.zeros(length, np.int64) for length in (events + 1, events, events)), np.zeros(events, bool)
        )
        is_done = _track_events(of, fitting, self._searches, limits, offsets, scratch, trials, tracks, out)
        return (tracks, out) if is_done else None


def _results(tracks: Tracks, out: _PerEvent, events: Events) -> FoundTracks:
    """Without the tracks whose fit has failed."""
    size = int(out.offsets[-1])
    (good,) = np.isfinite(tracks.fitted[CHI2, :size]).nonzero()
    table = tracks.fitted[:, :size].copy() if len(good) == size else tracks.fitted.take(good, axis=1)
    hit_offsets, hit_rows = np.zeros(len(good) + 1, np.int32), np.empty(len(good) * len(tracks.rows) + 1, np.int32)
    _list_rows(tracks.rows, good, hit_offsets, hit_rows)
    time = out.time_origin.take(tracks.event.take(good)) + (table[TIME] * F(1e3)).astype(np.int64)
    return FoundTracks(
        pa.record_batch([time, *table[:CHI2], np.full(len(good), np.nan, F)], schema=TRACKS),
        Events(events.identity, good.searchsorted(out.offsets), events.vertex),
        table[CHI2],
        2 * np.diff(hit_offsets) - 5,
        hit_offsets,
        hit_rows[: hit_offsets[-1]],
        int(out.skipped.sum()),
        out.flagged,
    )


def _renumbered(ids: Array, offsets: Array) -> Array:
    """Close together within each event, as the finder's table of clusters needs them."""
    event = np.searchsorted(offsets, np.arange(len(ids)), "right")
    close = np.unique(event << 32 | ids.view(np.uint32), return_inverse=True)[1]
    return np.where(ids < 0, -1, close).astype(np.int32)
