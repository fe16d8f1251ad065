"""The particles of a batch of collisions, as columns that the kernels fill one generation after another."""

from typing import Any, NamedTuple

import numpy as np

from flesim.producers.cbm.random import U64, Key
from flesim.stream.data.columns import Array
from flesim.stream.data.tracks import TRACKS
from flesim.stream.data.truth import AT_FIRST_HIT
from flesim.stream.kernels import records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import scatter
from flesim.stream.kernels.lanes import Real, gather, load, store
from flesim.stream.kernels.simd import WIDTH

ESCAPED, DECAYED, INTERACTED = 0, 1, 2
UNSEEN, ACCEPTED, TRACKED = 0, 1, 2
TRACK_COLUMNS = (*TRACKS.names[1:], *AT_FIRST_HIT)
NO_ROOM = -1
"""What a kernel returns when the columns are too short."""


class PhasePoint(NamedTuple):
    """Where a particle is, in cm, and its momentum, in GeV/c: as scalars, lanes or whole columns."""

    x: Real
    y: Real
    z: Real
    px: Real
    py: Real
    pz: Real
    ct: Real
    """Time since the collision, as cm of light."""


class Particles(NamedTuple):
    kind: Array
    collision: Array
    mother: Array
    """A row, or −1."""
    origin: Array
    key: Key
    born: PhasePoint
    ended: PhasePoint
    fate: Array
    """ESCAPED, DECAYED or INTERACTED."""
    mode: Array
    """The decay mode, for one that decayed."""
    first_daughter: Array
    seen: Array
    """UNSEEN, ACCEPTED or TRACKED."""
    slot: Array
    """For one that is tracked: its place among the flown."""


class Flown(NamedTuple):
    """The particles that are followed through the detector, side by side so that they fill the lanes."""

    row: Array
    track_time: Array
    """ps after the collision."""
    track: Array
    """TRACK_COLUMNS. Like the time, they mean nothing for a particle that is not tracked."""


class Span(NamedTuple):
    start: int
    stop: int


class Lineage(NamedTuple):
    collision: Any
    mother: int
    origin: int


def allocate(at_least: int) -> tuple[Particles, Flown]:
    capacity = (at_least // 1024 + 1) * 1024 + 48  # Columns whole pages apart would compete for the same cache sets.
    born, ended = (PhasePoint(*np.zeros((len(PhasePoint._fields), capacity), np.float32)) for _ in range(2))
    kind, collision, mother, origin, low, high, fate, mode, daughter, seen, slot = np.zeros((11, capacity), np.int32)
    particles = Particles(
        kind, collision, mother, origin, Key(low, high), born, ended, fate, mode, daughter, seen, slot
    )
    row, track_time = np.zeros(capacity + WIDTH, np.int32), np.zeros(capacity, np.int32)  # `pack` needs the room
    return particles, Flown(row, track_time, np.zeros((len(TRACK_COLUMNS), capacity), np.float32))


@inline
def enlist(particles: Particles, row: Any, kind: Any, key: Any, lineage: Lineage) -> None:
    """Says what a new particle is and where it comes from. From Python, it also takes a slice and arrays."""
    particles.kind[row] = kind
    particles.collision[row], particles.mother[row], particles.origin[row] = lineage
    particles.key.low[row], particles.key.high[row] = np.int32(key), np.int32(key >> U64(32))


@inline
def key_at(particles: Particles, row: int) -> Any:
    return U64(np.uint32(particles.key.low[row])) | U64(np.uint32(particles.key.high[row])) << U64(32)


load_key, gather_key = records.reader(Key, load), records.reader(Key, gather)
load_point, gather_point = records.reader(PhasePoint, load), records.reader(PhasePoint, gather)
store_point, scatter_point = records.writer(PhasePoint, store), records.writer(PhasePoint, scatter)
