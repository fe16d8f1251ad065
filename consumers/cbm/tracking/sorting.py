"""Fills the index with an event's hits: it leaves out the impossible ones, sorts the rest and measures the stations."""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.uncertain import weighted_sum
from flesim.consumers.cbm.tracking.filter import Hit, SpacePoint
from flesim.consumers.cbm.tracking.index import (
    BACK,
    BIN,
    DEPTH,
    FIRST,
    FRONT,
    MIDDLE,
    MOST_BINS,
    ROW,
    SHARED,
    SHIFT,
    STOP,
    TIME,
    VAR_TIME,
    HitColumns,
    HitIndex,
    X,
    Y,
    Z,
    bin_of,
    fill,
    shift_for,
)
from flesim.stream.data.hits import MOST_STATIONS
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import (
    HALF,
    INFINITY,
    LINE,
    NAN,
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
    total,
    where,
    width,
)

NEAREST_CM = F(1)
"""From the target, along the beam."""
WIDEST_CM = F(1000)
DEEPEST_CM = F(3)
"""A station whose hits spread further along z has stray ones, which must not move its plane."""
LARGEST_TYPICAL_CM2 = F(0.02)
"""A hit counts for no more than this in the event's typical variance."""
NS_PER_CM = F(1 / 29.9792458)


@inline
def flight_ns(at: SpacePoint) -> Real:
    return sqrt(at.x * at.x + at.y * at.y + at.z * at.z) * NS_PER_CM


@inline
def _placed(hits: HitColumns, start: int, stop: int) -> tuple[Hit, Mask]:
    """From the target, and whether each hit is a possible one."""
    x, y, z = load(hits.x, start, stop), load(hits.y, start, stop), load(hits.z, start, stop)
    at = SpacePoint(x - hits.target.x, y - hits.target.y, z - hits.target.z)
    xx, yy, xy = load(hits.var_x, start, stop), load(hits.var_y, start, stop), load(hits.cov_xy, start, stop)
    station = load(hits.station, start, stop)
    is_placed = (abs(at.x) + abs(at.y) < WIDEST_CM) & (at.z > NEAREST_CM) & (at.z < hits.reach)
    has_errors = (xx > ZERO) & (xx * yy > xy * xy) & (xx + yy < WIDEST_CM)
    return Hit(at, xx, yy, xy), is_placed & has_errors & (station >= 0) & (station < MOST_STATIONS)


@inline
def _lowest(ids: Array, first: int, stop: int) -> tuple[int, int]:
    """The lowest id, and how many there are from it to the highest. Negative ones stand for none."""
    low, below_high = spread(np.int32(2**31 - 1)), spread(np.int32(1))
    for start in range(first, stop, width()):
        own = load(ids, start, stop)
        is_there = (indices(start) < stop) & (own >= 0)
        low, below_high = (
            where(is_there & (own < low), own, low),
            where(is_there & (0 - own < below_high), 0 - own, below_high),
        )
    return least(low), max(1 - np.int64(least(below_high)) - least(low), 0)


@inline
def time_origin(hits: HitColumns, first: int, stop: int) -> int:
    """An event's times count from that of its first hit that has one, so that float32 can hold them."""
    for row in range(first, stop):
        if hits.var_time[row] > 0:
            return int(hits.time[row])
    return int(hits.time[first]) if stop > first else 0


class Sorting(NamedTuple):
    skipped: int
    overfull: int
    """Hits that were left out, as impossible or for their sensor."""
    clusters: int
    """How long `used` must be. If it is shorter, nothing was done."""


@kernel
def sort_hits(
    hits: HitColumns, first: int, stop: int, most_in_cluster: int, spare: HitIndex, index: HitIndex
) -> Sorting:
    """Fills `index` with those rows. `spare` is scratch."""
    size = stop - first
    (front_low, fronts), (back_low, backs) = _lowest(hits.front, first, stop), _lowest(hits.back, first, stop)
    clusters = fronts + backs + 2 * size  # A hit with no clusters gets two of its own
    if clusters > len(index.used):
        return Sorting(0, 0, clusters)
    index.used[: fronts + backs] = 0
    origin, times, lags = time_origin(hits, first, stop), hits.time[first:stop], hits.lag[first:stop]
    for row in range(size):
        lags[row] = F(times[row] - origin) * F(1e-3)
    sums, timed = (spread(ZERO), spread(ZERO), spread(ZERO), spread(ZERO)), 0
    kept, alone = 0, 0
    for start in range(first, stop, width()):
        (at, xx, yy, xy), is_good = _placed(hits, start, stop)
        var_time = load(hits.var_time, start, stop)
        has_time = is_good & (var_time > ZERO) & (var_time < INFINITY)
        share = minimum(LARGEST_TYPICAL_CM2 / (xx + yy), ONE)
        errors = where(is_good, xx, ZERO), where(is_good, yy, ZERO), where(is_good, xy, ZERO), spread(ZERO)
        sums = weighted_sum((spread(ONE), sums), (where(is_good, share, ZERO), errors))
        sums = sums[0], sums[1], sums[2], sums[3] + where(has_time, var_time, ZERO)
        timed += count(has_time)
        front, back, own = load(hits.front, start, stop), load(hits.back, start, stop), indices(start - first)
        time = where(has_time, load(hits.lag, start, stop) - flight_ns(at), NAN)
        fill(hits.lag, time, start)
        pack(spare.reals[X], at.x, kept, is_good)
        pack(spare.reals[Y], at.y, kept, is_good)
        pack(spare.reals[Z], at.z, kept, is_good)
        pack(spare.reals[TIME], time, kept, is_good)
        pack(spare.whole[ROW], indices(start), kept, is_good)
        pack(spare.whole[FRONT], where(front < 0, own + (fronts + backs), front - front_low), kept, is_good)
        pack(
            spare.whole[BACK], where(back < 0, own + (fronts + backs + size), back + (fronts - back_low)), kept, is_good
        )
        pack(spare.whole[BIN], load(hits.station, start, stop) * MOST_BINS + bin_of(at.y / at.z), kept, is_good)
        kept, alone = kept + count(is_good), alone + count(is_good & ((front < 0) | (back < 0)))
    for which in range(4):
        index.typical[which] = total(sums[which]) / F(max(kept if which < VAR_TIME else timed, 1))
    in_use = clusters if alone else fronts + backs
    index.used[fronts + backs : in_use] = 0
    searched = _without_overfull(spare, kept, most_in_cluster, index.used, in_use)
    index.reals[:, 0], index.whole[ROW, 0] = ONE, first  # Hit 0 is what idle lanes look up
    _counting_sort(spare, searched, index)
    _measure_stations(index)
    return Sorting(size - kept, kept - searched, clusters)


@inline
def _without_overfull(spare: HitIndex, size: int, most: int, counts: Array, clusters: int) -> int:
    """Leaves the counts at zero."""
    if size <= most:
        return size
    fullest = 0
    for hit in range(size):
        front, back = np.uint32(spare.whole[FRONT, hit]), np.uint32(spare.whole[BACK, hit])
        counts[front] += 1
        counts[back] += 1
        fullest = max(fullest, counts[front], counts[back])
    kept = size if fullest <= most else 0
    for hit in range(kept, size):
        if max(counts[spare.whole[FRONT, hit]], counts[spare.whole[BACK, hit]]) <= most:
            for column in range(len(spare.reals)):
                spare.reals[column, kept] = spare.reals[column, hit]
            for column in range(len(spare.whole)):
                spare.whole[column, kept] = spare.whole[column, hit]
            kept += 1
    counts[:clusters] = 0
    return kept


@inline
def _cell(key: Index) -> tuple[Index, Index]:
    return np.uint32(key) // np.uint32(2 * MOST_BINS), np.uint32(key) % np.uint32(2 * MOST_BINS)


@inline
def _counting_sort(spare: HitIndex, size: int, index: HitIndex) -> None:
    keys, starts, order = spare.whole[BIN], index.starts, spare.used
    shift = shift_for(size // 8)
    bins = MOST_BINS >> shift
    for station in range(MOST_STATIONS):
        index.starts[station, : bins + 2] = 0
    for start in range(0, size, width()):
        key = load(keys, start, size)
        fill(index.whole[BIN], (key & -MOST_BINS) * 2 + ((key & (MOST_BINS - 1)) >> shift) + 1, start)
    for hit in range(size):
        starts[_cell(index.whole[BIN, hit])] += 1
    filled = 1
    for station in range(MOST_STATIONS):
        own = index.starts[station]
        index.stations[FIRST, station] = own[0] = filled
        for place in range(1, bins + 1):
            own[place], filled = filled, filled + own[place]
        index.stations[STOP, station], index.stations[SHIFT, station] = filled, shift
        filled += LINE  # Room for `pack` to spoil
    for hit in range(size):
        cell = _cell(index.whole[BIN, hit])
        order[np.uint32(starts[cell])] = hit
        starts[cell] += 1
    for station in range(MOST_STATIONS):
        stop = index.stations[STOP, station]
        for start in range(index.stations[FIRST, station], stop, width()):
            hit = load(order, start, stop)
            fill(index.reals[X], gather(spare.reals[X], hit), start)
            fill(index.reals[Y], gather(spare.reals[Y], hit), start)
            fill(index.reals[Z], gather(spare.reals[Z], hit), start)
            fill(index.reals[TIME], gather(spare.reals[TIME], hit), start)
            fill(index.reals[SHARED], spread(ZERO), start)
            fill(index.whole[ROW], gather(spare.whole[ROW], hit), start)
            fill(index.whole[FRONT], gather(spare.whole[FRONT], hit), start)
            fill(index.whole[BACK], gather(spare.whole[BACK], hit), start)
            fill(index.whole[BIN], gather(keys, hit) & (MOST_BINS - 1), start)


@inline
def _median(z: Array, first: int, stop: int, low: Real, high: Real) -> Real:
    """By bisection, to a two-thousandth of the range."""
    for _ in range(10):
        middle, below = HALF * (low + high), 0
        for hit in range(first, stop):
            below += z[hit] < middle
        low, high = (middle, high) if 2 * below < stop - first else (low, middle)
    return HALF * (low + high)


@inline
def _measure_stations(index: HitIndex) -> None:
    """A station with no hits gets a depth of NaN, and its place between its neighbours."""
    before = -1
    for station in range(MOST_STATIONS):
        first, stop = index.stations[FIRST, station], index.stations[STOP, station]
        low, below_high = spread(INFINITY), spread(INFINITY)
        for start in range(first, stop, width()):
            z, is_there = load(index.reals[Z], start, stop), indices(start) < stop
            low, below_high = where(is_there & (z < low), z, low), where(is_there & (-z < below_high), -z, below_high)
        nearest, farthest = least(low), -least(below_high)
        middle = HALF * (nearest + farthest)
        if farthest - nearest > DEEPEST_CM:
            middle = _median(index.reals[Z], first, stop, nearest, farthest)
        index.planes[MIDDLE, station], index.planes[DEPTH, station] = middle, max(middle - nearest, farthest - middle)
        if stop > first:
            for empty in range(before + 1 if before >= 0 else station, station):
                share = F(station - empty) / F(station - before)
                index.planes[MIDDLE, empty] = middle + share * (index.planes[MIDDLE, before] - middle)
            before = station
