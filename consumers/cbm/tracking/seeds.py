"""Seeds: three hits in neighbouring stations that lie on one helix.

Everything rests on one relation. The chords of a track from p to q and from q to r differ in direction by
q/p × force × (z_r − z_p) / 2, with the force taken at the centre of the three. The target serves as a first point.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.field_model import FieldModel
from flesim.consumers.cbm.kalman.track import slopes
from flesim.consumers.cbm.tracking.filter import SpacePoint, chord, force
from flesim.consumers.cbm.tracking.index import (
    FIRST,
    MIDDLE,
    SHARED,
    STOP,
    TIME,
    VAR_X,
    VAR_Y,
    HitColumns,
    HitIndex,
    Window,
    X,
    Y,
    Z,
    bins_of,
    fill,
    offsets,
    pack_window,
    point_of,
    time_gate,
    vector_at,
    window_at,
)
from flesim.consumers.cbm.tracking.material import Silicon
from flesim.stream.data.particles import MASS, PION
from flesim.stream.kernels import records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import (
    HALF,
    ONE,
    TWO,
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
    maximum,
    minimum,
    pack,
    spread,
    sqrt,
    where,
    width,
)

HEAVY_GEV, PION_GEV = F(0.6), F(MASS[PION])
MOST_SCATTERING = F(5)
"""The search allows for the scattering of a heavy particle, up to this 1/βp in 1/GeV. One that scattered more would
soon stop, so a slower track is taken for a pion."""
SIGMAS = F(3.5)
WIDEST = F(0.9)
"""The largest nx or ny that a window reaches to."""
BEAM_SPOT_CM = F(0.4)
"""How far a primary track may miss the target's centre."""
HALF_X, HALF_Y = 5, 6
"""The rows of a seed's window that follow those of Window: its half-widths."""
OUTER, CENTRE, INNER = range(3)
"""The rows of a table of seeds."""


class Search(NamedTuple):
    """One pass over the free hits."""

    most_qp: Real
    off_target: Real
    """How far a track's direction may be from that of one which comes from the target. 0 for primaries."""
    least_hits: Real
    most_chi2: Real
    """Of a track, per degree of freedom."""
    shared: Real
    """Hits with one cluster that a track has already: 1 if seeds may have them, 0 if only their tracks, else −1."""
    skipped: Real
    stride: Real
    """Seeds start in every so many stations, from the last but so many."""


class HitPair(NamedTuple):
    outer: SpacePoint
    centre: SpacePoint
    qp: Real
    qp_range: Real


_load_pair, _pack_pair = records.reader(HitPair, load), records.writer(HitPair, pack)


class SearchContext(NamedTuple):
    """What every step of the search needs."""

    hits: HitColumns
    field: FieldModel
    material: Silicon
    free: HitIndex
    windows: Array
    """Scratch: a Window and three more numbers for each track in hand."""
    bins: Array
    """Scratch: their first and last bins."""
    pairs: Array
    """Scratch: a table of HitPair."""
    most_seeds: int
    strongest: Real
    """κ times the field at its strongest, in GeV/c per cm."""


@inline
def per_beta_p2(qp: Real) -> Real:
    """1/(βp)², as the search allows for it."""
    qp2 = qp * qp
    heavy = minimum(qp2 * (ONE + HEAVY_GEV * HEAVY_GEV * qp2), MOST_SCATTERING * MOST_SCATTERING)
    return maximum(heavy, qp2 * (ONE + PION_GEV * PION_GEV * qp2))


@inline
def _angle2(of: SearchContext, qp: Real) -> Real:
    """The variance of the scattering angle in one station."""
    return of.material.angle * of.material.angle * per_beta_p2(qp)


@inline
def _bending(field: FieldModel, p: SpacePoint, q: SpacePoint, r: SpacePoint, nx: Real, ny: Real) -> tuple[Real, Real]:
    """The change of direction from one chord to the next, per unit of q/p."""
    third, lever = F(1 / 3), HALF * (r.z - p.z)
    centre = SpacePoint(third * (p.x + q.x + r.x), third * (p.y + q.y + r.y), third * (p.z + q.z + r.z))
    fx, fy = force(field, centre, slopes(nx, ny))
    return fx * lever, fy * lever


@inline
def _qp_through(field: FieldModel, p: SpacePoint, q: SpacePoint, r: SpacePoint) -> tuple[Real, Real, Real]:
    """q/p; the kink that no q/p explains; and the error of q/p for an error of one in the kink."""
    (ax, ay), (bx, by) = chord(p, q), chord(q, r)
    fx, fy = _bending(field, p, q, r, HALF * (ax + bx), HALF * (ay + by))
    per_bend = ONE / sqrt(fx * fx + fy * fy + F(1e-12))
    along, across = (bx - ax) * fx + (by - ay) * fy, (by - ay) * fx - (bx - ax) * fy
    return along * per_bend * per_bend, across * per_bend, per_bend


@inline
def _window(
    field: FieldModel, p: SpacePoint, q: SpacePoint, z: Real, qp: Real, qp_range: Real, slack: tuple[Real, Real]
) -> tuple[Real, Real, Real, Real, Real, Real]:
    """The slopes from q to the plane z: their middles, and their half-widths, with `slack` in the direction."""
    nx, ny = chord(p, q)
    t, dz = slopes(nx, ny), z - q.z
    fx, fy = _bending(field, p, q, SpacePoint(q.x + t.tx * dz, q.y + t.ty * dz, spread(z)), nx, ny)
    nx, ny, reach_x, reach_y = nx + qp * fx, ny + qp * fy, qp_range * abs(fx) + slack[0], qp_range * abs(fy) + slack[1]
    low, high = slopes(clip(nx - reach_x, -WIDEST, WIDEST), ny), slopes(clip(nx + reach_x, -WIDEST, WIDEST), ny)
    steep = maximum(low.secant, high.secant)
    flat = where(abs(nx) < reach_x, ONE + HALF * ny * ny, minimum(low.secant, high.secant))
    tx, ty = HALF * (low.tx + high.tx), HALF * (steep + flat) * ny
    half_x, half_y = HALF * (high.tx - low.tx), HALF * (steep - flat) * abs(ny) + reach_y * steep * (ONE + ty * ty)
    return q.x + tx * dz, q.y + ty * dz, tx, ty, (half_x + abs(tx * ty) * reach_y) * abs(dz), half_y * abs(dz)


@inline
def _add_windows(of: SearchContext, station: int, place: tuple[Real, ...], time: Real, at: int, chosen: Mask) -> None:
    x, y, tx, ty, half_x, half_y = place
    window = Window(x, y, tx, ty, time)
    low, high = bins_of(of.free, station, window, half_y)
    pack_window(of.windows, window, at, chosen)
    pack(of.windows[HALF_X], half_x, at, chosen)
    pack(of.windows[HALF_Y], half_y, at, chosen)
    pack(of.bins[0], low, at, chosen)
    pack(of.bins[1], high, at, chosen)


@kernel
def _hits_in_windows(of: SearchContext, station: int, windows: int, shared: Real, owner: Array, found: Array) -> int:
    """Lists each window with each of its hits. Returns how many, or −1 if there is no room."""
    index, starts, gate, filled = of.free, of.free.starts[station], time_gate(of.free), 0
    for own in range(windows):
        window, half_x, half_y = window_at(of.windows, own), of.windows[HALF_X, own], of.windows[HALF_Y, own]
        start, stop = starts[np.uint32(of.bins[0, own])], starts[np.uint32(of.bins[1, own] + 1)]
        if filled + stop - start > of.most_seeds:
            return -1
        while True:
            dx, dy, is_there = offsets(index, station, window, gate, start, stop)
            is_free = vector_at(index.reals[SHARED], start) <= shared
            inside = is_there & is_free & (abs(dx) < half_x) & (abs(dy) < half_y)
            pack(found, indices(start), filled, inside)
            fill(owner, spread(own), filled)
            filled, start = filled + count(inside), start + width()
            if start >= stop:
                break
    return filled


@inline
def _tolerance(of: SearchContext, search: Search, qp: Real, ny: Real, z: Real) -> Real:
    """How far a track's direction at z may be from that of a helix through the target's centre."""
    bend = qp * z * of.strongest
    return BEAM_SPOT_CM / z + search.off_target + SIGMAS * sqrt(_angle2(of, qp)) + abs(ny) * bend * bend * F(1 / 24)


@inline
def _pairs(
    of: SearchContext, search: Search, outer: int, centre: int, singles: Array, owner: Array, found: Array
) -> int:
    """Each hit of the outer station, with those of the next that a track from the target could have made."""
    index, size, z = of.free, 0, of.free.planes[MIDDLE, centre]
    stop, shared = index.stations[STOP, outer], maximum(search.shared, ZERO)
    for start in range(index.stations[FIRST, outer], stop, width()):
        a = SpacePoint(
            load(index.reals[X], start, stop), load(index.reals[Y], start, stop), load(index.reals[Z], start, stop)
        )
        tolerance, per_step = (
            _tolerance(of, search, spread(search.most_qp), chord(_target(), a)[1], a.z),
            SIGMAS / (a.z - z),
        )
        slack = (
            tolerance + sqrt(TWO * index.typical[VAR_X]) * per_step,
            tolerance + sqrt(TWO * index.typical[VAR_Y]) * per_step,
        )
        is_free = (load(index.reals[SHARED], start, stop) <= shared) & (indices(start) < stop)
        place = _window(of.field, _target(), a, z, ZERO, search.most_qp, slack)
        _add_windows(of, centre, place, load(index.reals[TIME], start, stop), size, is_free)
        pack(singles, indices(start), size, is_free)
        size += count(is_free)
    return _hits_in_windows(of, centre, size, shared, owner, found)


@inline
def _target() -> SpacePoint:
    return SpacePoint(spread(ZERO), spread(ZERO), spread(ZERO))


@inline
def _pointing(of: SearchContext, search: Search, singles: Array, outer: Array, centre: Array, size: int) -> int:
    """Keeps the pairs that point to the target well enough, with the q/p that each may have."""
    index, kept = of.free, 0
    for start in range(0, size, width()):
        hit, next_hit = gather(singles, load(outer, start, size)), load(centre, start, size)
        a, b = point_of(index, hit), point_of(index, next_hit)
        qp, kink, per_kink = _qp_through(of.field, _target(), b, a)
        tolerance = _tolerance(
            of, search, minimum(abs(qp) + search.off_target * per_kink, search.most_qp), b.y / b.z, a.z
        )
        points = (indices(start) < size) & (
            (abs(kink) - tolerance) * (a.z - b.z) < SIGMAS * sqrt(TWO * index.typical[VAR_Y])
        )
        qp_range = F(0.08) * abs(qp) + per_kink * tolerance
        low, high = maximum(qp - qp_range, -search.most_qp), minimum(qp + qp_range, search.most_qp)
        points &= low < high
        pack(outer, hit, kept, points)
        pack(centre, next_hit, kept, points)
        _pack_pair(of.pairs, HitPair(a, b, HALF * (high + low), HALF * (high - low)), kept, points)
        kept += count(points)
    return kept


@inline
def _add_inner_windows(of: SearchContext, inner: int, centre: Array, size: int) -> None:
    """Sets their windows in the inner station."""
    index, z = of.free, of.free.planes[MIDDLE, inner]
    for start in range(0, size, width()):
        a, b, qp, qp_range = _load_pair(of.pairs, start, size)
        variance, by_hits = _angle2(of, abs(qp) + qp_range) * F(1.2**2), F(6) / ((a.z - b.z) * (a.z - b.z))
        slack = (
            SIGMAS * sqrt(variance + by_hits * index.typical[VAR_X]),
            SIGMAS * sqrt(variance + by_hits * index.typical[VAR_Y]),
        )
        time = gather(index.reals[TIME], load(centre, start, size))
        _add_windows(of, inner, _window(of.field, a, b, z, qp, qp_range, slack), time, start, spread(True))


@kernel
def find_seeds(
    of: SearchContext, search: Search, stations: tuple[Index, ...], scratch: Array, seeds: Array, qps: Array
) -> int:
    """Fills in their hits, in the OUTER, CENTRE and INNER of `stations`, and their q/p. −1 if there are too many."""
    index, singles, outer, centre, inner = of.free, scratch[0], scratch[1], scratch[2], scratch[3]
    pairs = _pairs(of, search, stations[OUTER], stations[CENTRE], singles, outer, centre)
    if pairs <= 0:
        return pairs
    pairs, pair_of = _pointing(of, search, singles, outer, centre, pairs), singles
    _add_inner_windows(of, stations[INNER], centre, pairs)
    triplets, kept = _hits_in_windows(of, stations[INNER], pairs, maximum(search.shared, ZERO), pair_of, inner), 0
    for start in range(0, triplets, width()):
        pair, last = load(pair_of, start, triplets), load(inner, start, triplets)
        hit, next_hit = gather(outer, pair), gather(centre, pair)
        a, b, c = point_of(index, hit), point_of(index, next_hit), point_of(index, last)
        qp, kink, _ = _qp_through(of.field, a, b, c)
        variance = F(1.3**2) * _angle2(of, qp) + F(24) * index.typical[VAR_Y] / ((a.z - c.z) * (a.z - c.z))
        fits = (indices(start) < triplets) & (kink * kink < SIGMAS * SIGMAS * variance)
        fits &= abs(qp) < F(1.2) * search.most_qp
        pack(seeds[OUTER], hit, kept, fits)
        pack(seeds[CENTRE], next_hit, kept, fits)
        pack(seeds[INNER], last, kept, fits)
        pack(qps, qp, kept, fits)
        kept += count(fits)
    return kept if triplets >= 0 else -1
