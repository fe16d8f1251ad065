"""A particle's flight through the field and the stations, until it decays, interacts or leaves."""

from typing import NamedTuple

from flesim.producers.cbm.detector import GOLD_RADIATION_LENGTH_CM, Detector, Stations
from flesim.producers.cbm.magnet import Bend, Magnet, Ray, bend, stretch
from flesim.producers.cbm.particles import DECAYED, ESCAPED, INTERACTED, PhasePoint
from flesim.producers.cbm.random import Key, exponential, uniform, unit
from flesim.producers.cbm.species import SpeciesTable
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import log
from flesim.stream.kernels.lanes import HALF, ONE, ZERO, F, Index, Mask, Real, gather, spread, sqrt, unless, where

STEEPEST = F(2.3)
"""Path per unit of z (64°), beyond which a particle is not followed through the field."""
ALWAYS_DECAYS_CM = F(20)
"""A particle with a shorter cτ is decayed wherever it goes, so that strange decays are known in 4π."""
MOST_DEFLECTION = F(0.6)
"""A kick spread evenly along the way moves a particle by half of its angle times the length; this leaves a margin."""
DRAW_LIFE, DRAW_HIT = 0, 100


class Traveller(NamedTuple):
    key: Key
    born: PhasePoint
    p: Real
    qp: Real
    mass: Real
    ctau: Real
    opacity: Real
    slowness: Real
    """1/β."""
    life: Real
    """The path after which it decays, in cm."""


class Journey(NamedTuple):
    """As far as the particle was followed."""

    ray: Ray
    path: Real
    depth: Real
    """Interaction lengths left to cross. Below 0, it has interacted."""
    decayed: Mask
    crossed: Index
    """A bit for each live station."""
    hits: Index


store_ray, load_ray = records.writer(Ray, lanes.store), records.reader(Ray, lanes.load)


@inline
def traveller_of(species: SpeciesTable, kind: Index, key: Key, born: PhasePoint) -> Traveller:
    mass, ctau = gather(species.mass, kind), gather(species.ctau, kind)
    p = sqrt(born.px * born.px + born.py * born.py + born.pz * born.pz + F(1e-12))
    qp, slowness = gather(species.charge, kind) / p, sqrt(p * p + mass * mass) / p
    life = lanes.maximum(exponential(key, DRAW_LIFE), F(1e-9)) * ctau * p / mass
    return Traveller(key, born, p, qp, mass, ctau, gather(species.opacity, kind), slowness, life)


@inline
def covered(stations: Stations, x: Real, y: Real, z: Real) -> Mask:
    """Whether a point lies in the cone that the detectors cover."""
    radius2, inner, outer = x * x + y * y, stations.inner_slope * z, stations.outer_slope * z
    return (radius2 > inner * inner) & (radius2 < outer * outer)


@inline
def is_forward(traveller: Traveller) -> Mask:
    return traveller.born.pz * STEEPEST > traveller.p


@inline
def set_off(traveller: Traveller, detector: Detector) -> Journey:
    """Out of the target. Its gold matters to photons alone: a hadron's interaction length in it is 30 times theirs."""
    born = traveller.born
    per_pz = where(is_forward(traveller), ONE / born.pz, ZERO)
    gold = lanes.maximum(detector.target_end - born.z, ZERO) * traveller.p * per_pz * F(1 / GOLD_RADIATION_LENGTH_CM)
    depth = -log(unit(traveller.key.low)) - where(traveller.mass == ZERO, traveller.opacity * gold, ZERO)
    ray = Ray(born.x, born.y, born.z, born.px * per_pz, born.py * per_pz)
    return Journey(ray, spread(ZERO), depth, spread(False), spread(0), spread(0))


@inline
def worth_flying(traveller: Traveller, start: Journey, detector: Detector) -> Mask:
    """Whether it may leave a track, or make something that does, or is a hyperon whose decay point the field moves."""
    ray, stations, length = start.ray, detector.stations, detector.magnet.z_end[-1]
    along, short_lived = stretch(ray.tx, ray.ty), traveller.ctau < ALWAYS_DECAYS_CM
    # How far from the axis it is at the last station, and the most that the field can add to that or take from it.
    x, y = ray.x + (length - ray.z) * ray.tx, ray.y + (length - ray.z) * ray.ty
    reach = MOST_DEFLECTION * length * abs(traveller.qp) * detector.magnet.integral * along * along
    near = (sqrt(x * x + y * y) - reach < stations.outer_slope * length) | (ray.z > F(1))
    may_interact = start.depth < traveller.opacity * along * (stations.thickness * F(len(stations.z)))
    may_decay = unless(short_lived) & (traveller.life < length * along)
    wanted = ((traveller.qp != ZERO) & (near | short_lived)) | (near & (may_interact | may_decay))
    return wanted & is_forward(traveller) & (start.depth >= ZERO) & (traveller.life > ZERO)


@inline
def advance(
    traveller: Traveller, ray: Ray, path: Real, along: Real, moving: Mask, magnet: Magnet, slab: int, z_end: Real
) -> tuple[Ray, Real, Real, Mask]:
    """A step to `z_end`, or to a decay before it: the new ray, path and path per unit of z, and whether it decays."""
    decays = moving & (path + (z_end - ray.z) * along > traveller.life)
    z = where(moving, z_end, ray.z)
    if lanes.count(decays):
        z = where(decays, ray.z + (traveller.life - path) / along, z)
    dz = z - ray.z
    turn = Bend(spread(ZERO), spread(ZERO), spread(ZERO), spread(ZERO))
    if lanes.count(moving & (traveller.qp != ZERO)):
        turn = bend(magnet, slab, ray, traveller.qp, dz)
    x, y = ray.x + dz * (ray.tx + turn.mean_tx), ray.y + dz * (ray.ty + turn.mean_ty)
    ray = Ray(x, y, z, ray.tx + turn.tx, ray.ty + turn.ty)
    after = where(moving, stretch(ray.tx, ray.ty), along)
    return ray, path + dz * HALF * (along + after), after, decays


@inline
def fly(traveller: Traveller, start: Journey, detector: Detector, trail: Ray) -> Journey:
    """`trail` gets the ray at each station, a vector's width apart. Scattering is left to the track fit."""
    magnet, stations = detector.magnet, detector.stations
    ray, path, depth, decayed, crossed, hits = start
    along, charged, flying = stretch(ray.tx, ray.ty), traveller.qp != ZERO, spread(True)
    for slab in range(len(magnet.z_end)):
        if not lanes.count(flying):
            break
        z_end = magnet.z_end[slab]
        moving = flying & (ray.z < z_end)
        ray, path, along, decays = advance(traveller, ray, path, along, moving, magnet, slab, z_end)
        decayed |= decays
        flying &= unless(decays) & (along < STEEPEST)

        station = stations.after_slab[slab]
        if station >= 0:
            crosses = moving & flying & covered(stations, ray.x, ray.y, z_end)
            crossing = where(crosses & charged, stations.alive & 1 << station, 0)
            crossed |= crossing
            hits |= where(uniform(traveller.key, DRAW_HIT + station) <= stations.hit_efficiency, crossing, 0)
            depth -= where(crosses, traveller.opacity * stations.thickness * along, ZERO)
            flying &= depth >= ZERO
            store_ray(trail, ray, station * lanes.width(), len(trail.x))
    return Journey(ray, path, depth, decayed, crossed, hits)


@inline
def fate_of(traveller: Traveller, journey: Journey) -> Index:
    decayed = journey.decayed | (traveller.ctau < ALWAYS_DECAYS_CM)
    return where(journey.depth < ZERO, INTERACTED, where(decayed, DECAYED, ESCAPED))


@inline
def end_of(traveller: Traveller, journey: Journey) -> PhasePoint:
    """Where it decays or interacts. A short-lived particle that was not followed to its decay goes straight on."""
    born, ray, forward = traveller.born, journey.ray, is_forward(traveller)
    rest = where((traveller.ctau < ALWAYS_DECAYS_CM) & unless(journey.decayed), traveller.life - journey.path, ZERO)
    pz = where(forward, traveller.p / stretch(ray.tx, ray.ty), born.pz)
    px, py = where(forward, ray.tx * pz, born.px), where(forward, ray.ty * pz, born.py)
    onward, ct = rest / traveller.p, born.ct + (journey.path + rest) * traveller.slowness
    return PhasePoint(ray.x + onward * px, ray.y + onward * py, ray.z + onward * pz, px, py, pz, ct)
