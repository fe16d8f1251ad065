"""The field as the simulation sees it, and a particle's step through it. The finder shares none of this code.

Any field is fitted, slab by slab along the beam, with a polynomial in x, y and z. All lanes cross a slab together, so
the field costs some multiplications and no look-ups.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flesim.stream.data.columns import Array
from flesim.stream.data.field import KAPPA, Field
from flesim.stream.errors import BadInput
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import HALF, ONE, TWO, ZERO, F, Real, clip, spread, sqrt

DEGREE = 4
SYMMETRIES = ((0, 0), (1, 0), (0, 1), (1, 1))
"""Whether a term is odd in x, and in y. A dipole's mirror planes leave each component one of these."""
EVEN_POWERS = (
    *((0, 0, 0), (2, 0, 0), (0, 2, 0), (4, 0, 0), (2, 2, 0), (0, 4, 0)),
    *((0, 0, 1), (2, 0, 1), (0, 2, 1), (0, 0, 2), (2, 0, 2), (0, 2, 2)),
)
"""Of x, y and z, in the terms that each symmetry's factor multiplies. Those that it takes beyond DEGREE stay zero."""
LEAST_HALF_WIDTH_CM = 10.0
WORST_FIT = 0.05
"""The largest rms misfit in a slab, as a share of the strongest field."""
LEAST_INTEGRAL_T_M = 0.02
GAUSS_POINT, BEYOND = F((1 - 3**-0.5) / 2), F((3**0.5 - 1) / 2)
"""From either end of a step to the nearer Gauss point: as a share of the step, and of the distance between the two."""


class Magnet(NamedTuple):
    """A row for each slab."""

    z_end: Array
    z_middle: Array
    per_half_width: Array
    coefficients: Array
    """By slab, component, symmetry and term, in GeV/c per cm."""
    present: Array
    """By component and symmetry: whether any of its coefficients is not zero."""
    integral: Real
    """Of the field across the beam, along its axis, in GeV/c."""


class FieldVector(NamedTuple):
    x: Real
    y: Real
    z: Real


class Ray(NamedTuple):
    x: Real
    y: Real
    z: Real
    tx: Real
    ty: Real


class Bend(NamedTuple):
    """What the field adds to the slopes: on average over a step, and by its end."""

    mean_tx: Real
    mean_ty: Real
    tx: Real
    ty: Real


def fit_magnet(field: Field, edges_cm: Array, outer_slope: float) -> Magnet:
    """Within the cone that the stations cover; beyond it the field is taken as at its edge."""
    nodes = np.polynomial.chebyshev.chebpts1(9)
    u, v, w = (axis.ravel() for axis in np.meshgrid(nodes, nodes, nodes[::2]))
    powers = [(i + odd_x, j + odd_y, k) for odd_x, odd_y in SYMMETRIES for i, j, k in EVEN_POWERS]
    middles = (edges_cm[1:] + edges_cm[:-1]) / 2
    half_widths = np.maximum(edges_cm[1:] * outer_slope, LEAST_HALF_WIDTH_CM)
    coefficients, misfits, strongest = [], [], 0.0
    for (start, end), middle, half_width in zip(pairwise(edges_cm), middles, half_widths, strict=True):
        dz = w * (end - start) / 2
        tesla = np.column_stack(field.at(u * half_width, v * half_width, middle + dz))
        terms = np.column_stack([u**i * v**j * dz**k * (i + j + k <= DEGREE) for i, j, k in powers])
        coefficients.append(np.linalg.lstsq(terms, tesla)[0])
        misfits.append(np.sqrt(np.mean((terms @ coefficients[-1] - tesla) ** 2)))
        strongest = max(strongest, np.abs(tesla).max())
    if max(misfits) > WORST_FIT * strongest:
        raise BadInput(
            f"the field changes too abruptly near z = {middles[np.argmax(misfits)]:.0f} cm to be simulated: "
            f"a map must be smooth, and cover x and y to ±{outer_slope:.2f}·z, up to z = {edges_cm[-1]:.0f} cm"
        )
    on_axis = np.array(coefficients)[:, 0]
    integral = np.hypot(on_axis[:, 0], on_axis[:, 1]) @ np.diff(edges_cm)
    if integral / 100 < LEAST_INTEGRAL_T_M:
        raise BadInput(
            f"the field's integral along the beam is below {LEAST_INTEGRAL_T_M} T·m: it measures no momentum"
        )
    # Rounded, so that the last bits of a linear-algebra library do not reach the tracks.
    kicks = KAPPA * np.round(coefficients, 9).swapaxes(1, 2).reshape(len(middles), 3, len(SYMMETRIES), -1)
    z_end, z_middle, per_half_width = np.array([edges_cm[1:], middles, 1 / half_widths], np.float32)
    present = np.asarray(kicks.any(axis=(0, 3)))
    return Magnet(z_end, z_middle, per_half_width, np.ascontiguousarray(kicks, F), present, F(KAPPA * integral))


@inline
def _mix(a: FieldVector, b: FieldVector, share: Real) -> FieldVector:
    return FieldVector((b.x - a.x) * share + a.x, (b.y - a.y) * share + a.y, (b.z - a.z) * share + a.z)


@inline
def _even_part(c: Array, uu: Real, vv: Real, dz: Real) -> Real:
    """In the order of EVEN_POWERS."""
    in_plane = c[0] + uu * (c[1] + c[3] * uu + c[4] * vv) + vv * (c[2] + c[5] * vv)
    return in_plane + dz * (c[6] + c[7] * uu + c[8] * vv + dz * (c[9] + c[10] * uu + c[11] * vv))


@inline
def _component(magnet: Magnet, slab: int, axis: int, u: Real, v: Real, dz: Real) -> Real:
    total, factors = spread(ZERO), (spread(ONE), u, v, u * v)
    for symmetry in range(len(SYMMETRIES)):
        if magnet.present[axis, symmetry]:
            total += factors[symmetry] * _even_part(magnet.coefficients[slab, axis, symmetry], u * u, v * v, dz)
    return total


@inline
def field_at(magnet: Magnet, slab: int, x: Real, y: Real, z: Real) -> FieldVector:
    u = clip(x * magnet.per_half_width[slab], -ONE, ONE)
    v = clip(y * magnet.per_half_width[slab], -ONE, ONE)
    dz = z - magnet.z_middle[slab]
    return FieldVector(
        _component(magnet, slab, 0, u, v, dz),
        _component(magnet, slab, 1, u, v, dz),
        _component(magnet, slab, 2, u, v, dz),
    )


@inline
def stretch(tx: Real, ty: Real) -> Real:
    """Path length per unit of z."""
    return sqrt(ONE + tx * tx + ty * ty)


@inline
def curvature(tx: Real, ty: Real, qp: Real, b: FieldVector) -> tuple[Real, Real]:
    """The Lorentz force, as d²x/dz² and d²y/dz²."""
    scale = qp * stretch(tx, ty)
    return (
        scale * (tx * ty * b.x - (ONE + tx * tx) * b.y + ty * b.z),
        scale * ((ONE + ty * ty) * b.x - tx * ty * b.y - tx * b.z),
    )


@inline
def bend(magnet: Magnet, slab: int, ray: Ray, qp: Real, dz: Real) -> Bend:
    """One Runge-Kutta-Nyström step, in the straight line through the field's values at two Gauss points."""
    near, far = GAUSS_POINT * dz, (ONE - GAUSS_POINT) * dz
    first = field_at(magnet, slab, ray.x + near * ray.tx, ray.y + near * ray.ty, ray.z + near)
    second = field_at(magnet, slab, ray.x + far * ray.tx, ray.y + far * ray.ty, ray.z + far)
    start, middle, end = _mix(first, second, -BEYOND), _mix(first, second, HALF), _mix(first, second, ONE + BEYOND)
    half = HALF * dz
    x1, y1 = curvature(ray.tx, ray.ty, qp, start)
    x2, y2 = curvature(ray.tx + half * x1, ray.ty + half * y1, qp, middle)
    x3, y3 = curvature(ray.tx + half * x2, ray.ty + half * y2, qp, middle)
    x4, y4 = curvature(ray.tx + dz * x3, ray.ty + dz * y3, qp, end)
    sixth = dz * F(1 / 6)
    return Bend(
        sixth * (x1 + x2 + x3),
        sixth * (y1 + y2 + y3),
        sixth * (x1 + TWO * (x2 + x3) + x4),
        sixth * (y1 + TWO * (y2 + y3) + y4),
    )
