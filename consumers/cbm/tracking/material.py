"""What a station's silicon does to a track: multiple scattering and energy loss (Particle Data Group, chapter 34)."""

import math
from typing import NamedTuple

from flesim.consumers.cbm.kalman.track import slopes
from flesim.consumers.cbm.tracking.filter import Estimate, Parameters
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import log
from flesim.stream.kernels.lanes import ONE, F, Real, maximum, minimum, sqrt

HIGHLAND_GEV, HIGHLAND_LOG = 0.0136, 0.038
BETHE_GEV = 0.307075e-3 * 14 / 28.0855 * 21.82
"""K Z/A, times silicon's radiation length in g/cm²."""
ELECTRON_OVER_EXCITATION = F(2 * 0.511e6 / 173)
PLATEAU = F(10)
"""The (βγ)² at which the density effect is taken to end the relativistic rise."""


class Silicon(NamedTuple):
    """A station, crossed at right angles."""

    angle: Real
    """Highland's, times βp, in GeV."""
    angle_per_log: Real
    """Its growth with the logarithm of the path."""
    loss: Real
    """The factor in front of Bethe's formula, in GeV."""


def material_of(thickness: float) -> Silicon:
    angle = HIGHLAND_GEV * math.sqrt(thickness)
    return Silicon(
        F(angle * (1 + HIGHLAND_LOG * math.log(thickness))), F(angle * HIGHLAND_LOG), F(BETHE_GEV * thickness)
    )


@inline
def scattering(material: Silicon, track: Parameters, per_beta_p2: Real) -> Real:
    """The variance of the angle in one plane, from 1/(βp)²."""
    secant = slopes(track.nx, track.ny).secant
    log_secant = ONE - secant * (ONE - track.nx * track.nx - track.ny * track.ny)  # To first order
    angle = material.angle + material.angle_per_log * log_secant
    return angle * angle * secant * per_beta_p2


@inline
def before_loss(material: Silicon, track: Estimate, qp: Real, mass: Real, stations: Real) -> Estimate:
    """With the momentum that it had before it crossed so many stations, and lost the mean energy in each."""
    p, per_beta_gamma2 = track.value, mass * mass * qp * qp
    inverse_beta2 = ONE + per_beta_gamma2
    logarithm = log(ELECTRON_OVER_EXCITATION / maximum(per_beta_gamma2, ONE / PLATEAU))
    lost = material.loss * stations * slopes(p.nx, p.ny).secant * (inverse_beta2 * logarithm - ONE)
    share = minimum(lost * sqrt(inverse_beta2) * abs(qp), ONE)
    return Estimate(track.z, Parameters(p.x, p.y, p.nx, p.ny, p.qp / (ONE + share)), track.covariance)
