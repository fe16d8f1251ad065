"""The tracker: from a batch of events' hits to their fitted tracks. It gives the kernels their memory, and runs them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.kalman.field_model import FieldModel, fit_field
from flesim.consumers.cbm.kalman.track import TrackRow
from flesim.consumers.cbm.settings import TrackerSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.tracking.filter import Point
from flesim.consumers.cbm.tracking.finding import RANKS_PER_HIT, SEARCHES, Limits, Scratch, TrackList, find_tracks
from flesim.consumers.cbm.tracking.fit import FittedTrack, Fitting, fit_tracks, list_hits
from flesim.consumers.cbm.tracking.following import Candidates, Following, Progress
from flesim.consumers.cbm.tracking.index import FARTHEST_CM, MOST_BINS, HitColumns, HitIndex
from flesim.consumers.cbm.tracking.material import material_of
from flesim.consumers.cbm.tracking.seeds import Tracking
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.data.hits import CLUSTERS, HITS, MOST_STATIONS, HitEvents
from flesim.stream.data.tracks import TRACKS, Events, TrackEvents
from flesim.stream.errors import BadInput
from flesim.stream.kernels.device import Workspace, open_device
from flesim.stream.kernels.lanes import LINE, F
from flesim.stream.kernels.records import leaves

USUAL_REACH_CM = 110.0
"""The field is fitted this far from the target, unless there are hits beyond."""
OUTLIER_CHI2, OUTLIER_OVER_REST = 16.0, 10.0
"""A hit is an outlier if it adds this much to χ², and this many times the χ² per degree of freedom of the rest."""
LEAST_HITS = 4
CHI2, WORST_CHI2 = range(len(TrackRow._fields), len(leaves(FittedTrack)))
QP = TrackRow._fields.index("qp")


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


class Tracker:
    """Holds scratch memory, so each thread needs its own. An event's tracks depend on its own hits alone."""

    takes, laps = HitEvents, ("track_finding", "track_fit")

    def __init__(self, settings: TrackerSettings, field: Field, target: Target = ORIGIN) -> None:
        """`field` counts from the target. Hits and tracks are in the user's coordinates."""
        self.settings, self._field, self._target = settings, field, target
        self._device = open_device("cpu")
        self._space, self._material = Workspace(self._device), material_of(settings.thickness)
        self._searches = np.array(SEARCHES, F).T.copy()

    def warm_up(self) -> None:
        self.find(pa.RecordBatch.from_pylist([], HITS), Events(np.zeros(0, np.int64), np.zeros(1, np.int64)))

    def run(self, built: HitEvents, times: StageTimes) -> TrackEvents:
        found = self.find(*built, times)
        return TrackEvents(found.tracks, found.events)

    def find(self, hits: pa.RecordBatch, events: Events, times: StageTimes | None = None) -> FoundTracks:
        times = StageTimes() if times is None else times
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
        listed = self._search(columns, field, offsets)
        times.lap("track_finding")
        found = self._fit(
            Fitting(self._hits(columns), field, self._material, F(self.settings.mass), listed.planes), listed, events
        )
        times.lap("track_fit")
        return found

    def _hits(self, columns: Columns) -> HitColumns:
        return HitColumns(
            *(self._device.constant(columns[name]) for name in HITS.names), Point(*map(F, self._target.place))
        )  # type: ignore[call-arg]

    def _index(self, name: str, hits: int, clusters: int) -> HitIndex:
        space, room = self._space, hits + (MOST_STATIONS + 1) * LINE
        return HitIndex(
            space.table(f"{name} reals", 5, room),
            space.table(f"{name} whole", 4, room, np.int32),
            space.table(f"{name} stations", 3, MOST_STATIONS, np.int32),
            space.table(f"{name} planes", 2, MOST_STATIONS),
            space.table(f"{name} starts", MOST_STATIONS, MOST_BINS + 2, np.int32),
            space.column(f"{name} used", max(clusters, room), np.int32),
        )

    def _search(self, columns: Columns, field: FieldModel, offsets: Array) -> TrackList:
        settings, space, events = self.settings, self._space, len(offsets) - 1
        sizes = np.diff(offsets)
        most = int(sizes[sizes <= settings.max_hits].max(initial=0))
        seeds, tracks = settings.max_seeds, int(offsets[-1] - offsets[0]) // 2
        stations = min(max(int(columns["station"].max(initial=0)) + 1, 1), MOST_STATIONS)
        candidates = Candidates(
            space.table("hits", stations, seeds, np.int32),
            space.table("progress", len(leaves(Progress)), seeds),
            space.table("following", len(leaves(Following)), seeds),
        )
        scratch = Scratch(
            self._index("spare", most, 0),
            space.table("pairs", 4, max(seeds, most), np.int32),
            space.table("seeds", 3, seeds, np.int32),
            candidates,
            np.zeros(MOST_STATIONS + 1, np.int32),
            np.zeros(MOST_STATIONS * RANKS_PER_HIT, np.int32),
        )
        out = TrackList(
            space.table("rows", stations, tracks, np.int32),
            space.column("qp", tracks),
            space.column("event", tracks, np.int32),
            space.column("planes", events * MOST_STATIONS),
            np.zeros(events + 1, np.int64),
            np.zeros(events, np.int64),
            np.zeros(events, np.bool_),
        )
        windows, bins = space.table("windows", 9, max(seeds, most)), space.table("bins", 2, max(seeds, most), np.int32)
        event, limits = 0, Limits(settings.max_hits, settings.max_cluster_hits)
        while True:
            index = self._index("index", most, 8 * most)
            of = Tracking(self._hits(columns), field, self._material, index, windows, bins, seeds)
            event, clusters = find_tracks(of, self._searches, limits, offsets, event, scratch, out)
            if not clusters:
                return out
            columns = columns | {name: _renumbered(columns[name], offsets) for name in CLUSTERS}

    def _fit(self, of: Fitting, listed: TrackList, events: Events) -> FoundTracks:
        size, rows = int(listed.offsets[-1]), listed.rows
        table = np.empty((len(leaves(FittedTrack)), size), F)
        fit_tracks(of, rows, listed.qp, listed.event, size, table)
        if self.settings.remove_outliers:
            _remove_outliers(of, listed, table)
        offsets = listed.offsets
        if not (fits := np.isfinite(table[CHI2])).all():
            offsets = np.concatenate([[0], np.cumsum(fits)])[offsets]
            size, table, rows = int(offsets[-1]), table.compress(fits, axis=1), rows[:, :size].compress(fits, axis=1)
        hit_offsets, hit_rows = np.empty(size + 1, np.int32), np.empty(size * len(rows) + 1, np.int32)
        time = np.empty(size, np.int64)
        list_hits(of.hits, rows, size, hit_offsets, hit_rows, time)
        tracks = pa.record_batch([time, *table[:CHI2], np.full(size, np.nan, F)], schema=TRACKS)
        ndf, hit_rows = 2 * np.diff(hit_offsets) - 5, hit_rows[: hit_offsets[-1]]
        found_events = Events(events.identity, offsets, events.vertex)
        return FoundTracks(
            tracks, found_events, table[CHI2], ndf, hit_offsets, hit_rows, int(listed.skipped.sum()), listed.flagged
        )


def _remove_outliers(of: Fitting, listed: TrackList, table: Array) -> None:
    """At most one hit of each track, in place."""
    (suspects,) = (table[WORST_CHI2] > OUTLIER_CHI2 / 2).nonzero()
    suspects = suspects[table[CHI2, suspects] > OUTLIER_CHI2]
    has_hit = listed.rows[:, suspects] >= 0
    hits = has_hit.sum(axis=0)
    suspect, station = (has_hit & (hits > LEAST_HITS)).T.nonzero()
    track, trials = suspects[suspect], np.empty((len(table), len(suspect)), F)
    rows = listed.rows.take(track, axis=1)
    rows[station, np.arange(len(track))] = -1
    fit_tracks(of, rows, table[QP].take(track), listed.event.take(track), len(track), trials)
    without = np.full(has_hit.shape, np.inf, F)
    without[station, suspect] = trials[CHI2]
    (best,) = (without.argmin(axis=0)[suspect] == station).nonzero()
    rest, ndf = trials[CHI2, best], 2 * hits[suspect[best]] - 7
    best = best[table[CHI2, track[best]] > rest + np.maximum(OUTLIER_CHI2, OUTLIER_OVER_REST * rest / ndf)]
    table[:, track[best]], listed.rows[station[best], track[best]] = trials[:, best], -1


def _renumbered(ids: Array, offsets: Array) -> Array:
    """Close together within each event, as the finder's table of clusters needs them."""
    event = np.searchsorted(offsets, np.arange(len(ids)), "right")
    close = np.unique(event << 32 | ids.view(np.uint32), return_inverse=True)[1]
    return np.where(ids < 0, -1, close).astype(np.int32)
