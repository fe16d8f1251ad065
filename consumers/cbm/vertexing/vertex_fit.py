"""The Kalman fit of two particles to one decay point, and of their mother to the primary vertex.

Two tracks at a plane z are apart by two numbers. Moving along z closes the gap in one direction; the gap across that
direction must be zero by itself. That is the one constraint, and every other quantity is updated by its covariance
with it.
"""

from typing import NamedTuple

from flesim.consumers.cbm.kalman.track import Force, Track, cubic_at, slopes, slopes_of, transport
from flesim.consumers.cbm.kalman.uncertain import (
    Uncertain,
    constrain,
    covariance,
    of_first,
    of_second,
    plus,
    propagate,
    variance,
)
from flesim.consumers.cbm.vertexing.primary import Residual, Vertex, product
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import ONE, TWO, F, Real, clip, spread, sqrt

LONGEST_STEP_CM = F(10)


class Hypothesis(NamedTuple):
    """What a channel says of a pair, in GeV."""

    first_mass: Real
    second_mass: Real
    lowest: Real
    highest: Real


@inline
def energy(p: Real, mass: Real) -> Real:
    return sqrt(p * p + mass * mass)


@inline
def pair_mass(hypothesis: Hypothesis, first_p: Real, second_p: Real, cosine: Real) -> Real:
    m1, m2 = hypothesis.first_mass, hypothesis.second_mass
    return sqrt(m1 * m1 + m2 * m2 + TWO * (energy(first_p, m1) * energy(second_p, m2) - first_p * second_p * cosine))


class UncertainVector(NamedTuple):
    x: Uncertain
    y: Uncertain
    z: Uncertain


class Gap(NamedTuple):
    across: Uncertain
    """The residual, which the fit makes zero."""
    weight: Real
    """1 / its variance."""
    dz: Uncertain
    """From the tracks' plane to the decay point, after the fit."""
    closest: Real
    """The distance of closest approach before the fit."""


class Decay(NamedTuple):
    point: UncertainVector
    first: UncertainVector
    second: UncertainVector
    """The daughters' momenta there."""
    chi2: Real
    closest: Real


@inline
def _as_first(t: Track) -> Track:
    return Track(t.z, of_first(t.x), of_first(t.y), of_first(t.nx), of_first(t.ny), of_first(t.inverse_p), t.force)


@inline
def _as_second(t: Track) -> Track:
    return Track(t.z, of_second(t.x), of_second(t.y), of_second(t.nx), of_second(t.ny), of_second(t.inverse_p), t.force)


@inline
def _at_plane(first: Track, second: Track, z: Real) -> tuple[Track, Track, Gap]:
    a, b = _as_first(transport(first, z)), _as_second(transport(second, z))
    ta, tb = slopes_of(a), slopes_of(b)
    x, y = plus(a.x, spread(-ONE), b.x), plus(a.y, spread(-ONE), b.y)
    dx, dy = ta.tx - tb.tx, ta.ty - tb.ty
    across = propagate(dy * x.value - dx * y.value, (dy, x), (-dx, y))
    weight = ONE / variance(across)
    closing, twist = dx * dx + dy * dy, ta.tx * tb.ty - ta.ty * tb.tx
    by_x, by_y = -dx / closing, -dy / closing
    dz = propagate(by_x * x.value + by_y * y.value, (by_x, x), (by_y, y))
    return a, b, Gap(across, weight, constrain(dz, across, weight), abs(across.value) / sqrt(closing + twist * twist))


@inline
def _fitted(quantity: Uncertain, per_z: Real, gap: Gap) -> Uncertain:
    """A track's quantity at the decay point, given its derivative along z."""
    return plus(constrain(quantity, gap.across, gap.weight), per_z, gap.dz)


@inline
def _momentum(track: Track, gap: Gap) -> UncertainVector:
    nx = _fitted(track.nx, track.inverse_p.value * cubic_at(track.force.x, track.z), gap)
    ny = _fitted(track.ny, track.inverse_p.value * cubic_at(track.force.y, track.z), gap)
    inverse_p = constrain(track.inverse_p, gap.across, gap.weight)
    t, p = slopes(nx.value, ny.value), ONE / inverse_p.value
    px, py, pz = p * nx.value, p * ny.value, p / t.secant
    return UncertainVector(
        propagate(px, (p, nx), (-p * px, inverse_p)),
        propagate(py, (p, ny), (-p * py, inverse_p)),
        propagate(pz, (-p * t.tx, nx), (-p * t.ty, ny), (-p * pz, inverse_p)),
    )


@inline
def fit_decay(first: Track, second: Track, z: Real) -> Decay:
    """Two Gauss-Newton steps from the seed z."""
    z += clip(_at_plane(first, second, z)[2].dz.value, -LONGEST_STEP_CM, LONGEST_STEP_CM)
    a, b, gap = _at_plane(first, second, z)
    t = slopes_of(a)
    point = UncertainVector(_fitted(a.x, t.tx, gap), _fitted(a.y, t.ty, gap), Uncertain(z + gap.dz.value, gap.dz.error))
    chi2 = gap.across.value * gap.across.value * gap.weight
    return Decay(point, _momentum(a, gap), _momentum(b, gap), chi2, gap.closest)


@inline
def scalar_product(a: UncertainVector, b: UncertainVector) -> Real:
    return a.x.value * b.x.value + a.y.value * b.y.value + a.z.value * b.z.value


@inline
def magnitude(a: UncertainVector) -> Real:
    return sqrt(scalar_product(a, a))


@inline
def _along(value: Real, scale: Real, direction: UncertainVector, of: UncertainVector) -> Uncertain:
    """A quantity whose gradient by the vector `of` is scale × direction."""
    x, y, z = direction
    return propagate(value, (scale * x.value, of.x), (scale * y.value, of.y), (scale * z.value, of.z))


@inline
def _combined(a: UncertainVector, factor: Real, b: UncertainVector) -> UncertainVector:
    return UncertainVector(plus(a.x, factor, b.x), plus(a.y, factor, b.y), plus(a.z, factor, b.z))


@inline
def mother_momentum(decay: Decay) -> UncertainVector:
    return _combined(decay.first, spread(ONE), decay.second)


@inline
def mother_mass(decay: Decay, hypothesis: Hypothesis) -> Uncertain:
    """∂m/∂p₁ = (p₁ E₂/E₁ − p₂) / m, and the same with the daughters exchanged."""
    a, b = decay.first, decay.second
    pa, pb = magnitude(a), magnitude(b)
    mass = pair_mass(hypothesis, pa, pb, scalar_product(a, b) / (pa * pb))
    ratio, scale = energy(pb, hypothesis.second_mass) / energy(pa, hypothesis.first_mass), -ONE / mass
    by_first = _along(mass, scale, _combined(b, -ratio, a), a)
    by_second = _along(mass, scale, _combined(a, -ONE / ratio, b), b)
    return propagate(mass, (spread(ONE), by_first), (spread(ONE), by_second))


@inline
def constrain_vector(v: UncertainVector, residual: Uncertain) -> UncertainVector:
    weight = ONE / variance(residual)
    return UncertainVector(
        constrain(v.x, residual, weight), constrain(v.y, residual, weight), constrain(v.z, residual, weight)
    )


@inline
def mother_track(point: UncertainVector, momentum: UncertainVector, force: Force) -> Track:
    """The mother as a track at its decay plane, so that it is transported and paired like any other."""
    per_p = ONE / magnitude(momentum)
    inverse_p = _along(per_p, -per_p * per_p * per_p, momentum, momentum)
    px, py, pz = momentum
    one = spread(ONE)
    return Track(
        point.z.value,
        propagate(point.x.value, (one, point.x), (-px.value / pz.value, point.z)),
        propagate(point.y.value, (one, point.y), (-py.value / pz.value, point.z)),
        propagate(px.value * per_p, (per_p, px), (px.value, inverse_p)),
        propagate(py.value * per_p, (per_p, py), (py.value, inverse_p)),
        inverse_p,
        force,
    )


@inline
def flight(z: Uncertain, mother: Track, at_target: Track, vertex: Vertex, miss: Residual) -> tuple[Real, Real]:
    """The decay length and its error, once the mother is constrained to the primary vertex."""
    t, dz = slopes_of(mother), z.value - vertex.z
    tilt = dz * t.secant * t.secant
    length = propagate(dz * t.secant, (t.secant, z), (tilt * t.tx, mother.nx), (tilt * t.ty, mother.ny))
    # The vertex's own z enters both the length and the residual.
    with_x = covariance(length, at_target.x) - t.secant * t.tx * vertex.var_z
    with_y = covariance(length, at_target.y) - t.secant * t.ty * vertex.var_z
    before = variance(length) + t.secant * t.secant * vertex.var_z
    return (
        length.value - product(with_x, with_y, miss.weight, miss.x, miss.y),
        sqrt(before - product(with_x, with_y, miss.weight, with_x, with_y)),
    )
