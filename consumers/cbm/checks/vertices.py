"""What the finder makes of a sample of tracks, and what that says of the target and the momentum scale."""

import math
import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.checks.columns import median
from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.settings import CUTS, FinderSettings
from flesim.stream.data.channels import CHANNELS, in_peak
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import AXES, Target
from flesim.stream.data.tracks import Events

OPEN = FinderSettings(beam_sigma=1.0, target_sigma=0.2)
"""Priors that do not pull the vertices to where the target was expected."""
ON_VERTEX = 9.2
"""A primary's χ²prim is below this 99 times in 100."""
VERTEX_TRACKS = 5
"""With fewer on it, a vertex says little about the target."""
NEAR_ENOUGH_CM = (0.02, 0.02, 0.001)
"""A target that is out by no more than this changes no result."""
PEAK_EDGES = np.linspace(1.080, 1.170, 31)
"""In GeV. Two bins hold most of a Λ peak."""
PEAK_TOLERANCE_GEV = 0.0035
"""As momenta that are 5% off would move it."""

_one_at_a_time = threading.Lock()


class SampleVertices(NamedTuple):
    chi2_prim: Array
    """Of each track. NaN for one that was skipped."""
    tracks: Array
    on_vertex: Array
    """For each event, its tracks, and how many of them fit one of its vertices."""
    vertices: Array
    """Each event's first, in the table's coordinates, with its variances."""
    masses: Array
    """Of the Λ candidates that pass the standard cuts and point to a vertex."""
    mothers: Columns
    """All in the Λ peak, as straight tracks from their decay points, in the table's coordinates."""

    @property
    def share_on_vertex(self) -> float:
        return float(self.on_vertex.sum() / max(np.count_nonzero(np.isfinite(self.chi2_prim)), 1))

    @property
    def on_firm_vertices(self) -> int:
        return int(self.on_vertex[self.on_vertex >= VERTEX_TRACKS].sum())

    @property
    def astray(self) -> Array:
        """For each event, whether it is large and yet few of its tracks fit its vertex."""
        return (self.tracks >= 3 * VERTEX_TRACKS) & (self.on_vertex < self.tracks / 5)

    @property
    def firm_vertices(self) -> Array:
        return self.vertices[self.on_vertex >= VERTEX_TRACKS]


def search(
    tracks: pa.RecordBatch, events: Events, field: Field, target: Target, settings: FinderSettings
) -> SampleVertices:
    with _one_at_a_time:
        found = _finder(field, target, settings.beam_sigma, settings.target_sigma).find(tracks, events)
        chi2_prim = found.track_chi2_prim.copy()
    so_far = np.concatenate(([0], np.cumsum(chi2_prim < ON_VERTEX)))
    vertices = found.vertices[:, 0] + np.array([*target.place, 0, 0, 0])
    lambdas = found.candidates["lambda"]
    masses = lambdas["mass"][lambdas["chi2_prim"] < ON_VERTEX]
    peak = in_peak("lambda", lambdas["mass"])
    mothers = {axis: lambdas[axis][peak] for axis in AXES}
    mothers |= {f"t{axis}": (lambdas[f"p{axis}"] / lambdas["pz"])[peak] for axis in "xy"}
    return SampleVertices(
        chi2_prim, np.diff(events.offsets), np.diff(so_far[events.offsets]), vertices, masses, target.absolute(mothers)
    )


@lru_cache(maxsize=4)
def _finder(field: Field, target: Target, beam_sigma: float, target_sigma: float) -> Finder:
    """Kept, since a small table takes less time to check than a finder to set up."""
    settings = FinderSettings(beam_sigma=beam_sigma, target_sigma=target_sigma)
    return Finder(settings, field, cuts=CUTS["standard"], target=target)


def centre(vertices: Array, settings: FinderSettings, sigmas: float = 4) -> tuple[Array, Array]:
    """Of these vertices, and by how much the target's own may differ from it by chance."""
    places, variances = vertices[:, :3].astype(float), vertices[:, 3:].astype(float)
    sigma = np.sqrt(variances + np.square([settings.beam_sigma, settings.beam_sigma, settings.target_sigma]))
    typical = np.sort(places, axis=0)[len(places) // 2]
    sigma *= np.maximum(1.2 * np.sort(np.abs(places - typical) / sigma, axis=0)[len(places) // 2], 1)
    weights = sigma**-2
    mean = typical + (weights * np.clip(places - typical, -3 * sigma, 3 * sigma)).sum(axis=0) / weights.sum(axis=0)
    return mean, np.maximum(sigmas / np.sqrt(weights.sum(axis=0)), NEAR_ENOUGH_CM)


def roundest(place: Array, tolerance: Array, expected: Target) -> Target:
    """Each coordinate is the expected one if that will do, or else the roundest number that will, down to a mm.

    So the result seldom moves with the sample, and is what the user would have set.
    """
    chosen = []
    for value, within, first in zip(place.tolist(), tolerance.tolist(), expected.place, strict=True):
        choices = (first, *(round(value, digits) + 0.0 for digits in (-1, 0, 1, 4)))
        chosen.append(next(choice for choice in choices if abs(choice - value) <= within))
    return expected if tuple(chosen) == expected.place else Target.at(chosen)


def misplaced_peak(masses: Array, sigmas: float) -> float | None:
    """The mass of a narrow peak that stands so far above both its sides, if that is not where the Λ belongs."""
    counts = np.diff(np.searchsorted(np.sort(masses), PEAK_EDGES))
    windows = counts[1:] + counts[:-1]
    sides = np.maximum(windows[:-6], windows[6:])
    excess = (windows[3:-3] - 1.5 * sides) / np.sqrt(windows[3:-3] + sides + 1)
    first = int(excess.argmax()) + 3
    if excess[first - 3] < sigmas:
        return None
    peak = median(masses[np.abs(masses - PEAK_EDGES[first + 1]) < 0.006])
    return (
        peak if abs(peak - CHANNELS["lambda"].mass) > PEAK_TOLERANCE_GEV + 0.008 / math.sqrt(windows[first]) else None
    )
