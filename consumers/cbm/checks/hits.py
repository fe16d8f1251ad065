"""The one check of a hits table, which also finds its target.

The columns are judged first. Then a small sample is tracked: it must have tracks, and they show where the target is.
A table is refused on clear evidence alone, so one too small to show anything passes.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.chain import run_stages
from flesim.consumers.cbm.checks.columns import ENOUGH, median, negative_share
from flesim.consumers.cbm.checks.hit_columns import hit_column_faults, station_places
from flesim.consumers.cbm.checks.table_start import TableStart
from flesim.consumers.cbm.checks.tracks import meeting_place, repeated_event_faults
from flesim.consumers.cbm.checks.vertices import VERTEX_TRACKS
from flesim.consumers.cbm.events import HitEventBuilder
from flesim.consumers.cbm.settings import TrackerSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.tracking.tracker import FoundTracks, Tracker
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import CBM_TRACKER, ORIGIN, Target
from flesim.stream.data.hits import HITS, MOST_STATIONS
from flesim.stream.data.tracks import LONGEST_EVENT_PS, Events
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.hit_pieces import HitsPiece
from flesim.stream.io.ordering import KeyedRows, key_column, keyed, separate_runs
from flesim.stream.io.pieces import pieces

SAMPLE_HITS, HEAD_HITS = 30_000, 400_000
"""Further samples, up to the head's end, are tracked only while none has shown tracks."""
MANY_HITS, FEWEST_ON_TRACKS = 2000, 0.04
"""Of so many hits, at least this share must lie on long tracks. In a central collision 40% do."""
LONG_TRACK_HITS, FEWEST_LONG = 6, 0.2
"""Of the hits on tracks, at least this share must be on long ones. Unrelated hits give short tracks alone."""
CONVINCING = 0.2
"""The share on long tracks that speaks for an unlikely target. One too near the stations gathers ghosts."""
TARGET_STEPS_CM = (0.25, 0.25, 0.5)
"""The tracker needs it no finer, and so parts of one table get the same target."""
OTHER_LEVERS_CM = (40.0, 20.0, 50.0, 10.0, 5.0)
"""From the target to the first station that has hits, if the usual one shows no vertices."""
NEAR_CM = 2.0
HEAPED_HITS = 50_000
"""In a typical event that was built from time: more than any beam piles up."""
QUICKEST_TRACK_NS = 0.02
"""From a track's first hit to its last. Light takes a hundred times as long."""
HIGHEST_TYPICAL_GEV, STRONGEST_TESLA = 10.0, 4.0
"""Beyond both, the field is in kilogauss."""
MAGNET_CENTRE_CM = np.array([[0.0], [0.0], [45.0]])
UNUSED_STATION = 0.3
"""Of a typical station's share of hits on tracks."""
MOST_DEAD_STATIONS = 2
RUN_HITS = 100

_one_at_a_time = threading.Lock()


class _Sample:
    def __init__(self, piece: HitsPiece, settings: TrackerSettings, of_digis: bool = False) -> None:
        self.piece, self._of_digis = piece, of_digis
        self.hits, self.events = run_stages([HitEventBuilder(settings)], piece.for_chain(), StageTimes())
        self.sizes = np.diff(self.events.offsets)

    @cached_property
    def station_hits(self) -> Array:
        station = self.first_hits()[0]["station"]
        return np.bincount(station[(station >= 0) & (station < MOST_STATIONS)], minlength=MOST_STATIONS)

    @cached_property
    def long_track(self) -> int:
        """The hits that one has: three quarters of the well-filled stations, or LONG_TRACK_HITS.

        For digis it takes them all: in a wrong layout whole ladders move alike, which leaves ghosts of 4 or 5 hits.
        """
        filled = int(np.count_nonzero(self.station_hits > self.station_hits.max() / 4))
        return min(filled if self._of_digis else 3 * filled // 4, LONG_TRACK_HITS)

    def first_hits(self) -> tuple[Columns, Events]:
        """However long the last event is."""
        start = self.events.offsets[0]
        offsets = (self.events.offsets - start).clip(0, 2 * SAMPLE_HITS)
        return columns_of(self.hits[start : start + offsets[-1]]), replace(self.events, offsets=offsets)


class _Tracked(NamedTuple):
    sample: _Sample
    found: FoundTracks

    @property
    def searched(self) -> int:
        """The hits of the events that were not flagged."""
        return int(self.sample.sizes[~self.found.oversized].sum())

    @property
    def on_long_tracks(self) -> int:
        sizes = np.diff(self.found.hit_offsets)
        return int(sizes[sizes >= self.sample.long_track].sum())

    @property
    def share(self) -> float:
        return self.on_long_tracks / max(self.searched, 1)

    @property
    def is_sound(self) -> bool:
        return self.share >= FEWEST_ON_TRACKS and self.on_long_tracks >= FEWEST_LONG * len(self.found.hit_rows)

    @property
    def rows(self) -> KeyedRows:
        """As a tracks table, with the events that the hits have."""
        columns = self.sample.piece.track_columns(self.found.tracks, self.found.events)
        events = self.found.events
        return keyed(pa.table(columns | {"event": np.repeat(events.identity, np.diff(events.offsets))}), "")


def check_hits(
    table: TableStart,
    field: FieldSettings,
    target: Target | None,
    settings: TrackerSettings,
    refuse: bool = True,
    of_digis: bool = False,
) -> Target:
    """Returns the target that is given, or else the one that the hits show. Raises Implausible, if it may refuse."""
    if refuse and field.is_zero:
        raise Implausible(f"{table.name}: tracks have no momentum in {field}. Name the field in which they bent.")
    if not len(table.head) or (target is not None and not refuse):
        return target or ORIGIN
    check = _Check(table, field, target, settings, of_digis)
    for fault in check.faults():
        if refuse:
            raise Implausible(f"{table.name}: {fault}")
    return check.target


class _Check:
    def __init__(
        self, table: TableStart, field: FieldSettings, named: Target | None, settings: TrackerSettings, of_digis: bool
    ) -> None:
        self._table, self._field, self._named, self._settings = table, field, named, settings
        self._timed = key_column(table.head.table.schema) == "time"
        self.target, self._of_digis = named or ORIGIN, of_digis

    def faults(self) -> Iterator[str]:
        """Settles `target` on the way."""
        poor: list[_Tracked] = []
        yield from self._column_faults()
        for sample in self._samples():
            places = station_places(sample.first_hits()[0])
            if not places:
                continue
            tracked = self._placed(sample, min(places.values()))
            if tracked.is_sound:
                yield from self._track_faults(tracked)
                return
            poor.append(tracked)
        if (searched := sum(tracked.searched for tracked in poor)) >= MANY_HITS:
            on_tracks = sum(tracked.on_long_tracks for tracked in poor)
            cause = self._cause(max(poor, key=lambda tracked: tracked.searched))
            yield f"only {on_tracks:,} of its first {searched:,} hits lie on tracks that cross most stations. {cause}"

    def _samples(self) -> Iterator[_Sample]:
        seen = 0
        for piece in pieces(HitsPiece, [self._table.head], SAMPLE_HITS, self._table.name):
            yield _Sample(piece, self._settings, self._of_digis)
            if (seen := seen + piece.core.stop - piece.core.start) > HEAD_HITS:
                return

    def _column_faults(self) -> list[str]:
        """The first sample's, unless the second is sound: one odd event at the start is the tracker's to flag."""
        faults: list[str] = []
        for sample in islice(self._samples(), 2):
            hits, events = sample.first_hits()
            own = list(hit_column_faults(hits, events, station_places(hits)))
            if self._timed and (size := median(sample.sizes.astype(float))) > HEAPED_HITS:
                own += self._heap_faults(size)
            if not own and (not faults or len(hits["z"]) >= MANY_HITS):
                return []
            faults += own
        return faults

    def _heap_faults(self, size: float) -> Iterator[str]:
        """A burst is no fault, if the rest of the head is less dense."""
        keys = self._table.head.keys
        if keys[-1] - keys[0] < LONGEST_EVENT_PS * max(len(keys) / HEAPED_HITS, 1):
            yield (
                f"a typical event has {size:,.0f} hits, and there is no column event. "
                "Events are built from time, which must be in ns from the start of the run, not in µs or s."
            )

    def _tracked(self, sample: _Sample, target: Target, hits: pa.RecordBatch | None = None) -> _Tracked:
        with _one_at_a_time:
            tracker = _tracker(self._settings, self._field.seen_from(target), target)
            return _Tracked(sample, tracker.find(sample.hits if hits is None else hits, sample.events))

    def _placed(self, sample: _Sample, first_station: float) -> _Tracked:
        """Moves the target to where the sample's tracks meet, and returns the tracks that are found from there."""
        if self._named is not None:
            return self._tracked(sample, self._named)
        tried: dict[Target, _Tracked] = {}
        for start in (starts := _starts(first_station)):
            with suppress(BadInput):  # The field may not be known, or not be smooth, about a wrong place
                tried[start] = self._tracked(sample, start)
                if (place := self._meeting(tried[start], start)) is not None:
                    if place != start:  # Tracks that were sought from a wrong place may point a little towards it
                        tried[place] = self._tracked(sample, place)
                        place = self._meeting(tried[place], place) or place
                    self.target = place
                    return tried.get(place) or self._tracked(sample, place)
                if not tried[start].searched:
                    break
        tried = tried or {starts[0]: self._tracked(sample, starts[0])}
        first = next(iter(tried))
        best = max(tried, key=lambda start: tried[start].share)
        self.target = best if tried[best].share > max(2 * tried[first].share, CONVINCING) else first
        return tried[self.target]

    def _meeting(self, tracked: _Tracked, start: Target) -> Target | None:
        rows = tracked.rows
        place = meeting_place(TableStart(self._table.name, rows, len(rows), start), self._field)
        return None if place is None else _coarse(place)

    def _track_faults(self, tracked: _Tracked) -> Iterator[str]:
        name, found, piece = self._table.name, tracked.found, tracked.sample.piece
        if "time" in piece.columns and len(found.tracks) >= ENOUGH:
            time = piece.columns["time"].to_numpy(zero_copy_only=False)
            lag = time[found.hit_rows[found.hit_offsets[1:] - 1]] - time[found.hit_rows[found.hit_offsets[:-1]]]
            if 0 < (typical := median(np.abs(lag))) < QUICKEST_TRACK_NS:
                yield f"a track's hits typically lie within {typical:.2g} ns. If time is in µs or s, convert it to ns."
        if self._table.unordered is not None and not self._timed:
            yield from repeated_event_faults(name, self._pairs(), self._field, self.target)
        if (share := negative_share(found.tracks["qp"].to_numpy())) is not None:
            note = f"{share:.0%} of its fast tracks are negative in {self._field}, where most should be protons"
            warnings.warn(f"{name}: {note}. Check the field's sign", stacklevel=1)
        qp = found.tracks["qp"].to_numpy()
        is_strong = np.linalg.norm(self._field.seen_from(self.target).at(*MAGNET_CENTRE_CM)) > STRONGEST_TESLA
        if (
            is_strong
            and len(qp) >= 4 * ENOUGH
            and (momentum := 1 / max(median(np.abs(qp)), 1e-9)) > HIGHEST_TYPICAL_GEV
        ):
            yield f"a typical track has {momentum:.3g} GeV/c in {self._field}. Give the field in T, not kilogauss."
        yield from self._station_faults(tracked)
        place = None if self._named is None else self._meeting(tracked, self._named)
        if place is not None and np.abs(np.subtract(place.place, self.target.place)).max() > NEAR_CM / 2:
            note = f"its tracks meet at about {place}, but the target is taken to be at {self.target}"
            warnings.warn(f"{name}: {note}. Slow tracks may be lost", stacklevel=1)

    def _station_faults(self, tracked: _Tracked) -> Iterator[str]:
        """A station that is noisy, and not late, is no more used without the times."""
        if unused := _unused_stations(tracked):
            for late in sorted(unused - _unused_stations(self._untimed(tracked.sample))):
                yield f"few of station {late}'s hits lie on tracks, and many do without their times. Check its clock."
        notes = [f"few of station {station}'s hits lie on tracks. Check its place" for station in sorted(unused)]
        hits = tracked.sample.station_hits
        (filled,) = (hits >= 4 * ENOUGH).nonzero()
        if len(filled) and (empty := np.count_nonzero(hits[filled[0] : filled[-1]] == 0)) > MOST_DEAD_STATIONS:
            notes += [f"{empty} station numbers are left out. Each counts as a dead station, with its material"]
        for note in notes:
            warnings.warn(f"{self._table.name}: {note}", stacklevel=1)

    def _untimed(self, sample: _Sample) -> _Tracked:
        no_times = sample.piece.constant(np.nan, "f4")
        hits = sample.hits.set_column(HITS.names.index("var_time"), "var_time", no_times)
        return self._tracked(sample, self.target, hits)

    def _pairs(self) -> Iterator[tuple[KeyedRows, KeyedRows]]:
        """The tracks of runs of hits that share an event number. Each counts its places from its run's first row."""
        assert self._table.unordered is not None
        for runs in separate_runs(self._table.unordered, RUN_HITS):
            first, second = (self._tracks_of(run) for run in runs)
            if min(len(first), len(second)) >= 2 * VERTEX_TRACKS:
                yield first, second

    def _tracks_of(self, run: KeyedRows) -> KeyedRows:
        sample = _Sample(HitsPiece(run, slice(0, len(run)), self._table.name), self._settings)
        rows = self._tracked(sample, self.target).rows
        return replace(rows, places=run.places[: len(rows)])

    def _cause(self, tracked: _Tracked) -> str:
        if self._of_digis:
            return (
                "Check that module numbers the sensors that hit_finder.stations_cm and hit_finder.polar_angle_deg lay "
                f"out, that channel counts front strips first, and that the digis were taken in {self._field}."
            )
        sample = tracked.sample
        if self._untimed(sample).is_sound:
            return "Far more do without their times: time must be in ns, not ps, and var_time in ns²."
        if median(np.repeat(sample.sizes, sample.sizes).astype(float)) < ENOUGH or self._timed:
            keys = "time must be in ns, not ps" if self._timed else "event must number the collisions"
            return f"One collision's hits may fall into many events: {keys}. Or else check the field and the target."
        return (
            f"Check that they were taken in {self._field}, with the target at {self.target}; that x, y and z are in "
            "cm, with the beam along +z; and that event numbers the collisions."
        )


def _unused_stations(tracked: _Tracked) -> set[int]:
    """The well-filled ones whose hits hardly lie on tracks."""
    station, hits = columns_of(tracked.sample.hits, ["station"])["station"], tracked.sample.station_hits
    (filled,) = (hits >= 4 * ENOUGH).nonzero()
    shares = np.bincount(station[tracked.found.hit_rows], minlength=MOST_STATIONS)[filled] / hits[filled]
    return set(filled[shares < UNUSED_STATION * median(shares)].tolist()) if len(filled) else set()


@lru_cache(maxsize=2)
def _tracker(settings: TrackerSettings, field: Field, target: Target) -> Tracker:
    """Kept, since a small table takes less time to check than a tracker to set up."""
    return Tracker(settings, field, target)


def _starts(first_station: float) -> list[Target]:
    """Where to seek the target, likeliest first. The origin leads if a station of CBM's would be just there."""
    levers = (CBM_TRACKER.stations_cm[0], *OTHER_LEVERS_CM)
    starts = [Target(z=float(round(first_station - lever))) for lever in levers]
    if first_station > NEAR_CM:
        is_usual = np.abs(np.array(CBM_TRACKER.stations_cm) - first_station).min() < NEAR_CM
        starts = [start for start in starts if abs(start.z) > NEAR_CM]
        starts.insert(0 if is_usual else 1, ORIGIN)
    return starts


def _coarse(target: Target) -> Target:
    return Target.at(round(value / step) * step for value, step in zip(target.place, TARGET_STEPS_CM, strict=True))
