"""What material does to a charged particle: multiple scattering and energy loss, in GeV.

The formulas and silicon's constants are the Particle Data Group's, from "Passage of particles through matter".
"""

import math

from flesim.producers.cbm.magnet import Ray
from flesim.producers.cbm.random import Key, normal_pair, uniform
from flesim.producers.cbm.species import ELECTRON, SPECIES
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import circle, exp, log
from flesim.stream.kernels.lanes import ONE, TWO, ZERO, F, Real, maximum, minimum, sqrt, where

HIGHLAND_GEV, HIGHLAND_LOG = 0.0136, 0.038
CORE_WIDTH = F(0.95)
"""Highland's angle is that of a Gaussian fitted to core and tail together, so the core alone is narrower."""
USUAL_TAIL = 0.03
"""The share in the tail for which that holds."""
DRAW_ANGLE, DRAW_AZIMUTH = 300, 400

ELECTRON_MASS = F(SPECIES[ELECTRON].mass)
SILICON_RADIATION_LENGTH_CM = 9.37
LANDAU_WIDTH_GEV = F(0.307075e-3 / 2 * 0.49848 * 21.82)
"""ξ = K/2 · Z/A · X₀: for a radiation length of silicon, a unit charge and β = 1."""
EXCITATION_GEV = F(173e-9)
DENSITY_C, DENSITY_A, DENSITY_K, DENSITY_X0, DENSITY_X1 = F(4.4351), F(0.14921), F(3.2546), F(0.2014), F(2.8715)
"""Sternheimer's parameters."""
BRAGG_POWER = F(0.8)
"""A slow particle's dE/dx falls as this power of its kinetic energy."""
SILICON_G_PER_CM3 = 2.329


def core_width(tail: float) -> Real:
    """In units of Highland's angle, which it is when there is no tail."""
    return F(1 - (1 - CORE_WIDTH) * min(tail / USUAL_TAIL, 1))


@inline
def highland(lengths: Real) -> Real:
    """The σ of the angle in a plane after that many radiation lengths, times β·p over the charge."""
    return F(HIGHLAND_GEV) * sqrt(lengths) * (ONE + F(HIGHLAND_LOG) * log(maximum(lengths, F(1e-9))))


@inline
def deflection(key: Key, station: int, tail: Real, width: Real) -> tuple[Real, Real]:
    """In units of Highland's angle: a Gaussian that goes over into Rutherford's P(> θ) ∝ 1/θ², as Molière has it."""
    rarity = uniform(key, DRAW_ANGLE + station)
    core = where(rarity < tail, tail, rarity)
    angle = width * sqrt(abs(TWO * log(core)) * minimum(core / rarity, F(100)))
    cosine, sine = circle(uniform(key, DRAW_AZIMUTH + station))
    return angle * cosine, angle * sine


@inline
def slopes_per_angle(ray: Ray, along: Real) -> tuple[Real, Real, Real]:
    """What a deflection by a unit angle does to tx and ty, and what one at right angles to it does to ty alone."""
    in_plane = sqrt(ONE + ray.tx * ray.tx)
    return along * in_plane, along * ray.tx * ray.ty / in_plane, along * along / in_plane


@inline
def density_effect(beta_gamma: Real) -> Real:
    """δ."""
    logarithm = log(beta_gamma)
    x = logarithm * F(1 / math.log(10))
    rounding = DENSITY_A * exp(DENSITY_K * log(maximum(DENSITY_X1 - x, F(1e-3))))
    return where(x > DENSITY_X0, TWO * logarithm - DENSITY_C + rounding, ZERO)


@inline
def electron_range(kinetic: Real) -> Real:
    """The practical range in silicon, in cm: the fit of Katz and Penfold, which is linear above 2.5 MeV."""
    mev = maximum(kinetic * F(1e3), F(1e-3))
    logarithm = log(mev)
    slow = F(0.412) * exp(logarithm * (F(1.265) - F(0.0954) * logarithm))
    return where(mev < F(2.5), slow, F(0.530) * mev - F(0.106)) * F(1 / SILICON_G_PER_CM3)


@inline
def transfer_scales(p: Real, mass: Real, charge: Real, lengths: Real) -> tuple[Real, Real]:
    """ξ in that many radiation lengths of silicon, and the most energy that one collision can give an electron."""
    beta_gamma, ratio = p / mass, ELECTRON_MASS / mass
    gamma2 = ONE + beta_gamma * beta_gamma
    beta2, transfer = beta_gamma * beta_gamma / gamma2, TWO * ELECTRON_MASS * beta_gamma * beta_gamma
    most = transfer / (ONE + TWO * sqrt(gamma2) * ratio + ratio * ratio)
    return LANDAU_WIDTH_GEV * lengths * charge * charge / beta2, most


@inline
def energy_loss(key: Key, p: Real, mass: Real, charge: Real, lengths: Real, fluctuates: bool) -> Real:
    """In that many radiation lengths of silicon. Its mean is Bethe's. It uses up the key's first three draws.

    The collisions softer than ξ add up to a Gaussian. The hardest has P(> T) = ξ/T, which is Landau's tail.
    """
    mass = maximum(mass, ELECTRON_MASS)  # A photon's lane must stay finite.
    beta_gamma = p / mass
    gamma2 = ONE + beta_gamma * beta_gamma
    beta2, transfer = beta_gamma * beta_gamma / gamma2, TWO * ELECTRON_MASS * beta_gamma * beta_gamma
    xi, most = transfer_scales(p, mass, charge, lengths)
    bracket = log(transfer / EXCITATION_GEV * (most / EXCITATION_GEV)) - TWO * beta2 - density_effect(beta_gamma)
    loss = xi * maximum(bracket, ONE)  # The formula fails only for particles so slow that they stop anyway.
    # A slow particle loses more as it slows down in the layer, which ends its range.
    kinetic = p * beta_gamma / (sqrt(gamma2) + ONE)
    loss *= TWO / (ONE + sqrt(maximum(ONE - TWO * BRAGG_POWER * loss / (kinetic * gamma2), ZERO)))
    if fluctuates:
        limit = maximum(most / maximum(xi, F(1e-12)), ONE)
        hardest = minimum(ONE / uniform(key, 0), limit) - ONE - log(limit)
        loss = maximum(loss + xi * hardest + sqrt(xi * minimum(xi, most)) * normal_pair(key, 1)[0], ZERO)
    return loss
