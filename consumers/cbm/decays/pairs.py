"""The pair search: a cheap look at every pair of an event, which passes few but the real ones on to the fit.

Each daughter's path is a cubic in z, with errors that bound its true ones from above.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.track import Cubic, Track, cubic_at, slopes_of, transport
from flesim.consumers.cbm.kalman.uncertain import variance
from flesim.consumers.cbm.vertexing.vertex_fit import Hypothesis, pair_mass
from flesim.stream.data.columns import Array
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import HALF, ONE, TWO, ZERO, F, Mask, Real, clip, maximum, minimum, sqrt, where

WIDEST_NX = F(0.8)
"""A path is followed back no further than this, 53° from the beam, where a cubic still describes it."""
PAST_FIRST_HIT_CM = F(3)
"""How far beyond a daughter's first hit a decay may seem to lie."""


class Linear(NamedTuple):
    offset: Real
    slope: Real


class Path(NamedTuple):
    x: Cubic
    y: Cubic
    sigma_x: Linear
    sigma_y: Linear
    z_first: Real
    z_target: Real
    p: Real


class Tolerance(NamedTuple):
    """How far the search's estimates may miss a cut before it gives a pair up."""

    chi2: Real
    mass: Real
    upstream_cm: Real


class Side(NamedTuple):
    """One of the two lists that are paired: each event's daughters are columns [first, stop) of `paths`."""

    paths: Array
    first: Array
    stop: Array


class Queues(NamedTuple):
    """Pairs for the fit, with a row per channel. `filled` counts on past the end of a row that is too short."""

    first: Array
    second: Array
    event: Array
    z: Array
    filled: Array


path_at = records.reader(Path, records.element)
load_path = records.reader(Path, lanes.load)
hypothesis_at = records.reader(Hypothesis, records.element)


@inline
def _hermite(z0: Real, x0: Real, t0: Real, per_length: Real, x1: Real, t1: Real) -> Cubic:
    """The cubic with value and slope (x0, t0) at z0, and (x1, t1) a length further on."""
    chord = (x1 - x0) * per_length
    c2, c3 = (F(3) * chord - TWO * t0 - t1) * per_length, (t0 + t1 - TWO * chord) * per_length * per_length
    about_z0 = (x0, t0, c2, c3)
    return cubic_at(about_z0, -z0), _slope(about_z0, -z0), c2 - F(3) * c3 * z0, c3


@inline
def _chord(z0: Real, var0: Real, per_length: Real, var1: Real) -> Linear:
    """An error is convex along a track, so its chord lies above it."""
    slope = (sqrt(var1) - sqrt(var0)) * per_length
    return Linear(sqrt(var0) - slope * z0, slope)


@inline
def path_of(near: Track, z_target: Real) -> Path:
    bend = cubic_at(near.force.x, near.z) * near.inverse_p.value
    reach = (WIDEST_NX + where(bend > ZERO, near.nx.value, -near.nx.value)) / abs(bend)
    far = transport(near, near.z - maximum(minimum(reach, near.z - z_target), ONE))
    t0, t1, per_length = slopes_of(near), slopes_of(far), ONE / (far.z - near.z)
    return Path(
        _hermite(near.z, near.x.value, t0.tx, per_length, far.x.value, t1.tx),
        _hermite(near.z, near.y.value, t0.ty, per_length, far.y.value, t1.ty),
        _chord(near.z, variance(near.x), per_length, variance(far.x)),
        _chord(near.z, variance(near.y), per_length, variance(far.y)),
        near.z,
        z_target,
        ONE / near.inverse_p.value,
    )


@inline
def _slope(c: Cubic, z: Real) -> Real:
    return c[1] + z * (TWO * c[2] + z * (F(3) * c[3]))


@inline
def _minus(a: Cubic, b: Cubic) -> Cubic:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@inline
def _variance_of_both(a: Linear, b: Linear, z: Real) -> Real:
    first, second = a.offset + a.slope * z, b.offset + b.slope * z
    return first * first + second * second


@inline
def _crossing(gap_x: Cubic, gap_y: Cubic, low: Real, high: Real) -> Real:
    """Two bent paths cross twice in x, or nearly. Returns the crossing at which they are closer."""
    centre = maximum(high - F(18), HALF * (low + high))
    c0, c1, c2 = cubic_at(gap_x, centre), _slope(gap_x, centre), gap_x[2] + F(3) * gap_x[3] * centre
    root = sqrt(maximum(c1 * c1 - F(4) * c0 * c2, ZERO))
    q = -HALF * (c1 + where(c1 > ZERO, root, -root))
    one, other = clip(centre + c0 / q, low, high), clip(centre + q / c2, low, high)
    return where(_distance(gap_x, gap_y, one) < _distance(gap_x, gap_y, other), one, other)


@inline
def _distance(gap_x: Cubic, gap_y: Cubic, z: Real) -> Real:
    """With x discounted: what is left of it at a crossing is mostly the error of the parabola."""
    return F(0.25) * abs(cubic_at(gap_x, z)) + abs(cubic_at(gap_y, z))


@inline
def _meeting(a: Path, b: Path, tolerance: Tolerance) -> tuple[Real, Real, Mask]:
    """Where two paths come closest, the cosine of their angle there, and whether a decay there is plausible."""
    gap_x, gap_y = _minus(a.x, b.x), _minus(a.y, b.y)
    top = minimum(a.z_first, b.z_first)
    low, high = b.z_target - TWO, top + PAST_FIRST_HIT_CM
    z = _crossing(gap_x, gap_y, low, high)

    # One Gauss-Newton step.
    x, y, dx, dy = cubic_at(gap_x, z), cubic_at(gap_y, z), _slope(gap_x, z), _slope(gap_y, z)
    inside = minimum(z, top)
    var_x, var_y = _variance_of_both(a.sigma_x, b.sigma_x, inside), _variance_of_both(a.sigma_y, b.sigma_y, inside)
    z = clip(z - (x * dx * var_y + y * dy * var_x) / (dx * dx * var_y + dy * dy * var_x), low, high)

    ax, ay, bx, by = _slope(a.x, z), _slope(a.y, z), _slope(b.x, z), _slope(b.y, z)
    x, y, dx, dy = cubic_at(gap_x, z), cubic_at(gap_y, z), ax - bx, ay - by
    across = x * dy - y * dx
    is_close = across * across < tolerance.chi2 * (dx * dx * var_y + dy * dy * var_x)
    # At the end of the range, paths that would meet only far beyond it are still far apart.
    is_close &= (z < high) | (x * x + y * y < tolerance.chi2 * (var_x + var_y))
    cosine = (ONE + ax * bx + ay * by) / sqrt((ONE + ax * ax + ay * ay) * (ONE + bx * bx + by * by))
    return z, cosine, is_close & (z > b.z_target - tolerance.upstream_cm)


@inline
def search_pairs(event: int, firsts: Side, seconds: Side, hypotheses: Array, tolerance: Tolerance, out: Queues) -> None:
    """Kernel: queues an event's plausible pairs for each channel whose masses they suit."""
    begin, stop = np.int64(seconds.first[event]), np.int64(seconds.stop[event])
    for first in range(firsts.first[event], firsts.stop[event]):
        a = path_at(firsts.paths, first)
        for start in range(begin, stop, lanes.width()):
            b, second = load_path(seconds.paths, start, stop), lanes.indices(start)
            z, cosine, is_plausible = _meeting(a, b, tolerance)
            is_plausible &= second < stop
            for channel in range(len(out.filled)):
                hypothesis = hypothesis_at(hypotheses, channel)
                mass = pair_mass(hypothesis, a.p, b.p, cosine)
                suits = (mass > hypothesis.lowest - tolerance.mass) & (mass < hypothesis.highest + tolerance.mass)
                chosen = is_plausible & suits
                place = lanes.reserve(out.filled, channel, lanes.count(chosen))
                if place + lanes.width() <= out.z.shape[1]:
                    lanes.pack(out.first[channel], np.int32(first), place, chosen)
                    lanes.pack(out.second[channel], second, place, chosen)
                    lanes.pack(out.event[channel], np.int32(event), place, chosen)
                    lanes.pack(out.z[channel], z, place, chosen)
