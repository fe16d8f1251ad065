"""Seeds: three hits in neighbouring stations that lie on one helix.

Everything rests on one relation. The chords of a track from p to q and from q to r differ in direction by
q/p × force × (z_r − z_p) / 2, with the force taken at the centre of the three. The target serves as a first point.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.field_model import FieldModel
from flesim.consumers.cbm.kalman.track import slopes
from flesim.consumers.cbm.tracking.filter import Point, chord, force
from flesim.consumers.cbm.tracking.index import (
    FIRST,
    MIDDLE,
    ROW,
    SHARED,
    STOP,
    TIME,
    HitColumns,
    HitIndex,
    Window,
    X,
    Y,
    Z,
    bins_of,
    offsets,
    point_of,
    set_window,
    window_at,
)
from flesim.consumers.cbm.tracking.material import Material
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel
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
    maximum,
    minimum,
    pack,
    spread,
    sqrt,
    store,
    where,
    width,
)

SIGMAS = F(3.5)
WIDEST = F(0.9)
"""The largest nx or ny that a window reaches to."""
BEAM_SPOT_CM = F(0.4)
"""How far a primary track may miss the target's centre."""
SLOWNESS_NS = F(2)
"""What a slow particle may lose against light from one station to the next."""
OUTER, CENTRE, INNER = range(3)
"""The rows of a table of seeds."""


class Search(NamedTuple):
    """One pass over the free hits."""

    most_qp: Real
    swerve: Real
    """How far a track's direction may be from that of one which comes from the target. 0 for primaries."""
    least_hits: Real
    mass: Real
    """For the scattering, in GeV."""
    most_inverse_beta2: Real
    shared: Real
    """1 if a seed may have hits of which one cluster belongs to a track already."""
    most_chi2: Real
    """Of a track, per degree of freedom."""
    starts: Real = 65535
    """A bit for each station that starts seeds, the lowest for the last."""


class Tracking(NamedTuple):
    """What every step of the search needs."""

    hits: HitColumns
    field: FieldModel
    material: Material
    index: HitIndex
    windows: Array
    """Scratch: a Window and three more numbers for each track in hand."""
    bins: Array
    """Scratch: their first and last bins."""
    most_seeds: int


@inline
def inverse_beta2(search: Search, qp: Real) -> Real:
    return minimum(ONE + search.mass * search.mass * qp * qp, search.most_inverse_beta2)


@inline
def time_gate(hits: HitColumns, row: Index) -> Real:
    """For the difference of that hit's time and another's."""
    return F(4 * 2**0.5) * sqrt(gather(hits.var_time, row)) + SLOWNESS_NS


@inline
def _angle(of: Tracking, search: Search, qp: Real) -> Real:
    return of.material.angle * abs(qp) * sqrt(inverse_beta2(search, qp))


@inline
def _bending(field: FieldModel, p: Point, q: Point, r: Point, nx: Real, ny: Real) -> tuple[Real, Real]:
    """The change of direction from one chord to the next, per unit of q/p."""
    third, lever = F(1 / 3), HALF * (r.z - p.z)
    centre = Point(third * (p.x + q.x + r.x), third * (p.y + q.y + r.y), third * (p.z + q.z + r.z))
    fx, fy = force(field, centre, slopes(nx, ny))
    return fx * lever, fy * lever


@inline
def _qp_through(field: FieldModel, p: Point, q: Point, r: Point) -> tuple[Real, Real, Real]:
    """q/p; the kink that no q/p explains; and the error of q/p for an error of one in the kink."""
    (ax, ay), (bx, by) = chord(p, q), chord(q, r)
    fx, fy = _bending(field, p, q, r, HALF * (ax + bx), HALF * (ay + by))
    per_bend = ONE / sqrt(fx * fx + fy * fy + F(1e-12))
    along, across = (bx - ax) * fx + (by - ay) * fy, (by - ay) * fx - (bx - ax) * fy
    return along * per_bend * per_bend, across * per_bend, per_bend


@inline
def _window(
    field: FieldModel, p: Point, q: Point, z: Real, qp: Real, qp_range: Real, slack: tuple[Real, Real]
) -> tuple[Real, Real, Real, Real, Real, Real]:
    """The slopes from q to the plane z: their middles, and their half-widths, with `slack` in the direction."""
    nx, ny = chord(p, q)
    t, dz = slopes(nx, ny), z - q.z
    fx, fy = _bending(field, p, q, Point(q.x + t.tx * dz, q.y + t.ty * dz, spread(z)), nx, ny)
    nx, ny, reach_x, reach_y = nx + qp * fx, ny + qp * fy, qp_range * abs(fx) + slack[0], qp_range * abs(fy) + slack[1]
    low, high = slopes(clip(nx - reach_x, -WIDEST, WIDEST), ny), slopes(clip(nx + reach_x, -WIDEST, WIDEST), ny)
    steep, flat = maximum(low.secant, high.secant), where(abs(nx) < reach_x, t.secant, minimum(low.secant, high.secant))
    flat = where(abs(nx) < reach_x, ONE + HALF * ny * ny, flat)
    tx, ty = HALF * (low.tx + high.tx), HALF * (steep + flat) * ny
    half_x, half_y = HALF * (high.tx - low.tx), HALF * (steep - flat) * abs(ny) + reach_y * steep * (ONE + ty * ty)
    return q.x + tx * dz, q.y + ty * dz, tx, ty, (half_x + abs(tx * ty) * reach_y) * abs(dz), half_y * abs(dz)


@inline
def _set_window(
    of: Tracking, station: int, place: tuple[Real, ...], time: Real, gate: Real, start: int, stop: int
) -> None:
    x, y, tx, ty, half_x, half_y = place
    window = Window(x, y, tx, ty, time, gate)
    low, high = bins_of(of.index, station, window, half_y)
    set_window(of.windows, window, start, stop)
    store(of.windows[6], half_x, start, stop)
    store(of.windows[7], half_y, start, stop)
    store(of.bins[0], low, start, stop)
    store(of.bins[1], high, start, stop)


@kernel
def _hits_in_windows(of: Tracking, station: int, windows: int, shared: Real, owner: Array, found: Array) -> int:
    """Lists each window with each of its hits. Returns how many, or −1 if there is no room."""
    index, starts, filled = of.index, of.index.starts[station], 0
    for own in range(windows):
        window, half_x, half_y = window_at(of.windows, own), of.windows[6, own], of.windows[7, own]
        start, stop = starts[np.uint32(of.bins[0, own])], starts[np.uint32(of.bins[1, own] + 1)]
        if filled + stop - start > of.most_seeds:
            return -1
        while True:
            dx, dy, is_there = offsets(index, station, window, start, stop)
            inside = (
                is_there & (abs(dx) < half_x) & (abs(dy) < half_y) & (load(index.reals[SHARED], start, stop) <= shared)
            )
            pack(found, indices(start), filled, inside)
            store(owner, spread(own), filled, filled + width())
            filled, start = filled + count(inside), start + width()
            if start >= stop:
                break
    return filled


@inline
def _errors(hits: HitColumns, row: Index) -> tuple[Real, Real]:
    return sqrt(gather(hits.var_x, row)), sqrt(gather(hits.var_y, row))


@kernel
def find_seeds(
    of: Tracking, search: Search, stations: tuple[int, int, int], scratch: Array, seeds: Array, qps: Array
) -> int:
    """Fills in their hits, in the OUTER, CENTRE and INNER of `stations`, and their q/p. −1 if there are too many."""
    index, target = of.index, Point(spread(ZERO), spread(ZERO), spread(ZERO))
    first, stop = index.stations[FIRST, stations[OUTER]], index.stations[STOP, stations[OUTER]]
    outer, owner, centre, inner = scratch[0], scratch[1], scratch[2], scratch[3]
    singles = 0
    for start in range(first, stop, width()):
        is_free = (load(index.reals[SHARED], start, stop) <= search.shared) & (indices(start) < stop)
        pack(outer, indices(start), singles, is_free)
        singles += count(is_free)
    for start in range(0, singles, width()):
        hit = where(indices(start) < singles, load(outer, start, singles), first)
        a, row, z = point_of(index, hit), gather(index.whole[ROW], hit), index.planes[MIDDLE, stations[CENTRE]]
        sigma_x, sigma_y = _errors(of.hits, row)
        nx, ny = chord(target, a)
        aim = BEAM_SPOT_CM / a.z + search.swerve + SIGMAS * _angle(of, search, search.most_qp)
        per_step = SIGMAS * F(2**0.5) / (a.z - z)
        arc = abs(ny) * F(3e-7) * (search.most_qp * a.z) * (search.most_qp * a.z)
        slack = aim + sigma_x * per_step, aim + sigma_y * per_step + arc
        place = _window(of.field, target, a, z, ZERO, search.most_qp, slack)
        _set_window(
            of, stations[CENTRE], place, gather(index.reals[TIME], hit), time_gate(of.hits, row), start, singles
        )
    pairs = _hits_in_windows(of, stations[CENTRE], singles, search.shared, owner, centre)
    if pairs <= 0:
        return pairs
    for start in range(0, pairs, width()):
        is_there = indices(start) < pairs
        hit, next_hit = gather(outer, load(owner, start, pairs)), where(is_there, load(centre, start, pairs), first)
        a, b, row = point_of(index, hit), point_of(index, next_hit), gather(index.whole[ROW], next_hit)
        qp, qp_range, z = spread(ZERO), spread(search.most_qp), index.planes[MIDDLE, stations[INNER]]
        sigma_x, sigma_y = _errors(of.hits, row)
        if search.swerve == 0:
            qp, _, per_kink = _qp_through(of.field, target, b, a)
            qp_range = F(0.08) * abs(qp) + per_kink * (BEAM_SPOT_CM / b.z + SIGMAS * _angle(of, search, qp))
        angle = F(1.2) * _angle(of, search, minimum(abs(qp) + qp_range, search.most_qp))
        per_step = F(6**0.5) / (a.z - b.z)
        slack_x = SIGMAS * sqrt(angle * angle + (sigma_x * per_step) * (sigma_x * per_step))
        slack_y = SIGMAS * sqrt(angle * angle + (sigma_y * per_step) * (sigma_y * per_step))
        place = _window(of.field, a, b, z, qp, qp_range, (slack_x, slack_y))
        time = HALF * (gather(index.reals[TIME], hit) + gather(index.reals[TIME], next_hit))
        _set_window(of, stations[INNER], place, time, time_gate(of.hits, row), start, pairs)
        store(owner, hit, start, pairs)
    pair_of = outer
    triplets = _hits_in_windows(of, stations[INNER], pairs, search.shared, pair_of, inner)
    kept = 0
    for start in range(0, triplets, width()):
        is_there = indices(start) < triplets
        pair, last = load(pair_of, start, triplets), where(is_there, load(inner, start, triplets), first)
        hit, next_hit = gather(owner, pair), gather(centre, pair)
        a, b, c = point_of(index, hit), point_of(index, next_hit), point_of(index, last)
        qp, kink, _ = _qp_through(of.field, a, b, c)
        angle, step = F(1.3) * _angle(of, search, qp), HALF * (a.z - c.z)
        variance = angle * angle + F(6) * gather(of.hits.var_y, gather(index.whole[ROW], next_hit)) / (step * step)
        fits = is_there & (kink * kink < SIGMAS * SIGMAS * variance) & (abs(qp) < F(1.2) * search.most_qp)
        pack(seeds[OUTER], hit, kept, fits)
        pack(seeds[CENTRE], next_hit, kept, fits)
        pack(seeds[INNER], last, kept, fits)
        pack(qps, qp, kept, fits)
        kept += count(fits)
    return kept if triplets >= 0 else -1
