"""The tracker: from a batch of events' hits to their fitted tracks. It gives the kernels their memory and runs them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.kalman.field_model import FieldModel, fit_field
from flesim.consumers.cbm.settings import TrackerSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.tracking.clusters import cluster_ids
from flesim.consumers.cbm.tracking.filter import SpacePoint
from flesim.consumers.cbm.tracking.finding import SEARCHES, FinderScratch, find_tracks
from flesim.consumers.cbm.tracking.fit import (
    LEAST_HITS,
    SUSPECTS,
    FittedTrack,
    Fitting,
    Tracks,
    fit_tracks,
    remove_outliers,
)
from flesim.consumers.cbm.tracking.following import Candidates, Following, Progress
from flesim.consumers.cbm.tracking.index import MIDDLE, MOST_BINS, HitColumns, HitIndex
from flesim.consumers.cbm.tracking.material import material_of
from flesim.consumers.cbm.tracking.seeds import HitPair, SearchContext
from flesim.consumers.cbm.tracking.selection import RANKS_PER_HIT, Ranking
from flesim.consumers.cbm.tracking.sorting import sort_hits, time_origin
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

REACHES_CM = (110.0, 135.0, 160.0, 210.0)
"""For each event the field is fitted to the first of these distances from the target that its hits lie within."""
USUAL_SEEDS = 20_000
"""Room for more is made when an event needs it."""
FITTED_TOGETHER = 128
"""Tracks are fitted once there are so many, while their hits are still in the cache."""
DONE, SPARSE_IDS, NO_ROOM = range(3)
_COLUMNS = {record: len(leaves(record)) for record in (HitPair, Progress, Following, FittedTrack)}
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
    """Hits with NaN, an impossible covariance or station, or a place that is not behind the target and in reach."""
    oversized: Array
    """Per event: past a limit, and so not searched in full."""


class _Limits(NamedTuple):
    hits: int
    cluster_hits: int
    seeds: int
    removes_outliers: bool


class _PerEvent(NamedTuple):
    offsets: Array
    """Of the tracks."""
    time_origin: Array
    skipped: Array
    flagged: Array


@kernel
def _track_events(
    of: SearchContext,
    fitting: Fitting,
    searches: Array,
    limits: _Limits,
    offsets: Array,
    events: tuple[int, int],
    scratch: FinderScratch,
    trials: Tracks,
    tracks: Tracks,
    out: _PerEvent,
) -> int:
    """It gives up early if an event's cluster ids lie too far apart, or if its seeds need more room."""
    index, found, fitted = of.free, out.offsets[events[0]], out.offsets[events[0]]
    for event in range(events[0], events[1]):
        first, stop = offsets[event], offsets[event + 1]
        is_too_large = stop - first > limits.hits
        sorting = sort_hits(of.hits, first, first if is_too_large else stop, limits.cluster_hits, scratch.spare, index)
        if sorting.clusters > len(index.used):
            return SPARSE_IDS
        found, is_cut_short = find_tracks(of, searches, scratch, tracks, found)
        if is_cut_short and of.most_seeds < limits.seeds:
            return NO_ROOM
        out.offsets[event + 1], out.time_origin[event] = found, time_origin(of.hits, first, stop)
        out.skipped[event], out.flagged[event] = sorting.skipped, is_too_large or is_cut_short or sorting.overfull > 0
        tracks.event[out.offsets[event] : found] = event
        for station in range(MOST_STATIONS):
            fitting.planes[event * MOST_STATIONS + station] = index.planes[MIDDLE, station]
        while found - fitted >= (FITTED_TOGETHER if event + 1 < events[1] else 1):
            first, fitted = fitted, min(fitted + FITTED_TOGETHER, found)
            fit_tracks(fitting, tracks, first, fitted)
            if limits.removes_outliers:
                remove_outliers(fitting, tracks, first, fitted, trials, scratch.pairs[0])
    return DONE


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
    found: FoundTracks
    """All that the last `run` found, of which the next stage takes the tracks alone."""

    def __init__(self, settings: TrackerSettings, field: Field, target: Target = ORIGIN) -> None:
        """`field` counts from the target. Hits and tracks are in the user's coordinates."""
        self.settings, self._field, self._target = settings, field, target
        self._device = open_device("cpu")
        self._space, self._material = Workspace(self._device), material_of(settings.thickness)
        z = np.linspace(0, REACHES_CM[0])
        self._strongest = F(KAPPA * np.linalg.norm(field.at(0 * z, 0 * z, z), axis=0).max())
        self._seeds = min(USUAL_SEEDS, settings.max_seeds)
        self._searches = np.array(SEARCHES, F).T.copy()

    def warm_up(self) -> None:
        self.find(pa.RecordBatch.from_pylist([], HITS), Events(np.zeros(0, np.int64), np.zeros(1, np.int64)))

    def run(self, built: HitEvents, times: StageTimes) -> TrackEvents:
        self.found = found = self.find(*built)
        times.lap("tracking")
        return TrackEvents(found.tracks, found.events)

    def find(self, hits: pa.RecordBatch, events: Events) -> FoundTracks:
        offsets = self._device.constant(np.ascontiguousarray(events.offsets, np.int64))
        if not hits.schema.equals(HITS):
            raise BadInput(f"hits must have the columns {', '.join(HITS.names)}")
        if len(offsets) != len(events) + 1 or (np.diff(offsets, prepend=0, append=len(hits)) < 0).any():
            raise BadInput(f"events must own runs of the {len(hits)} hits, in order")
        columns = columns_of(hits)
        if min(columns[side].min(initial=0) for side in CLUSTERS) < 0:
            columns |= cluster_ids(columns, offsets)
        while True:
            outcome, tracks, per_event = self._track(columns, offsets)
            if outcome == DONE:
                return _results(tracks, per_event, events)
            if outcome == NO_ROOM:
                self._seeds = min(4 * self._seeds, self.settings.max_seeds)
            else:
                columns |= cluster_ids(columns, offsets)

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

    def _track(self, columns: Columns, offsets: Array) -> tuple[int, Tracks, _PerEvent]:
        settings, space, events, sizes = self.settings, self._space, len(offsets) - 1, np.diff(offsets)
        most = int(sizes[sizes <= settings.max_hits].max(initial=0))
        seeds, room = self._seeds, max(self._seeds, most)
        stations = min(max(int(columns["station"].max(initial=0)) + 1, 1), MOST_STATIONS)
        given = [self._device.constant(columns[name]) for name in HITS.names]
        field, target = self._near_field, SpacePoint(*map(F, self._target.place))
        hits = HitColumns._make([*given, target, field.z_high[0], space.column("lag", len(columns["z"]))])
        index, windows = self._index("index", most, 8 * most), space.table("windows", 8, room)
        bins = space.table("bins", 2, room, np.int32)
        of = SearchContext(
            hits,
            field,
            self._material,
            index,
            windows,
            bins,
            space.table("pair", _COLUMNS[HitPair], room),
            seeds,
            self._strongest,
        )
        fitting = Fitting(hits, field, self._material, F(settings.mass), space.column("planes", events * MOST_STATIONS))
        pairs = space.table("pairs", 4, room, np.int32)
        scratch = FinderScratch(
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
        limits = _Limits(settings.max_hits, settings.max_cluster_hits, settings.max_seeds, settings.remove_outliers)
        tracks = self._tracks("found", stations, len(columns["z"]) // LEAST_HITS)
        trials = self._tracks("trial", stations, SUSPECTS * FITTED_TOGETHER)
        counts = np.zeros((3, events + 1), np.int64)
        out = _PerEvent(counts[0], counts[1, :-1], counts[2, :-1], np.zeros(events, bool))
        for field, run in self._runs(columns["z"], offsets):
            hits = hits._replace(reach=field.z_high[0])
            of, fitting = of._replace(hits=hits, field=field), fitting._replace(hits=hits, field=field)
            outcome = _track_events(of, fitting, self._searches, limits, offsets, run, scratch, trials, tracks, out)
            if outcome != DONE:
                return outcome, tracks, out
        return DONE, tracks, out

    def _runs(self, z: Array, offsets: Array) -> Iterator[tuple[FieldModel, tuple[int, int]]]:
        """Of events that take the same fit of the field. Usually all do."""
        z, fits = z[: offsets[-1]], np.zeros(len(offsets) - 1, np.int64)
        if np.fmax.reduce(z, initial=-np.inf) - self._target.z >= REACHES_CM[0]:
            ends = [field.z_high[0] for field in self._far_fields]
            needed = np.searchsorted(ends, z - F(self._target.z), "right")
            (rows,) = ((needed > 0) & (needed < len(ends))).nonzero()
            rows = rows[rows >= offsets[0]]
            np.maximum.at(fits, offsets.searchsorted(rows, "right") - 1, needed[rows])
        for first, stop in pairwise([0, *(np.diff(fits).nonzero()[0] + 1).tolist(), len(fits)]):
            yield self._far_fields[fits[first]] if fits[first:stop].any() else self._near_field, (first, stop)

    @cached_property
    def _near_field(self) -> FieldModel:
        return self._fitted(REACHES_CM[0])

    @cached_property
    def _far_fields(self) -> list[FieldModel]:
        """For each reach that the field is smooth within. Hits beyond the last are skipped."""
        fields = [self._near_field]
        with suppress(BadInput):
            for reach in REACHES_CM[1:]:
                fields.append(self._fitted(reach))
        return fields

    def _fitted(self, reach: float) -> FieldModel:
        return FieldModel(*map(self._device.constant, fit_field(self._field, reach)))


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
