"""The settings of the hit finder, the tracker and the finder, and the finder's two sets of cuts."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from flesim.stream.data.geometry import CBM_TRACKER, TrackerGeometry
from flesim.stream.data.particles import MASS, PION
from flesim.stream.data.sensors import FrontEnd
from flesim.stream.settings import Seconds, Section


class Cuts(NamedTuple):
    chi2_prim: float
    """A daughter's must be larger."""
    chi2_geo: float
    """Must be smaller."""
    l_over_dl: float
    """Must be larger."""

    def stricter_than(self, other: Cuts) -> bool:
        """Whether they stop some candidate that the others pass."""
        return self.chi2_prim > other.chi2_prim or self.chi2_geo < other.chi2_geo or self.l_over_dl > other.l_over_dl


CUTS = {"standard": Cuts(18.42, 3, 3), "relaxed": Cuts(4.605, 6, 2)}
"""Table 2 of Kisel, Lakos and Zischka, Algorithms 18(4) 229."""


class FinderSettings(Section):
    cuts: Literal["standard", "relaxed"] = "relaxed"
    """Which candidates reach the model. The standard cuts' are among the relaxed cuts', and are marked."""
    highest_mass: float = Field(default=1.2, gt=1.12, le=10)
    """Λ and anti-Λ candidates are kept up to this mass, in GeV."""
    prefilter: bool = True
    """Fit only the pairs that a cheap estimate finds plausible. Turn it off to measure what that loses."""
    rotated_share: float = Field(default=0.05, gt=0, le=1)
    """The share of daughters that are also paired rotated, to measure the background without truth."""
    event_gap: Seconds = Field(default=6e-9, ge=1e-10, le=5e-8)
    """A longer silence between two tracks starts a new event."""
    beam_sigma: float = Field(default=0.1, gt=0, le=10)
    """The beam's width in cm, which the primary-vertex fit takes as a prior."""
    target_sigma: float = Field(default=0.0075, gt=0, le=10)
    """The spread of collisions along the beam about the target's centre, in cm, likewise. A table can widen it."""
    vertex_tracks: float = Field(default=2.0, gt=0)
    """Support that a second or later primary vertex needs: free tracks, each counted 0 to 1 by how well it fits."""
    vertex_share: float = Field(default=0.04, ge=0, le=1)
    """And beyond that, this share of all the tracks that are still free."""
    max_pairs: int = Field(default=2_000_000, ge=1, le=100_000_000)
    """An event with more pairs of secondaries is not searched, but kept and flagged. A central one has some 3,000."""
    max_tracks: int = Field(default=20_000, ge=1, le=1_000_000)
    """Likewise for an event with more tracks. A central one has some 400."""


class TrackerSettings(Section):
    """The track finder and the track fit, which start from hits."""

    thickness: float = Field(default=CBM_TRACKER.thickness, gt=0, le=0.05)
    """Of each station, in radiation lengths of silicon."""
    mass: float = Field(default=MASS[PION], ge=0.1, le=5)
    """The fit takes every track to have this mass, in GeV, for its scattering and its energy loss."""
    remove_outliers: bool = True
    """Leave out a hit that does not fit the rest of its track."""
    event_gap: Seconds = Field(default=10e-9, ge=1e-9, le=5e-8)
    """In a stream of hits, those on either side of a longer silence are searched apart."""
    max_hits: int = Field(default=100_000, ge=1, le=1_000_000)
    """An event with more hits is not searched, but flagged. A central collision has some 6,000."""
    max_cluster_hits: int = Field(default=100, ge=1, le=1_000_000)
    """A sensor is overfull where one cluster makes more hits. Those are left out, and the event is flagged."""
    max_seeds: int = Field(default=500_000, ge=1000, le=10_000_000)
    """A search with more pairs or triplets of hits is cut short, and its event is flagged."""


class HitFinderSettings(FrontEnd):
    """The finding of clusters and hits in digis: the front end that made them, and the layout of the sensors."""

    stations_cm: tuple[float, ...] = CBM_TRACKER.stations_cm
    """z of each station, from the target. With the next, it gives each `module` its place."""
    polar_angle_deg: tuple[float, float] = CBM_TRACKER.polar_angle_deg
    """Each station covers these angles from the target."""
    max_clusters: int = Field(default=100, ge=1, le=1000)
    """A sensor with more on one side at about the same time makes no hits then, and its digis are counted."""

    @property
    def geometry(self) -> TrackerGeometry:
        return TrackerGeometry(stations_cm=self.stations_cm, polar_angle_deg=self.polar_angle_deg)

    @model_validator(mode="after")
    def _has_a_layout(self) -> Self:
        _ = self.geometry
        return self
