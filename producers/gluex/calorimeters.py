"""The calorimeters: a particle's spots of energy, and the energy, place, time and shape that are read from them."""

import math

import numpy as np

from flesim.producers.gluex.geometry import (
    BCAL,
    BCAL_EDGES,
    FCAL,
    FCAL_BLOCK,
    FCAL_FACE,
    LEAD_AND_FIBRES,
    LEAD_GLASS,
    LEAD_GLASS_INDEX,
    calorimeter_at,
)
from flesim.producers.gluex.motion import Record, State, Vector, across, between, dot, moved, norm, stopping_power, unit
from flesim.producers.gluex.random import RandomState, exponential, gamma, normal, uniform
from flesim.stream.data.gluex import LIGHT_CM_PER_NS, TARGET_CENTRE
from flesim.stream.kernels.compile import compiled, inline

MOST_SPOTS = 256
SPOT = np.dtype([(name, float) for name in ("x", "y", "z", "time", "energy")])
SHOWER = np.dtype([("part", int), ("count", int), *((name, float) for name in ("x", "y", "z"))])
"""Which calorimeter the particle entered, how many spots it has left there, and where it entered."""

SPOT_GEV = 0.015
CRITICAL_GEV = 0.012
MOLIERE_CM = 3.7
BIRKS = 0.03
CHERENKOV_GAIN = 1.8
"""A fast track gives more light per GeV in lead glass than the cascades that calibrate it, whose tails give none."""
VISIBLE_SHARE = 0.45
"""Of the energy available to a hadronic shower, on average. The rest binds nuclei, or leaves with neutrons."""
SECONDARY_RANGE_CM, SECONDARY_BETA = 6.0, 0.7


@inline
def scatter(rng: RandomState, width: float) -> Vector:
    return Vector(width * normal(rng), width * normal(rng), width * normal(rng))


@compiled
def deposit(shower: Record, spots: Record, at: Vector, time: float, energy: float) -> None:
    """What falls outside the calorimeter has leaked. Times are referred back to its face at the speed of light."""
    if shower.count < MOST_SPOTS and calorimeter_at(at.x, at.y, at.z) == shower.part:
        spot = spots[shower.count]
        spot.x, spot.y, spot.z, spot.energy = at.x, at.y, at.z, energy
        spot.time = time - norm(between(Vector(shower.x, shower.y, shower.z), at)) / LIGHT_CM_PER_NS
        shower.count += 1


@compiled
def light_yield(part: int, p: float, mass: float) -> float:
    """The energy that a calorimeter reports, per GeV that a track loses in it."""
    if part == FCAL:
        cherenkov = max(1.0 - (1.0 + (mass / p) ** 2) / LEAD_GLASS_INDEX**2, 0.0) / (1.0 - LEAD_GLASS_INDEX**-2)
        return CHERENKOV_GAIN * cherenkov / stopping_power(p, mass)
    return (1.0 + BIRKS) / (1.0 + BIRKS * stopping_power(p, mass))


@compiled
def cascade(shower: Record, spots: Record, start: State, energy: float, rng: RandomState) -> None:
    """The gamma profile in depth (PDG review, passage of particles through matter), exponential to the sides."""
    radiation_length = LEAD_GLASS.radiation_length if shower.part == FCAL else LEAD_AND_FIBRES.radiation_length
    deepest = max(math.log(energy / CRITICAL_GEV) - 0.5 + 0.7 * normal(rng), 0.2)
    count = int(energy / SPOT_GEV) + 3
    for _ in range(count):
        depth = 2.0 * radiation_length * gamma(rng, 1.0 + 0.5 * deepest)
        aside = scatter(rng, 1.0)
        aside = unit(moved(aside, start.heading, -dot(aside, start.heading)))
        at = moved(moved(start.at, start.heading, depth), aside, MOLIERE_CM / math.log(10.0) * exponential(rng))
        deposit(shower, spots, at, start.time + norm(between(start.at, at)) / LIGHT_CM_PER_NS, energy / count)


@compiled
def hadronic(shower: Record, spots: Record, start: State, available: float, particle: Record, rng: RandomState) -> None:
    """A few secondaries share the visible energy. They go forward as far as the momentum, not the mass, made them."""
    visible = available * min(VISIBLE_SHARE * gamma(rng, 4.0) / 4.0, 1.0)
    secondaries = 1 + int(uniform(rng) * (1.5 + 3.0 * available))
    delay = particle.late_ns * exponential(rng) if uniform(rng) < particle.late_chance else 0.0
    for left in range(secondaries, 0, -1):
        energy = visible * (1.0 - uniform(rng) ** (1.0 / (left - 1))) if left > 1 else visible
        visible -= energy
        heading = unit(moved(scatter(rng, 0.6), start.heading, min(start.p / available, 1.5)))
        length = SECONDARY_RANGE_CM * (0.5 + 4.0 * energy) * exponential(rng)
        time = start.time + (delay if left % 2 else 0.0)
        count = int(0.5 * energy / SPOT_GEV) + 2
        for _ in range(count):
            flown = length * uniform(rng)
            at = moved(moved(start.at, heading, flown), scatter(rng, 1.0), 1.0)
            deposit(shower, spots, at, time + flown / (SECONDARY_BETA * LIGHT_CM_PER_NS), energy / count)


BCAL_THRESHOLD_GEV, BCAL_STOCHASTIC, BCAL_CONSTANT = 0.055, 0.052, 0.036
BCAL_TIME_NS = (0.09, 0.12)
"""A term that falls as 1/√E and a constant one: 150 ps together at 1 GeV."""
FCAL_THRESHOLD_GEV, FCAL_STOCHASTIC, FCAL_TIME_NS = 0.1, 0.055, 0.4
BCAL_SECTOR = 2.0 * math.pi / 192
BCAL_Z_CM = 1.1
"""Resolution along the fibres for 1 GeV, from the time difference between their ends."""
LAYER_THRESHOLD_GEV = 0.002
FCAL_SHOWER_DEPTH = 15.0


@inline
def place(spot: Record) -> Vector:
    return Vector(spot.x, spot.y, spot.z)


@inline
def polar_angle(a: Vector) -> float:
    return math.atan2(across(a), a.z)


@compiled
def read_out(shower: Record, spots: Record, row: Record, rng: RandomState) -> bool:
    """Fills the row's shower features. False if there is too little energy to make a cluster."""
    barrel = shower.part == BCAL
    spots = spots[: shower.count]
    gain = 1.0 + BCAL_CONSTANT * normal(rng) if barrel else 1.0
    stochastic = BCAL_STOCHASTIC if barrel else FCAL_STOCHASTIC
    energy = time = 0.0
    for spot in spots:
        # Log-normal, with the variance of sampling, so that a small deposit stays positive.
        width = math.sqrt(math.log(1.0 + stochastic**2 / (spot.energy + 1e-6)))
        spot.energy *= gain * math.exp(width * (normal(rng) - 0.5 * width))
        energy += spot.energy
        time += spot.energy * spot.time
    if energy < (BCAL_THRESHOLD_GEV if barrel else FCAL_THRESHOLD_GEV):
        return False
    row.E = energy
    jitter = math.hypot(BCAL_TIME_NS[0] / math.sqrt(energy), BCAL_TIME_NS[1]) if barrel else FCAL_TIME_NS
    row.tShower = time / energy + jitter * normal(rng)
    if barrel:
        barrel_shape(spots, row, rng)
    else:
        forward_shape(spots, row)
    return True


@compiled
def locate(spots: Record, row: Record) -> Vector:
    centre = Vector(0.0, 0.0, 0.0)
    for spot in spots:
        centre = moved(centre, place(spot), spot.energy / row.E)
    row.xShower, row.yShower, row.zShower = centre
    return centre


@compiled
def barrel_shape(spots: Record, row: Record, rng: RandomState) -> None:
    """Moves each spot to the middle of its cell, then takes moments around the line from the target's centre."""
    layers = np.zeros(len(BCAL_EDGES) - 1)
    for spot in spots:
        layer = 0
        while layer < len(layers) - 1 and across(place(spot)) >= BCAL_EDGES[layer + 1]:
            layer += 1
        layers[layer] += spot.energy
        radius = 0.5 * (BCAL_EDGES[layer] + BCAL_EDGES[layer + 1])
        azimuth = (math.floor(math.atan2(spot.y, spot.x) / BCAL_SECTOR) + 0.5) * BCAL_SECTOR
        spot.x, spot.y = radius * math.cos(azimuth), radius * math.sin(azimuth)
        spot.z += normal(rng) * BCAL_Z_CM / math.sqrt(max(spot.energy, LAYER_THRESHOLD_GEV))
    for layer in range(len(layers)):
        layers[layer] *= layers[layer] >= LAYER_THRESHOLD_GEV
    row.preshowerE, row.E_L2, row.E_L3, row.E_L4 = layers[0], layers[1], layers[2], layers[3]

    target, centre = Vector(0.0, 0.0, TARGET_CENTRE), locate(spots, row)
    line = between(target, centre)
    axis, sideways = unit(line), unit(Vector(-centre.y, centre.x, 0.0))
    along = aside = polar = 0.0
    for spot in spots:
        offset, weight = between(centre, place(spot)), spot.energy / row.E
        along += weight * dot(offset, axis) ** 2
        aside += weight * dot(offset, sideways) ** 2
        polar += weight * (polar_angle(between(target, place(spot))) - polar_angle(line)) ** 2
    row.sigLong, row.sigTrans, row.sigTheta = math.sqrt(along), math.sqrt(aside) / norm(line), math.sqrt(polar)


@inline
def energy_around(spots: Record, centre: Record, blocks: int) -> float:
    """In the square that reaches so many blocks to each side."""
    energy = 0.0
    for spot in spots:
        if max(abs(spot.x - centre.x), abs(spot.y - centre.y)) < (blocks + 0.5) * FCAL_BLOCK:
            energy += spot.energy
    return energy


@compiled
def forward_shape(spots: Record, row: Record) -> None:
    """The blocks measure no depth."""
    for spot in spots:
        spot.x, spot.y = FCAL_BLOCK * np.rint(spot.x / FCAL_BLOCK), FCAL_BLOCK * np.rint(spot.y / FCAL_BLOCK)
        spot.z = FCAL_FACE + FCAL_SHOWER_DEPTH
    locate(spots, row)
    brightest, most = spots[0], 0.0
    for spot in spots:
        energy = energy_around(spots, spot, 0)
        if energy > most:
            brightest, most = spot, energy
    nine = energy_around(spots, brightest, 1)
    row.E1E9, row.E9E25 = most / nine, nine / energy_around(spots, brightest, 2)
