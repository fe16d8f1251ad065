"""One step of a particle through field and material, for the true flight and the track fits alike."""

import math
from typing import Any, NamedTuple

import numpy as np

from flesim.producers.gluex.geometry import PLANES, RADII, field_tesla
from flesim.stream.data.gluex import LIGHT_CM_PER_NS
from flesim.stream.kernels.compile import compiled, inline

GEV_PER_TESLA_CM = 0.00299792458
NUDGE = 0.02
"""A step overshoots its boundary by this many cm, to end inside the next cell."""
LONGEST_STEP, LARGEST_TURN, LARGEST_LOSS = 60.0, 0.4, 0.2
LONGEST_PATH = 1500.0
AT_REST_GEV = 0.002

Record = Any
"""An element of a structured array, whose fields compiled code reads and writes as attributes."""

CROSSING = np.dtype([(name, float) for name in ("length", "across", "along", "ionisation", "time", "path", "p")])
"""A passage through one part: its length in all, across the beam and along it; the ionisation that the part sees,
summed over that length; and the time, path and momentum on entering."""


class Vector(NamedTuple):
    x: float
    y: float
    z: float


class State(NamedTuple):
    at: Vector
    heading: Vector
    p: float
    time: float
    path: float


@inline
def dot(a: Vector, b: Vector) -> float:
    return a.x * b.x + a.y * b.y + a.z * b.z


@inline
def moved(at: Vector, heading: Vector, length: float) -> Vector:
    return Vector(at.x + length * heading.x, at.y + length * heading.y, at.z + length * heading.z)


@inline
def between(start: Vector, end: Vector) -> Vector:
    return moved(end, start, -1.0)


@inline
def norm(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@inline
def across(a: Vector) -> float:
    """The length of the part that is transverse to the beam."""
    return math.sqrt(a.x * a.x + a.y * a.y)


@inline
def unit(a: Vector) -> Vector:
    length = norm(a)
    return Vector(a.x / length, a.y / length, a.z / length)


@inline
def beta(p: float, mass: float) -> float:
    return p / math.sqrt(p * p + mass * mass)


@inline
def kinetic(p: float, mass: float) -> float:
    return math.sqrt(p * p + mass * mass) - mass


@inline
def momentum(kinetic_energy: float, mass: float) -> float:
    return math.sqrt(kinetic_energy * (kinetic_energy + 2.0 * mass))


@compiled
def stopping_power(p: float, mass: float) -> float:
    """Bethe's mean loss over its minimum, for an excitation energy of 100 eV. The density effect caps the rise."""
    speed_squared = beta(p, mass) ** 2
    return (9.2 + math.log(min((p / mass) ** 2, 60.0)) - speed_squared) / (11.66 * speed_squared)


@compiled
def reach(state: State, ring: int, plane: int, charge: int, mass: float, loss: float) -> float:
    """How far the next step may go: to its cell's wall, while it neither turns nor slows by much."""
    at, heading = state.at, state.heading
    length = LONGEST_STEP
    if heading.z != 0.0:
        length = min(length, (PLANES[plane + (heading.z > 0.0)] - at.z) / heading.z)
    sine_squared = across(heading) ** 2
    if sine_squared > 0.0:
        closest = -(at.x * heading.x + at.y * heading.y) / sine_squared
        inner = closest**2 + (RADII[ring] ** 2 - across(at) ** 2) / sine_squared
        outer = closest**2 + (RADII[ring + 1] ** 2 - across(at) ** 2) / sine_squared
        length = min(length, closest - math.sqrt(inner) if closest > 0.0 < inner else closest + math.sqrt(outer))
    if charge != 0:
        turning = LARGEST_TURN * state.p / (GEV_PER_TESLA_CM * field_tesla(at.z))
        length = min(length, turning, LARGEST_LOSS * kinetic(state.p, mass) / loss)
    return length + NUDGE


@compiled
def advance(state: State, length: float, charge: int, mass: float, loss: float) -> State:
    """Along a helix, losing `loss` GeV/cm."""
    at, heading = state.at, state.heading
    p = momentum(max(kinetic(state.p, mass) - loss * length, 0.5 * AT_REST_GEV), mass) if charge else state.p
    mean_p = 0.5 * (state.p + p)
    time = state.time + length / (beta(mean_p, mass) * LIGHT_CM_PER_NS)
    if charge == 0:
        return State(moved(at, heading, length), heading, p, time, state.path + length)

    end_z = at.z + length * heading.z
    field_before, field_after = field_tesla(at.z), field_tesla(end_z)
    bending = charge * GEV_PER_TESLA_CM / mean_p
    half_turn = -0.25 * bending * (field_before + field_after) * length
    cosine, sine = math.cos(half_turn), math.sin(half_turn)
    chord = Vector(cosine * heading.x - sine * heading.y, sine * heading.x + cosine * heading.y, heading.z)
    shortened = length * sine / half_turn
    end = Vector(at.x + shortened * chord.x, at.y + shortened * chord.y, end_z)
    # Where the field fades it has a radial part, −(r/2) dB/dz, which kicks the particle around the beam.
    kick = 0.25 * bending * (field_after - field_before)
    heading = Vector(
        cosine * chord.x - sine * chord.y + kick * (at.y + end.y),
        sine * chord.x + cosine * chord.y - kick * (at.x + end.x),
        heading.z,
    )
    return State(end, unit(heading), p, time, state.path + length)


@compiled
def note_crossing(crossing: Record, state: State, length: float, ionisation: float) -> None:
    if crossing.length == 0.0:
        crossing.time, crossing.path, crossing.p = state.time, state.path, state.p
    crossing.length += length
    crossing.across += length * across(state.heading)
    crossing.along += length * abs(state.heading.z)
    crossing.ionisation += length * ionisation
