"""The Kalman filter of a track through the stations: predict, cross material, update. The finder and the fit share it.

The parameters are x, y, the direction cosines nx and ny, and q/p, at a plane z. The filter may run in either direction.
It keeps the covariance itself, and not its square root as a vertex fit does: every station adds noise, which a root
would have to be made triangular again for.
"""

from typing import NamedTuple

from flesim.consumers.cbm.kalman.field_model import FieldModel, field_at
from flesim.consumers.cbm.kalman.track import STEEPEST, Displacement, Slopes, displacement, slopes
from flesim.consumers.cbm.kalman.uncertain import weighted_sum
from flesim.stream.data.field import KAPPA
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import HALF, ONE, TWO, ZERO, F, Mask, Real, spread, sqrt, where

GAUSS = F(0.5 - 12**-0.5), F(0.5 + 12**-0.5)
"""Where a step samples the field, as shares of its length."""
PRIOR_DIRECTION, PRIOR_QP = F(0.05), F(0.3)
"""A new track's errors: wide enough to weigh nothing, and narrow enough for float32. That of q/p adds to |q/p|."""


class SpacePoint(NamedTuple):
    x: Real
    y: Real
    z: Real


class Hit(NamedTuple):
    at: SpacePoint
    var_x: Real
    var_y: Real
    cov_xy: Real


class Parameters(NamedTuple):
    x: Real
    y: Real
    nx: Real
    ny: Real
    qp: Real


class Triangle(NamedTuple):
    """The lower half of the parameters' covariance."""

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


class Estimate(NamedTuple):
    z: Real
    value: Parameters
    covariance: Triangle


class Weights(NamedTuple):
    """The inverse of a residual's covariance."""

    xx: Real
    xy: Real
    yy: Real


Matrix = tuple[tuple[Real, ...], ...]


@inline
def rows(c: Triangle) -> Matrix:
    return (
        (c.c00, c.c10, c.c20, c.c30, c.c40),
        (c.c10, c.c11, c.c21, c.c31, c.c41),
        (c.c20, c.c21, c.c22, c.c32, c.c42),
        (c.c30, c.c31, c.c32, c.c33, c.c43),
        (c.c40, c.c41, c.c42, c.c43, c.c44),
    )


@inline
def lower(m: Matrix) -> Triangle:
    return Triangle(*(m[0][:1] + m[1][:2] + m[2][:3] + m[3][:4] + m[4]))


@inline
def force(field: FieldModel, at: SpacePoint, t: Slopes) -> tuple[Real, Real]:
    """κ (t × B): the change of nx and ny per unit of z and of q/p."""
    bx, by, bz = field_at(field, at.x, at.y, at.z)
    return F(KAPPA) * (t.ty * bz - by), F(KAPPA) * (bx - t.tx * bz)


@inline
def chord(start: SpacePoint, end: SpacePoint) -> tuple[Real, Real]:
    """Its nx and ny, pointing downstream. They are the track's own halfway between the two."""
    dx, dy, dz = end.x - start.x, end.y - start.y, end.z - start.z
    per_length = where(dz > ZERO, ONE, -ONE) / sqrt(dx * dx + dy * dy + dz * dz)
    return dx * per_length, dy * per_length


@inline
def begin(field: FieldModel, hit: Hit, towards: SpacePoint, qp: Real) -> Estimate:
    """A track that knows only its first hit, and is aimed at its second so that the filter starts near the truth."""
    nx, ny = chord(hit.at, towards)
    fx, fy = force(field, hit.at, slopes(nx, ny))
    back = HALF * qp * (hit.at.z - towards.z)
    o, direction, momentum = spread(ZERO), spread(PRIOR_DIRECTION * PRIOR_DIRECTION), abs(qp) + PRIOR_QP
    prior = Triangle(
        hit.var_x, hit.cov_xy, hit.var_y, o, o, direction, o, o, o, direction, o, o, o, o, momentum * momentum
    )
    return Estimate(hit.at.z, Parameters(hit.at.x, hit.at.y, nx + back * fx, ny + back * fy, qp), prior)


@inline
def _kicks(field: FieldModel, track: Estimate, dz: Real) -> tuple[tuple[Real, Real], tuple[Real, Real]]:
    """The force's integral over half of the step and over all of it, taking it as linear through two points."""
    p, near, far = track.value, GAUSS[0] * dz, GAUSS[1] * dz
    t = slopes(p.nx, p.ny)
    first = force(field, SpacePoint(p.x + t.tx * near, p.y + t.ty * near, track.z + near), t)
    u = slopes(p.nx + p.qp * far * first[0], p.ny + p.qp * far * first[1])
    second = force(
        field, SpacePoint(p.x + HALF * (t.tx + u.tx) * far, p.y + HALF * (t.ty + u.ty) * far, track.z + far), u
    )
    early = (GAUSS[1] - F(0.25)) / (GAUSS[1] - GAUSS[0])
    x, y = weighted_sum((HALF * dz * early, first), (HALF * dz * (ONE - early), second))
    return (x, y), (HALF * dz * (first[0] + second[0]), HALF * dz * (first[1] + second[1]))


@inline
def _moved(v: tuple[Real, ...], d: Displacement, kick: tuple[Real, Real]) -> tuple[Real, ...]:
    """The step's Jacobian, times a vector."""
    x, y, nx, ny, qp = v
    return (
        x + d.x_by_nx * nx + d.x_by_ny * ny + d.x_by_p * qp,
        y + d.x_by_ny * nx + d.y_by_ny * ny + d.y_by_p * qp,
        nx + kick[0] * qp,
        ny + kick[1] * qp,
        qp,
    )


@inline
def _each_moved(m: Matrix, d: Displacement, kick: tuple[Real, Real]) -> Matrix:
    a, b, c = _moved(m[0], d, kick), _moved(m[1], d, kick), _moved(m[2], d, kick)
    return a, b, c, _moved(m[3], d, kick), _moved(m[4], d, kick)


@inline
def _column(m: Matrix, place: int) -> tuple[Real, ...]:
    return m[0][place], m[1][place], m[2][place], m[3][place], m[4][place]


@inline
def transposed(m: Matrix) -> Matrix:
    return _column(m, 0), _column(m, 1), _column(m, 2), _column(m, 3), _column(m, 4)


@inline
def predict(field: FieldModel, track: Estimate, z: Real) -> Estimate:
    """At another plane, with C′ = J C Jᵀ."""
    p, dz = track.value, z - track.z
    halfway, kick = _kicks(field, track, dz)
    d = displacement(p.nx, p.ny, p.qp, dz, halfway, kick)
    covariance = _each_moved(transposed(_each_moved(rows(track.covariance), d, kick)), d, kick)
    moved = Parameters(p.x + d.x, p.y + d.y, p.nx + p.qp * kick[0], p.ny + p.qp * kick[1], p.qp)
    return Estimate(z, moved, lower(covariance))


@inline
def is_forward(track: Estimate) -> Mask:
    """False where it has curled up, or is NaN."""
    return track.value.nx * track.value.nx + track.value.ny * track.value.ny < ONE - STEEPEST * STEEPEST


@inline
def scatter(track: Estimate, variance: Real) -> Estimate:
    """Turns it by an angle of that variance in each of the two planes through its direction."""
    c, nx, ny = track.covariance, track.value.nx, track.value.ny
    xx, xy, yy = c.c22 + variance * (ONE - nx * nx), c.c32 - variance * nx * ny, c.c33 + variance * (ONE - ny * ny)
    return Estimate(track.z, track.value, Triangle(*c[:5], xx, *c[6:8], xy, yy, *c[10:]))


@inline
def weights_of(track: Estimate, var_x: Real, var_y: Real, cov_xy: Real) -> Weights:
    """For a hit with those errors."""
    xx, xy, yy = track.covariance.c00 + var_x, track.covariance.c10 + cov_xy, track.covariance.c11 + var_y
    per_determinant = ONE / (xx * yy - xy * xy)
    return Weights(yy * per_determinant, -xy * per_determinant, xx * per_determinant)


@inline
def chi2_of(w: Weights, dx: Real, dy: Real) -> Real:
    return dx * (w.xx * dx + TWO * w.xy * dy) + w.yy * dy * dy


@inline
def update(track: Estimate, hit: Hit, is_there: Mask) -> tuple[Estimate, Real]:
    """The track with a hit in its plane, and that hit's χ². Lanes where there is none are left as they are."""
    one, c, w = spread(ONE), rows(track.covariance), weights_of(track, hit.var_x, hit.var_y, hit.cov_xy)
    w = Weights(where(is_there, w.xx, ZERO), where(is_there, w.xy, ZERO), where(is_there, w.yy, ZERO))
    dx, dy = where(is_there, hit.at.x - track.value.x, ZERO), where(is_there, hit.at.y - track.value.y, ZERO)
    gain_x, gain_y = weighted_sum((w.xx, c[0]), (w.xy, c[1])), weighted_sum((w.xy, c[0]), (w.yy, c[1]))
    value = Parameters(*weighted_sum((one, track.value), (dx, gain_x), (dy, gain_y)))
    nx = weighted_sum((one, c[2]), (-gain_x[2], c[0]), (-gain_y[2], c[1]))
    ny = weighted_sum((one, c[3]), (-gain_x[3], c[0]), (-gain_y[3], c[1]))
    qp = weighted_sum((one, c[4]), (-gain_x[4], c[0]), (-gain_y[4], c[1]))
    # For x and y, C − KHC equals the gain times the hit's covariance, in which nothing cancels
    unmeasured = where(is_there, ZERO, ONE)
    x = weighted_sum((hit.var_x, gain_x), (hit.cov_xy, gain_y), (unmeasured, c[0]))
    y = weighted_sum((hit.cov_xy, gain_x), (hit.var_y, gain_y), (unmeasured, c[1]))
    return Estimate(track.z, value, lower(transposed((x, y, nx, ny, qp)))), chi2_of(w, dx, dy)
