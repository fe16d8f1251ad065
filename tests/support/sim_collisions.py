"""Simulated collisions as plain columns, and a generator held in memory."""

from types import SimpleNamespace

import numpy as np

from flesim.producers.cbm.generated import Collisions
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.simulation import Simulation
from flesim.stream.data.field import Dipole

NO_FAKES = {"tracking": {"fakes": 0}}


def columns(batch):
    return SimpleNamespace(**{name: batch[name].to_numpy(zero_copy_only=False) for name in batch.schema.names})


def simulate(count, field=None, seed=1, generator=None, **settings):
    """With `tracks`, their `truth`, and `particles`, `decays` and `collisions`."""
    simulation = Simulation(SimulationSettings(**settings), field or Dipole(), seed, generator)
    collided = simulation.collide(0, np.arange(count) * 10**6, particles=True)
    tables = {"truth" if name == "tracks" else name: columns(batch) for name, batch in collided.truth.items()}
    return SimpleNamespace(tracks=columns(collided.tracks), **tables)


def momentum(table):
    return np.column_stack([table.px, table.py, table.pz]).astype(float)


class Gun:
    """Every collision holds the same particles, given as (pdg, px, py, pz)."""

    def __init__(self, collisions, *particles):
        self.collisions, self.particles = collisions, np.array(particles, float).reshape(-1, 4)

    def __len__(self):
        return self.collisions

    def read(self, first, stop):
        pdg, px, py, pz = np.tile(self.particles, (stop - first, 1)).T
        return Collisions(np.arange(stop - first + 1) * len(self.particles), pdg.astype(np.int32), px, py, pz)
