"""Where a cluster's particle crossed the sensor, and how well that is known. Lengths are in pitches.

Charges are in units of USUAL_CHARGE_E. The coefficients were fitted to simulated minimum-bias collisions.
"""

from typing import NamedTuple

from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import ONE, TWO, ZERO, F, Real, clip, maximum, minimum, where

USUAL_CHARGE_E = 22_000
"""The most probable charge of one particle's cluster."""


class ClusterShape(NamedTuple):
    strips: Real
    """From its first to its last."""
    first: Real
    last: Real
    """The charges of those two."""
    charge: Real
    """Of all. A strip without a digi counts as if it had the least."""
    spread: Real
    """How many strips the charge of a straight track from the target would cover here."""


@inline
def _along_track(charge: Real, usual: Real) -> Real:
    """Of what is beyond the usual, most comes from one hard collision, and says nothing of the path."""
    return minimum(charge, usual + F(0.27) * (charge - usual))


@inline
def offset_of(cluster: ClusterShape) -> Real:
    """From the cluster's middle.

    Two strips share a track's charge as they share its path, so their asymmetry counts for more where that is long.
    In a wider cluster the inner strips show what a whole pitch of path leaves, and the ends how much of one they had.
    """
    strips, first, last, charge, spread = cluster
    asymmetry = maximum(ONE - TWO * minimum(first, last) / _along_track(charge, F(1.09)), ZERO)
    towards_last = where(last > first, asymmetry, where(last < first, -asymmetry, ZERO))
    of_two = towards_last * (F(0.24) + F(0.333) * minimum(spread, F(1.18)))
    inner = _along_track((charge - first - last) / (strips - TWO), F(1 / 3))
    return where(strips > TWO, F(0.47) * (minimum(last, inner) - minimum(first, inner)) / inner, of_two)


@inline
def variance_of(cluster: ClusterShape) -> Real:
    """Of three parts: that of a usual cluster of its width, and those of too much charge and of too little.

    Too much is a δ electron's or a second particle's, the more so in a cluster that is wider than its track.
    With too little, the rest fell on a strip that was dead.
    """
    strips, _, _, charge, spread = cluster
    usual = where(strips > TWO, F(0.058) * strips, where(strips > ONE, F(0.112), F(0.215)))
    too_wide = maximum(strips - ONE - spread, ZERO)
    excess = clip(charge - F(1.3), ZERO, ONE) * (F(0.12) * (strips - ONE) + F(0.2) * too_wide)
    lack = TWO * maximum(F(0.8) - charge, ZERO)
    return usual * usual + excess * excess + lack * lack
