"""What particles turn into: decays, photon conversions and nuclear interactions. Four-momentum is conserved."""

import math
from typing import Any, NamedTuple

import numpy as np

from flesim.producers.cbm.particles import DECAYED, ESCAPED, NO_ROOM, Lineage, Particles, Span, enlist, key_at
from flesim.producers.cbm.random import LOW_31_BITS, U64, derive, uniform_double
from flesim.producers.cbm.species import ELECTRON, KIND, NEUTRINO, NEUTRON, PHOTON, PI_ZERO, SpeciesTable
from flesim.stream.data.particles import PION, PROTON
from flesim.stream.data.truth import Origin
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel

PHOTON_KIND, PROTON_KIND, NEUTRON_KIND = KIND[PHOTON], KIND[PROTON], KIND[NEUTRON]
ELECTRON_KIND, POSITRON_KIND = KIND[ELECTRON], KIND[-ELECTRON]
NEUTRINO_KINDS = KIND[NEUTRINO], KIND[-NEUTRINO]
PION_KINDS = KIND[PION], KIND[PI_ZERO], KIND[-PION]
PRIMARY, CONVERSION, INTERACTION = int(Origin.PRIMARY), int(Origin.CONVERSION), int(Origin.INTERACTION)

PAIR_MASS_GEV = 0.003
"""A converting photon splits like a particle this light: a flat share of the energy, at angles of a few m/E."""
MOST_PRODUCTS = 12
ANOTHER_PION = 0.8
"""The chance that an interaction makes one more pion, while it has the energy."""
PION_SLOPE_GEV = 0.12

# Labels under a particle's key. Those below MOST_PRODUCTS are its daughters' keys.
DRAW_MODE, DRAW_NUCLEON, DRAW_PAIR_MASS, DRAW_SPLIT, DRAW_PION = 100, 101, 102, 200, 300


class Body(NamedTuple):
    mass: float
    px: float
    py: float
    pz: float


class Brood(NamedTuple):
    """Room for the kinds and masses of one particle's products.

    They leave it one by one, product i leaving a remainder of mass left[i]; the last is the last remainder.
    """

    kind: Any
    left: Any


@inline
def energy(body: Body) -> float:
    return math.sqrt(body.mass**2 + body.px**2 + body.py**2 + body.pz**2)


@inline
def breakup_momentum(mass: float, first: float, second: float) -> float:
    return math.sqrt(max((mass**2 - (first + second) ** 2) * (mass**2 - (first - second) ** 2), 0.0)) / (2 * mass)


@inline
def split(body: Body, first_mass: float, second_mass: float, key: Any) -> tuple[Body, Body]:
    """A two-body decay, isotropic in the body's own frame."""
    momentum = breakup_momentum(body.mass, first_mass, second_mass)
    cosine, azimuth = 2 * uniform_double(key, 0) - 1, 2 * math.pi * uniform_double(key, 1)
    across = momentum * math.sqrt(1 - cosine**2)
    at_rest = Body(first_mass, across * math.cos(azimuth), across * math.sin(azimuth), momentum * cosine)
    along = at_rest.px * body.px + at_rest.py * body.py + at_rest.pz * body.pz
    boost = (along / (energy(body) + body.mass) + energy(at_rest)) / body.mass
    px, py, pz = at_rest.px + boost * body.px, at_rest.py + boost * body.py, at_rest.pz + boost * body.pz
    return Body(first_mass, px, py, pz), Body(second_mass, body.px - px, body.py - py, body.pz - pz)


@inline
def pair_mass(mass: float, single: float, second: float, third: float, key: Any) -> float:
    """The mass of the last two of three products, by their phase space."""
    low, high = second + third, mass - single
    most = breakup_momentum(mass, single, low) * breakup_momentum(high, second, third)
    attempt = 0
    while True:
        pair = low + (high - low) * uniform_double(key, attempt)
        if uniform_double(key, attempt + 1) * most <= breakup_momentum(mass, single, pair) * breakup_momentum(
            pair, second, third
        ):
            return pair
        attempt += 2


@inline
def choose_mode(species: SpeciesTable, kind: int, key: Any) -> int:
    mode, chance = int(species.first_mode[kind]), uniform_double(key, DRAW_MODE)
    while mode + 1 < species.first_mode[kind + 1] and chance > species.share_so_far[mode]:
        mode += 1
    return mode


@inline
def plan_decay(brood: Brood, species: SpeciesTable, mode: int, mass: float, key: Any) -> int:
    first, second, third = species.daughters[mode, 0], species.daughters[mode, 1], species.daughters[mode, 2]
    brood.kind[0], brood.kind[1], brood.kind[2] = first, second, third
    if third < 0:
        return 1 if second < 0 else 2
    masses = np.float64(species.mass[first]), np.float64(species.mass[second]), np.float64(species.mass[third])
    brood.left[0] = pair_mass(mass, masses[0], masses[1], masses[2], derive(key, DRAW_PAIR_MASS))
    return 3


@inline
def plan_interaction(brood: Brood, species: SpeciesTable, kind: int, body: Body, key: Any) -> tuple[Body, int]:
    """The hadron and a nucleon at rest form a fireball, which boils off pions. The nucleus balances the charge."""
    nucleon = PROTON_KIND if uniform_double(key, DRAW_NUCLEON) < 0.5 else NEUTRON_KIND
    target = np.float64(species.mass[nucleon])
    fireball = Body(math.sqrt(body.mass**2 + target**2 + 2 * target * energy(body)), body.px, body.py, body.pz)
    left, pions = fireball.mass, 0
    while pions + 2 < MOST_PRODUCTS:
        dice = derive(key, DRAW_PION + pions)
        pion = PION_KINDS[int(3 * uniform_double(dice, 0))]
        left -= species.mass[pion] - PION_SLOPE_GEV * math.log(uniform_double(dice, 1) * uniform_double(dice, 2))
        if left < body.mass + target or uniform_double(dice, 3) > ANOTHER_PION:
            break
        brood.kind[pions], brood.left[pions] = pion, left
        pions += 1
    brood.kind[pions], brood.kind[pions + 1] = kind, nucleon
    return fireball, pions + 2


@inline
def matters(kind: int, key: Any, conversion_chance: float) -> bool:
    """A particle's flight takes the depth at which it interacts from these bits of its key: see flight.py."""
    if kind == PHOTON_KIND:
        return bool(np.int64(key & U64(LOW_31_BITS)) * 2.0**-31 > 1 - conversion_chance)
    return kind != NEUTRINO_KINDS[0] and kind != NEUTRINO_KINDS[1]


@kernel
def multiply(particles: Particles, rows: Span, species: SpeciesTable, brood: Brood, chance: float) -> int:
    """Appends the products of the particles in those rows, which are the last, and returns the new stop.

    `chance` is the most that any photon has of converting. The rest, most of all products, are never made.
    """
    born, ended = particles.born, particles.ended
    row = rows.stop
    for mother in range(rows.start, rows.stop):
        if particles.fate[mother] == ESCAPED:
            continue
        if row + MOST_PRODUCTS > len(particles.kind):
            return NO_ROOM
        kind, key = int(particles.kind[mother]), key_at(particles, mother)
        mass = np.float64(species.mass[kind])
        body = Body(mass, np.float64(ended.px[mother]), np.float64(ended.py[mother]), np.float64(ended.pz[mother]))
        if particles.fate[mother] == DECAYED:
            particles.mode[mother] = mode = choose_mode(species, kind, key)
            products = plan_decay(brood, species, mode, mass, key)
            origin = particles.origin[mother] if species.offspring[kind] == PRIMARY else species.offspring[kind]
        elif kind == PHOTON_KIND:
            body = Body(PAIR_MASS_GEV, body.px, body.py, body.pz)
            brood.kind[0], brood.kind[1] = ELECTRON_KIND, POSITRON_KIND
            products, origin = 2, CONVERSION
        else:
            body, products = plan_interaction(brood, species, kind, body, key)
            origin = INTERACTION

        wanted = 0
        for place in range(products):
            wanted |= matters(brood.kind[place], derive(key, place), chance) << place
        particles.first_daughter[mother] = row
        place = 0
        while wanted >> place:
            product = body
            if place + 1 < products:
                left = brood.left[place] if place + 2 < products else np.float64(species.mass[brood.kind[place + 1]])
                own = np.float64(species.mass[brood.kind[place]])
                product, body = split(body, own, left, derive(key, DRAW_SPLIT + place))
            if wanted >> place & 1:
                lineage = Lineage(int(particles.collision[mother]), mother, origin)
                enlist(particles, row, brood.kind[place], derive(key, place), lineage)
                born.x[row], born.y[row], born.z[row] = ended.x[mother], ended.y[mother], ended.z[mother]
                born.px[row], born.py[row], born.pz[row] = product.px, product.py, product.pz
                born.ct[row] = ended.ct[mother]
                row += 1
            place += 1
    return row
