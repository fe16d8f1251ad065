"""Fires particles one at a time and applies the paper's event selection.

Event number n is species n mod 13, and is a pure function of the seed and n.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.producers.gluex.calorimeters import MOST_SPOTS, SHOWER, SPOT, read_out
from flesim.producers.gluex.flight import PARTICLES, fly
from flesim.producers.gluex.geometry import BEAM_SPOT, PARTS, PASSIVE
from flesim.producers.gluex.motion import CROSSING, Record, State, Vector
from flesim.producers.gluex.plan import GunPlan
from flesim.producers.gluex.random import RandomState, normal, uniform
from flesim.producers.gluex.tracking import find_track, material_ahead, measure, refit
from flesim.stream.data.gluex import (
    ACCEPTED,
    ELECTRON,
    ELECTRON_MASS,
    FIRED,
    MULTIPLE_PARTICLES,
    MULTIPLE_VERTICES,
    ROWS,
    TARGET_END,
    TARGET_START,
    UNDETECTED,
)
from flesim.stream.data.hashing import mix
from flesim.stream.data.particles import KAON, MASS, PION, PROTON
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.kernels.compile import compiled

HIGHEST_MOMENTUM = 1.0
HYPOTHESES = ((-ELECTRON, ELECTRON_MASS), *((pdg, MASS[pdg]) for pdg in (PION, KAON, PROTON)))
"""The PDG code for a positive track, and the mass."""
FIT_EFFICIENCY, FEWEST_FITS = 0.995, 2
SPLIT_CHANCE = 0.045
"""That reconstruction makes two tracks or clusters of one, whatever the particle."""
SPLIT_OFF_GEV = (0.7, 8.0)
"""A hadronic shower of about this energy throws off a second cluster; and one that is matched to the same track."""

ROW = np.dtype([(field.name, pa.array([], field.type).to_numpy().dtype) for field in ROWS])
BLANK_ROW = np.array([(0, 0, *[np.nan] * (len(ROWS) - 2))], ROW)


@dataclass(frozen=True)
class Shots:
    rows: pa.RecordBatch
    """ROWS of the accepted events."""
    fired: pa.RecordBatch
    """FIRED of all of them."""


def fire(events: NDArray[np.int64], seed: int) -> Shots:
    """Fires the particles with these event numbers."""
    rows = np.empty(len(HYPOTHESES) * len(events), ROW)
    momenta, selection = np.empty(len(events), np.float32), np.empty(len(events), np.int8)
    count = _fire(events, mix(events, seed), rows, momenta, selection)
    pdg = PARTICLES["pdg"][events % len(PARTICLES)]
    return Shots(
        pa.record_batch([rows[name][:count] for name in ROWS.names], schema=ROWS),
        pa.record_batch([events, pdg.astype(np.int32), momenta, selection], schema=FIRED),
    )


@compiled
def aim(rng: RandomState) -> State:
    """Anywhere along the target, in any direction, with a flat spectrum."""
    at = Vector(
        BEAM_SPOT * normal(rng), BEAM_SPOT * normal(rng), TARGET_START + (TARGET_END - TARGET_START) * uniform(rng)
    )
    cosine, azimuth = 2.0 * uniform(rng) - 1.0, 2.0 * math.pi * uniform(rng)
    sine = math.sqrt(1.0 - cosine * cosine)
    heading = Vector(sine * math.cos(azimuth), sine * math.sin(azimuth), cosine)
    return State(at, heading, HIGHEST_MOMENTUM * uniform(rng), 0.0, 0.0)


@compiled
def shoot(
    particle: Record, start: State, shower: Record, spots: Record, common: Record, rows: Record, rng: RandomState
) -> tuple[int, int]:
    """The selection's verdict on one particle, and how many of `rows` it filled, each from the `common` features."""
    crossed = np.zeros(PARTS, CROSSING)
    flight = fly(particle, start, crossed, shower, spots, rng)
    if flight.decayed:
        return MULTIPLE_VERTICES, 0
    if flight.secondaries:
        return MULTIPLE_PARTICLES, 0
    charged = particle.charge != 0
    if shower.part == PASSIVE or not read_out(shower, spots, common, rng):
        return UNDETECTED, 0
    if charged and not find_track(crossed, particle.mass, common, rng):
        return UNDETECTED, 0
    single = (1.0 - SPLIT_CHANCE) * (math.exp(-common.E / SPLIT_OFF_GEV[int(charged)]) if flight.interacted else 1.0)
    if uniform(rng) > single:
        return MULTIPLE_PARTICLES, 0

    common.q = particle.charge
    if not charged:
        rows[0] = common
        return ACCEPTED, 1
    measured = measure(start, crossed, particle.mass, common, rng)
    material, fits = material_ahead(measured, particle.charge), 0
    for pdg, mass in HYPOTHESES:
        rows[fits] = common
        rows[fits].hypothesis = particle.charge * pdg
        if uniform(rng) < FIT_EFFICIENCY:
            fits += refit(measured, material, mass, shower.part, np.zeros(PARTS, CROSSING), rows[fits])
    return (ACCEPTED, fits) if fits >= FEWEST_FITS else (UNDETECTED, 0)


@compiled
def _fire(
    events: NDArray[np.int64],
    keys: RandomState,
    rows: Record,
    momenta: NDArray[np.float32],
    selection: NDArray[np.int8],
) -> int:
    shower, spots, common, count = np.empty(1, SHOWER), np.empty(MOST_SPOTS, SPOT), np.empty(1, ROW), 0
    for shot, event in enumerate(events):
        particle, rng = PARTICLES[event % len(PARTICLES)], keys[shot : shot + 1]
        shower[0].part, shower[0].count = PASSIVE, 0
        common[0] = BLANK_ROW[0]
        common[0].event = event
        start = aim(rng)
        selection[shot], filled = shoot(particle, start, shower[0], spots, common[0], rows[count:], rng)
        momenta[shot] = start.p
        count += filled
    return count


@dataclass(frozen=True)
class GunSource:
    plan: GunPlan
    seed: int

    def make(self, number: int) -> TimeSlice:
        events = self.plan.events(number)
        shots = fire(np.arange(events.start, events.stop), self.seed)
        truth = {"fired": shots.fired} if self.plan.settings.truth else {}
        return TimeSlice(number, len(events), {"rows": shots.rows}, truth)
