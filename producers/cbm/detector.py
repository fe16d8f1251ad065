"""The detector's settings in the form that the kernels use: float32, in cm, GeV and ps."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.magnet import Magnet, fit_magnet
from flesim.producers.cbm.material import HIGHLAND_GEV, HIGHLAND_LOG
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.species import PHOTON_OPACITY
from flesim.stream.data.columns import Array
from flesim.stream.data.field import Field
from flesim.stream.kernels.lanes import F, Real

CM_PER_PS = 0.0299792458
GOLD_RADIATION_LENGTH_CM = 0.3344
LONGEST_STEP_CM = 10.0
STEEPEST_PHOTON = 1.5
"""Path per unit of z, beyond which a conversion's electrons do not reach the stations."""


class Stations(NamedTuple):
    z: Array
    after_slab: Array
    """For each slab of the magnet, the station at its end, or −1."""
    alive: int
    """A bit for each station."""
    inner_slope: Real
    outer_slope: Real
    thickness: Real
    hit_efficiency: Real
    hit_error: tuple[Real, Real]
    """In x and in y."""
    hit_time_error: Real
    scattering: Real
    """Highland's angle for a crossing at right angles, times β·p."""
    scattering_tail: Real


class Tracking(NamedTuple):
    min_stations: int
    min_momentum: Real
    pointing_efficiency: tuple[Real, Real]
    displaced_efficiency: tuple[Real, Real]
    road: Real
    mixed: Real
    mixed_error: Real


class Wall(NamedTuple):
    z: Real
    ct_error: Real
    efficiency: Real
    mismatched: Real


class Detector(NamedTuple):
    target_end: Real
    magnet: Magnet
    stations: Stations
    tracking: Tracking
    wall: Wall


def build_detector(settings: SimulationSettings, field: Field) -> Detector:
    detector, tracking, tof = settings.detector, settings.detector.tracking, settings.detector.tof
    edges, after_slab = [0.0], []
    for station, (start, end) in enumerate(pairwise((0.0, *detector.stations_cm))):
        steps = math.ceil((end - start) / LONGEST_STEP_CM)
        edges += np.linspace(start, end, steps + 1)[1:].tolist()
        after_slab += [-1] * (steps - 1) + [station]
    inner, outer = np.tan(np.radians(detector.polar_angle_deg))
    thickness = detector.thickness
    error_x, error_y = (np.broadcast_to(detector.hit_resolution_um, 2) * 1e-4).astype(F)
    highland = HIGHLAND_GEV * math.sqrt(thickness) * (1 + HIGHLAND_LOG * math.log(thickness)) if thickness else 0
    return Detector(
        target_end=F(settings.beam.target_um * 1e-4 / 2),
        magnet=fit_magnet(field, np.array(edges), outer),
        stations=Stations(
            z=np.array(detector.stations_cm, np.float32),
            after_slab=np.array(after_slab, np.int64),
            alive=sum(
                1 << place for place in range(len(detector.stations_cm)) if place + 1 not in detector.dead_stations
            ),
            inner_slope=F(inner),
            outer_slope=F(outer),
            thickness=F(thickness),
            hit_efficiency=F(detector.hit_efficiency),
            hit_error=(error_x, error_y),
            hit_time_error=F(detector.hit_time_ns * 1e3),
            scattering=F(highland),
            scattering_tail=F(detector.scattering_tail),
        ),
        tracking=Tracking(
            min_stations=tracking.min_stations,
            min_momentum=F(tracking.min_momentum_gev),
            pointing_efficiency=(F(tracking.pointing_efficiency[0]), F(tracking.pointing_efficiency[1])),
            displaced_efficiency=(F(tracking.displaced_efficiency[0]), F(tracking.displaced_efficiency[1])),
            road=F(tracking.road_cm),
            mixed=F(tracking.mixed),
            mixed_error=F(tracking.mixed_error),
        ),
        wall=Wall(F(tof.distance_cm), F(tof.resolution_ps * CM_PER_PS), F(tof.efficiency), F(tof.mismatched)),
    )


def most_conversion_chance(detector: Detector) -> float:
    """Of a photon that crosses the whole target and every station."""
    lengths = (
        2 * detector.target_end / GOLD_RADIATION_LENGTH_CM + len(detector.stations.z) * detector.stations.thickness
    )
    return 1 - math.exp(-PHOTON_OPACITY * STEEPEST_PHOTON * lengths)
