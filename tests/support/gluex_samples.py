"""Particles from the gun, fired once for all tests, and rows written by hand."""

import functools

import numpy as np

from flesim.consumers.gluex.rows import HypothesisRows
from flesim.producers.gluex.gun import fire
from flesim.stream.data.gluex import ROWS, SPECIES
from flesim.studies.pid.dataset import Split

PER_SPECIES = 12_000


@functools.cache
def shots():
    return fire(np.arange(PER_SPECIES * len(SPECIES)), seed=2024)


@functools.cache
def split():
    rows = HypothesisRows.of(shots().rows)
    return Split(rows, np.asarray(shots().fired["pdg"])[rows["event"]], {"origin": "a test"})


def rows_of(*rows):
    """Each is a dictionary of the columns that are not missing."""
    return HypothesisRows({name: np.array([row.get(name, np.nan) for row in rows]) for name in ROWS.names})
