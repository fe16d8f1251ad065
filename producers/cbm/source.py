"""The simulated beam as a source of slices, at any level."""

from typing import Protocol

from flesim.producers.cbm.generated import Generator
from flesim.producers.cbm.plan import BeamPlan
from flesim.producers.cbm.settings import Level, SimulationSettings
from flesim.producers.cbm.simulation import Simulation
from flesim.stream.data.field import Field
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import SLICE_TRACKS


class _SliceMaker(Protocol):
    def time_slice(self, number: int, plan: BeamPlan) -> TimeSlice: ...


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
        level: Level = "tracks",
    ) -> None:
        if generator is not None:
            collisions = len(generator) if collisions is None else min(collisions, len(generator))
        self.plan = BeamPlan(settings, seed, collisions, tracks, level)
        self._simulation: _SliceMaker
        if level == "tracks":
            self._simulation = Simulation(settings, field, seed, generator)
        else:
            from flesim.producers.cbm.digis.simulation import DigiSimulation  # Tracks start sooner without these
            from flesim.producers.cbm.hits.simulation import HitSimulation

            kind = DigiSimulation if level == "digis" else HitSimulation
            self._simulation = kind(settings, field, seed, collisions, generator)

    def make(self, number: int) -> TimeSlice:
        return self._simulation.time_slice(number, self.plan)
