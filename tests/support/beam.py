"""Simulated slices for the reconstruction's tests."""

import functools

from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.source import BeamSource
from flesim.stream.data.field import Dipole


@functools.cache
def slices(collisions, seed=4242):
    """Minimum bias at 10 MHz, in the dipole."""
    source = BeamSource(SimulationSettings(), Dipole(), seed, collisions)
    return [source.make(number) for number in range(source.plan.slices)]
