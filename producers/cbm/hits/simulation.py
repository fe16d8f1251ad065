"""Turns collisions into tables or slices of hits, with their truth.

A collision's particles and crossings depend on the seed and its number alone. Its hits also depend on the collisions
close in time, which are therefore simulated with it.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.producers.cbm.batch import stable_order
from flesim.producers.cbm.generated import Generator
from flesim.producers.cbm.hits.clusters import FoundHits, make_hits
from flesim.producers.cbm.hits.crossings import LATEST_CROSSING_PS, Crossings, Transport, allocate_crossings, cross
from flesim.producers.cbm.hits.planes import grid_of, planes_of, widest_slope
from flesim.producers.cbm.hits.wall import start_errors, wall_flight, wall_hits
from flesim.producers.cbm.material import core_width
from flesim.producers.cbm.particles import ACCEPTED, NO_ROOM, Span
from flesim.producers.cbm.plan import PS_PER_NS, BeamPlan, Times
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.simulation import Collider, Generated
from flesim.producers.cbm.truth import TruthTables, as_batch, look_up
from flesim.stream.data.columns import Array, Columns, taken
from flesim.stream.data.digis import DIGI_OVERLAP_PS
from flesim.stream.data.field import Field
from flesim.stream.data.hashing import mix
from flesim.stream.data.hits import HITS
from flesim.stream.data.sensors import SENSOR_THICKNESS_CM, sensors_of
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.truth import COLLISIONS, DECAYS, OWNERS, SEEN_PARTICLES, Origin
from flesim.stream.data.wall import START_TIMES, WALL_HITS

NEIGHBOURS_PS = 5 * LATEST_CROSSING_PS
"""Collisions further apart than this touch neither each other's hits nor their clusters' ids."""
CLUSTER_BITS = 24
"""A cluster's id is its collision's number, followed by this many bits for its place there and its side."""
CROSSINGS_PER_PARTICLE = 4
"""The room that is kept for them."""


def places_in_groups(group: Array, groups: int) -> tuple[Array, Array]:
    """The stable order by group, and each row's place within its own."""
    order, sizes = stable_order(group), np.bincount(group, minlength=groups)
    place = np.empty(len(group), np.int32)
    place[order] = np.arange(len(group)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return order, place


def longest_run(bits: Array) -> Array:
    """Of set bits."""
    run = np.zeros(len(bits), np.int32)
    while bits.any():
        run += bits != 0
        bits = bits & (bits >> 1)
    return run


class Recorded(NamedTuple):
    """What the sensors gave in a stretch of beam time."""

    data: dict[str, pa.RecordBatch]
    """The slice's batches. The first has the digis or hits."""
    crossing: Array
    """For each row of that one, the crossing that it is owed to, or −1."""
    generated: Generated
    crossings: Crossings


class SensorSimulation(Collider):
    """Flies the particles through the sensors, and knows their truth. A subclass adds the sensors' response."""

    def __init__(
        self,
        settings: SimulationSettings,
        field: Field,
        seed: int,
        collisions: int | None,
        generator: Generator | None = None,
    ) -> None:
        super().__init__(_without_fake_tracks(settings), field, seed, generator)
        self._plan = BeamPlan(settings, seed, collisions)
        detector, self._sensors = settings.detector, sensors_of(settings.detector)
        self._wall = cache(partial(wall_flight, detector, self._detector, field))  # Tables need no field so far back
        # The sensors reach beyond the stations' cone, and what flies there leaves hits too.
        stations = self._detector.stations._replace(outer_slope=widest_slope(self._sensors))
        self._detector = self._detector._replace(stations=stations)
        self._transport = Transport(
            planes_of(self._detector),
            grid_of(self._sensors, len(detector.stations_cm)),
            core_width(detector.scattering_tail),
            detector.energy_loss_fluctuations,
        )
        self._crossings, self._crossed, self._queued = allocate_crossings(0), 0, 0
        self._alive = ~np.isin(self._sensors.station + 1, detector.dead_stations)

    @abstractmethod
    def _record(self, start_ps: int, stop_ps: int) -> Recorded:
        """It simulates at least the collisions from LATEST_FLIGHT_PS before the start."""

    def time_slice(self, number: int, plan: BeamPlan) -> TimeSlice:
        start_ps, stop_ps = plan.core(number)
        window = start_ps - DIGI_OVERLAP_PS, stop_ps + DIGI_OVERLAP_PS
        data, crossing, generated, crossings = self._record(*window)
        times = generated.collisions["time"]
        in_core = (times >= start_ps) & (times < stop_ps)
        wall, wall_particle = self._time_of_flight(generated, *window)
        truth: dict[str, pa.RecordBatch] = {}
        if self._settings.truth:
            truth, row_of = self._slice_truth(generated, crossings, in_core)
            owners = {next(iter(data)): np.append(row_of.take(crossings.particle), np.int32(-1)).take(crossing)}
            owners["wall_hits"] = look_up(row_of, wall_particle)
            truth |= {name: as_batch({"particle": rows}, OWNERS) for name, rows in owners.items()}
        return TimeSlice(number, int(in_core.sum()), data | wall, truth, start_ps, stop_ps)

    def _time_of_flight(self, generated: Generated, start: int, stop: int) -> tuple[dict[str, pa.RecordBatch], Array]:
        """The wall hits and start times in [start, stop), and the row of each hit's particle, or −1 for a stray."""
        times, keys = generated.collisions["time"], mix(generated.collisions["number"], self._salt)
        hits = wall_hits(self._particles, self._flown.row[: self._queued], self._catalogue.table, self._wall())
        time = times.take(self._particles.collision.take(hits.particle)) + np.rint(hits.time).astype(np.int64)
        rows = np.flatnonzero((time >= start) & (time < stop))
        rows = rows[np.lexsort((hits.x.take(rows), time.take(rows)))]
        starts = np.sort(times + start_errors(keys, self._settings.detector.tof.start_ps))
        batches = {
            "wall_hits": pa.record_batch([column.take(rows) for column in (time, hits.x, hits.y)], schema=WALL_HITS),
            "start_times": pa.record_batch([starts[(starts >= start) & (starts < stop)]], schema=START_TIMES),
        }
        return batches, np.where(hits.is_own, hits.particle, -1).take(rows)

    def _slice_truth(
        self, generated: Generated, crossings: Crossings, in_core: Array
    ) -> tuple[dict[str, pa.RecordBatch], Array]:
        """The batches of particles, decays and collisions, and for each particle its row in the first, or −1."""
        particles, tracking = self._particles, self._settings.detector.tracking
        firsts = np.flatnonzero(np.diff(crossings.particle, prepend=-1))
        seen, bits = crossings.particle.take(firsts), self._alive.astype(np.int32) << self._sensors.station
        stations = np.bitwise_count(np.bitwise_or.reduceat(bits.take(crossings.sensor), firsts))
        p = np.sqrt(sum(getattr(particles.born, name).take(seen) ** 2 for name in ("px", "py", "pz")))
        particles.seen[seen[(stations >= tracking.min_stations) & (p >= tracking.min_momentum_gev)]] = ACCEPTED
        books = TruthTables(particles, generated.particles, self._catalogue.table, seen)
        counts = {"accepted": books.accepted(len(in_core)), "tracks": np.zeros(len(in_core)), "in_core": in_core}
        batches = {
            "particles": as_batch(books.tracks() | {"p": p}, SEEN_PARTICLES),
            "decays": as_batch(books.decays(*generated.primary_weights), DECAYS),
            "collisions": as_batch(generated.collisions | counts, COLLISIONS),
        }
        return batches, books.track

    def _follow(self, slots: Span) -> bool:
        if slots.start == 0:
            self._crossed, room = 0, CROSSINGS_PER_PARTICLE * len(self._particles.kind)
            if len(self._crossings.sensor) < room:
                self._crossings = allocate_crossings(room)
        queue, species = self._flown.row[slots.start : slots.stop], self._catalogue.table
        self._crossed = cross(
            self._particles, queue, species, self._detector, self._transport, self._crossings, self._crossed
        )
        self._queued = slots.stop
        return self._crossed != NO_ROOM

    def crossings(self, first: int, times_ps: Times) -> tuple[Generated, Crossings]:
        """Of collisions `first`, `first + 1`, …, in order of collision, particle and z."""
        self._crossed = self._queued = 0
        generated = self._generate(first, times_ps)
        row = self._crossings.particle[: self._crossed]
        order = stable_order(self._particles.collision[row].astype(np.int64) * generated.particles + row)
        return generated, Crossings(*(column.take(order) for column in self._crossings))

    def _collision_columns(self, generated: Generated, wanted: slice) -> Columns:
        collisions = taken(generated.collisions, wanted)
        return {"event": collisions.pop("number"), **collisions, "time": collisions["time"] / PS_PER_NS}

    def _listed(self, particles: Columns, wanted: slice) -> Columns:
        """Those of the wanted collisions, in order of collision."""
        return taken(particles, _in_order_within(self._particles.collision[: len(particles["event"])], wanted))

    def _particle_columns(self, generated: Generated, crossings: Crossings, with_hits: Array) -> Columns:
        """By row. `with_hits` are the crossings that both sides of their sensor recorded."""
        particles, rows, numbers = self._particles, slice(generated.particles), generated.collisions["number"]
        collision, mother, origin = particles.collision[rows], particles.mother[rows], particles.origin[rows]
        ids, pdg = places_in_groups(collision, len(numbers))[1], self._catalogue.table.pdg[particles.kind[rows]]
        stations = np.zeros(generated.particles, np.int32)
        np.bitwise_or.at(
            stations, crossings.particle[with_hits], 1 << self._sensors.station[crossings.sensor[with_hits]]
        )
        return {
            "event": numbers[collision],
            "particle": ids,
            "pdg": pdg,
            "mother": look_up(ids, mother),
            "mother_pdg": look_up(pdg, mother, 0),
            "primary": origin == int(Origin.PRIMARY),
            "origin": origin.astype(np.int8),
            "consecutive_hits": longest_run(stations),
            **{name: getattr(particles.born, name)[rows] for name in ("x", "y", "z", "px", "py", "pz")},
        }

    def _crossing_truth(
        self, particles: Columns, crossings: Crossings, crossing: Array, names: Sequence[str] = ()
    ) -> Columns:
        """For those rows of the crossings: the named columns, or else all."""
        sensors, row, half = self._sensors, crossings.particle, np.float32(SENSOR_THICKNESS_CM / 2)
        charge = self._catalogue.table.charge[self._particles.kind[row]]
        by_crossing = {
            "mc_particle": (particles["particle"][row], -1),
            "mc_p": (charge / crossings.qp, np.nan),
            "mc_pdg": (particles["pdg"][row], 0),
            "mc_mother": (particles["mother"][row], -1),
            "mc_mother_pdg": (particles["mother_pdg"][row], 0),
            "mc_primary": (particles["primary"][row], False),
            "mc_x": (sensors.x[crossings.sensor] + (crossings.entry_x + half * crossings.tx), np.nan),
            "mc_y": (sensors.y[crossings.sensor] + (crossings.entry_y + half * crossings.ty), np.nan),
            "mc_tx": (crossings.tx, np.nan),
            "mc_ty": (crossings.ty, np.nan),
            "mc_qp": (crossings.qp, np.nan),
        }
        named = {name: by_crossing[name] for name in names or by_crossing}
        # The −1 of a fake or of noise takes the value that is put last.
        return {name: np.append(known, known.dtype.type(none)).take(crossing) for name, (known, none) in named.items()}


class HitSimulation(SensorSimulation):
    """Of a beam that has that many collisions."""

    def _record(self, start_ps: int, stop_ps: int) -> Recorded:
        around = self._plan.between(start_ps - 2 * LATEST_CROSSING_PS, stop_ps + LATEST_CROSSING_PS)
        generated, crossings, found = self._hits(around)
        time = found.columns["time"]
        rows = np.flatnonzero((time >= start_ps) & (time < stop_ps))
        rows = rows[stable_order(time.take(rows) - time.min(initial=stop_ps))]
        hits = taken(found.columns | {"front": found.front, "back": found.back}, rows)
        batch = as_batch(hits | {"station": self._sensors.station.take(hits["module"])}, HITS)
        return Recorded({"hits": batch}, found.crossing.take(rows), generated, crossings)

    def _hits(self, collisions: range) -> tuple[Generated, Crossings, FoundHits]:
        times = self._plan.arrivals.times(collisions.start, collisions.stop)
        generated, crossings = self.crossings(collisions.start, times)
        time = times[self._particles.collision[crossings.particle]] + np.rint(crossings.time).astype(np.int64)
        return generated, crossings, make_hits(crossings, time, self._sensors, self._settings.detector)

    def tables(self, first: int, stop: int) -> dict[str, Columns]:
        """The `hits`, `collisions` and, with the truth, `particles` of those collisions, counted from the target."""
        arrivals, around = self._plan.arrivals, range(first, stop)
        if len(own := arrivals.times(first, stop)):
            around = self._plan.between(int(own[0]) - NEIGHBOURS_PS, int(own[-1]) + NEIGHBOURS_PS)
        generated, crossings, found = self._hits(around)
        collision = self._particles.collision[crossings.particle]

        def cluster_ids(leading: Array, side: int) -> Array:
            number = collision[leading].astype(np.int64) + around.start
            return np.asarray(number << CLUSTER_BITS | 2 * places_in_groups(collision[leading], len(around))[1] + side)

        wanted = slice(first - around.start, stop - around.start)
        owner = collision[np.where(found.crossing >= 0, found.crossing, found.front_crossings[found.front])]
        rows = _in_order_within(owner, wanted)
        measured = taken(found.columns, rows)
        hits = {
            "event": owner[rows].astype(np.int64) + around.start,
            "time": measured.pop("time") / PS_PER_NS,
            "station": self._sensors.station[measured["module"]],
            **measured,
            "front": cluster_ids(found.front_crossings, 0)[found.front[rows]],
            "back": cluster_ids(found.back_crossings, 1)[found.back[rows]],
        }
        collisions = self._collision_columns(generated, wanted)
        collisions["hits"] = np.bincount(hits["event"] - first, minlength=len(own)).astype(np.int32)
        if not self._settings.truth:
            return {"hits": hits, "collisions": collisions}

        crossing = found.crossing[rows]
        particles = self._particle_columns(generated, crossings, crossing[crossing >= 0])
        hits |= self._crossing_truth(particles, crossings, crossing) | {"mc_event": hits["event"]}
        return {"hits": hits, "collisions": collisions, "particles": self._listed(particles, wanted)}


def _in_order_within(collision: Array, wanted: slice) -> Array:
    """The rows of those collisions, in order of collision."""
    rows = np.flatnonzero((collision >= wanted.start) & (collision < wanted.stop))
    return np.asarray(rows[stable_order(collision[rows])])


def _without_fake_tracks(settings: SimulationSettings) -> SimulationSettings:
    """They stand for a track finder's mistakes, and are no particles."""
    tracking = settings.detector.tracking.model_copy(update={"fakes": 0.0})
    return settings.model_copy(update={"detector": settings.detector.model_copy(update={"tracking": tracking})})
