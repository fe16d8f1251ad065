"""The Kalman fit of a track, from its last hit to its first, with multiple scattering and energy loss.

The result holds at the first hit, before that station's material. A track that fits badly is fitted again without each
of its hits in turn, and loses the one that the rest disagree with.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.field_model import FieldModel
from flesim.consumers.cbm.kalman.track import TrackRow, slopes, straight_track
from flesim.consumers.cbm.tracking.filter import (
    Estimate,
    Hit,
    Matrix,
    Point,
    begin,
    is_forward,
    lower,
    predict,
    rows,
    scatter,
    transposed,
    update,
)
from flesim.consumers.cbm.tracking.index import HitColumns, flight_ns, with_errors
from flesim.consumers.cbm.tracking.material import Material, before_loss, scattering
from flesim.stream.data.hits import MOST_STATIONS
from flesim.stream.kernels import records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import (
    INFINITY,
    ONE,
    ZERO,
    Array,
    F,
    Index,
    Real,
    count,
    gather,
    indices,
    load,
    maximum,
    spread,
    store,
    where,
    width,
)


class Fitting(NamedTuple):
    hits: HitColumns
    field: FieldModel
    material: Material
    mass: Real
    planes: Array
    """For each event, the z of each of MOST_STATIONS, where a track has no hit to give it."""


class FittedTrack(NamedTuple):
    row: TrackRow
    chi2: Real
    """Infinite for a fit that has failed."""
    worst_chi2: Real
    """Of one hit, given those behind it."""


_store = records.writer(FittedTrack, store)


@inline
def _hit(hits: HitColumns, row: Index) -> Hit:
    x, y, z = gather(hits.x, row), gather(hits.y, row), gather(hits.z, row)
    return with_errors(hits, row, Point(x - hits.target.x, y - hits.target.y, z - hits.target.z))


@inline
def _last_two(hit_rows: Array, start: int, stop: int) -> tuple[Index, Index, Index, Index]:
    """The rows of a track's last hit and of the one before, and the stations of its first hit and its last."""
    last = before = last_station = spread(np.int32(0))
    first_station = spread(np.int32(MOST_STATIONS))
    for station in range(len(hit_rows)):
        row = load(hit_rows[station], start, stop)
        has = (row >= 0) & (indices(start) < stop)
        last, before, last_station = where(has, row, last), where(has, last, before), where(has, station, last_station)
        first_station = where(has & (first_station > station), station, first_station)
    return last, before, first_station, last_station


@inline
def _in_slopes(v: tuple[Real, ...], by: tuple[Real, Real, Real]) -> tuple[Real, ...]:
    return v[0], v[1], by[0] * v[2] + by[1] * v[3], by[1] * v[2] + by[2] * v[3], v[4]


@inline
def _each_in_slopes(m: Matrix, by: tuple[Real, Real, Real]) -> Matrix:
    return _in_slopes(m[0], by), _in_slopes(m[1], by), _in_slopes(m[2], by), _in_slopes(m[3], by), _in_slopes(m[4], by)


@inline
def _as_row(track: Estimate, target: Point) -> TrackRow:
    """With slopes in place of direction cosines, and in the user's coordinates."""
    p, t = track.value, slopes(track.value.nx, track.value.ny)
    by = t.secant * (ONE + t.tx * t.tx), t.secant * t.tx * t.ty, t.secant * (ONE + t.ty * t.ty)
    covariance = lower(_each_in_slopes(transposed(_each_in_slopes(rows(track.covariance), by)), by))
    return TrackRow(p.x + target.x, p.y + target.y, track.z + target.z, t.tx, t.ty, p.qp, *covariance[:])


@kernel
def fit_tracks(of: Fitting, hit_rows: Array, rough_qp: Array, event: Array, size: int, out: Array) -> None:
    """`hit_rows` has a row for each station. `rough_qp` sets the scattering, and so need only be right to a tenth."""
    for start in range(0, size, width()):
        last, before, first_station, last_station = _last_two(hit_rows, start, size)
        qp, planes = load(rough_qp, start, size), load(event, start, size) * MOST_STATIONS
        inverse_beta2 = ONE + of.mass * of.mass * qp * qp
        track = begin(of.field, _hit(of.hits, last), _hit(of.hits, before).at, qp)
        chi2 = worst = spread(ZERO)
        for station in range(len(hit_rows) - 2, -1, -1):
            crosses = (first_station <= station) & (last_station > station)
            if not count(crosses):
                continue
            row = load(hit_rows[station], start, size)
            has_hit, crossed = crosses & (row >= 0), where(crosses, ONE, ZERO)
            hit = _hit(of.hits, where(has_hit, row, last))
            z = where(has_hit, hit.at.z, where(crosses, gather(of.planes, planes + station), track.z))
            track = predict(of.field, track, z)
            track, added = update(track, hit, has_hit)
            track = scatter(track, crossed * scattering(of.material, track.value, qp, inverse_beta2))
            track = before_loss(of.material, track, qp, of.mass, crossed)
            chi2, worst = chi2 + added, maximum(worst, added)
        result = _as_row(track, of.hits.target)
        _, is_usable = straight_track(result)
        _store(out, FittedTrack(result, where(is_usable & is_forward(track), chi2, INFINITY), worst), start, size)


@kernel
def list_hits(hits: HitColumns, hit_rows: Array, size: int, offsets: Array, listed: Array, time: Array) -> None:
    """Each track's rows in order, and its time: their weighted mean, each less its flight from the target at c."""
    filled = 0
    for track in range(size):
        offsets[track] = filled
        for station in range(len(hit_rows)):
            listed[filled] = hit_rows[station, track]
            filled += listed[filled] >= 0
        origin, lag, weights = np.int64(0), ZERO, ZERO
        for signed_row in listed[offsets[track] : filled]:
            row = np.uint32(signed_row)
            if hits.var_time[row] > 0:
                origin, weight = origin if weights else hits.time[row], ONE / hits.var_time[row]
                at = Point(hits.x[row] - hits.target.x, hits.y[row] - hits.target.y, hits.z[row] - hits.target.z)
                lag, weights = lag + weight * (F(hits.time[row] - origin) - F(1e3) * flight_ns(at)), weights + weight
        time[track] = origin + np.int64(lag / weights) if weights else hits.time[listed[offsets[track]]]
    offsets[size] = filled
