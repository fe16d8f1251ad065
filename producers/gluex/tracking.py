"""What the chambers and counters report of a track, and its fit under each mass hypothesis.

The chambers measure one curvature. Each hypothesis then makes its own allowance for the energy lost ahead of them,
and is followed outwards with its own mass, so that momentum, path lengths and predicted time differ between the rows.
"""

import math

import numpy as np

from flesim.producers.gluex.calorimeters import scatter
from flesim.producers.gluex.geometry import (
    BCAL,
    CDC,
    CDC_STRAW,
    CELLS,
    DIRC,
    FCAL,
    FDC,
    FDC_PACKAGE,
    FDC_PLANES,
    MAGNET,
    SILICA_INDEX,
    START_COUNTER,
    TOF,
    cell_of,
)
from flesim.producers.gluex.motion import (
    AT_REST_GEV,
    LONGEST_PATH,
    Record,
    State,
    Vector,
    across,
    advance,
    beta,
    between,
    dot,
    kinetic,
    momentum,
    moved,
    norm,
    note_crossing,
    reach,
    stopping_power,
    unit,
)
from flesim.producers.gluex.random import RandomState, normal, uniform
from flesim.stream.kernels.compile import compiled, inline

HIT_EFFICIENCY, TRACK_EFFICIENCY, FEWEST_HITS, MOST_STRAWS = 0.95, 0.96, 6, 45
GAS_GEV_PER_CM, PLASTIC_GEV_PER_CM = 1.84e-6, 1.8e-3
IONISATION_WIDTH = 0.45
"""Relative, for one hit: 9% for a track through the whole CDC."""
START_COUNTER_NS, TOF_NS, CHERENKOV_RAD = 0.234, 0.105, 0.004
MOMENTUM_SCATTERING, MOMENTUM_PER_GEV = 0.011, 0.015
SCATTERING_RAD_GEV, ANGLE_RAD = 0.002, 0.003
"""Highland's angle times βp, for the 2% of a radiation length ahead of the chambers; and the chambers' own error."""
VERTEX_CM = (0.1, 0.4)
MATCH_CM = 25.0


@inline
def smeared_ionisation(crossing: Record, scale: float, width: float, rng: RandomState) -> float:
    return float(scale * crossing.ionisation / crossing.length * math.exp(width * normal(rng)))


@compiled
def count_hits(crossed: float, rng: RandomState) -> int:
    hits = 0
    for _ in range(int(crossed + uniform(rng))):
        hits += uniform(rng) < HIT_EFFICIENCY
    return hits


@compiled
def find_track(crossed: Record, mass: float, row: Record, rng: RandomState) -> bool:
    """Fills the features that no hypothesis changes. False if the track is not found."""
    row.CDChits = count_hits(min(crossed[CDC].across / CDC_STRAW, MOST_STRAWS), rng)
    row.FDChits = count_hits(crossed[FDC].along / FDC_PACKAGE * FDC_PLANES, rng)
    if row.CDChits + row.FDChits < FEWEST_HITS or uniform(rng) > TRACK_EFFICIENCY:
        return False
    if row.CDChits > 0:
        row.dEdxCDC = smeared_ionisation(crossed[CDC], GAS_GEV_PER_CM, IONISATION_WIDTH / math.sqrt(row.CDChits), rng)
    if row.FDChits > 0:
        row.dEdxFDC = smeared_ionisation(crossed[FDC], GAS_GEV_PER_CM, IONISATION_WIDTH / math.sqrt(row.FDChits), rng)
    if crossed[START_COUNTER].length > 0.0:
        row.dEdxSc = smeared_ionisation(crossed[START_COUNTER], PLASTIC_GEV_PER_CM, 0.2, rng)
        row.tofSc = crossed[START_COUNTER].time + START_COUNTER_NS * normal(rng)
    if crossed[TOF].length > 0.0:
        row.dEdxTOF = smeared_ionisation(crossed[TOF], PLASTIC_GEV_PER_CM, 0.12, rng)
        row.tofTOF = crossed[TOF].time + TOF_NS * normal(rng)
    if crossed[DIRC].length > 0.0 and SILICA_INDEX * beta(crossed[DIRC].p, mass) > 1.0:
        row.thetac = math.acos(1.0 / (SILICA_INDEX * beta(crossed[DIRC].p, mass))) + CHERENKOV_RAD * normal(rng)
    return True


@inline
def first_chamber(crossed: Record) -> int:
    return CDC if crossed[CDC].length > 0.0 else FDC


@compiled
def measure(start: State, crossed: Record, mass: float, row: Record, rng: RandomState) -> State:
    """The vertex and direction as fitted, with the momentum that the track had on entering the chambers."""
    p = crossed[first_chamber(crossed)].p
    speed, sine = beta(p, mass), max(across(start.heading), 0.1)
    few_hits = math.sqrt(max(24.0 / (row.CDChits + row.FDChits), 1.0))
    resolution = math.hypot(MOMENTUM_SCATTERING / speed, MOMENTUM_PER_GEV * p) * few_hits
    heading = unit(moved(start.heading, scatter(rng, 1.0), math.hypot(SCATTERING_RAD_GEV / (speed * p), ANGLE_RAD)))
    error = scatter(rng, 1.0)
    at = moved(start.at, Vector(VERTEX_CM[0] * error.x, VERTEX_CM[0] * error.y, VERTEX_CM[1] * error.z / sine), 1.0)
    row.xTrack, row.yTrack, row.zTrack = at
    return State(at, heading, p * math.exp(resolution * normal(rng)), 0.0, 0.0)


@compiled
def material_ahead(state: State, charge: int) -> float:
    """What a minimum-ionising particle on this track loses before the chambers, in GeV."""
    lost = 0.0
    while state.path < LONGEST_PATH:
        ring, plane = cell_of(state.at.x, state.at.y, state.at.z)
        if ring < 0 or CELLS[ring, plane].part in (CDC, FDC):
            break
        length = reach(state, ring, plane, charge, 0.0, 0.0)
        lost += length * CELLS[ring, plane].least_loss
        state = advance(state, length, charge, 0.0, 0.0)
    return lost


@inline
def momentum_at_vertex(p: float, mass: float, material: float) -> float:
    for _ in range(6):
        p = momentum(kinetic(p, mass) + stopping_power(p, mass) * material / 6.0, mass)
    return p


@compiled
def refit(measured: State, material: float, mass: float, calorimeter: int, crossed: Record, row: Record) -> bool:
    """Fills the features of one hypothesis. False if such a particle would not have reached the shower."""
    charge = int(row.q)
    state = State(measured.at, measured.heading, momentum_at_vertex(measured.p, mass, material), 0.0, 0.0)
    row.px, row.py, row.pz = moved(Vector(0.0, 0.0, 0.0), state.heading, state.p)
    while True:
        ring, plane = cell_of(state.at.x, state.at.y, state.at.z)
        if ring < 0 or state.path > LONGEST_PATH or kinetic(state.p, mass) < AT_REST_GEV:
            return False
        cell = CELLS[ring, plane]
        if cell.part in (BCAL, FCAL, MAGNET):
            break
        loss = cell.least_loss * stopping_power(state.p, mass)
        length = reach(state, ring, plane, charge, mass, loss)
        note_crossing(crossed[cell.part], state, length, 0.0)
        state = advance(state, length, charge, mass, loss)
    if cell.part != calorimeter:
        return False

    row.tFlight = state.time
    if crossed[START_COUNTER].length > 0.0 and not np.isnan(row.tofSc):
        row.pathLengthSc = crossed[START_COUNTER].path
    if crossed[TOF].length > 0.0 and not np.isnan(row.tofTOF):
        row.pathLengthTOF = crossed[TOF].path
    shower = Vector(float(row.xShower), float(row.yShower), float(row.zShower))
    nearest = moved(state.at, state.heading, dot(between(state.at, shower), state.heading))
    distance = norm(between(shower, nearest))
    if calorimeter == BCAL:
        row.bCalPathLength, row.DOCA, row.deltaz = state.path, distance, nearest.z - shower.z
        sine = shower.x * nearest.y - shower.y * nearest.x
        row.deltaphi = math.atan2(sine, shower.x * nearest.x + shower.y * nearest.y)
    else:
        row.fCalPathLength, row.docaTrack = state.path, distance
    return distance < MATCH_CM
