"""The Kalman fit of a track, from its last hit to its first, with multiple scattering and energy loss.

The result holds at the first hit, before that station's material. A track that fits badly is fitted again without each
suspect hit in turn, and loses the one that the rest disagree with.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.field_model import FieldModel
from flesim.consumers.cbm.kalman.track import TrackRow, slopes, straight_track
from flesim.consumers.cbm.tracking.filter import (
    Estimate,
    Hit,
    Matrix,
    SpacePoint,
    begin,
    is_forward,
    lower,
    predict,
    rows,
    scatter,
    transposed,
    update,
)
from flesim.consumers.cbm.tracking.index import HitColumns, fill, with_errors
from flesim.consumers.cbm.tracking.material import Silicon, before_loss, scattering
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
    Mask,
    Real,
    count,
    gather,
    indices,
    load,
    maximum,
    spread,
    where,
    width,
)


class Fitting(NamedTuple):
    hits: HitColumns
    field: FieldModel
    material: Silicon
    mass: Real
    planes: Array
    """For each event, the z of each of MOST_STATIONS, where a track has no hit to give it."""


class FittedTrack(NamedTuple):
    row: TrackRow
    chi2: Real
    """Infinite for a fit that has failed."""
    worst_chi2: Real
    worst_station: Real
    """Of the hit that fits those behind it least."""
    time: Real
    """In ns, from the event's time_origin: the hits' weighted mean, each less its flight from the target at c."""


class Tracks(NamedTuple):
    """Tracks to fit, a column each."""

    rows: Array
    """For each station, the hit's row, or −1."""
    qp: Array
    """A first estimate. It sets the scattering, and so need only be right to a tenth."""
    event: Array
    fitted: Array
    """A table of FittedTrack."""


OUTLIER_CHI2, OUTLIER_OVER_REST = F(16), F(10)
"""A hit is an outlier if it adds this much to χ², and this many times the χ² per degree of freedom of the rest."""
LEAST_HITS = 4
SUSPECTS = 3
"""The worst hit may only show up a fault in one of the two behind it, which its prediction rests on."""

_fitted_at = records.reader(FittedTrack, records.element)
_fill = records.writer(FittedTrack, fill)


@inline
def _hit(hits: HitColumns, row: Index) -> Hit:
    x, y, z = gather(hits.x, row), gather(hits.y, row), gather(hits.z, row)
    return with_errors(hits, row, SpacePoint(x - hits.target.x, y - hits.target.y, z - hits.target.z))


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
def _as_row(track: Estimate, target: SpacePoint) -> TrackRow:
    """With slopes in place of direction cosines, and in the user's coordinates."""
    p, t = track.value, slopes(track.value.nx, track.value.ny)
    by = t.secant * (ONE + t.tx * t.tx), t.secant * t.tx * t.ty, t.secant * (ONE + t.ty * t.ty)
    covariance = lower(_each_in_slopes(transposed(_each_in_slopes(rows(track.covariance), by)), by))
    return TrackRow(p.x + target.x, p.y + target.y, track.z + target.z, t.tx, t.ty, p.qp, *covariance[:])


@inline
def _timed(hits: HitColumns, row: Index, is_there: Mask) -> tuple[Real, Real]:
    """A hit's weight, and its time times that."""
    lag = gather(hits.lag, row)
    is_known = is_there & (lag == lag)
    weight = where(is_known, ONE / gather(hits.var_time, row), ZERO)
    return weight, weight * where(is_known, lag, ZERO)


@kernel
def fit_tracks(of: Fitting, tracks: Tracks, first: Index, stop: Index) -> None:
    for start in range(first, stop, width()):
        last, before, first_station, last_station = _last_two(tracks.rows, start, stop)
        qp, planes = load(tracks.qp, start, stop), load(tracks.event, start, stop) * MOST_STATIONS
        per_beta_p2 = qp * qp * (ONE + of.mass * of.mass * qp * qp)
        track = begin(of.field, _hit(of.hits, last), _hit(of.hits, before).at, qp)
        weights, time = _timed(of.hits, last, spread(True))
        chi2 = worst = worst_station = spread(ZERO)
        for station in range(len(tracks.rows) - 2, -1, -1):
            crosses = (first_station <= station) & (last_station > station)
            if not count(crosses):
                continue
            row = load(tracks.rows[station], start, stop)
            has_hit, crossed = crosses & (row >= 0), where(crosses, ONE, ZERO)
            row = where(has_hit, row, last)
            hit, (weight, weighted) = _hit(of.hits, row), _timed(of.hits, row, has_hit)
            z = where(has_hit, hit.at.z, where(crosses, gather(of.planes, planes + station), track.z))

            track = predict(of.field, track, z)
            track, added = update(track, hit, has_hit)
            track = scatter(track, crossed * scattering(of.material, track.value, per_beta_p2))
            track = before_loss(of.material, track, qp, of.mass, crossed)

            worst, worst_station = maximum(worst, added), where(added > worst, F(station), worst_station)
            chi2, weights, time = chi2 + added, weights + weight, time + weighted
        result = _as_row(track, of.hits.target)
        chi2 = where(straight_track(result)[1] & is_forward(track), chi2, INFINITY)
        time = where(weights > ZERO, time / weights, ZERO)
        _fill(tracks.fitted, FittedTrack(result, chi2, worst, worst_station, time), start)


@inline
def _hits_of(tracks: Tracks, track: int) -> int:
    hits = 0
    for station in range(len(tracks.rows)):
        hits += tracks.rows[station, track] >= 0
    return hits


@kernel
def remove_outliers(of: Fitting, tracks: Tracks, first: Index, stop: Index, trials: Tracks, owners: Array) -> None:
    """At most one hit of each fitted track. `trials` and `owners` are scratch, SUSPECTS times as long."""
    size = 0
    for track in range(first, stop):
        own, left = _fitted_at(tracks.fitted, track), SUSPECTS
        if own.worst_chi2 > F(0.75) * OUTLIER_CHI2 and _hits_of(tracks, track) > LEAST_HITS:
            for suspect in range(int(own.worst_station), len(tracks.rows)):
                if left and tracks.rows[suspect, track] >= 0:
                    for station in range(len(tracks.rows)):
                        trials.rows[station, size] = -1 if station == suspect else tracks.rows[station, track]
                    trials.qp[size], trials.event[size], owners[size] = tracks.qp[track], tracks.event[track], track
                    size, left = size + 1, left - 1
    fit_tracks(of, trials, np.int64(0), np.int64(size))
    best = 0
    for trial in range(size):
        track, chi2 = owners[trial], _fitted_at(trials.fitted, trial).chi2
        if owners[best] != track or chi2 < _fitted_at(trials.fitted, best).chi2:
            best = trial
        if trial + 1 == size or owners[trial + 1] != track:
            rest, ndf = _fitted_at(trials.fitted, best).chi2, 2 * _hits_of(trials, best) - 5
            if _fitted_at(tracks.fitted, track).chi2 > rest + max(OUTLIER_CHI2, OUTLIER_OVER_REST * rest / ndf):
                for column in range(len(tracks.fitted)):
                    tracks.fitted[column, track] = trials.fitted[column, best]
                for station in range(len(tracks.rows)):
                    tracks.rows[station, track] = trials.rows[station, best]
