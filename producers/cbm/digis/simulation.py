"""Turns a stretch of beam time into tables of digis and of their truth.

A collision's signals depend on the seed and its number alone, and the noise on the seed and the time. A digi depends on
those of a bounded time around it, which are simulated with it. So any way to cut the beam time gives the same digis.
"""

from collections.abc import Iterator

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
    NOISE_BLOCK_PS,
    NoisePulses,
    adc_counts,
    discriminator_of,
    draw_noise,
    noise_per_ps,
    trigger,
)
from flesim.producers.cbm.generated import Generator
from flesim.producers.cbm.hits.crossings import LATEST_CROSSING_PS, Crossings
from flesim.producers.cbm.hits.simulation import SensorSimulation
from flesim.producers.cbm.particles import NO_ROOM
from flesim.producers.cbm.plan import PS_PER_NS, START_PS, Times, tracks_per_collision
from flesim.producers.cbm.settings import SimulationSettings
from flesim.stream.data.columns import Array, Columns, joined, taken
from flesim.stream.data.digis import TICK_PS
from flesim.stream.data.field import Field
from flesim.stream.data.sensors import STRIPS
from flesim.stream.data.timeslice import LATEST_PS
from flesim.stream.kernels.simd import WIDTH

JITTER_PS = 100_000
"""No digi is further from its signal's time: the normal numbers end before 7σ, and σ is at most 10 ns."""
BEFORE_PS, AFTER_PS = JITTER_PS, LATEST_CROSSING_PS + JITTER_PS
"""All of a collision's digis lie within these of it. Without pile-up the read-out is on for no longer."""
DIGIS_PER_TRACK = 50
"""Roughly: it only sizes batches."""
SIGNALS_PER_CROSSING = 6
"""The room that is kept for them, on one side."""
TRUTH = ("mc_particle", "mc_pdg", "mc_mother", "mc_mother_pdg", "mc_primary", "mc_p", "mc_x", "mc_y")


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
        self._seed, self._front_end, self._rules = seed, detector.front_end, discriminator_of(detector.front_end)
        self._sides = [side_of(back, detector.silicon, detector.energy_loss_fluctuations) for back in (False, True)]
        self._alive = ~np.isin(sensors.station + 1, detector.dead_stations)
        self._by = field.at(*(axis.astype(float) for axis in (sensors.x, sensors.y, sensors.z)))[1].astype(np.float32)
        self._signals, self._scratch = allocate_signals(0), allocate_scratch()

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
        on_ps = self._plan.arrivals.mean_gap_ps if self._settings.beam.pile_up else BEFORE_PS + AFTER_PS
        return noise_per_ps(self._front_end) * CHANNELS * int(self._alive.sum()) * on_ps

    def spans(self, digis: int) -> Iterator[tuple[int, int]]:
        """The start and stop of stretches with about that many digis, which together hold all."""
        gap, margins = self._plan.arrivals.mean_gap_ps, self._history + self._ahead
        drawn_ps = gap if self._settings.beam.pile_up else min(gap, margins + NOISE_BLOCK_PS)
        noise = noise_per_ps(self._front_end) * CHANNELS * len(self._alive) * drawn_ps
        step = max(round(digis * gap / (DIGIS_PER_TRACK * tracks_per_collision(self._settings) + noise)), margins)
        return ((start, start + step) for start in range(self._start, max(self._stop, self._start + 1), step))

    def tables(self, start_ps: int, stop_ps: int) -> dict[str, Columns]:
        """The `digis` and `collisions` with times in [start, stop), and with the truth their `particles`."""
        start = min(max(start_ps, self._start), self._stop)
        stop = max(min(stop_ps, self._stop), start)
        own = self._plan.between(start, stop)
        around = self._plan.between(start - self._history - LATEST_CROSSING_PS, stop + self._ahead)
        times = self._plan.arrivals.times(around.start, around.stop)
        generated, crossings = self.crossings(around.start, times)
        collision = self._particles.collision[crossings.particle]
        noise = self._noise(start - self._history, stop + self._ahead, times)
        made = self._digitise(crossings, times[collision] + np.rint(crossings.time).astype(np.int64), noise)

        time = made["tick"] * TICK_PS
        rows = np.flatnonzero((time >= start) & (time < stop) & self._is_read_out(time, times))
        address = made["module"][rows] * CHANNELS + made["channel"][rows]
        rows = rows[stable_order((made["tick"][rows] - start // TICK_PS) * (len(self._alive) * CHANNELS) + address)]
        digis = {"time": time[rows] / PS_PER_NS, **taken(made, rows, ("module", "channel", "charge"))}
        wanted = slice(own.start - around.start, own.stop - around.start)
        collisions = self._collision_columns(generated, wanted)
        if not self._settings.truth:
            return {"digis": digis, "collisions": collisions}

        # Noise has the crossing −1, and so the last place.
        seen = np.zeros((2, len(collision) + 1), bool)
        seen[made["channel"] // STRIPS, made["crossing"]] = True
        particles = self._particle_columns(generated, crossings, np.flatnonzero(seen[:, :-1].all(axis=0)))
        event, crossing = np.append(collision.astype(np.int64) + around.start, -1), made["crossing"][rows]
        digis |= {"mc_event": event[crossing]} | self._crossing_truth(particles, crossings, crossing, TRUTH)
        return {"digis": digis, "collisions": collisions, "particles": self._listed(particles, wanted)}

    def _noise(self, start: int, stop: int, collisions: Times) -> NoisePulses:
        """At least all that matters between those times."""
        if self._settings.beam.pile_up:
            blocks = np.arange(start // NOISE_BLOCK_PS, stop // NOISE_BLOCK_PS + 1)
        else:
            reach = BEFORE_PS + self._history + self._ahead + JITTER_PS
            first = (collisions - BEFORE_PS - self._history) // NOISE_BLOCK_PS
            blocks = np.unique(first[:, None] + np.arange(reach // NOISE_BLOCK_PS + 2))
        return draw_noise(self._front_end, len(self._alive), self._seed, blocks[blocks >= 0])

    def _is_read_out(self, time: Times, collisions: Times) -> Array | bool:
        if self._settings.beam.pile_up or not len(collisions):
            return self._settings.beam.pile_up
        since = (time - collisions[0] + BEFORE_PS) % round(self._plan.arrivals.mean_gap_ps)
        return np.asarray(since < BEFORE_PS + AFTER_PS)

    def _digitise(self, crossings: Crossings, crossed_at: Times, noise: NoisePulses) -> Columns:
        """`tick`, `module`, `channel`, `charge`, and the `crossing` that left the most of it, or −1."""
        crossed = len(crossed_at)
        time, sensor = np.concatenate((crossed_at, noise.time)), np.concatenate((crossings.sensor, noise.sensor))
        since = time - (time.min() if len(time) else 0)
        clock = sensor * (since.max(initial=0) + self._rules.dead + 1) + since
        order = stable_order(clock).astype(np.int32)
        order = order[self._alive[sensor[order]]]
        passages, passed, pulses = self._passages(crossings), order[order < crossed], order[order >= crossed]

        def on_side(back: bool) -> Columns:
            own = pulses[(noise.channel[pulses - crossed] >= STRIPS) == back]
            count = self._collect(passages, passed, back, len(own))
            signals = Signals(*(column[: count + len(own)] for column in self._signals))
            pulsed = own, noise.channel[own - crossed], noise.charge[own - crossed], 0, 0
            for column, values in zip(signals, pulsed, strict=True):
                column[count:] = values
            found = trigger(signals, count, clock, self._rules)
            source, largest = signals.source.take(found.signal), signals.source.take(found.largest)
            error = np.rint(signals.jitter.take(found.signal) * (self._front_end.time_ns * PS_PER_NS)).astype(np.int64)
            return {
                "tick": (time.take(source) + error + TICK_PS // 2) // TICK_PS,
                "module": sensor.take(source),
                "channel": signals.channel.take(found.signal),
                "charge": adc_counts(found.charge, self._front_end),
                "crossing": np.where(largest < crossed, largest, -1),
            }

        return joined([on_side(False), on_side(True)])

    def _passages(self, crossings: Crossings) -> Passages:
        c, species, kind = crossings, self._catalogue.table, self._particles.kind[crossings.particle]
        particle = species.charge[kind] / c.qp, species.mass[kind], species.charge[kind]
        return Passages(
            c.key_low, c.key_high, c.entry_x, c.entry_y, c.tx, c.ty, *particle, c.deposit, self._by[c.sensor]
        )

    def _collect(self, passages: Passages, order: Array, back: bool, spare: int) -> int:
        """Fills the signals' columns, and returns how many there are. It leaves that many rows free after them."""
        room = SIGNALS_PER_CROSSING * len(order) + 2 * MOST_STRIPS * WIDTH + spare
        while True:
            if len(self._signals.source) < room:
                self._signals = allocate_signals(room + room // 2)
            out = Signals(*(column[: len(column) - spare] for column in self._signals))
            if (count := collect(passages, order, self._sides[back], *self._scratch, out)) != NO_ROOM:
                return count
            room = len(self._signals.source) + 1
