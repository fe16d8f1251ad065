"""From the last station to the time-of-flight wall: the hits there, and the start counter's times."""

from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.detector import CM_PER_PS, LONGEST_STEP_CM, Detector, Stations
from flesim.producers.cbm.flight import STEEPEST, advance, covered, traveller_of
from flesim.producers.cbm.hits.crossings import scattering
from flesim.producers.cbm.magnet import Magnet, Ray, fit_magnet, stretch
from flesim.producers.cbm.material import core_width, deflection
from flesim.producers.cbm.particles import ESCAPED, Particles, gather_key, gather_point
from flesim.producers.cbm.random import exponential, normal_pair, skipped, uniform
from flesim.producers.cbm.settings import DetectorSettings
from flesim.producers.cbm.species import SpeciesTable
from flesim.stream.data.columns import Array
from flesim.stream.data.field import Field
from flesim.stream.data.hashing import mix
from flesim.stream.data.wall import FRINGE_CM, LATEST_FLIGHT_PS, MATERIAL_PLACE
from flesim.stream.errors import BadInput
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import ZERO, F, Index, Real, gather, spread, unless
from flesim.stream.kernels.simd import WIDTH

STRAY_SPREAD_CM, STRAY_DELAY_PS = F(50), F(2000)
"""A stray hit's σ about its particle's place on the wall, and its mean delay."""
FIRST_DRAW = 1 << 24
"""Beyond all that the flight through the tracker uses of a particle's key."""
DRAW_ARRIVES, DRAW_STRAY, DRAW_DELAY, DRAW_PLACE, DRAW_TIME, DRAW_STRAY_PLACE = 1, 2, 3, 4, 6, 8
DRAW_START = 4


class WallHits(NamedTuple):
    """As lanes or as whole columns."""

    particle: Index
    """The row of the one that it comes from, however indirectly."""
    is_own: Index
    """1 unless it is a stray."""
    x: Real
    y: Real
    time: Real
    """In ps after the collision."""


class WallFlight(NamedTuple):
    """The way there and the wall's response, as the kernel takes them."""

    magnet: Magnet
    first_slab: int
    """Of those behind the last station."""
    cone: Stations
    material_z: Real
    thickness: Real
    core_width: Real
    z: Real
    position_error: Real
    time_error: Real
    efficiency: Real
    strays: Real


pack_hits = records.writer(WallHits, lanes.pack)


def wall_flight(settings: DetectorSettings, detector: Detector, field: Field) -> WallFlight:
    tof, inside = settings.tof, detector.magnet.z_end
    end = settings.stations_cm[-1] + FRINGE_CM
    if tof.distance_cm <= end:
        raise BadInput(f"tof.distance_cm must lie behind the field's end, at {end:g} cm")
    fringe = np.linspace(inside[-1], end, int(np.ceil(FRINGE_CM / LONGEST_STEP_CM)) + 1)
    magnet = fit_magnet(field, np.array([0.0, *inside[:-1], *fringe]), float(detector.stations.outer_slope))
    material = end + MATERIAL_PLACE * (tof.distance_cm - end), tof.thickness, core_width(settings.scattering_tail)
    response = tof.distance_cm, tof.position_cm, tof.hit_ps, tof.hit_efficiency, tof.strays
    return WallFlight(magnet, len(inside), detector.stations, *map(F, (*material, *response)))


def wall_hits(particles: Particles, flown: Array, species: SpeciesTable, wall: WallFlight) -> WallHits:
    """Of those among the flown rows that left the tracker at its far end."""
    leaves = (particles.fate.take(flown) == ESCAPED) & (species.charge.take(particles.kind.take(flown)) != 0)
    rows = flown[leaves & (particles.ended.z.take(flown) >= wall.cone.z[-1])]
    room = 2 * len(rows) + WIDTH
    out = WallHits(*np.empty((2, room), np.int32), *np.empty((3, room), np.float32))
    count = _arrive(particles, rows, species, wall, out)
    return WallHits(*(column[:count] for column in out))


def start_errors(keys: Array, sigma_ps: float) -> Array:
    """In ps, for the collisions with those keys."""
    rarity, turn = (((mix(keys, DRAW_START + draw) >> np.uint64(12)) + 0.5) * 2.0**-52 for draw in range(2))
    return np.asarray(np.rint(sigma_ps * np.sqrt(-2 * np.log(rarity)) * np.cos(2 * np.pi * turn)), np.int64)


@kernel
def _arrive(particles: Particles, rows: Array, species: SpeciesTable, wall: WallFlight, out: WallHits) -> int:
    count, stop, magnet = 0, len(rows), wall.magnet
    for start in range(0, stop, lanes.width()):
        flying = lanes.indices(start) < stop
        row = gather(rows, lanes.minimum(lanes.indices(start), stop - 1))
        # A decay has no memory, so the particle starts afresh where it left the tracker
        key, left = skipped(gather_key(particles.key, row), FIRST_DRAW), gather_point(particles.ended, row)
        traveller = traveller_of(species, gather(particles.kind, row), key, left)
        ray, path = Ray(left.x, left.y, left.z, left.px / left.pz, left.py / left.pz), spread(ZERO)
        along, decayed = stretch(ray.tx, ray.ty), spread(False)
        for slab in range(wall.first_slab, len(magnet.z_end)):
            flying &= along < STEEPEST
            moving = flying & unless(decayed)
            ray, path, along, decays = advance(traveller, ray, path, along, moving, magnet, slab, magnet.z_end[slab])
            decayed |= decays

        dz = wall.material_z - ray.z
        x, y, path = ray.x + dz * ray.tx, ray.y + dz * ray.ty, path + dz * along
        deflected = deflection(key, 0, wall.cone.scattering_tail, wall.core_width)
        by_x, by_y = scattering(traveller, ray, wall.thickness * along, deflected)
        tx, ty, dz = ray.tx + by_x, ray.ty + by_y, wall.z - wall.material_z
        x, y, path = x + dz * tx, y + dz * ty, path + dz * stretch(tx, ty)
        time = (left.ct + path * traveller.slowness) * F(1 / CM_PER_PS)

        off_x, off_y = normal_pair(key, DRAW_PLACE)
        measured = time + wall.time_error * normal_pair(key, DRAW_TIME)[0]
        own = WallHits(row, spread(1), x + wall.position_error * off_x, y + wall.position_error * off_y, measured)
        arrives = flying & (path < traveller.life) & (uniform(key, DRAW_ARRIVES) <= wall.efficiency)
        arrives &= covered(wall.cone, x, y, wall.z) & (measured < F(LATEST_FLIGHT_PS)) & (measured > ZERO)
        pack_hits(out, own, count, arrives)
        count += lanes.count(arrives)

        off_x, off_y = normal_pair(key, DRAW_STRAY_PLACE)
        late = time + STRAY_DELAY_PS * exponential(key, DRAW_DELAY)
        stray = WallHits(row, spread(0), x + STRAY_SPREAD_CM * off_x, y + STRAY_SPREAD_CM * off_y, late)
        strays = flying & (uniform(key, DRAW_STRAY) <= wall.strays)
        strays &= covered(wall.cone, stray.x, stray.y, wall.z) & (late < F(LATEST_FLIGHT_PS))
        pack_hits(out, stray, count, strays)
        count += lanes.count(strays)
    return count
