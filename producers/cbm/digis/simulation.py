"""Turns a stretch of beam time into tables or slices of digis, with their truth.

A collision's signals depend on the seed and its number alone, and the noise on the seed and the time. A digi depends on
those of a bounded time around it, which are simulated with it. So any way to cut the beam time gives the same digis.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.batch import stable_order
from flesim.producers.cbm.digis.charge import (
    MOST_STRIPS,
    Passages,
    Signals,
    allocate_scratch,
    allocate_signals,
    collect,
    side_of,
)
from flesim.producers.cbm.digis.front_end import (
    CHANNELS,
    COUNTS,
    NOISE_BLOCK_PS,
    NoisePulses,
    Sources,
    allocate_triggers,
    digitise,
    draw_noise,
    electronics_of,
)
from flesim.producers.cbm.generated import Generator
from flesim.producers.cbm.hits.crossings import LATEST_CROSSING_PS, Crossings
from flesim.producers.cbm.hits.simulation import Recorded, SensorSimulation
from flesim.producers.cbm.particles import NO_ROOM
from flesim.producers.cbm.plan import (
    DIGIS_PER_TRACK,
    PS_PER_NS,
    READ_OUT_PS,
    START_PS,
    Times,
    noise_per_collision,
    tracks_per_collision,
)
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.simulation import Generated
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.digis import CHANNEL_SHIFT, MODULE_SHIFT, TICK_PS, TICK_SHIFT, slice_data
from flesim.stream.data.field import Field
from flesim.stream.data.sensors import STRIPS
from flesim.stream.data.timeslice import LATEST_PS
from flesim.stream.kernels.simd import WIDTH

JITTER_PS = 100_000
"""No digi is further from its signal's time: the normal numbers end before 7σ, and σ is at most 10 ns."""
BEFORE_PS, AFTER_PS = JITTER_PS, READ_OUT_PS - JITTER_PS
"""All of a collision's digis lie within these of it. Without pile-up the read-out is on for no longer."""
SIGNALS_PER_CROSSING = 6
"""The room that is kept for them, on one side."""
TRUTH = ("mc_particle", "mc_pdg", "mc_mother", "mc_mother_pdg", "mc_primary", "mc_p", "mc_x", "mc_y")


class _Digitised(NamedTuple):
    """A stretch's digis, in order."""

    tick: Array
    bits: Array
    """Their modules, channels and charges, packed."""
    crossing: Array
    """The one that left the most charge, or −1 for noise."""
    recorded: Callable[[], Array]
    """Gives the crossings that have a digi on each side."""
    around: range
    generated: Generated
    crossings: Crossings


class DigiSimulation(SensorSimulation):
    """Of a beam that has that many collisions, or no end."""

    def __init__(
        self,
        settings: SimulationSettings,
        field: Field,
        seed: int,
        collisions: int | None,
        generator: Generator | None = None,
    ) -> None:
        super().__init__(settings, field, seed, collisions, generator)
        detector, sensors = settings.detector, self._sensors
        self._seed, self._front_end, self._rules = seed, detector.front_end, electronics_of(detector.front_end)
        self._sides = [side_of(back, detector.silicon, detector.energy_loss_fluctuations) for back in (False, True)]
        self._by = field.at(*(axis.astype(float) for axis in (sensors.x, sensors.y, sensors.z)))[1].astype(np.float32)
        self._signals, self._triggers, self._scratch = allocate_signals(0), allocate_triggers(0), allocate_scratch()

        # How far before and after a stretch the signals matter. Its collisions' truth needs all of their digis too.
        self._history = JITTER_PS + self._rules.dead + 2 * self._rules.shaping
        self._ahead = AFTER_PS + self._rules.shaping
        self._start = self._stop = START_PS - BEFORE_PS
        if collisions is None:
            self._stop = LATEST_PS // 2
        elif collisions:
            self._stop = int(self._plan.arrivals.times(collisions - 1, collisions)[0]) + AFTER_PS

    @property
    def noise_per_collision(self) -> float:
        """The digis of noise in the tables."""
        return noise_per_collision(self._settings, self._plan.arrivals)

    def spans(self, digis: int) -> Iterator[tuple[int, int]]:
        """The start and stop of stretches with about that many digis, which together hold all."""
        gap, margins = self._plan.arrivals.mean_gap_ps, self._history + self._ahead
        noise = noise_per_collision(self._settings, self._plan.arrivals, drawn=True)
        step = max(round(digis * gap / (DIGIS_PER_TRACK * tracks_per_collision(self._settings) + noise)), margins)
        return ((start, start + step) for start in range(self._start, max(self._stop, self._start + 1), step))

    def tables(self, start_ps: int, stop_ps: int) -> dict[str, Columns]:
        """The `digis` and `collisions` with times in [start, stop), and with the truth their `particles`."""
        start, stop = self._while_on(start_ps, stop_ps)
        tick, bits, crossing, recorded, around, generated, crossings = self._digitise(start, stop)
        own, bits = self._plan.between(start, stop), bits.astype(np.int32)
        digis = {
            "time": tick * (TICK_PS / PS_PER_NS),
            "module": bits >> MODULE_SHIFT,
            "channel": (bits >> CHANNEL_SHIFT) & (CHANNELS - 1),
            "charge": bits & (COUNTS - 1),
        }
        wanted = slice(own.start - around.start, own.stop - around.start)
        collisions = self._collision_columns(generated, wanted)
        if not self._settings.truth:
            return {"digis": digis, "collisions": collisions}

        particles = self._particle_columns(generated, crossings, recorded())
        event = np.append(self._particles.collision[crossings.particle].astype(np.int64) + around.start, -1)
        digis |= {"mc_event": event.take(crossing)} | self._crossing_truth(particles, crossings, crossing, TRUTH)
        return {"digis": digis, "collisions": collisions, "particles": self._listed(particles, wanted)}

    def _record(self, start_ps: int, stop_ps: int) -> Recorded:
        start, stop = self._while_on(start_ps, stop_ps)
        made, first_tick = self._digitise(start, stop), start // TICK_PS
        digis = ((made.tick - first_tick) << TICK_SHIFT | made.bits).view(np.uint64)
        return Recorded(slice_data(digis, first_tick * TICK_PS), made.crossing, made.generated, made.crossings)

    def _while_on(self, start_ps: int, stop_ps: int) -> tuple[int, int]:
        start = min(max(start_ps, self._start), self._stop)
        return start, max(min(stop_ps, self._stop), start)

    def _digitise(self, start: int, stop: int) -> _Digitised:
        around = self._plan.between(start - self._history - LATEST_CROSSING_PS, stop + self._ahead)
        times = self._plan.arrivals.times(around.start, around.stop)
        generated, crossings = self.crossings(around.start, times)
        collision = self._particles.collision[crossings.particle]
        noise = self._noise(start - self._history, stop + self._ahead, times)
        sources, crossing_of, pulse_of = self._sources(crossings, times[collision], noise)
        passages = self._passages(crossings, crossing_of)
        sides = [self._side(back, passages, sources, noise, pulse_of) for back in (False, True)]

        def recorded() -> Array:
            seen = np.zeros((2, len(sources.time)), bool)
            for on_side, (_, _, largest) in zip(seen, sides, strict=True):
                on_side[largest] = True
            return np.asarray(crossing_of[(seen[0] & seen[1])[: len(crossing_of)]])

        tick, bits, source = np.concatenate(sides, axis=1)
        rows = np.flatnonzero(self._is_read_out(tick * TICK_PS, start, stop))
        keys = (tick.take(rows) - start // TICK_PS) * (len(self._alive) << MODULE_SHIFT) + bits.take(rows)
        rows = rows.take(stable_order(keys))
        crossing = np.append(crossing_of, np.full(len(pulse_of), -1)).take(source.take(rows))
        return _Digitised(tick.take(rows), bits.take(rows), crossing, recorded, around, generated, crossings)

    def _noise(self, start: int, stop: int, collisions: Times) -> NoisePulses:
        """At least all that matters between those times."""
        if self._settings.beam.pile_up:
            blocks = np.arange(start // NOISE_BLOCK_PS, stop // NOISE_BLOCK_PS + 1)
        else:
            reach = BEFORE_PS + self._history + self._ahead
            first = (collisions - BEFORE_PS - self._history) // NOISE_BLOCK_PS
            blocks = np.unique(first[:, None] + np.arange(reach // NOISE_BLOCK_PS + 2))
        return draw_noise(self._front_end, len(self._alive), self._seed, blocks[blocks >= 0])

    def _is_read_out(self, time: Times, start: int, stop: int) -> Array:
        wanted = (time >= start) & (time < stop)
        if not self._settings.beam.pile_up:
            since = (time - START_PS + BEFORE_PS) % round(self._plan.arrivals.mean_gap_ps)
            wanted &= since < BEFORE_PS + AFTER_PS
        return wanted

    def _sources(self, crossings: Crossings, collided_at: Times, noise: NoisePulses) -> tuple[Sources, Array, Array]:
        """Those in live stations, and their rows among the crossings and among the pulses."""
        time = np.concatenate((collided_at + np.rint(crossings.time).astype(np.int64), noise.time))
        sensor, crossed = np.concatenate((crossings.sensor, noise.sensor), dtype=np.int64), len(collided_at)
        since = time - (time.min() if len(time) else 0)
        clock = sensor * (since.max(initial=0) + self._rules.dead + 1) + since
        order = stable_order(clock)
        order = order[self._alive.take(sensor.take(order))]
        crossing_of, pulse_of = order[order < crossed], order[order >= crossed]
        order = np.concatenate((crossing_of, pulse_of))
        return Sources(sensor.take(order), time.take(order), clock.take(order)), crossing_of, pulse_of - crossed

    def _passages(self, crossings: Crossings, rows: Array) -> Passages:
        c, species = crossings, self._catalogue.table
        kind = self._particles.kind.take(c.particle)
        charge, mass, by = species.charge.take(kind), species.mass.take(kind), self._by.take(c.sensor)
        columns = c.key_low, c.key_high, c.entry_x, c.entry_y, c.tx, c.ty, charge / c.qp, mass, charge, c.deposit, by
        return Passages(*(column.take(rows) for column in columns))

    def _side(self, back: bool, passages: Passages, sources: Sources, noise: NoisePulses, pulse_of: Array) -> Array:
        """Its digis, as `digitise` gives them."""
        own = np.flatnonzero((noise.channel.take(pulse_of) >= STRIPS) == back)
        room, count = SIGNALS_PER_CROSSING * len(passages.x) + MOST_STRIPS * WIDTH + len(own) + 1, NO_ROOM
        while count == NO_ROOM:
            if len(self._signals.source) < room:
                self._signals, self._triggers = allocate_signals(2 * room), allocate_triggers(2 * room)
            out = Signals(*(column[: len(column) - len(own)] for column in self._signals))
            count, room = collect(passages, self._sides[back], *self._scratch, out), len(self._signals.source) + 1
        signals, rows = Signals(*(column[: count + len(own)] for column in self._signals)), pulse_of[own]
        pulses = own + len(passages.x), noise.channel[rows], noise.charge[rows], 0, 0
        for column, values in zip(signals, pulses, strict=True):
            column[count:] = values
        return digitise(signals, count, sources, self._rules, self._triggers)
