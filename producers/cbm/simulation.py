"""Turns collisions into tracks, truth and time slices. A collision depends on the seed and its number alone."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.producers.cbm.batch import Collided, SimulatedBatch, join, stable_order
from flesim.producers.cbm.decays import MOST_PRODUCTS, Brood, multiply
from flesim.producers.cbm.detector import build_detector, most_conversion_chance
from flesim.producers.cbm.generated import Catalogue, Generator, sizes
from flesim.producers.cbm.generated import Collisions as GivenCollisions
from flesim.producers.cbm.magnet import Ray
from flesim.producers.cbm.particles import NO_ROOM, TRACKED, Lineage, Span, allocate, enlist
from flesim.producers.cbm.plan import BeamPlan, Times, tracks_per_collision
from flesim.producers.cbm.primaries import CollisionVertices, Emission, emit
from flesim.producers.cbm.response import TRACK_TIME_LIMIT_PS, follow, launch
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.spectra import size_at
from flesim.producers.cbm.truth import TruthTables
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.field import Field
from flesim.stream.data.hashing import mix
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import LONG_SLICE_TRACKS, OVERLAP_PS
from flesim.stream.data.truth import Origin
from flesim.stream.kernels.simd import WIDTH

FIRST_CAPACITY = 1 << 15
MOST_AT_ONCE = 8192


class Generated(NamedTuple):
    """Some collisions, whose particles are in the collider's columns."""

    particles: int
    collisions: Columns
    """Their `number`, `time`, `x`, `y`, `z`, `centrality` and `weight`."""
    primary_weights: tuple[Array, Array]


class Collider(ABC):
    """Makes the particles of collisions, and all that those turn into. A subclass flies them through the detector.

    One for each thread: it reuses its columns.
    """

    def __init__(
        self, settings: SimulationSettings, field: Field, seed: int, generator: Generator | None = None
    ) -> None:
        self._settings, self._generator = settings, generator
        self._salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        self._detector = build_detector(settings, field)
        self._conversion_chance = most_conversion_chance(self._detector)
        self._emission = Emission(settings, from_file=generator is not None)
        self._catalogue = Catalogue()
        self._particles, self._flown = allocate(FIRST_CAPACITY)
        self._brood = Brood(np.zeros(MOST_PRODUCTS, np.int32), np.zeros(MOST_PRODUCTS))

    @abstractmethod
    def _follow(self, slots: Span) -> bool:
        """Flies the queued particles, and records how each ended. False if its columns are too short."""

    def _generate(self, first: int, times_ps: Times) -> Generated:
        numbers = np.arange(first, first + len(times_ps))
        collisions, centrality = self._draw_collisions(numbers)
        given = (
            self._generator.read(first, first + len(numbers)) if self._generator is not None and len(numbers) else None
        )
        counts = np.zeros((len(self._emission.emitters.kind), len(numbers)), np.int64)
        while (count := self._simulate(collisions, given, counts)) == NO_ROOM:
            self._particles, self._flown = allocate(2 * len(self._particles.kind))
        columns = {
            "number": numbers,
            "time": times_ps,
            "x": collisions.x,
            "y": collisions.y,
            "z": collisions.z,
            "centrality": centrality,
            "weight": self._emission.collision_weights(counts, collisions.size),
        }
        return Generated(count, columns, self._emission.primary_weights(counts, len(given.pdg) if given else 0))

    def _draw_collisions(self, numbers: NDArray[np.int64]) -> tuple[CollisionVertices, NDArray[np.float64]]:
        keys = mix(numbers, self._salt)
        bits = mix(np.tile(keys, 4), np.repeat(np.arange(4), len(keys))).reshape(4, -1)
        share, depth, rarity, turn = ((bits >> np.uint64(12)) + 0.5) * 2.0**-52
        beam, (low, high) = self._settings.beam, self._settings.centrality_range
        centrality = low + (high - low) * share if self._generator is None else np.full(len(keys), np.nan)
        radius, azimuth = beam.width_mm / 10 * np.sqrt(-2 * np.log(rarity)), 2 * np.pi * turn
        vertex = np.array([radius * np.cos(azimuth), radius * np.sin(azimuth), (depth - 0.5) * beam.target_um * 1e-4])
        return CollisionVertices(keys, size_at(centrality), *vertex.astype(np.float32)), centrality

    def _simulate(self, collisions: CollisionVertices, given: GivenCollisions | None, counts: NDArray[np.int64]) -> int:
        """Fills the particles' columns a generation at a time, and returns how many there are."""
        particles, stop = self._particles, len(given.pdg) if given else 0
        if stop > len(particles.kind):
            return NO_ROOM
        if given:
            self._place(given, collisions)
        species = self._catalogue.table
        rows, slots = Span(0, emit(particles, stop, self._emission.emitters, collisions, counts)), Span(0, 0)
        while rows.start < rows.stop:
            queued = launch(particles, rows, species, self._detector, self._flown.row[slots.stop :])
            slots = Span(slots.stop, slots.stop + queued)
            if not self._follow(slots):
                return NO_ROOM
            rows = Span(rows.stop, multiply(particles, rows, species, self._brood, self._conversion_chance))
        return rows.stop

    def _place(self, given: GivenCollisions, collisions: CollisionVertices) -> None:
        """Puts a generator's particles in the first rows, and sets their collisions' sizes."""
        rows, kind = slice(len(given.pdg)), self._catalogue.kinds(given.pdg)
        collision = np.repeat(np.arange(len(given)), np.diff(given.offsets))
        key = mix(collisions.key[collision], -1 - (np.arange(len(kind)) - given.offsets[collision]))
        enlist(self._particles, rows, kind, key, Lineage(collision, -1, Origin.PRIMARY))
        vertex = collisions.x[collision], collisions.y[collision], collisions.z[collision]
        for column, values in zip(self._particles.born, (*vertex, given.px, given.py, given.pz, 0), strict=True):
            column[rows] = values
        collisions.size[:] = sizes(given, collision, self._catalogue.table.charge[kind])


class Simulation(Collider):
    """Of fitted tracks."""

    def __init__(
        self, settings: SimulationSettings, field: Field, seed: int, generator: Generator | None = None
    ) -> None:
        super().__init__(settings, field, seed, generator)
        self._at_once = min(int(1.5 * LONG_SLICE_TRACKS / tracks_per_collision(settings)), MOST_AT_ONCE)
        self._trail = Ray(*np.zeros((len(Ray._fields), len(self._detector.stations.z) * WIDTH), np.float32))

    def _follow(self, slots: Span) -> bool:
        follow(self._particles, self._flown, slots, self._catalogue.table, self._detector, self._trail)
        return True

    def collide(self, first: int, times_ps: Times, particles: bool = False) -> Collided:
        """Collisions `first`, `first + 1`, … at those times. Their tracks come by collision, and by time within one.

        The truth comes whatever the settings say, and includes the table of all particles if asked.
        """
        batch = self.batch(first, times_ps, truth=True, particles=particles)
        collision = batch.truth["tracks"]["collision"].astype(np.int64)
        since = batch.time - times_ps[collision] + TRACK_TIME_LIMIT_PS
        return batch.in_order(stable_order(collision * 4 * TRACK_TIME_LIMIT_PS + since))

    def batch(self, first: int, times_ps: Times, truth: bool, particles: bool = False) -> SimulatedBatch:
        """Good until the next call."""
        if len(times_ps) <= self._at_once:
            return self._batch(first, times_ps, truth, particles)
        starts = range(0, len(times_ps), self._at_once)
        parts = (self._batch(first + at, times_ps[at : at + self._at_once], truth, particles) for at in starts)
        return join([part.detached() for part in parts])

    def _batch(self, first: int, times_ps: Times, truth: bool, all_particles: bool) -> SimulatedBatch:
        generated = self._generate(first, times_ps)
        particles, count, collisions = self._particles, generated.particles, len(times_ps)
        tracked = np.flatnonzero(particles.seen[:count] == TRACKED)
        tracked = tracked.take(np.argsort(particles.collision.take(tracked).astype(np.uint16), kind="stable"))
        collision = particles.collision.take(tracked)
        slots = particles.slot.take(tracked)
        time = times_ps.take(collision) + self._flown.track_time.take(slots)
        if not truth:
            return SimulatedBatch(time, self._flown.track, slots, {}, count)

        books = TruthTables(particles, count, self._catalogue.table, tracked)
        tables = {
            "tracks": books.tracks(),
            "decays": books.decays(*generated.primary_weights),
            "collisions": {
                **generated.collisions,
                "accepted": books.accepted(collisions),
                "tracks": np.diff(np.searchsorted(collision, np.arange(collisions + 1, dtype=np.int32))),
                "in_core": np.ones(collisions, np.bool_),
            },
        }
        return SimulatedBatch(
            time,
            self._flown.track,
            slots,
            tables | ({"particles": books.particles(self._flown)} if all_particles else {}),
            count,
        )

    def time_slice(self, number: int, plan: BeamPlan) -> TimeSlice:
        start, stop = plan.core(number)
        earliest, latest = start - OVERLAP_PS, stop + OVERLAP_PS
        numbers = plan.between(earliest - TRACK_TIME_LIMIT_PS, latest + TRACK_TIME_LIMIT_PS)
        times = plan.arrivals.times(numbers.start, numbers.stop)
        in_core = (times >= start) & (times < stop)
        batch = self.batch(numbers.start, times, self._settings.truth)
        if self._settings.truth:
            batch.truth["collisions"]["in_core"] = in_core

        order = stable_order(batch.time - batch.time.min(initial=latest))
        low, high = np.count_nonzero(batch.time < earliest), np.count_nonzero(batch.time < latest)
        collided = batch.in_order(order[low:high])
        return TimeSlice(number, int(in_core.sum()), {"tracks": collided.tracks}, collided.truth, start, stop)
