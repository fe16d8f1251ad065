"""Writes simulated tracks, hits or digis to a table, and the truth to tables beside it, a batch at a time."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flesim.producers.cbm.batch import REFERS_TO, Collided
from flesim.producers.cbm.digis.simulation import DigiSimulation
from flesim.producers.cbm.generated import Collisions, Generator
from flesim.producers.cbm.hits.simulation import HitSimulation
from flesim.producers.cbm.plan import PS_PER_NS, BeamPlan, tracks_per_collision
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.simulation import Simulation
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.data.tracks import SLICE_TRACKS
from flesim.stream.io.fields import FieldSettings, field_notes
from flesim.stream.io.formats import noted
from flesim.stream.io.tables import TableWriter
from flesim.stream.threads import in_order

Tables = dict[str, dict[str, Any]]

BESIDE = {
    "tracks": ("collisions", "particles", "decays"),
    "hits": ("collisions", "particles"),
    "digis": ("collisions", "particles"),
}
"""By level."""
HIT_BATCH_TRACKS = 8_000
"""The collisions that would give this many tracks give some 150,000 hits."""
BATCH_DIGIS = 400_000
MUCH_NOISE = 20_000
"""Digis of noise for each collision: more than a central collision's own."""
BATCHES_UNWRITTEN = 6
"""How far a table's thread may lag. A row group takes five batches, so the tables are written side by side."""


def paths_of(out: Path, truth: bool, level: str = "tracks") -> dict[str, Path]:
    """tracks.parquet has tracks.collisions.parquet beside it, and so on."""
    return {level: out} | {name: out.with_suffix(f".{name}{out.suffix}") for name in BESIDE[level] if truth}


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
    level: str = "tracks",
) -> int:
    """Returns how many tracks, hits or digis it wrote. The files are the same for any number of threads."""
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(TableWriter(path, target.notes | field_notes(field), tree=name))
            for name, path in paths_of(out, settings.truth, level).items()
        }
        pool = _pool(stack, threads)
        scribes = {name: pool if threads == 1 else _pool(stack, 1) for name in writers}
        most_unwritten = 0 if threads == 1 else BATCHES_UNWRITTEN * len(writers)
        writing: deque[Future[None]] = deque()
        reader = None if generator is None else _OneReaderAtATime(generator)
        for tables in _BATCHES[level](pool, 2 * threads, settings, field.build(target), seed, collisions, reader):
            for name, writer in writers.items():
                writing.append(scribes[name].submit(writer.write, pa.table(target.absolute(tables[name]))))
            while len(writing) > most_unwritten:
                writing.popleft().result()
            advance(len(tables["collisions"]["event"]))
        for written in writing:
            written.result()
        for writer in writers.values():
            writer.finish()
    return writers[level].rows


def simulate_tables(
    level: str,
    settings: SimulationSettings,
    field: FieldSettings,
    seed: int,
    collisions: int,
    target: Target = ORIGIN,
    generator: Generator | None = None,
) -> dict[str, pa.Table]:
    """What `export` writes, in memory: that level's table, the `collisions` and, with the truth, the `particles`."""
    collisions = collisions if generator is None else min(collisions, len(generator))
    with ThreadPoolExecutor(1) as pool:
        batches = list(_BATCHES[level](pool, 1, settings, field.build(target), seed, collisions, generator))
    notes = target.notes | field_notes(field)
    return {
        name: noted(pa.concat_tables(pa.table(target.absolute(batch[name])) for batch in batches), notes)
        for name in batches[0]
    }


def _pool(stack: ExitStack, threads: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(threads)
    stack.callback(pool.shutdown, cancel_futures=True)
    return pool


def _for_each_thread[Made](make: Callable[[], Made]) -> Callable[[], Made]:
    made = cache(lambda thread: make())
    return lambda: made(threading.get_ident())


def _spans(settings: SimulationSettings, collisions: int, tracks: int) -> Iterator[tuple[int, int]]:
    """The first and stop of batches of about that many tracks."""
    step = int(tracks / tracks_per_collision(settings))
    return ((first, min(first + step, collisions)) for first in range(0, max(collisions, 1), step))


def _track_batches(
    pool: ThreadPoolExecutor,
    ahead: int,
    settings: SimulationSettings,
    field: Field,
    seed: int,
    collisions: int,
    generator: Generator | None,
) -> Iterator[Tables]:
    arrivals = BeamPlan(settings, seed, collisions).arrivals
    simulation = _for_each_thread(lambda: Simulation(settings, field, seed, generator))
    batches = ((first, arrivals.times(first, stop)) for first, stop in _spans(settings, collisions, SLICE_TRACKS))
    tracks = 0
    for collided in in_order(pool, lambda batch: simulation().collide(*batch, settings.truth), batches, ahead):
        beside = {name: _beside(collided, name, tracks) for name in BESIDE["tracks"] if name in collided.truth}
        yield {"tracks": track_columns(collided, settings.truth)} | beside
        tracks += len(collided.tracks)


def _hit_batches(
    pool: ThreadPoolExecutor,
    ahead: int,
    settings: SimulationSettings,
    field: Field,
    seed: int,
    collisions: int,
    generator: Generator | None,
) -> Iterator[Tables]:
    simulation = _for_each_thread(lambda: HitSimulation(settings, field, seed, collisions, generator))
    spans = _spans(settings, collisions, HIT_BATCH_TRACKS)
    return in_order(pool, lambda span: simulation().tables(*span), spans, ahead)


def _digi_batches(
    pool: ThreadPoolExecutor,
    ahead: int,
    settings: SimulationSettings,
    field: Field,
    seed: int,
    collisions: int,
    generator: Generator | None,
) -> Iterator[Tables]:
    simulation = _for_each_thread(lambda: DigiSimulation(settings, field, seed, collisions, generator))
    if (noise := simulation().noise_per_collision) > MUCH_NOISE:
        remedy = "; simulation.beam.pile_up=false keeps only those near one" if settings.beam.pile_up else ""
        warnings.warn(f"there will be {noise:,.0f} digis of noise for each collision{remedy}", stacklevel=1)
    return in_order(pool, lambda span: simulation().tables(*span), simulation().spans(BATCH_DIGIS), ahead)


_BATCHES = {"tracks": _track_batches, "hits": _hit_batches, "digis": _digi_batches}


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
