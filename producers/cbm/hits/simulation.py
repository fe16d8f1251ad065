"""Turns collisions into tables of hits and of their truth.

A collision's particles and crossings depend on the seed and its number alone. Its hits also depend on the collisions
close in time, which are therefore simulated with it.
"""

from collections.abc import Sequence

import numpy as np

from flesim.producers.cbm.batch import stable_order
from flesim.producers.cbm.generated import Generator
from flesim.producers.cbm.hits.clusters import make_hits
from flesim.producers.cbm.hits.crossings import LATEST_CROSSING_PS, Crossings, Transport, allocate_crossings, cross
from flesim.producers.cbm.hits.planes import grid_of, planes_of, widest_slope
from flesim.producers.cbm.material import core_width
from flesim.producers.cbm.particles import NO_ROOM, Span
from flesim.producers.cbm.plan import PS_PER_NS, BeamPlan, Times
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.simulation import Collider, Generated
from flesim.producers.cbm.truth import look_up
from flesim.stream.data.columns import Array, Columns, taken
from flesim.stream.data.field import Field
from flesim.stream.data.sensors import SENSOR_THICKNESS_CM, sensors_of
from flesim.stream.data.truth import Origin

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
        # The sensors reach beyond the stations' cone, and what flies there leaves hits too.
        stations = self._detector.stations._replace(outer_slope=widest_slope(self._sensors))
        self._detector = self._detector._replace(stations=stations)
        self._transport = Transport(
            planes_of(self._detector),
            grid_of(self._sensors, len(detector.stations_cm)),
            core_width(detector.scattering_tail),
            detector.energy_loss_fluctuations,
        )
        self._crossings, self._crossed = allocate_crossings(0), 0

    def _follow(self, slots: Span) -> bool:
        if slots.start == 0:
            self._crossed, room = 0, CROSSINGS_PER_PARTICLE * len(self._particles.kind)
            if len(self._crossings.sensor) < room:
                self._crossings = allocate_crossings(room)
        queue, species = self._flown.row[slots.start : slots.stop], self._catalogue.table
        self._crossed = cross(
            self._particles, queue, species, self._detector, self._transport, self._crossings, self._crossed
        )
        return self._crossed != NO_ROOM

    def crossings(self, first: int, times_ps: Times) -> tuple[Generated, Crossings]:
        """Of collisions `first`, `first + 1`, …, in order of collision, particle and z."""
        self._crossed = 0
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

    def tables(self, first: int, stop: int) -> dict[str, Columns]:
        """The `hits`, `collisions` and, with the truth, `particles` of those collisions, counted from the target."""
        arrivals, around = self._plan.arrivals, range(first, stop)
        if len(own := arrivals.times(first, stop)):
            around = self._plan.between(int(own[0]) - NEIGHBOURS_PS, int(own[-1]) + NEIGHBOURS_PS)
        times = arrivals.times(around.start, around.stop)
        generated, crossings = self.crossings(around.start, times)
        collision = self._particles.collision[crossings.particle]
        time = times[collision] + np.rint(crossings.time).astype(np.int64)
        found = make_hits(crossings, time, self._sensors, self._settings.detector)

        def cluster_ids(leading: Array, side: int) -> Array:
            number = collision[leading].astype(np.int64) + around.start
            return np.asarray(number << CLUSTER_BITS | 2 * places_in_groups(collision[leading], len(times))[1] + side)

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
