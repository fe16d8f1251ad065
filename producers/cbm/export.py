"""Writes simulated tracks to a table, and the truth to tables beside it, a batch at a time."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flesim.producers.cbm.batch import REFERS_TO, Collided
from flesim.producers.cbm.generated import Collisions, Generator
from flesim.producers.cbm.plan import BeamPlan, tracks_per_collision
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.simulation import Simulation
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import Target
from flesim.stream.data.tracks import SLICE_TRACKS
from flesim.stream.io.fields import FieldSettings, field_notes
from flesim.stream.io.tables import TableWriter
from flesim.stream.threads import in_order

BESIDE = ("collisions", "particles", "decays")
PS_PER_NS = 1000
BATCHES_UNWRITTEN = 6
"""How far a table's thread may lag. A row group takes five batches, so the tables are written side by side."""


def paths_of(tracks: Path, truth: bool) -> dict[str, Path]:
    """tracks.parquet has tracks.collisions.parquet beside it, and so on."""
    return {"tracks": tracks} | {name: tracks.with_suffix(f".{name}{tracks.suffix}") for name in BESIDE if truth}


class _OneReaderAtATime:
    def __init__(self, generator: Generator) -> None:
        self._generator, self._lock = generator, threading.Lock()

    def __len__(self) -> int:
        return len(self._generator)

    def read(self, first: int, stop: int) -> Collisions:
        with self._lock:
            return self._generator.read(first, stop)


def export(
    out: Path,
    settings: SimulationSettings,
    field: FieldSettings,
    target: Target,
    seed: int,
    collisions: int,
    generator: Generator | None = None,
    threads: int = 1,
    advance: Callable[[int], None] = lambda done: None,
) -> int:
    """Returns how many tracks it wrote. The files are the same for any number of threads."""
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(TableWriter(path, target.notes | field_notes(field), tree=name))
            for name, path in paths_of(out, settings.truth).items()
        }
        pool = _pool(stack, threads)
        scribes = {name: pool if threads == 1 else _pool(stack, 1) for name in writers}
        most_unwritten = 0 if threads == 1 else BATCHES_UNWRITTEN * len(writers)
        writing: deque[Future[None]] = deque()
        tracks = 0
        for collided in _in_order(pool, 2 * threads, settings, field.build(target), seed, collisions, generator):
            for name, writer in writers.items():
                columns = (
                    track_columns(collided, settings.truth) if name == "tracks" else _beside(collided, name, tracks)
                )
                writing.append(scribes[name].submit(writer.write, pa.table(target.absolute(columns))))
            while len(writing) > most_unwritten:
                writing.popleft().result()
            tracks += len(collided.tracks)
            advance(len(collided.truth["collisions"]))
        for written in writing:
            written.result()
        for writer in writers.values():
            writer.finish()
    return tracks


def _pool(stack: ExitStack, threads: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(threads)
    stack.callback(pool.shutdown, cancel_futures=True)
    return pool


def _in_order(
    pool: ThreadPoolExecutor,
    ahead: int,
    settings: SimulationSettings,
    field: Field,
    seed: int,
    collisions: int,
    generator: Generator | None,
) -> Iterator[Collided]:
    arrivals, own = BeamPlan(settings, seed, collisions).arrivals, threading.local()
    reader = None if generator is None else _OneReaderAtATime(generator)

    def collide(first: int, times: np.ndarray) -> Collided:
        if not hasattr(own, "simulation"):
            own.simulation = Simulation(settings, field, seed, reader)
        simulation: Simulation = own.simulation
        return simulation.collide(first, times, particles=settings.truth)

    step = int(SLICE_TRACKS / tracks_per_collision(settings))
    firsts = range(0, max(collisions, 1), step)
    batches = ((first, arrivals.times(first, min(first + step, collisions))) for first in firsts)
    return in_order(pool, lambda batch: collide(*batch), batches, ahead)


def _event(collided: Collided, name: str) -> pa.Array:
    return collided.truth["collisions"]["number"].take(collided.truth[name]["collision"])


def track_columns(collided: Collided, truth: bool) -> dict[str, Any]:
    columns = {
        "event": _event(collided, "tracks"),
        **dict(zip(collided.tracks.schema.names, collided.tracks, strict=True)),
    }
    columns["time"] = columns["time"].to_numpy() / PS_PER_NS
    m2 = columns["tof_m2"].to_numpy()
    columns["tof_m2"] = pa.array(m2, mask=np.isnan(m2))
    if truth:
        known = collided.truth["tracks"]
        columns |= {name: known[name] for name in known.schema.names if name.startswith("mc_")}
        columns["mc_origin"] = known["origin"]
    return columns


def _beside(collided: Collided, name: str, tracks_before: int) -> dict[str, Any]:
    """Keyed by `event`, with tracks named by their rows in the whole file."""
    batch = collided.truth[name]
    columns = {"event": batch["number"] if name == "collisions" else _event(collided, name)}
    for key in batch.schema.names:
        if REFERS_TO.get(key) == "tracks":
            rows = batch[key].to_numpy().astype(np.int64)
            columns[key] = np.where(rows >= 0, rows + tracks_before, -1)
        elif key == "time":
            columns[key] = batch[key].to_numpy() / PS_PER_NS
        elif key not in ("number", "collision", "in_core", "mother_row"):
            columns[key] = batch[key]
    return columns
