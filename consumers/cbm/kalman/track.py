"""A track, and its transport along z through the field.

With z as the running variable, the direction n = p/|p| obeys dn/dz = κ q (t × B) / |p|, where t = (tx, ty, 1).
The force κ q (t × B) is sampled along each track once and kept as a cubic in z. The direction anywhere is then a
polynomial, and the position is the integral of the slopes, by Simpson's rule. There is no trigonometry.
"""

from typing import Annotated, NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.field_model import FieldModel, field_at
from flesim.consumers.cbm.kalman.uncertain import Uncertain, dot, plus, propagate, weighted_sum
from flesim.stream.data.field import KAPPA
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import HALF, INFINITY, ONE, ZERO, F, Mask, Real, maximum, spread, sqrt, where

STEEPEST = F(0.15)
"""The least nz that transport follows: 81° from the beam. A track that turns further does not reach the plane."""

Cubic = Annotated[tuple[Real, ...], 4]
"""Coefficients of 1, z, z² and z³."""


class TrackRow(NamedTuple):
    """A row of the tracks table. The covariance's indices 0 to 4 stand for x, y, tx, ty and qp."""

    x: Real
    y: Real
    z: Real
    tx: Real
    ty: Real
    qp: Real
    c00: Real
    c10: Real
    c11: Real
    c20: Real
    c21: Real
    c22: Real
    c30: Real
    c31: Real
    c32: Real
    c33: Real
    c40: Real
    c41: Real
    c42: Real
    c43: Real
    c44: Real


class Force(NamedTuple):
    """κ q (t × B), in GeV/c per cm. Zero for a neutral particle."""

    x: Cubic
    y: Cubic


class Track(NamedTuple):
    """A particle where it crosses the plane z."""

    z: Real
    x: Uncertain
    y: Uncertain
    nx: Uncertain
    ny: Uncertain
    inverse_p: Uncertain
    force: Force


class Slopes(NamedTuple):
    tx: Real
    ty: Real
    secant: Real
    """1 / nz: path length per unit z."""


class Displacement(NamedTuple):
    """How far a step moves a track, and the derivatives of that by its direction and by 1/p."""

    x: Real
    y: Real
    x_by_nx: Real
    x_by_ny: Real
    """Which is also y by nx."""
    y_by_ny: Real
    x_by_p: Real
    y_by_p: Real


@inline
def cubic_at(c: Cubic, z: Real) -> Real:
    return c[0] + z * (c[1] + z * (c[2] + z * c[3]))


@inline
def _integral(c: Cubic, z: Real) -> Real:
    return z * (c[0] + z * (HALF * c[1] + z * (F(1 / 3) * c[2] + z * (F(1 / 4) * c[3]))))


@inline
def slopes(nx: Real, ny: Real) -> Slopes:
    secant = ONE / sqrt(maximum(ONE - nx * nx - ny * ny, STEEPEST * STEEPEST))
    return Slopes(nx * secant, ny * secant, secant)


@inline
def slopes_of(track: Track) -> Slopes:
    return slopes(track.nx.value, track.ny.value)


@inline
def has_arrived(track: Track) -> Mask:
    """False where the track would have curled up before this plane."""
    return track.nx.value * track.nx.value + track.ny.value * track.ny.value < ONE - STEEPEST * STEEPEST


@inline
def _kick(track: Track, z: Real) -> tuple[Real, Real]:
    """The momentum gained between the track's plane and z."""
    x, y = track.force
    return _integral(x, z) - _integral(x, track.z), _integral(y, z) - _integral(y, track.z)


@inline
def _integrands(nx: Real, ny: Real, inverse_p: Real, kick: tuple[Real, Real]) -> Displacement:
    """Those of a Displacement, per unit z, after that kick."""
    t = slopes(nx + inverse_p * kick[0], ny + inverse_p * kick[1])
    xx, xy, yy = t.secant * (ONE + t.tx * t.tx), t.secant * t.tx * t.ty, t.secant * (ONE + t.ty * t.ty)
    return Displacement(t.tx, t.ty, xx, xy, yy, xx * kick[0] + xy * kick[1], xy * kick[0] + yy * kick[1])


@inline
def displacement(
    nx: Real, ny: Real, inverse_p: Real, dz: Real, halfway: tuple[Real, Real], whole: tuple[Real, Real]
) -> Displacement:
    """By Simpson's rule, from the momentum that is gained over half of the step and over all of it."""
    start = _integrands(nx, ny, inverse_p, (spread(ZERO), spread(ZERO)))
    middle, end = _integrands(nx, ny, inverse_p, halfway), _integrands(nx, ny, inverse_p, whole)
    sixth = dz * F(1 / 6)
    return Displacement(*weighted_sum((sixth, start), (F(4) * sixth, middle), (sixth, end)))


@inline
def transport(track: Track, z: Real) -> Track:
    """The same track at another plane, errors included."""
    one, nx, ny, inverse_p = spread(ONE), track.nx, track.ny, track.inverse_p
    kick = _kick(track, z)
    d = displacement(nx.value, ny.value, inverse_p.value, z - track.z, _kick(track, HALF * (track.z + z)), kick)
    return Track(
        z,
        propagate(track.x.value + d.x, (one, track.x), (d.x_by_nx, nx), (d.x_by_ny, ny), (d.x_by_p, inverse_p)),
        propagate(track.y.value + d.y, (one, track.y), (d.x_by_ny, nx), (d.y_by_ny, ny), (d.y_by_p, inverse_p)),
        plus(nx, kick[0], inverse_p),
        plus(ny, kick[1], inverse_p),
        inverse_p,
        track.force,
    )


@inline
def _root(m: TrackRow) -> tuple[tuple[Uncertain, ...], Mask]:
    """(x, y, tx, ty, qp) with their errors, by Cholesky's method, and whether the covariance is a possible one."""
    o = spread(ZERO)
    x0 = sqrt(m.c00)
    by0 = ONE / x0
    y0, a0, b0, q0 = m.c10 * by0, m.c20 * by0, m.c30 * by0, m.c40 * by0
    y1 = sqrt(m.c11 - y0 * y0)
    by1 = ONE / y1
    a1, b1, q1 = (m.c21 - a0 * y0) * by1, (m.c31 - b0 * y0) * by1, (m.c41 - q0 * y0) * by1
    a2 = sqrt(m.c22 - a0 * a0 - a1 * a1)
    by2 = ONE / a2
    b2, q2 = (m.c32 - b0 * a0 - b1 * a1) * by2, (m.c42 - q0 * a0 - q1 * a1) * by2
    b3 = sqrt(m.c33 - b0 * b0 - b1 * b1 - b2 * b2)
    q3 = (m.c43 - q0 * b0 - q1 * b1 - q2 * b2) / b3
    q4 = sqrt(m.c44 - q0 * q0 - q1 * q1 - q2 * q2 - q3 * q3)
    state = (
        Uncertain(m.x, (x0, o, o, o, o)),
        Uncertain(m.y, (y0, y1, o, o, o)),
        Uncertain(m.tx, (a0, a1, a2, o, o)),
        Uncertain(m.ty, (b0, b1, b2, b3, o)),
        Uncertain(m.qp, (q0, q1, q2, q3, q4)),
    )
    # A pivot that is zero, negative or NaN spoils every later one.
    return state, (q4 > ZERO) & (x0 + y1 + a2 + b3 + q4 < INFINITY)


@inline
def straight_track(m: TrackRow) -> tuple[Track, Mask]:
    """The track with no force on it, and whether its numbers are usable."""
    (x, y, tx, ty, qp), is_possible = _root(m)
    nz = ONE / sqrt(ONE + m.tx * m.tx + m.ty * m.ty)
    nx, ny = m.tx * nz, m.ty * nz
    o = spread(ZERO)
    track = Track(
        m.z,
        x,
        y,
        propagate(nx, (nz * (ONE - nx * nx), tx), (-nz * nx * ny, ty)),
        propagate(ny, (-nz * nx * ny, tx), (nz * (ONE - ny * ny), ty)),
        propagate(abs(m.qp), (charge(m), qp)),
        Force((o, o, o, o), (o, o, o, o)),
    )
    is_finite = abs(m.x) + abs(m.y) + abs(m.z) + abs(m.qp) < INFINITY
    return track, is_possible & is_finite & (nz > ZERO) & (m.qp != ZERO)


@inline
def charge(m: TrackRow) -> Real:
    return where(m.qp > ZERO, ONE, -ONE)


# Where the field is sampled, as fractions of the first hit's z. Lobatto's points give the best integral to the target.
_NODES = np.array([1, (1 + 5**-0.5) / 2, (1 - 5**-0.5) / 2, 0], F)
_TO_CUBIC = tuple(map(tuple, np.linalg.inv(np.vander(_NODES.astype(float), increasing=True)).astype(F)))
_SHORTEST_CM = F(10)


@inline
def _cubic_through(samples: tuple[Real, ...], per_length: Real) -> Cubic:
    squared = per_length * per_length
    return (
        samples[3],
        dot(samples, _TO_CUBIC[1]) * per_length,
        dot(samples, _TO_CUBIC[2]) * squared,
        dot(samples, _TO_CUBIC[3]) * squared * per_length,
    )


@inline
def _force_at(field: FieldModel, m: TrackRow, bend: Real, z: Real) -> tuple[Real, Real]:
    """On a parabola through the first hit, which is near enough to the track for the field's purposes."""
    dz = z - m.z
    tx = m.tx + bend * dz
    bx, by, bz = field_at(field, m.x + HALF * (m.tx + tx) * dz, m.y + m.ty * dz, z)
    return F(KAPPA) * charge(m) * (m.ty * bz - by), F(KAPPA) * charge(m) * (bx - tx * bz)


@inline
def charged_track(m: TrackRow, field: FieldModel) -> tuple[Track, Mask]:
    """The track with the force that it meets between the target and its first hit, and whether it is usable."""
    track, is_usable = straight_track(m)
    length = maximum(m.z, _SHORTEST_CM)
    x0, y0 = _force_at(field, m, spread(ZERO), length)
    bend = x0 * track.inverse_p.value
    x1, y1 = _force_at(field, m, bend, length * _NODES[1])
    x2, y2 = _force_at(field, m, bend, length * _NODES[2])
    x3, y3 = _force_at(field, m, bend, spread(ZERO))
    force = Force(_cubic_through((x0, x1, x2, x3), ONE / length), _cubic_through((y0, y1, y2, y3), ONE / length))
    return Track(track.z, track.x, track.y, track.nx, track.ny, track.inverse_p, force), is_usable
