"""An event's free hits, sorted by station and then by y/z, so that those in a window are a short run of rows.

A field along y hardly changes y/z along a track, so a window is narrow in it, and one vector usually holds its hits.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.tracking.filter import Hit, SpacePoint
from flesim.stream.data.hits import MOST_STATIONS
from flesim.stream.kernels import records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel, truncated
from flesim.stream.kernels.lanes import (
    HALF,
    ONE,
    ZERO,
    Array,
    F,
    Index,
    Mask,
    Real,
    clip,
    count,
    gather,
    indices,
    load,
    pack,
    sqrt,
    store,
    unless,
    where,
    width,
)

EDGE = F(0.55)
"""Of the bins in y/z. The outermost ones take all that lies beyond."""
MOST_BINS = 2048
SLOWNESS_NS = F(2)
"""What a slow particle may lose against light from one station to the next."""


class HitColumns(NamedTuple):
    """A batch of hits, as given."""

    time: Array
    station: Array
    x: Array
    y: Array
    z: Array
    var_x: Array
    var_y: Array
    cov_xy: Array
    var_time: Array
    front: Array
    back: Array
    target: SpacePoint
    reach: Real
    """How far from the target the field is known."""
    lag: Array
    """Filled in as events are sorted: each hit's TIME."""


X, Y, Z, TIME, SHARED = range(5)
"""The rows of `HitIndex.reals`. Places count from the target, and times, in ns, are those at which a particle with the
speed of light would have left it. SHARED is 1 where one of the hit's clusters belongs to a track already."""
ROW, FRONT, BACK, BIN = range(4)
"""The rows of `HitIndex.whole`."""
FIRST, STOP, SHIFT = range(3)
"""The rows of `HitIndex.stations`: each one's hits, and how many bits coarser than MOST_BINS its bins are."""
VAR_X, VAR_Y, COV_XY, VAR_TIME = range(4)
"""The elements of `HitIndex.typical`."""
MIDDLE, DEPTH = range(2)
"""The rows of `HitIndex.planes`: each station's z, and how far its sensors lie to either side."""


class HitIndex(NamedTuple):
    reals: Array
    whole: Array
    stations: Array
    planes: Array
    starts: Array
    """For each station, the first hit of each of its bins."""
    used: Array
    """For each cluster, 1 if a track has it. While hits are sorted, it counts the cluster's hits."""
    typical: Array
    """The event's mean var_x, var_y, cov_xy and var_time. They size the search, which then need not look each up."""


class Window(NamedTuple):
    """Where a track is expected in a station's plane, and which hits are worth a look."""

    x: Real
    y: Real
    tx: Real
    ty: Real
    time: Real


@inline
def fill(array: Array, value: Real | Index, start: int) -> None:
    """Stores all lanes, and so spoils what follows the last row. With AVX2 a masked store takes ten times as long."""
    store(array, value, start, start + width())


@inline
def vector_at(array: Array, start: int) -> Real:
    """All lanes, whatever lies past the last row. Unlike `load`, it need not wait for a mask."""
    return load(array, start, start + width())


window_at = records.reader(Window, records.element)
pack_window, fill_window = records.writer(Window, pack), records.writer(Window, fill)


@inline
def bin_of(slope: Real) -> Index:
    return truncated(clip((slope + EDGE) * (HALF * F(MOST_BINS) / EDGE), ZERO, F(MOST_BINS - 1)))


@inline
def bins_of(index: HitIndex, station: int, window: Window, half_y: Real) -> tuple[Index, Index]:
    """The first and the last bin that can hold a hit within `half_y` of the window's line."""
    per_z = ONE / index.planes[MIDDLE, station]
    slope, shift = window.y * per_z, index.stations[SHIFT, station]
    reach = (half_y + abs(window.ty - slope) * index.planes[DEPTH, station]) * (F(1.03) * per_z)
    return bin_of(slope - reach) >> shift, bin_of(slope + reach) >> shift


@inline
def time_gate(index: HitIndex) -> Real:
    """Four σ of the difference of two hits' times."""
    return F(4 * 2**0.5) * sqrt(index.typical[VAR_TIME]) + SLOWNESS_NS


@inline
def offsets(
    index: HitIndex, station: int, window: Window, gate: Real, start: int, stop: int
) -> tuple[Real, Real, Mask]:
    """Of a vector of hits from one window's line, and whether each is there and in time. An unknown time always is."""
    dz = vector_at(index.reals[Z], start) - index.planes[MIDDLE, station]
    dx = vector_at(index.reals[X], start) - (window.x + window.tx * dz)
    dy = vector_at(index.reals[Y], start) - (window.y + window.ty * dz)
    is_late = abs(vector_at(index.reals[TIME], start) - window.time) > gate
    return dx, dy, unless(is_late) & (indices(start) < stop)


@inline
def point_of(index: HitIndex, hit: Index) -> SpacePoint:
    return SpacePoint(gather(index.reals[X], hit), gather(index.reals[Y], hit), gather(index.reals[Z], hit))


@inline
def with_errors(hits: HitColumns, row: Index, at: SpacePoint) -> Hit:
    return Hit(at, gather(hits.var_x, row), gather(hits.var_y, row), gather(hits.cov_xy, row))


@inline
def shift_for(hits: int) -> int:
    """So that there are about as many bins as hits, or one for all that fit a vector or two."""
    shift = 0
    while MOST_BINS >> shift > (hits if hits > 16 else 1):
        shift += 1
    return shift


@kernel
def drop_used(index: HitIndex, most_taken: Index) -> int:
    """Removes the hits of whose clusters more belong to tracks: their own, and fakes. Returns how many are left."""
    left = 0
    for station in range(MOST_STATIONS):
        kept, stop = index.stations[FIRST, station], index.stations[STOP, station]
        first = kept
        if stop == first:
            continue
        for start in range(first, stop, width()):
            front, back = load(index.whole[FRONT], start, stop), load(index.whole[BACK], start, stop)
            taken = gather(index.used, front) + gather(index.used, back)
            stays = (taken <= most_taken) & (indices(start) < stop)
            pack(index.reals[X], load(index.reals[X], start, stop), kept, stays)
            pack(index.reals[Y], load(index.reals[Y], start, stop), kept, stays)
            pack(index.reals[Z], load(index.reals[Z], start, stop), kept, stays)
            pack(index.reals[TIME], load(index.reals[TIME], start, stop), kept, stays)
            pack(index.reals[SHARED], where(taken > 0, ONE, ZERO), kept, stays)
            pack(index.whole[ROW], load(index.whole[ROW], start, stop), kept, stays)
            pack(index.whole[BIN], load(index.whole[BIN], start, stop), kept, stays)
            pack(index.whole[FRONT], front, kept, stays)
            pack(index.whole[BACK], back, kept, stays)
            kept += count(stays)
        left += kept - first
        shift = max(shift_for(kept - first), index.stations[SHIFT, station])
        index.stations[STOP, station], index.stations[SHIFT, station] = kept, shift
        own, bins = index.starts[station], MOST_BINS >> shift
        own[: bins + 1] = first
        for hit in range(first, kept):
            own[np.uint32((index.whole[BIN, np.uint32(hit)] >> shift) + 1)] = hit + 1
        for place in range(bins):
            own[place + 1] = first = max(own[place + 1], first)
    return left
