"""From particles to sensor crossings: a flight that the stations' material bends and slows.

A station's material is met once: at the first sensor on the way, or else at the station's plane.
"""

from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.detector import CM_PER_PS, Detector
from flesim.producers.cbm.flight import (
    ALWAYS_DECAYS_CM,
    STEEPEST,
    Journey,
    Traveller,
    advance,
    end_of,
    fate_of,
    set_off,
    traveller_of,
)
from flesim.producers.cbm.hits.planes import LAYERS, MIDDLE, NO_SENSORS, Planes, SensorGrid, sensor_at
from flesim.producers.cbm.magnet import Ray, stretch
from flesim.producers.cbm.material import (
    SILICON_RADIATION_LENGTH_CM,
    deflection,
    energy_loss,
    highland,
    slopes_per_angle,
)
from flesim.producers.cbm.particles import (
    NO_ROOM,
    Particles,
    PhasePoint,
    gather_key,
    gather_point,
    scatter_point,
)
from flesim.producers.cbm.random import skipped
from flesim.producers.cbm.species import SpeciesTable
from flesim.stream.data.columns import Array
from flesim.stream.data.sensors import SENSOR_THICKNESS_CM
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel, scatter
from flesim.stream.kernels.lanes import TWO, ZERO, F, Index, Mask, Real, gather, spread, sqrt, unless, where

LATEST_CROSSING_PS = 100_000
"""After the collision. The few that come later are not recorded, which bounds how far pile-up reaches."""
AT_REST_GEV = F(1e-6)
DRAW_LOSS, DRAW_DEPOSIT, DRAWS_PER_PLANE = 600, 700, 1 << 16


class Crossings(NamedTuple):
    """Charged particles' ways through sensors, as lanes or as whole columns."""

    particle: Index
    """Its row."""
    sensor: Index
    key_low: Index
    key_high: Index
    """The crossing's own key, for the sensor's response."""
    entry_x: Real
    entry_y: Real
    """On the upstream face, in cm from the sensor's centre."""
    tx: Real
    ty: Real
    qp: Real
    """Slopes and q/p leave out what this station's material does, also in the second of two overlapping sensors."""
    path: Real
    """In the sensor, in cm."""
    deposit: Real
    """In GeV."""
    time: Real
    """In ps after the collision."""


class Transport(NamedTuple):
    planes: Planes
    grid: SensorGrid
    core_width: Real
    fluctuates: bool


pack_crossings = records.writer(Crossings, lanes.pack)


def allocate_crossings(capacity: int) -> Crossings:
    return Crossings(*np.zeros((4, capacity), np.int32), *np.zeros((len(Crossings._fields) - 4, capacity), np.float32))


@inline
def kinetic_energy(traveller: Traveller) -> Real:
    return traveller.p * traveller.p / (traveller.p * traveller.slowness + traveller.mass)


@inline
def slowed(traveller: Traveller, path: Real, loss: Real) -> Traveller:
    """After losing that energy at the end of that path. Its time and its life then count from there."""
    t, b, kinetic = traveller, traveller.born, lanes.maximum(kinetic_energy(traveller) - loss, ZERO)
    p = where(loss > ZERO, lanes.maximum(sqrt(kinetic * (kinetic + TWO * t.mass)), AT_REST_GEV), t.p)
    born, kept = PhasePoint(b.x, b.y, b.z, b.px, b.py, b.pz, b.ct + path * t.slowness), p / t.p
    slowness = where(loss > ZERO, sqrt(p * p + t.mass * t.mass) / p, t.slowness)
    return Traveller(t.key, born, p, t.qp / kept, t.mass, t.ctau, t.opacity, slowness, (t.life - path) * kept)


@inline
def scattering(traveller: Traveller, ray: Ray, lengths: Real, deflected: tuple[Real, Real]) -> tuple[Real, Real]:
    """The change of each slope in that many radiation lengths, for a deflection in units of Highland's angle."""
    angle, (first, second) = highland(lengths) * abs(traveller.qp) * traveller.slowness, deflected
    first_tx, first_ty, second_ty = slopes_per_angle(ray, stretch(ray.tx, ray.ty))
    return angle * first * first_tx, angle * (first * first_ty + second * second_ty)


@inline
def sensor_ahead(transport: Transport, middle: int, ray: Ray) -> Mask:
    """Whether the straight line from a station's plane meets one of its sensors behind it."""
    planes, found = transport.planes, spread(False)
    for plane in range(middle + 1, middle + 1 + LAYERS // 2):
        dz = planes.z[plane] - ray.z
        x, y = ray.x + dz * ray.tx, ray.y + dz * ray.ty
        found |= sensor_at(transport.grid, planes.station[plane], planes.layer[plane], x, y) >= 0
    return found


@inline
def crossing_of(
    traveller: Traveller, row: Index, sensor: Index, ray: Ray, qp: Real, time: Real, plane: int, transport: Transport
) -> Crossings:
    sensors, known = transport.grid.sensors, lanes.maximum(sensor, 0)
    key, half = skipped(traveller.key, (plane + 1) * DRAWS_PER_PLANE), F(SENSOR_THICKNESS_CM / 2)
    x, y = ray.x - gather(sensors.x, known) - half * ray.tx, ray.y - gather(sensors.y, known) - half * ray.ty
    path = F(SENSOR_THICKNESS_CM) * stretch(ray.tx, ray.ty)
    lengths, charge = path * F(1 / SILICON_RADIATION_LENGTH_CM), traveller.qp * traveller.p
    loss = energy_loss(skipped(key, DRAW_DEPOSIT), traveller.p, traveller.mass, charge, lengths, transport.fluctuates)
    deposit = lanes.minimum(loss, kinetic_energy(traveller))
    return Crossings(row, sensor, key.low, key.high, x, y, ray.tx, ray.ty, qp, path, deposit, time)


@inline
def traverse(
    traveller: Traveller, row: Index, used: Mask, detector: Detector, transport: Transport, out: Crossings, count: int
) -> tuple[Traveller, Journey, int]:
    """Appends its crossings to the `count` in `out`. Returns the particle as it ends, its journey and the new count."""
    planes, stations = transport.planes, detector.stations
    ray, path, depth, decayed, crossed, hits = set_off(traveller, detector)
    along, charged, flying = stretch(ray.tx, ray.ty), traveller.qp != ZERO, spread(True)
    met, awaited, qp_before, kick_x, kick_y = spread(False), spread(False), traveller.qp, spread(ZERO), spread(ZERO)
    deflected = spread(ZERO), spread(ZERO)
    for plane in range(len(planes.z)):
        if not lanes.count(flying):
            break
        z, station, layer = planes.z[plane], planes.station[plane], planes.layer[plane]
        # Two stations' outer layers may share a z, and a particle that came through one must still see the other.
        moving = flying & (traveller.born.z < z)
        ray, path, along, decays = advance(traveller, ray, path, along, moving, detector.magnet, planes.slab[plane], z)
        decayed |= decays
        flying &= unless(decays) & (along < STEEPEST)
        here = moving & flying
        if layer == NO_SENSORS:
            continue
        if layer == 0:
            met, awaited, qp_before = spread(False), spread(False), traveller.qp
            kick_x, kick_y = spread(ZERO), spread(ZERO)
            deflected = deflection(traveller.key, station, stations.scattering_tail, transport.core_width)

        if layer == MIDDLE:
            awaited = here & sensor_ahead(transport, plane, ray)
            meets = here & unless(awaited)
        else:
            sensor = sensor_at(transport.grid, station, layer, ray.x, ray.y)
            # The field can turn a particle past the very edge of the sensor that it was heading for.
            meets = here & ((sensor >= 0) | (awaited & (layer == LAYERS - 1)))
            time = (traveller.born.ct + path * traveller.slowness) * F(1 / CM_PER_PS)
            seen = used & here & charged & (sensor >= 0) & (time < F(LATEST_CROSSING_PS))
            if lanes.count(seen):
                unscattered = Ray(ray.x, ray.y, ray.z, ray.tx - kick_x, ray.ty - kick_y)
                crossing = crossing_of(traveller, row, sensor, unscattered, qp_before, time, plane, transport)
                pack_crossings(out, crossing, count, seen)
                count += lanes.count(seen)

        meets &= unless(met)
        if not lanes.count(meets):
            continue
        met |= meets
        lengths = where(meets, stations.thickness * along, ZERO)
        depth -= traveller.opacity * lengths
        flying &= depth >= ZERO
        lengths = where(flying & charged, lengths, ZERO)
        by_x, by_y = scattering(traveller, ray, lengths, deflected)
        ray, kick_x, kick_y = Ray(ray.x, ray.y, ray.z, ray.tx + by_x, ray.ty + by_y), kick_x + by_x, kick_y + by_y
        key, charge = skipped(traveller.key, DRAW_LOSS + 3 * station), traveller.qp * traveller.p
        loss = energy_loss(key, traveller.p, traveller.mass, charge, lengths, transport.fluctuates)
        traveller = slowed(traveller, where(meets, path, ZERO), loss)
        path, along = where(meets, ZERO, path), where(meets, stretch(ray.tx, ray.ty), along)
        stops = meets & (traveller.p <= AT_REST_GEV)
        decayed |= stops & (traveller.ctau < ALWAYS_DECAYS_CM)
        flying &= unless(stops) & (along < STEEPEST)
    return traveller, Journey(ray, path, depth, decayed, crossed, hits), count


@kernel
def cross(
    particles: Particles,
    queue: Array,
    species: SpeciesTable,
    detector: Detector,
    transport: Transport,
    out: Crossings,
    count: int,
) -> int:
    """Flies the particles in those rows, and records how each ended. Appends their crossings, and returns the count."""
    stop = len(queue)
    for start in range(0, stop, lanes.width()):
        if count + (len(transport.planes.z) + 1) * lanes.width() > len(out.sensor):
            return NO_ROOM
        used = lanes.indices(start) < stop
        row = gather(queue, lanes.minimum(lanes.indices(start), stop - 1))  # Spare lanes repeat the last particle.
        key, born = gather_key(particles.key, row), gather_point(particles.born, row)
        traveller = traveller_of(species, gather(particles.kind, row), key, born)
        traveller, journey, count = traverse(traveller, row, used, detector, transport, out, count)
        scatter(particles.fate, fate_of(traveller, journey), row)
        scatter_point(particles.ended, end_of(traveller, journey), row)
    return count
