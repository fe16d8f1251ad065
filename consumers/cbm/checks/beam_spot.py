"""Where tracks meet, and in how strong a field: a robust fit that needs no events and no vertices.

Followed back through the right field, most tracks pass through the beam spot. Each gives two residuals, which are
nearly linear in the spot's place and in a factor on the field. The fit shows whether the user named the right field.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.checks.columns import ENOUGH, median
from flesim.consumers.cbm.checks.vertices import OPEN, search
from flesim.consumers.cbm.decays.secondaries import NOWHERE, impacts_at_target
from flesim.consumers.cbm.kalman.field_model import FieldModel, fit_field
from flesim.consumers.cbm.kalman.track import TrackRow
from flesim.consumers.cbm.vertexing.primary import Impact
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.field import Dipole, Scaled, Uniform
from flesim.stream.data.geometry import Target
from flesim.stream.data.tracks import Events
from flesim.stream.io.fields import FieldSettings
from flesim.stream.kernels.device import open_device
from flesim.stream.kernels.lanes import LINE, F
from flesim.stream.kernels.records import leaves

STEPS = 10
BEAM_CM = 0.1
"""Added to each track's error."""
PROBE = 0.02
"""The change in the field's factor that gives a residual's derivative."""

_IMPACT = leaves(Impact)


class BeamSpot(NamedTuple):
    place: Array
    """x, y and z, in cm."""
    factor: float
    """On the field that was given."""
    z_error: float
    factor_error: float


def crossing(tracks: Columns) -> Array:
    """A first place, good to a centimetre: a dipole leaves tracks nearly straight in y."""
    z, ty = tracks["z"].astype(float), tracks["ty"].astype(float)
    at_zero = tracks["y"] - ty * z
    shifts = range(1, min(len(z), 6))
    opening, apart = (np.concatenate([values - np.roll(values, by) for by in shifts]) for values in (ty, at_zero))
    wide = np.abs(opening) > median(np.abs(opening)) / 2
    z_cross = median(-apart[wide] / opening[wide])
    return np.array([median(tracks["x"] + tracks["tx"] * (z_cross - z)), median(at_zero + ty * z_cross), z_cross])


def axis_crossing(tracks: Columns) -> Array:
    """For too few tracks to cross one another: where they cross y = 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.array([0, 0, median(tracks["z"] - tracks["y"] / tracks["ty"])])


def impacts(tracks: Columns, place: Array, field: FieldModel, factor: float = 1.0) -> dict[str, Array]:
    """At the plane through that place, and counted from it. NaN for a track that does not get there."""
    device, count = open_device("cpu"), len(tracks["z"])
    moved = Target.at(place).relative(tracks)
    scaled = field._replace(coefficients=device.constant(field.coefficients * F(factor)))
    table = np.empty((len(_IMPACT), count + LINE), F)
    columns = tuple(device.constant(moved[name]) for name in TrackRow._fields)
    device.launch_over(impacts_at_target, count, columns, scaled, table)
    found = table[:, :count].astype(float)
    return dict(zip(_IMPACT, np.where(found[0] == NOWHERE, np.nan, found), strict=True))


def usable_tracks(tracks: Columns) -> Array:
    """Those that the finder would not skip, wherever the target is."""
    at_first_hit = tracks | {"z": tracks["z"] * F(0)}
    return np.isfinite(impacts(at_first_hit, np.zeros(3), fit_field(Uniform(0.0)))["x"])


def fit_beam_spot(tracks: Columns, start: Array, field_at: Callable[[Array], FieldModel]) -> BeamSpot | None:
    """Gauss-Newton steps from no field at all, with Cauchy's weights. None if too few tracks get there."""
    place, factor, errors = start, 0.0, np.zeros(4)
    for step in range(STEPS):
        if step in (0, STEPS // 2):
            field = field_at(place)
        at, probed = (impacts(tracks, place, field, factor + change) for change in (0, PROBE))
        one, zero = np.ones_like(at["x"]), np.zeros_like(at["x"])
        miss = np.array([at["x"], at["y"]])
        by_factor = (np.array([probed["x"], probed["y"]]) - miss) / PROBE
        design = np.array([[one, zero], [zero, one], [-at["tx"], -at["ty"]], -by_factor])
        sigma = np.sqrt(np.array([at["covariance.xx"], at["covariance.yy"]]) + BEAM_CM**2)
        arrived = np.isfinite(by_factor + sigma).all(axis=0)
        if np.count_nonzero(arrived) < len(errors):
            return None
        design, miss = (design / sigma)[..., arrived], (miss / sigma)[:, arrived]
        scatter = np.array([[max(1.5 * median(np.abs(row)), 0.02)] for row in miss])
        weight = 1 / (scatter**2 + (miss / 2) ** 2)
        covariance = np.linalg.pinv(np.einsum("iat,at,jat->ij", design, weight, design), rcond=1e-12)
        change = covariance @ np.einsum("iat,at,at->i", design, weight, miss)
        place, factor, errors = place + change[:3], factor + change[3], np.sqrt(covariance.diagonal())
    return BeamSpot(place, float(factor), float(errors[2]), float(errors[3]))


TOLERANCE = 0.06
ROUGH_FACTORS = (0.2, 1.7)
"""What decay products alone may suggest for the right field: they did not bend all the way from the target."""
MORE_ON_VERTICES = 0.02
"""Of all tracks. A map in the right place gains about twice this over one that is 40 cm out."""


def strength_faults(name: object, field: FieldSettings, spot: BeamSpot, is_sharp: bool, tracks: int) -> Iterator[str]:
    """The spot is sharp if most tracks lie on primary vertices."""
    factor, error = spot.factor, 4 * spot.factor_error
    low, high = (1 - TOLERANCE, 1 + TOLERANCE) if is_sharp else ROUGH_FACTORS
    if field.is_zero:
        low, high = -TOLERANCE, TOLERANCE
    if low - error < factor < high + error or not (is_sharp or tracks >= ENOUGH):
        if is_sharp and not field.is_zero and abs(factor - 1) > TOLERANCE / 3 + error:
            warnings.warn(f"{name}: its tracks would meet better in {factor:.2f} times {field}", stacklevel=1)
        return
    if field.is_zero or field.tesla is not None:
        suggested = f"a By of {factor * (field.tesla or 1):.3g} T"
    else:
        suggested = f"{factor:.3g} times that"
    causes = ["its sign"] * (factor < 0) + ["that it is in T, not kilogauss"] * (0.07 < abs(factor) < 0.14)
    if field.map is not None:
        causes.append("that the map is in cm, in the tracks' own coordinates")
    yield (
        f"its tracks do not meet in {field}, but they would in {suggested}. "
        f"Check the field: {', and '.join(causes) or 'its size'}. Or else check the units of x, y, z and qp."
    )


def place_faults(
    field: FieldSettings, spot: BeamSpot, fitted: Columns, tracks: pa.RecordBatch, events: Events
) -> Iterator[str]:
    """A map that counts from the magnet's centre, and tracks that count from the target, bend by about the same."""
    target = Target.at(spot.place.round(2))
    if len(tracks) < 10 * ENOUGH or not field.peaks_at(target):
        return
    downstream = field.seen_from(target.model_copy(update={"z": target.z - Dipole.CENTRE_CM}))
    if (other := fit_beam_spot(fitted, spot.place, lambda _: fit_field(downstream))) is None:
        return
    as_given, moved = (
        search(tracks, replace(events, vertex=None), one, target, OPEN).share_on_vertex
        for one in (Scaled(field.seen_from(target), spot.factor), Scaled(downstream, other.factor))
    )
    if moved - as_given > MORE_ON_VERTICES:
        yield (
            f"{field} is strongest at the target, but its tracks meet better with the magnet {Dipole.CENTRE_CM:g} cm "
            f"downstream: {moved:.0%} of them, against {as_given:.0%}. Set field.origin_z to the magnet's centre."
        )
