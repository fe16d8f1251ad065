"""Hits tables as users bring them, made from the samples."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import flesim
from flesim.stream.io.tables import read_table
from tests.support.user_tables import changed

FIELD = {"field_tesla": -1}


@cache
def _whole(folder, name):
    return flesim.read_hits(folder / "hits" / f"{name}.hits.parquet")


def sample(folder, events, name="minbias", first=0):
    hits = _whole(folder, name)
    return hits.filter((pc.field("event") >= first) & (pc.field("event") < first + events)).combine_chunks()


def with_mothers(folder, hits, name="minbias"):
    """With the truth that the particles table has."""
    particles = read_table(folder / "hits" / f"{name}.particles.parquet")
    own = hits["mc_particle"].to_numpy()
    rows = particles["event"].to_numpy().searchsorted(hits["event"].to_numpy()) + own.clip(0)
    assert (particles["particle"].to_numpy()[rows] == own.clip(0)).all()
    for column in ("pdg", "mother", "mother_pdg", "primary"):
        hits = hits.append_column(f"mc_{column}", pa.array(particles[column].to_numpy()[rows], mask=own < 0))
    return hits


def as_stream(hits, apart_ns=300.0):
    """In order of time, with `event` kept as the truth alone."""
    event = hits["event"].to_numpy().astype(np.int64)
    own = {name: lambda ids: ids + (event << 33) for name in ("front", "back")}
    stream = changed(hits, time=lambda time: time + apart_ns * event + 1e9, **own)
    return stream.rename_columns({"event": "mc_event"}).sort_by("time")


def rows_of(tracks):
    return tracks["hits"].to_pylist()
