"""What a track fit would get wrong: a Kalman filter from the last hit to the first, about the true trajectory.

The filter follows the error of the state, and the covariance that it believes in. The two differ as in a real fit,
which assumes a pion, Gaussian scattering and hits that all belong to the track.
"""

from typing import NamedTuple

from flesim.producers.cbm.detector import Detector
from flesim.producers.cbm.flight import Traveller, load_ray
from flesim.producers.cbm.magnet import Ray, stretch
from flesim.producers.cbm.material import CORE_WIDTH, deflection, slopes_per_angle
from flesim.producers.cbm.random import Key, exponential, normal_pair, uniform
from flesim.stream.data.particles import MASS, PION
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import HALF, ONE, ZERO, F, Index, Mask, Real, spread, sqrt, where, width

PION_MASS = F(MASS[PION])
PRIOR_POSITION, PRIOR_SLOPE, PRIOR_QP = F(0.1), F(0.03), F(0.3)
"""Far wider than any result, and no wider than float32 bears. The last is relative."""
DRAW_PRIOR, DRAW_MIXED, DRAW_HIT_ERROR = 190, 200, 500


class TrackState(NamedTuple):
    x: Real
    y: Real
    tx: Real
    ty: Real
    qp: Real


class Covariance(NamedTuple):
    x: TrackState
    y: TrackState
    tx: TrackState
    ty: TrackState
    qp: TrackState


class Fit(NamedTuple):
    error: TrackState
    covariance: Covariance


class StationStep(NamedTuple):
    """From one station to the one before. The kicks are the change of each slope, per unit of q/p."""

    dz: Real
    kick_x: Real
    kick_y: Real


@inline
def plus(a: TrackState, factor: Real, b: TrackState) -> TrackState:
    return TrackState(
        a.x + factor * b.x, a.y + factor * b.y, a.tx + factor * b.tx, a.ty + factor * b.ty, a.qp + factor * b.qp
    )


@inline
def plus_outer(c: Covariance, factor: Real, v: TrackState) -> Covariance:
    """C + factor·v·vᵀ. Only the lower triangle is kept, so the compiler drops the work on the rest."""
    x, y = plus(c.x, factor * v.x, v), plus(c.y, factor * v.y, v)
    tx, ty, qp = plus(c.tx, factor * v.tx, v), plus(c.ty, factor * v.ty, v), plus(c.qp, factor * v.qp, v)
    return Covariance(
        TrackState(x.x, y.x, tx.x, ty.x, qp.x),
        TrackState(y.x, y.y, tx.y, ty.y, qp.y),
        TrackState(tx.x, tx.y, tx.tx, ty.tx, qp.tx),
        TrackState(ty.x, ty.y, ty.tx, ty.ty, qp.ty),
        qp,
    )


@inline
def carry(v: TrackState, step: StationStep) -> TrackState:
    """F·v, with the Jacobian F of a parabola."""
    turn_x, turn_y = step.kick_x * v.qp, step.kick_y * v.qp
    x, y = v.x + step.dz * (v.tx + HALF * turn_x), v.y + step.dz * (v.ty + HALF * turn_y)
    return TrackState(x, y, v.tx + turn_x, v.ty + turn_y, v.qp)


@inline
def transport(fit: Fit, step: StationStep) -> Fit:
    """F·C·Fᵀ: F on each row, and then the same sums among the rows."""
    c = fit.covariance
    x, y, tx, ty, qp = carry(c.x, step), carry(c.y, step), carry(c.tx, step), carry(c.ty, step), carry(c.qp, step)
    x, y = plus(x, step.dz, plus(tx, HALF * step.kick_x, qp)), plus(y, step.dz, plus(ty, HALF * step.kick_y, qp))
    covariance = Covariance(x, y, plus(tx, step.kick_x, qp), plus(ty, step.kick_y, qp), qp)
    return Fit(carry(fit.error, step), covariance)


@inline
def measure(fit: Fit, row: TrackState, residual: Real, variance: Real, used: Mask) -> Fit:
    """The update with one coordinate, whose row of the covariance is `row`. `variance` is the residual's."""
    weight = where(used, ONE / variance, ZERO)
    error = plus(fit.error, weight * residual, row)
    return Fit(error, plus_outer(fit.covariance, -weight, row))


@inline
def add_hit(fit: Fit, key: Key, station: int, detector: Detector, used: Mask) -> Fit:
    (in_x, in_y), (dx, dy) = detector.stations.hit_error, normal_pair(key, DRAW_HIT_ERROR + 2 * station)
    fit = measure(fit, fit.covariance.x, in_x * dx - fit.error.x, fit.covariance.x.x + in_x * in_x, used)
    return measure(fit, fit.covariance.y, in_y * dy - fit.error.y, fit.covariance.y.y + in_y * in_y, used)


@inline
def scatter(fit: Fit, traveller: Traveller, ray: Ray, station: int, detector: Detector, used: Mask) -> Fit:
    along, p = stretch(ray.tx, ray.ty), traveller.p
    angle = where(used, detector.stations.scattering * sqrt(along) * abs(traveller.qp), ZERO)
    true_angle, assumed_variance = angle * traveller.slowness, angle * angle * (ONE + PION_MASS * PION_MASS / (p * p))
    zero, (first_tx, first_ty, second_ty) = spread(ZERO), slopes_per_angle(ray, along)
    first, second = TrackState(zero, zero, first_tx, first_ty, zero), TrackState(zero, zero, zero, second_ty, zero)
    by_first, by_second = deflection(traveller.key, station, detector.stations.scattering_tail, CORE_WIDTH)
    error = plus(plus(fit.error, true_angle * by_first, first), true_angle * by_second, second)
    return Fit(error, plus_outer(plus_outer(fit.covariance, assumed_variance, first), assumed_variance, second))


@inline
def prior(traveller: Traveller) -> Fit:
    zero, sigma_qp = spread(ZERO), PRIOR_QP * traveller.qp
    position, slope = spread(PRIOR_POSITION * PRIOR_POSITION), spread(PRIOR_SLOPE * PRIOR_SLOPE)
    covariance = Covariance(
        TrackState(position, zero, zero, zero, zero),
        TrackState(zero, position, zero, zero, zero),
        TrackState(zero, zero, slope, zero, zero),
        TrackState(zero, zero, zero, slope, zero),
        TrackState(zero, zero, zero, zero, sigma_qp * sigma_qp),
    )
    return Fit(TrackState(zero, zero, zero, zero, sigma_qp * normal_pair(traveller.key, DRAW_PRIOR)[0]), covariance)


@inline
def choose(mask: Mask, yes: Ray, no: Ray) -> Ray:
    x, y, z = where(mask, yes.x, no.x), where(mask, yes.y, no.y), where(mask, yes.z, no.z)
    return Ray(x, y, z, where(mask, yes.tx, no.tx), where(mask, yes.ty, no.ty))


@inline
def fit_track(traveller: Traveller, hits: Index, trail: Ray, detector: Detector) -> tuple[Ray, Fit]:
    """The true ray at the first hit, before that station's material, and the fit's error there."""
    fit, zero, per_qp = prior(traveller), spread(ZERO), where(hits != 0, ONE / traveller.qp, ZERO)
    ray = Ray(zero, zero, zero, zero, zero)
    for station in range(len(detector.stations.z) - 1, -1, -1):
        unfinished = hits & (2 << station) - 1 != 0
        on_track = unfinished & (hits >> station != 0)
        later, ray = ray, choose(on_track, load_ray(trail, station * width(), len(trail.x)), ray)
        later = choose(hits >> station + 1 != 0, later, ray)
        fit = transport(fit, StationStep(ray.z - later.z, (ray.tx - later.tx) * per_qp, (ray.ty - later.ty) * per_qp))
        fit = add_hit(fit, traveller.key, station, detector, hits >> station & 1 != 0)
        fit = scatter(fit, traveller, ray, station, detector, on_track)
    mixed = uniform(traveller.key, DRAW_MIXED) < detector.tracking.mixed
    excess = where(mixed, (detector.tracking.mixed_error - ONE) * exponential(traveller.key, DRAW_MIXED + 1), ZERO)
    return ray, Fit(plus(fit.error, excess, fit.error), fit.covariance)
