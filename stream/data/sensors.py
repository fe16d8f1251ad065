"""The silicon tracker's sensors and their strips, laid out from its geometry. Lengths are in cm, from the target.

A station is a row of upright ladders, and a ladder a column of sensors. Neighbours overlap, so they lie in four layers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from flesim.stream.data.columns import Array
from flesim.stream.data.geometry import TrackerGeometry
from flesim.stream.settings import Section

STRIPS, PITCH_CM = 1024, 58e-4
ACTIVE_WIDTH_CM = STRIPS * PITCH_CM
STEREO_SLOPE = math.tan(math.radians(7.5))
"""Front strips are upright. A back strip moves this far in −x per unit of y, and goes on at the other edge."""
SENSOR_THICKNESS_CM = 0.032
LORENTZ_CM_PER_TESLA = (16e-4, 5e-4)
"""The mean shift of the collected charge in +x, per tesla of By at the sensor's centre: on the front and on the back.

So at By = −1 T a front cluster lies 16 µm to the −x side of where its particle crossed the sensor's middle plane.
"""
RIM_CM = 6.2 - ACTIVE_WIDTH_CM
"""What a sensor's two opposite edges take of its width or length."""
LENGTHS_CM = {2.2: 3.0, 4.2: 7.0, 6.2: 16.0, 12.4: math.inf}
"""Each length, and the distance from the beam up to which it is used."""
OVERLAP_CM = 0.2
"""Of neighbours' active areas."""
BENDING_MARGIN_CM = 5.0
"""A station is wider than its cone by this on each side, since the field spreads particles in x."""
LAYERS_CM = (-0.5, -0.2, 0.2, 0.5)
"""From the station's plane. Ladders alternate between the first and the last two, and their sensors within those."""


class FrontEnd(Section):
    """The electronics that turn a strip's charge into a digi. Charges are in electrons."""

    threshold_e: float = Field(default=4000.0, ge=500, le=50_000)
    """The least charge that makes a digi."""
    range_e: float = Field(default=75_000.0, ge=1000, le=1e6)
    """What the ADC's 32 counts span, from the threshold up. The last count also takes all that is beyond."""
    time_ns: float = Field(default=5.0, ge=0, le=10)
    """The σ of a digi's time, before it is rounded to the nearest tick."""


class Sensors(NamedTuple):
    """A row for each, in order of station, x and y. The row is a hit's `module`."""

    station: Array
    layer: Array
    x: Array
    y: Array
    z: Array
    """Its centre."""
    active_length: Array


def sensors_of(geometry: TrackerGeometry) -> Sensors:
    rows, spacing = [], ACTIVE_WIDTH_CM - OVERLAP_CM
    for station, z in enumerate(geometry.stations_cm):
        hole, radius = (z * math.tan(math.radians(angle)) for angle in geometry.polar_angle_deg)
        each_side = round((radius + BENDING_MARGIN_CM) / spacing)
        for ladder in range(-each_side, each_side + 1):
            nearest = max(abs(ladder) * spacing - ACTIVE_WIDTH_CM / 2, 0)
            start = math.sqrt(hole**2 - nearest**2) if nearest < hole else -OVERLAP_CM / 2
            upper = _half_ladder(nearest, start, radius)
            for place, (y, length) in enumerate([(-y, length) for y, length in reversed(upper)] + upper):
                layer = 2 * (ladder % 2) + place % 2
                rows.append((station, layer, ladder * spacing, y, z + LAYERS_CM[layer], length))
    columns = np.array(rows).reshape(-1, len(Sensors._fields)).T.copy()
    return Sensors(*columns[:2].astype(np.int32), *columns[2:].astype(np.float32))


def _half_ladder(x: float, start: float, stop: float) -> list[tuple[float, float]]:
    """The centre and active length of each sensor from y = start to stop. The last is the shortest that gets there."""
    sensors: list[tuple[float, float]] = []
    while not sensors or start + OVERLAP_CM < stop:
        distance = math.hypot(x, start)
        length = next(size for size, upto in LENGTHS_CM.items() if distance < upto or start + size - RIM_CM >= stop)
        sensors.append((start + (length - RIM_CM) / 2, length - RIM_CM))
        start += length - RIM_CM - OVERLAP_CM
    return sensors


def strip_coordinates(x: Any, y: Any) -> tuple[Any, Any]:
    """Across the front and the back strips, from strip 0's outer edge, of a point counted from the sensor's centre.

    The back one is not yet wrapped round: its strip is the one at its remainder by ACTIVE_WIDTH_CM.
    """
    front = x + ACTIVE_WIDTH_CM / 2
    return front, front + y * STEREO_SLOPE


def round_the_back(distance: float) -> float:
    """A distance across the back strips, by the shorter way round."""
    return float(distance - ACTIVE_WIDTH_CM * np.rint(distance * (1 / ACTIVE_WIDTH_CM)))


def stereo_covariance(front_variance: Any, back_variance: Any) -> tuple[Any, Any, Any]:
    """`var_x`, `var_y` and `cov_xy` of the point where two strips cross."""
    return front_variance, (front_variance + back_variance) / STEREO_SLOPE**2, -front_variance / STEREO_SLOPE
