"""The true flight of one particle, from the target until it decays, interacts, stops or leaves the hall.

The hadronic figures are estimates, tuned to the paper's cuts and its Table 1.
"""

import math
from typing import NamedTuple

import numpy as np

from flesim.producers.gluex.calorimeters import cascade, deposit, hadronic, light_yield
from flesim.producers.gluex.geometry import BCAL, CELLS, FCAL, MAGNET, PASSIVE, cell_of
from flesim.producers.gluex.motion import (
    AT_REST_GEV,
    LONGEST_PATH,
    Record,
    State,
    advance,
    beta,
    kinetic,
    moved,
    note_crossing,
    reach,
    stopping_power,
)
from flesim.producers.gluex.random import RandomState, exponential, uniform
from flesim.stream.data.gluex import ELECTRON, LIGHT_CM_PER_NS, PHOTON, SPECIES
from flesim.stream.kernels.compile import compiled, inline

ABSORBED, DECAYS, ANNIHILATES = range(3)


class Behaviour(NamedTuple):
    lifetime_ns: float = math.inf
    at_rest: int = ABSORBED
    cross_section: float = 0.0
    """Inelastic, over a fast nucleon's."""
    released_gev: float = 0.0
    """What an interaction frees besides the kinetic energy."""
    late_chance: float = 0.0
    """That a shower has a slow part: neutrons, or a K⁺ that stops and decays."""
    late_ns: float = 0.0
    """The mean delay of that part."""


BEHAVIOURS = {
    "p": Behaviour(cross_section=1.0, late_chance=0.05, late_ns=1.5),
    "pbar": Behaviour(at_rest=ANNIHILATES, cross_section=2.2, released_gev=1.88, late_chance=0.3, late_ns=3.0),
    "K+": Behaviour(12.38, DECAYS, cross_section=0.6, released_gev=0.2, late_chance=0.55, late_ns=5.0),
    "K-": Behaviour(12.38, ANNIHILATES, cross_section=1.2, released_gev=0.49, late_chance=0.1, late_ns=1.5),
    "mu+": Behaviour(2197.0, DECAYS),
    "mu-": Behaviour(2197.0),
    "pi+": Behaviour(26.03, DECAYS, cross_section=1.15, released_gev=0.07, late_chance=0.6, late_ns=4.0),
    "pi-": Behaviour(26.03, ANNIHILATES, cross_section=1.15, released_gev=0.14, late_chance=0.6, late_ns=4.0),
    "e+": Behaviour(),
    "e-": Behaviour(),
    "gamma": Behaviour(),
    "KL": Behaviour(51.16, cross_section=1.0, released_gev=0.5, late_chance=0.4, late_ns=1.5),
    "n": Behaviour(cross_section=1.0, late_chance=0.4, late_ns=1.5),
}

PARTICLES = np.array(
    [(species.pdg, species.charge, species.mass, *BEHAVIOURS[species.name]) for species in SPECIES],
    [("pdg", int), ("charge", int), ("mass", float), *Behaviour.__annotations__.items()],
)
"""In the order of SPECIES, for compiled code."""

GATE_NS = 500.0
"""A stopped particle that decays later than this belongs to no event."""
CALORIMETER_STEP = 2.0
SOFTEST_PHOTON = 0.01
"""As a share of the electron's energy."""
PHOTONS_PER_RADIATION_LENGTH = -math.log(SOFTEST_PHOTON)
SECONDARIES_GEV = 1.5
"""An interaction ahead of the calorimeters that frees about this much makes tracks of its own."""


class Flight(NamedTuple):
    decayed: bool
    secondaries: bool
    """It made other particles that the detector sees."""
    interacted: bool
    """In a calorimeter, as a hadron."""


@inline
def sampled_ionisation(p: float, mass: float) -> float:
    """What a thin layer's truncated mean sees: Landau's most probable loss, with Fermi's plateau. About 1 at least."""
    speed_squared = beta(p, mass) ** 2
    return (7.3 - math.log(1.0 - speed_squared + 1.0 / 31.0**2) - speed_squared) / (9.7 * speed_squared)


@compiled
def fly(particle: Record, state: State, crossed: Record, shower: Record, spots: Record, rng: RandomState) -> Flight:
    """Notes each part that it crosses, and leaves its spots in the first calorimeter that it enters."""
    mass, charge = particle.mass, particle.charge
    is_photon, is_electron = particle.pdg == PHOTON, abs(particle.pdg) == ELECTRON
    life_left = particle.lifetime_ns * exponential(rng)
    free_paths_left = exponential(rng)
    while True:
        ring, plane = cell_of(state.at.x, state.at.y, state.at.z)
        if ring < 0 or state.path > LONGEST_PATH:
            return Flight(False, False, False)
        cell = CELLS[ring, plane]
        if cell.part in (BCAL, FCAL) and shower.part == PASSIVE:
            shower.part, shower.x, shower.y, shower.z = cell.part, state.at.x, state.at.y, state.at.z
        absorbing = cell.part in (BCAL, FCAL, MAGNET)
        if is_electron and absorbing:
            break
        if charge and kinetic(state.p, mass) < AT_REST_GEV:
            if particle.at_rest == ANNIHILATES:
                break
            return Flight(particle.at_rest == DECAYS and state.time + life_left < GATE_NS, False, False)

        loss = cell.least_loss * stopping_power(state.p, mass) if charge else 0.0
        per_cm = 7.0 / 9.0 / cell.radiation_length if is_photon else particle.cross_section / cell.interaction_length
        to_decay = life_left * LIGHT_CM_PER_NS * state.p / mass
        to_interaction = free_paths_left / per_cm
        length = min(reach(state, ring, plane, charge, mass, loss), to_decay, to_interaction)
        if charge and cell.part in (BCAL, FCAL):
            length = min(length, CALORIMETER_STEP)
        before, state = state, advance(state, length, charge, mass, loss)
        if charge:
            note_crossing(crossed[cell.part], before, length, sampled_ionisation(0.5 * (before.p + state.p), mass))
            if cell.part in (BCAL, FCAL):
                energy = (kinetic(before.p, mass) - kinetic(state.p, mass)) * light_yield(cell.part, before.p, mass)
                middle = moved(before.at, before.heading, 0.5 * length)
                deposit(shower, spots, middle, 0.5 * (before.time + state.time), energy)
        if length == to_decay:
            return Flight(True, False, False)
        if length == to_interaction:
            break
        life_left -= length * mass / (LIGHT_CM_PER_NS * before.p)
        free_paths_left -= length * per_cm
        if is_electron and uniform(rng) < PHOTONS_PER_RADIATION_LENGTH * length / cell.radiation_length:
            kept = 1.0 - SOFTEST_PHOTON ** uniform(rng)
            state = State(state.at, state.heading, kept * state.p, state.time, state.path)

    available = kinetic(state.p, mass) + particle.released_gev
    if not absorbing:
        made_tracks = is_photon or uniform(rng) > math.exp(-((available / SECONDARIES_GEV) ** 2))
        return Flight(False, made_tracks, False)
    if cell.part == MAGNET:
        return Flight(False, False, False)
    if is_photon or is_electron:
        cascade(shower, spots, state, available, rng)
        return Flight(False, False, False)
    hadronic(shower, spots, state, available, particle, rng)
    return Flight(False, False, True)
