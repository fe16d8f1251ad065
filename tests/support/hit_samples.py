"""Simulated hits as the tracker takes them, and a plain count of what it found."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.config import load_settings
from flesim.consumers.cbm.settings import TrackerSettings
from flesim.consumers.cbm.tracking.tracker import Tracker
from flesim.producers.cbm.export import simulate_tables
from flesim.stream.data.hits import CLUSTERS, HITS
from flesim.stream.data.tracks import Events


class HitSample(NamedTuple):
    columns: dict
    events: Events
    field: object

    def batch(self, **changes):
        return pa.record_batch([(self.columns | changes)[name] for name in HITS.names], schema=HITS)

    def tracked(self, **settings):
        return Tracker(TrackerSettings(**settings), self.field).find(self.batch(), self.events)


@functools.cache
def hit_sample(collisions, *overrides):
    settings = load_settings("central", overrides)
    table = simulate_tables("hits", settings.simulation, settings.field, 11, collisions)["hits"].sort_by("event")
    columns = {name: table[name].to_numpy() for name in table.column_names}
    columns["time"] = np.rint(columns["time"] * 1e3).astype(np.int64)
    columns |= {name: np.unique(columns[name], return_inverse=True)[1].astype(np.int32) for name in CLUSTERS}
    columns["particle"] = np.where(columns["mc_particle"] < 0, -1, columns["event"] << 20 | columns["mc_particle"])
    offsets = np.searchsorted(columns["event"], np.arange(collisions + 1))
    return HitSample(columns, Events(np.arange(collisions), offsets), settings.magnet())


def rows_of(found):
    return np.split(found.hit_rows, found.hit_offsets[1:-1]) if len(found.chi2) else []
