"""Time slices of the simulated beam."""

import numpy as np

from producers.cbm.batch import stable_order
from producers.cbm.foreign import Generator
from producers.cbm.plan import BeamPlan
from producers.cbm.response import TRACK_TIME_LIMIT_PS
from producers.cbm.settings import SimulationSettings
from producers.cbm.simulation import Simulation
from stream.data.field import Field
from stream.data.timeslice import TimeSlice
from stream.data.tracks import OVERLAP_PS, SLICE_TRACKS


class BeamSource:
    """One for each thread. A generator's file ends the stream, if `collisions` does not end it first."""

    def __init__(
        self,
        settings: SimulationSettings,
        field: Field,
        seed: int,
        collisions: int | None,
        generator: Generator | None = None,
        tracks: int = SLICE_TRACKS,
    ) -> None:
        if generator is not None:
            collisions = len(generator) if collisions is None else min(collisions, len(generator))
        self.plan = BeamPlan(settings, seed, collisions, tracks)
        self._simulation = Simulation(settings, field, seed, generator)
        self._truth = settings.truth

    def make(self, number: int) -> TimeSlice:
        start, stop = self.plan.core(number)
        earliest, latest = start - OVERLAP_PS, stop + OVERLAP_PS
        numbers = self.plan.between(earliest - TRACK_TIME_LIMIT_PS, latest + TRACK_TIME_LIMIT_PS)
        times = self.plan.arrivals.times(numbers.start, numbers.stop)
        in_core = (times >= start) & (times < stop)
        batch = self._simulation.batch(numbers.start, times, self._truth)
        if self._truth:
            batch.truth["collisions"]["in_core"] = in_core

        order = stable_order(batch.time - batch.time.min(initial=latest))
        low, high = np.count_nonzero(batch.time < earliest), np.count_nonzero(batch.time < latest)
        collided = batch.in_order(order[low:high])
        return TimeSlice(number, int(in_core.sum()), {"tracks": collided.tracks}, collided.truth, start, stop)
