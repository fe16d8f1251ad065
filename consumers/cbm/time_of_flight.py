"""Time of flight: each track is carried to the wall, matched to a hit there, and timed from the nearest start time.

A track is taken to have come from the target. It takes its best hit, unless another particle's may well lie there.
Within an event, a hit that several tracks want goes to the one that it fits best.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.kalman.field_model import FieldModel, fit_field
from flesim.consumers.cbm.kalman.track import slopes
from flesim.consumers.cbm.tracking.filter import SpacePoint, chord, force
from flesim.consumers.cbm.tracking.material import HIGHLAND_GEV, HIGHLAND_LOG
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import Target
from flesim.stream.data.wall import FRINGE_CM, LATEST_FLIGHT_PS, MATERIAL_PLACE, WallGeometry
from flesim.stream.kernels import records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.device import Workspace, open_device
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import (
    HALF,
    ONE,
    TWO,
    ZERO,
    F,
    Index,
    Real,
    clip,
    count,
    gather,
    indices,
    load,
    minimum,
    pack,
    sqrt,
    store,
    width,
)

LIGHT_CM_PER_PS = 0.0299792458
GATE_CHI2 = F(11.8)
"""Of a hit's distance from its track: 3σ, with two degrees of freedom."""
HEAVIEST_GEV = F(3)
"""Per unit of charge. A hit that is later than for a triton is not the track's."""
EARLIEST = F(0.985)
"""The least 1/β of a match. It allows for the resolution, and for a secondary's shorter way."""
START_REACH_PS = 15_000
"""A track with no start time this near gets no time of flight."""
AROUND_CM = F(30)
"""The density of other hits is counted within this of a track."""
LEAST_ODDS = F(4)
"""The track's own probability density at its hit, over that density."""
BANDS, BAND_CM = 64, 12
FRINGE_STEPS = 3
CHORD_ERROR_X, CHORD_ERROR_Y = F(1e-4), F(8e-4)
"""Of the slopes between a track's last hits, from the hits' own errors."""
EXIT_SCATTERING = F(1.3e-3)
"""In rad·GeV/c: in the last two stations."""
BEND_ERROR = F(0.03)
"""A share of the field's kick: the errors of the momentum and of the field."""


class _Way(NamedTuple):
    """From the tracker to the wall. Positions count from the target."""

    field: FieldModel
    target: SpacePoint
    field_end: Real
    wall: Real
    scattering: Real
    """The σ at the wall from the material in front of it, in cm·GeV/c."""
    hit_variance: Real


class _Expected(NamedTuple):
    """A track at the wall."""

    x: Real
    y: Real
    var_x: Real
    var_y: Real
    scattered: Real
    """What scattering adds to both variances at β = 1."""
    path: Real
    slowest: Real
    """The most 1/β."""


class _TrackHits(NamedTuple):
    x: Array
    y: Array
    z: Array
    offsets: Array
    rows: Array


class _WallRows(NamedTuple):
    time: Array
    x: Array
    y: Array
    starts: Array


class _Window(NamedTuple):
    """The wall hits of an event's time, in bands of y."""

    starts: Array
    row: Array
    x: Array
    y: Array
    ct: Array
    """In cm of light, from the event's first track."""
    best: Array
    owner: Array
    """The track that has the hit so far, with its score."""


class _Near(NamedTuple):
    """The hits in one track's gate."""

    hit: Array
    chi2: Array
    variance: Array


store_expected, read_expected = records.writer(_Expected, store), records.reader(_Expected, records.element)


@inline
def _point(hits: _TrackHits, place: Index, target: SpacePoint) -> SpacePoint:
    row = gather(hits.rows, place)
    return SpacePoint(gather(hits.x, row) - target.x, gather(hits.y, row) - target.y, gather(hits.z, row) - target.z)


@inline
def _distance(a: SpacePoint, b: SpacePoint) -> Real:
    return sqrt((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y) + (a.z - b.z) * (a.z - b.z))


@kernel
def _extrapolate(way: _Way, hits: _TrackHits, qp: Array, expected: Array) -> None:
    """From the chord of the last hits, which knows the scattering in the tracker as the first hit's state does not."""
    stop = len(qp)
    for start in range(0, stop, width()):
        track = minimum(indices(start), stop - 1)
        first, end, own_qp = gather(hits.offsets, track), gather(hits.offsets, track + 1), gather(qp, track)
        head, at = _point(hits, first, way.target), _point(hits, end - 1, way.target)
        before = _point(hits, end - 3, way.target)
        path = (
            sqrt(head.x * head.x + head.y * head.y + head.z * head.z) + _distance(head, before) + _distance(before, at)
        )
        nx, ny = chord(before, at)
        start_nx, lever, back = nx, way.wall - at.z, F(0.33) * (at.z - before.z)
        t = slopes(nx, ny)
        by_x, by_y = force(way.field, SpacePoint(at.x - back * t.tx, at.y - back * t.ty, at.z - back), t)
        dz = HALF * (at.z - before.z)
        nx, ny = nx + own_qp * by_x * dz, ny + own_qp * by_y * dz
        dz = (way.field_end - at.z) * F(1 / FRINGE_STEPS)
        for _ in range(FRINGE_STEPS):
            t = slopes(nx, ny)
            middle = SpacePoint(at.x + HALF * dz * t.tx, at.y + HALF * dz * t.ty, at.z + HALF * dz)
            by_x, by_y = force(way.field, middle, t)
            t = slopes(nx + HALF * own_qp * by_x * dz, ny + HALF * own_qp * by_y * dz)
            at, path = SpacePoint(at.x + dz * t.tx, at.y + dz * t.ty, at.z + dz), path + dz * t.secant
            nx, ny = nx + own_qp * by_x * dz, ny + own_qp * by_y * dz
        t, dz = slopes(nx, ny), way.wall - way.field_end
        bend, exit_angle, steep = BEND_ERROR * (nx - start_nx), EXIT_SCATTERING * lever, t.secant * t.secant
        at_wall = _Expected(
            at.x + dz * t.tx + way.target.x,
            at.y + dz * t.ty + way.target.y,
            way.hit_variance + lever * lever * (CHORD_ERROR_X * CHORD_ERROR_X + bend * bend),
            way.hit_variance + lever * lever * CHORD_ERROR_Y * CHORD_ERROR_Y,
            (way.scattering * way.scattering + exit_angle * exit_angle) * own_qp * own_qp * steep * steep,
            path + dz * t.secant,
            sqrt(ONE + HEAVIEST_GEV * HEAVIEST_GEV * own_qp * own_qp),
        )
        store_expected(expected, at_wall, start, stop)


@inline
def _nearest_start(starts: Array, place: int, time: int) -> int:
    """`place` is that of an earlier time."""
    while place + 1 < len(starts) and starts[place + 1] - time < time - starts[place]:
        place += 1
    return place


@inline
def _band(y: float) -> int:
    return int(clip(y * F(1 / BAND_CM) + F(BANDS // 2), ZERO, F(BANDS - 1)))


@inline
def _fill(window: _Window, wall: _WallRows, first_ps: int, last_ps: int) -> None:
    low = np.searchsorted(wall.time, first_ps - START_REACH_PS)
    high = np.searchsorted(wall.time, last_ps + START_REACH_PS + LATEST_FLIGHT_PS)
    for band in range(BANDS + 2):
        window.starts[band] = 0
    for row in range(low, high):
        window.starts[_band(wall.y[row]) + 2] += 1
    for band in range(BANDS):
        window.starts[band + 2] += window.starts[band + 1]
    for row in range(low, high):
        band = _band(wall.y[row]) + 1
        hit = window.starts[band]
        window.starts[band] += 1
        window.row[hit], window.x[hit], window.y[hit], window.owner[hit] = row, wall.x[row], wall.y[row], -1
        window.ct[hit] = F(wall.time[row] - first_ps) * F(LIGHT_CM_PER_PS)


@inline
def _best_hit(own: _Expected, started: Real, window: _Window, near: _Near) -> tuple[int, Real]:
    """Its place in the window, or −1, and its score: −2 ln(2π × the track's probability density there)."""
    stop, per_path, fitting, around = window.starts[_band(own.y + AROUND_CM) + 1], ONE / own.path, 0, 0
    for start in range(window.starts[_band(own.y - AROUND_CM)], stop, width()):
        slow = (load(window.ct, start, stop) - started) * per_path
        dx, dy = load(window.x, start, stop) - own.x, load(window.y, start, stop) - own.y
        close = (dx * dx + dy * dy < AROUND_CM * AROUND_CM) & (slow > EARLIEST) & (slow < own.slowest)
        close &= indices(start) < stop
        var_x, var_y = own.var_x + own.scattered * slow * slow, own.var_y + own.scattered * slow * slow
        chi2 = (dx * dx * var_y + dy * dy * var_x) / (var_x * var_y)
        fits = close & (chi2 < GATE_CHI2)
        pack(near.hit, indices(start), fitting, fits)
        pack(near.chi2, chi2, fitting, fits)
        pack(near.variance, var_x * var_y, fitting, fits)
        fitting, around = fitting + count(fits), around + count(close)
    if fitting == 0:
        return -1, ZERO
    others = F(around) - HALF  # Half a hit stands for a wall that looks empty
    hit, least = -1, F(-TWO * np.log(LEAST_ODDS * TWO * others / (AROUND_CM * AROUND_CM)))
    for other in range(fitting):
        score = near.chi2[other] + np.log(near.variance[other])
        if score < least:
            hit, least = int(near.hit[other]), score
    return hit, least


@kernel
def _match(
    expected: Array,
    time: Array,
    offsets: Array,
    wall: _WallRows,
    window: _Window,
    near: _Near,
    out: tuple[Array, Array],
) -> None:
    matched, slowness = out
    for event in range(len(offsets) - 1):
        first, stop = offsets[event], offsets[event + 1]
        if first == stop or len(wall.starts) == 0:
            continue
        _fill(window, wall, time[first], time[stop - 1])
        place = max(np.searchsorted(wall.starts, time[first]) - 1, 0)
        for track in range(first, stop):
            place = _nearest_start(wall.starts, place, time[track])
            if abs(wall.starts[place] - time[track]) > START_REACH_PS:
                continue
            own, started = read_expected(expected, track), F(wall.starts[place] - time[first]) * F(LIGHT_CM_PER_PS)
            hit, score = _best_hit(own, started, window, near)
            if hit < 0 or (window.owner[hit] >= 0 and window.best[hit] <= score):
                continue
            if window.owner[hit] >= 0:
                matched[window.owner[hit]], slowness[window.owner[hit]] = -1, np.nan
            window.owner[hit], window.best[hit] = track, score
            matched[track], slowness[track] = window.row[hit], (window.ct[hit] - started) / own.path


class WallMatcher:
    """Holds scratch memory, so each thread needs its own."""

    def __init__(self, wall: WallGeometry, last_station_cm: float, field: Field, target: Target) -> None:
        """`field` counts from the target. Hits are in the user's coordinates."""
        self._device, end = open_device("cpu"), last_station_cm + FRINGE_CM
        self._space, lengths = Workspace(self._device), max(wall.thickness, 1e-9)
        angle = HIGHLAND_GEV * math.sqrt(lengths) * (1 + HIGHLAND_LOG * math.log(lengths))  # In rad·GeV/c
        self._way = _Way(
            FieldModel(*map(self._device.constant, fit_field(field, end))),
            SpacePoint(*map(F, target.place)),
            F(end),
            F(wall.distance_cm),
            F(angle * (1 - MATERIAL_PLACE) * (wall.distance_cm - end)),
            F(wall.position_cm**2),
        )

    def expected(self, hits: Columns, hit_offsets: Array, hit_rows: Array, qp: Array) -> Array:
        """A column for each track, as `match` takes them."""
        expected = np.empty((len(_Expected._fields), len(qp)), F)
        own = _TrackHits(*map(self._device.constant, (hits["x"], hits["y"], hits["z"], hit_offsets, hit_rows)))
        _extrapolate(self._way, own, self._device.constant(qp), expected)
        return expected

    def match(
        self, expected: Array, tracks: Columns, offsets: Array, wall_hits: pa.RecordBatch, start_times: pa.RecordBatch
    ) -> tuple[Array, Array]:
        """Each track's row of the wall hits, or −1, and its m², or NaN. An event's tracks are in order of time."""
        space, size, constant = self._space, len(wall_hits), self._device.constant
        wall = _WallRows(*map(constant, (*columns_of(wall_hits).values(), start_times["time"].to_numpy())))
        reals, whole = space.table("reals", 6, size), space.table("whole", 3, size, np.int32)
        window = _Window(np.empty(BANDS + 2, np.int64), whole[0], reals[0], reals[1], reals[2], reals[3], whole[1])
        near = _Near(whole[2], reals[4], reals[5])
        matched, slowness = np.full(expected.shape[1], -1, np.int32), np.full(expected.shape[1], np.nan, F)
        _match(expected, constant(tracks["time"]), constant(offsets), wall, window, near, (matched, slowness))
        return matched, (slowness * slowness - ONE) / (tracks["qp"] * tracks["qp"])
