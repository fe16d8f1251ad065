"""The planes at which a particle's flight halts, and which sensor it finds there."""

from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.detector import Detector
from flesim.stream.data.columns import Array
from flesim.stream.data.sensors import ACTIVE_WIDTH_CM, LAYERS_CM, Sensors
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import truncated
from flesim.stream.kernels.lanes import HALF, ZERO, F, Index, Real, clip, gather, maximum, where

NO_SENSORS, MIDDLE = -2, -1
"""A plane that only ends a slab of the magnet, and a station's own plane. Others are named by their layer."""
LAYERS = len(LAYERS_CM)
CELL_X_CM, CELL_Y_CM = 4.0, 1.0
"""Smaller than the gaps between a layer's sensors, so that a cell touches at most one."""


class Planes(NamedTuple):
    """A row for each, in order of z."""

    z: Array
    slab: Array
    station: Array
    layer: Array


class SensorGrid(NamedTuple):
    sensors: Sensors
    cells: Array
    """By station, layer, x and y, flattened: the sensor that touches the cell, or −1."""
    columns: int
    rows: int


def planes_of(detector: Detector) -> Planes:
    rows, in_station = [], sorted([(0.0, MIDDLE), *zip(LAYERS_CM, range(LAYERS), strict=True)])
    for slab, (z, station) in enumerate(zip(detector.magnet.z_end, detector.stations.after_slab, strict=True)):
        layers = [(0.0, NO_SENSORS)] if station < 0 else in_station
        rows += [(float(z) + offset, slab, station, layer) for offset, layer in layers]
    columns = np.array(rows).T.copy()
    return Planes(columns[0].astype(np.float32), *columns[1:].astype(np.int64))


def grid_of(sensors: Sensors, stations: int) -> SensorGrid:
    def cell_ranges(centre: Array, size: Array | float, cell: float) -> tuple[Array, int]:
        edges = np.floor(np.column_stack([centre - size / 2, centre + size / 2]) / cell).astype(int)
        half = int(np.abs(edges).max(initial=0)) + 1
        return edges + half, 2 * half

    in_x, columns = cell_ranges(sensors.x, ACTIVE_WIDTH_CM, CELL_X_CM)
    in_y, rows = cell_ranges(sensors.y, sensors.active_length, CELL_Y_CM)
    cells = np.full((stations, LAYERS, columns, rows), -1, np.int32)
    for sensor, ((left, right), (bottom, top)) in enumerate(zip(in_x, in_y, strict=True)):
        cells[sensors.station[sensor], sensors.layer[sensor], left : right + 1, bottom : top + 1] = sensor
    return SensorGrid(sensors, cells.ravel(), columns, rows)


def widest_slope(sensors: Sensors) -> Real:
    """Of the straight lines from the target that touch a sensor."""
    corners = np.hypot(np.abs(sensors.x) + ACTIVE_WIDTH_CM / 2, np.abs(sensors.y) + sensors.active_length / 2)
    return F((corners / sensors.z).max())


@inline
def sensor_at(grid: SensorGrid, station: int, layer: int, x: Real, y: Real) -> Index:
    """The one whose active area holds the point, or −1."""
    column = truncated(clip(x * F(1 / CELL_X_CM) + F(grid.columns // 2), ZERO, F(grid.columns - 1)))
    row = truncated(clip(y * F(1 / CELL_Y_CM) + F(grid.rows // 2), ZERO, F(grid.rows - 1)))
    sensor = gather(grid.cells, (column + (station * LAYERS + layer) * grid.columns) * grid.rows + row)
    known, sensors = maximum(sensor, 0), grid.sensors
    inside = abs(x - gather(sensors.x, known)) < F(ACTIVE_WIDTH_CM / 2)
    inside &= abs(y - gather(sensors.y, known)) < HALF * gather(sensors.active_length, known)
    return where(inside, sensor, -1)
