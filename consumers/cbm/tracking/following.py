"""Follows seeds from station to station with the Kalman filter, each taking the hit that fits it best."""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.track import slopes
from flesim.consumers.cbm.tracking.filter import (
    Estimate,
    Hit,
    SpacePoint,
    Weights,
    begin,
    chi2_of,
    is_forward,
    predict,
    scatter,
    update,
    weights_of,
)
from flesim.consumers.cbm.tracking.index import (
    COV_XY,
    DEPTH,
    MIDDLE,
    ROW,
    SHARED,
    TIME,
    VAR_X,
    VAR_Y,
    Window,
    bins_of,
    fill,
    fill_window,
    offsets,
    point_of,
    time_gate,
    vector_at,
    window_at,
    with_errors,
)
from flesim.consumers.cbm.tracking.material import scattering
from flesim.consumers.cbm.tracking.seeds import Search, SearchContext, per_beta_p2
from flesim.stream.kernels import functions, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel, real, truncated
from flesim.stream.kernels.lanes import (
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
    least,
    load,
    minimum,
    pack,
    spread,
    sqrt,
    unless,
    where,
    width,
)

GATE = F(20)
"""The largest χ² of a hit."""
GATE_AFTER_GAP = F(12)
SHARED_CHI2 = F(6)
"""What a hit costs on top if one of its clusters belongs to a track already."""
MOST_GAPS = 1
"""Stations in a row that a track may cross without a hit."""
HIT_BITS, STEPS_PER_CHI2 = 20, F(32)
"""A hit's χ² and its place make one integer, of which the least is the best hit."""
NO_HIT = 2**30
XX, XY, YY = 5, 6, 7
"""The rows of a track's window that follow those of Window: its Weights."""


class Progress(NamedTuple):
    """How a candidate has fared."""

    number: Real
    """Its column in the table of hits."""
    hits: Real
    chi2: Real
    qp: Real


QP = Progress._fields.index("qp")


class Following(NamedTuple):
    track: Estimate
    progress: Progress
    gaps: Real
    time: Real


class Candidates(NamedTuple):
    hits: Array
    """For each station and candidate, a hit of the index, or −1."""
    progress: Array
    """A table of Progress: those to follow, and afterwards those that are left."""
    following: Array
    """Scratch: a table of Following."""


load_progress, pack_progress = records.reader(Progress, load), records.writer(Progress, pack)
fill_progress = records.writer(Progress, fill)
progress_at = records.reader(Progress, records.element)
_load, _pack, _fill = (
    records.reader(Following, load),
    records.writer(Following, pack),
    records.writer(Following, fill),
)


@inline
def _hit(of: SearchContext, hit: Index) -> Hit:
    return with_errors(of.hits, gather(of.free.whole[ROW], hit), point_of(of.free, hit))


@inline
def _scattered(of: SearchContext, track: Estimate, stations: Real) -> Estimate:
    return scatter(track, stations * scattering(of.material, track.value, per_beta_p2(track.value.qp)))


@kernel
def start_following(of: SearchContext, stations: tuple[Index, ...], own: Candidates, size: int, is_new: Mask) -> int:
    """Filters each candidate's hits in those stations, in that order. Returns how many are to be followed."""
    kept = 0
    for start in range(0, size, width()):
        progress = load_progress(own.progress, start, size)
        number = truncated(progress.number)
        hit = gather(own.hits[stations[0]], number)
        towards = point_of(of.free, gather(own.hits[stations[1]], number))
        measured, time, chi2 = _hit(of, hit), gather(of.free.reals[TIME], hit), spread(ZERO)
        track = begin(of.field, measured, towards, progress.qp)
        for place in range(1, 3):
            hit = gather(own.hits[stations[place]], number)
            measured = _hit(of, hit)
            track, added = update(predict(of.field, track, measured.at.z), measured, spread(True))
            crossed = abs(stations[2] - stations[1]) if place == 1 else 1
            track, chi2 = _scattered(of, track, F(crossed)), chi2 + added
            time += gather(of.free.reals[TIME], hit)
        progress = Progress(progress.number, progress.hits, chi2 if is_new else progress.chi2, progress.qp)
        goes_on = (indices(start) < size) & (chi2 < GATE)
        _pack(own.following, Following(track, progress, spread(ZERO), time * F(1 / 3)), kept, goes_on)
        kept += count(goes_on)
    return kept


@inline
def _predict_windows(of: SearchContext, station: int, following: Array, size: int) -> None:
    """Takes the tracks to the station, and sets their windows."""
    typical = of.free.typical
    for start in range(0, size, width()):
        own = _load(following, start, size)
        track = predict(of.field, own.track, spread(of.free.planes[MIDDLE, station]))
        _fill(following, Following(track, *own[1:]), start)
        t, w = (
            slopes(track.value.nx, track.value.ny),
            weights_of(track, typical[VAR_X], typical[VAR_Y], typical[COV_XY]),
        )
        window = Window(track.value.x, track.value.y, t.tx, t.ty, own.time)
        low, high = bins_of(of.free, station, window, sqrt(GATE * (track.covariance.c11 + typical[VAR_Y])))
        fill_window(of.windows, window, start)
        fill(of.windows[XX], w.xx, start)
        fill(of.windows[XY], w.xy, start)
        fill(of.windows[YY], w.yy, start)
        fill(of.bins[0], low, start)
        fill(of.bins[1], high, start)


@inline
def _best_hits(of: SearchContext, station: int, size: int, best: Array) -> None:
    index, starts, gate = of.free, of.free.starts[station], time_gate(of.free)
    for own in range(size):
        window, w = window_at(of.windows, own), Weights(of.windows[XX, own], of.windows[XY, own], of.windows[YY, own])
        start, stop = starts[np.uint32(of.bins[0, own])], starts[np.uint32(of.bins[1, own] + 1)]
        lowest = spread(np.int32(NO_HIT))
        while True:
            dx, dy, is_there = offsets(index, station, window, gate, start, stop)
            chi2 = abs(chi2_of(w, dx, dy)) + SHARED_CHI2 * vector_at(index.reals[SHARED], start)
            key = (truncated(minimum(chi2, GATE) * STEPS_PER_CHI2) << HIT_BITS) | indices(start)
            lowest = where(is_there & (key < lowest), key, lowest)
            start += width()
            if start >= stop:
                break
        best[own] = least(lowest)


@kernel
def follow(
    of: SearchContext,
    search: Search,
    first: Index,
    last: Index,
    step: Index,
    to_come: Index,
    own: Candidates,
    size: int,
) -> int:
    """Through those stations. Returns how many are left: those that `to_come` more hits could make long enough."""
    index, best, ended = of.free, of.bins[0], 0
    for station in range(first, last + step, step):
        if size == 0:
            break
        _predict_windows(of, station, own.following, size)
        _best_hits(of, station, size, best)
        kept, is_alive = 0, index.planes[DEPTH, station] >= 0
        ahead = F(abs(last - station) + to_come)
        for start in range(0, size, width()):
            track, progress, gaps, time = _load(own.following, start, size)
            is_there, key = indices(start) < size, load(best, start, size)
            chi2 = real(key >> HIT_BITS) * (ONE / STEPS_PER_CHI2)
            is_found = is_there & (chi2 < where(gaps > ZERO, GATE_AFTER_GAP, GATE)) & is_forward(track)
            hit = where(is_found, key & ((1 << HIT_BITS) - 1), 0)
            at, var_x, var_y, cov_xy = _hit(of, hit)
            t, dz = slopes(track.value.nx, track.value.ny), track.z - at.z
            track, _ = update(
                track, Hit(SpacePoint(at.x + t.tx * dz, at.y + t.ty * dz, track.z), var_x, var_y, cov_xy), is_found
            )
            number = where(is_there, truncated(progress.number), own.hits.shape[1] - 1)
            functions.scatter(own.hits[station], where(is_found, hit, -1), number)
            hits, gaps = progress.hits + where(is_found, ONE, ZERO), where(is_found, ZERO, gaps + F(is_alive))
            progress = Progress(progress.number, hits, progress.chi2 + where(is_found, chi2, ZERO), track.value.qp)
            time += where(is_found, F(0.3) * (gather(index.reals[TIME], hit) - time), ZERO)
            goes_on = is_there & (gaps <= MOST_GAPS) & (hits + ahead >= search.least_hits)
            ends = is_there & unless(goes_on) & (hits + F(to_come) >= search.least_hits)
            track = _scattered(of, track, ONE)
            _pack(own.following, Following(track, progress, gaps, time), kept, goes_on)
            pack_progress(own.progress, progress, ended, ends)
            kept, ended = kept + count(goes_on), ended + count(ends)
        size = kept
    for start in range(0, size, width()):
        progress = _load(own.following, start, size).progress
        ends = (indices(start) < size) & (progress.hits + F(to_come) >= search.least_hits)
        pack_progress(own.progress, progress, ended, ends)
        ended += count(ends)
    return ended
