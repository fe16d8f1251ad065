"""The field as the reconstruction sees it: a polynomial in x, y and z, by default as far as daughters' first hits.

Its terms are sorted by their symmetry in x and y. A dipole's mirror planes leave each component one kind of the four.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from flesim.stream.data.columns import Array
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import CBM_TRACKER
from flesim.stream.errors import BadInput
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import ONE, ZERO, F, Real, clip, spread

Z_LOW, Z_HIGH = F(-5), 80.0
SCALE = F(1 / 40)
"""Brings cm to order one."""

OUTER_SLOPE = F(np.tan(np.radians(CBM_TRACKER.polar_angle_deg[1])).round(2))
HIGHEST_POWER = 8
GOOD_ENOUGH, TOO_ROUGH = 1e-3, 2e-2
"""Root-mean-square misfits, as fractions of the strongest field."""
ABSENT = 1e-6
"""A symmetry that gives less than this fraction of the strongest field is left out."""
SYMMETRIES = 4


class FieldModel(NamedTuple):
    coefficients: Array
    """Of 1, u² and v². There is a row per power of z, highest first, for each symmetry of each component in turn."""
    starts: Array
    """Where each symmetry's rows start. One more entry closes the last."""
    z_high: Array
    """Its one element is where the fit ends. Beyond that, the field is taken as it is there."""


@inline
def half_width(z: Real) -> Real:
    """Of the fitted region: the tracker's opening and a margin for soft daughters."""
    return OUTER_SLOPE * z + F(6)


@inline
def _symmetries(u: Real, v: Real) -> tuple[Real, ...]:
    return spread(ONE), u, v, u * v


@inline
def _component(field: FieldModel, axis: int, u: Real, v: Real, w: Real) -> Real:
    value, factors, c = spread(ZERO), _symmetries(u, v), field.coefficients
    for symmetry in range(SYMMETRIES):
        part, block = spread(ZERO), axis * SYMMETRIES + symmetry
        for row in range(field.starts[block], field.starts[block + 1]):
            part = part * w + (c[row, 0] + c[row, 1] * (u * u) + c[row, 2] * (v * v))
        value += factors[symmetry] * part
    return value


@inline
def field_at(field: FieldModel, x: Real, y: Real, z: Real) -> tuple[Real, Real, Real]:
    z = clip(z, Z_LOW, field.z_high[0])
    edge = half_width(z)
    u, v, w = clip(x, -edge, edge) * SCALE, clip(y, -edge, edge) * SCALE, z * SCALE - ONE
    return _component(field, 0, u, v, w), _component(field, 1, u, v, w), _component(field, 2, u, v, w)


@lru_cache(maxsize=16)
def fit_field(field: Field, z_high: float = Z_HIGH) -> FieldModel:
    """Each component gets the fewest powers that describe it: none where it vanishes, one where it is uniform."""
    across = np.linspace(-1, 1, 9)
    u, v, z = (axis.ravel() for axis in np.meshgrid(across, across, np.linspace(Z_LOW, z_high, 30, dtype=float)))
    inside = np.hypot(u, v) <= 1.1
    z = z[inside]
    x, y = u[inside] * half_width(z), v[inside] * half_width(z)
    components = field.at(x, y, z)
    strongest = float(np.abs(components).max())
    u, v = x * SCALE, y * SCALE
    terms = np.stack([factor * even for factor in _symmetries(u, v) for even in (u**0, u * u, v * v)], axis=1)
    blocks = [
        block if np.abs(block).sum() > ABSENT * strongest else block[:0]
        for values in components
        for block in np.hsplit(_fit_component(terms, z * SCALE - 1, strongest, values), SYMMETRIES)
    ]
    starts = np.cumsum([0, *map(len, blocks)]).astype(np.uint32)
    return FieldModel(np.concatenate(blocks), starts, np.array([z_high], F))


def _fit_component(terms: Array, w: Array, strongest: float, values: Array) -> Array:
    if values[0] and (values == values[0]).all():  # exact, and leaves no BLAS threads spinning behind a short call
        return np.eye(1, terms.shape[1], dtype=F) * F(values[0])
    coefficients, misfit = np.zeros(0), float(np.sqrt(np.mean(values**2)))
    for powers in range(1, HIGHEST_POWER + 2):
        if misfit <= GOOD_ENOUGH * strongest:
            break
        design = (np.vander(w, powers)[:, :, None] * terms[:, None, :]).reshape(len(w), -1)
        coefficients = np.linalg.lstsq(design, values, rcond=1e-5)[0]
        misfit = float(np.sqrt(np.mean((design @ coefficients - values) ** 2)))
    if not misfit <= TOO_ROUGH * strongest:
        z_high = (w.max() + 1) / SCALE
        raise BadInput(
            f"the field is too rough for the finder: a smooth fit between z = {Z_LOW:g} and {z_high:.0f} cm misses "
            f"it by {misfit:.3g} T on average. Check that the map is in cm and T, and covers that stretch out to 25°."
        )
    return coefficients.reshape(-1, terms.shape[1]).astype(F)
