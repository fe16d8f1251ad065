"""The chain on a card beside the same chain on all of the machine's cores: vertices, finder, features and model."""

import multiprocessing
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from flesim.analysis.targets import UNBOUNDED, Figure, at_least, at_most
from flesim.bench.harness import Workload, collisions_in, seconds
from flesim.bench.streams import most_workers, process_counts, trial
from flesim.consumers.cbm.chain import Chain
from flesim.consumers.cbm.events import events_of
from flesim.consumers.cbm.gpu_chain import GpuChain
from flesim.consumers.cbm.kept import TRACK_BYTES
from flesim.experiments.cbm import Cbm
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.tracks import TrackEvents
from flesim.stream.threads import usable_cores

if TYPE_CHECKING:
    from flesim.consumers.cbm.gpu_staging import Staged

POOL = 60_000
LONG_SLICES = "simulation.slice_length=0.5ms"
"""5,000 collisions each, so that the work in Python for each slice does not count."""

wall_s = partial(seconds, clock=time.perf_counter)


def _pieces(workload: Workload, collisions: int, *overrides: str) -> tuple[list[TrackEvents], int]:
    slices, settings = workload.slices("minbias", collisions, *overrides), workload.settings("minbias").finder
    return [TrackEvents(each.data["tracks"], events_of(each, settings)) for each in slices], collisions_in(slices)


def _gpu_chain(workload: Workload, preset: str) -> GpuChain:
    chain = Cbm(workload.settings(preset, "device=cuda")).chain()
    assert isinstance(chain, GpuChain)
    return chain


def _identities(candidates: Candidates, only: str | None = None) -> set[tuple[int, ...]]:
    rows = candidates[only] if only else slice(None)
    return set(zip(*(candidates[name][rows].tolist() for name in candidates if name.startswith("track_")), strict=True))


def agreement(workload: Workload) -> Iterator[Figure]:
    """With every channel of the `fles` menu."""
    pieces, _ = _pieces(workload, POOL)
    on_cpu, chain = Cbm(workload.settings("fles")).chain(), _gpu_chain(workload, "fles")
    on_card = list(chain.run_many(pieces))
    for name, only in (("candidates", None), ("accepted candidates", "accepted")):
        either = alone = 0
        for ours, theirs in zip(on_card, on_cpu.run_many(pieces), strict=True):
            for channel, table in ours.candidates.items():
                sets = _identities(table, only), _identities(theirs.candidates[channel], only)
                either, alone = either + len(sets[0] | sets[1]), alone + len(sets[0] ^ sets[1])
        share = 100 * alone / either
        yield Figure(f"{name} on one device alone", share, at_most(0.1), unit="%", beside=f"{alone:,} of {either:,}")
    chain.batch_tracks = 900_000
    changed = sum(
        column.tobytes() != again.candidates[channel][name].tobytes()
        for first, again in zip(on_card, chain.run_many(pieces), strict=True)
        for channel, table in first.candidates.items()
        for name, column in table.items()
    )
    yield Figure("columns whose bits or order change with the batching", changed, at_most(0))


def _run_all(chain: Chain, pieces: Sequence[TrackEvents]) -> None:
    deque(chain.run_many(pieces), maxlen=0)


def _accepted(chain: GpuChain, staged: Staged) -> int:
    """Asking for the number waits for the card."""
    return int(chain.run_staged(staged).candidates["lambda"]["accepted"].sum())


def _one_core_hz(workload: Workload, barrier: Any) -> float:
    (pieces, collisions), chain = _pieces(workload, 12_000), Cbm(workload.settings("minbias")).chain()
    chain.warm_up()
    barrier.wait()
    return collisions / wall_s(partial(_run_all, chain, pieces), 9)


def _all_cores_hz(workload: Workload) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(usable_cores(), context) as pool:
        return sum(
            pool.map(_one_core_hz, [workload] * usable_cores(), [manager.Barrier(usable_cores())] * usable_cores())
        )


def _bus_bytes_per_s() -> float:
    import cupy
    import cupyx

    pinned = cupyx.zeros_pinned(1 << 28, np.uint8)
    on_card = cupy.empty(pinned.shape, np.uint8)
    return int(pinned.nbytes) / wall_s(lambda: (on_card.set(pinned), cupy.cuda.Device().synchronize()))


def throughput(workload: Workload) -> Iterator[Figure]:
    chain, cpu_hz = _gpu_chain(workload, "minbias"), _all_cores_hz(workload)
    yield Figure(f"all {usable_cores()} cores", cpu_hz, unit="Hz")
    pieces, collisions = _pieces(workload, POOL, LONG_SLICES)
    for copies in (1, 10):
        rate = copies * collisions / wall_s(partial(_accepted, chain, chain.stage(pieces * copies)))
        yield Figure(f"data on the card, batches of {copies * collisions:,}", rate, unit="Hz")
    yield Figure("the larger batches over all cores", rate / cpu_hz, at_least(10), unit="×")

    bus = _bus_bytes_per_s()
    limit_hz = bus / (TRACK_BYTES * sum(len(tracks) for tracks, _ in pieces) / collisions)
    yield Figure("the bus, from pinned memory", bus / 1e9, unit="GB/s", beside=f"a limit of {limit_hz:,.0f} Hz")
    lengths = ("long", at_least(60), (pieces, collisions)), ("usual", UNBOUNDED, _pieces(workload, POOL))
    for name, bounds, (batch, count) in lengths:
        rate = 40 * count / wall_s(partial(_run_all, chain, batch * 40), 3)
        share = 100 * rate / limit_hz
        yield Figure(
            f"from host memory and back, {name} slices", share, bounds, unit="% of the bus", beside=f"{rate:,.0f} Hz"
        )


def stream(workload: Workload) -> Iterator[Figure]:
    for device, workers in (("cuda", 1), ("cuda", max(1, most_workers() // 2)), ("cpu", most_workers())):
        run = trial(workload, "store.mode=none", f"device={device}", *process_counts(workers))
        cost = f"{run.per_collision('cpu_s')['work'] * 1e6:.1f} µs of a worker's CPU time a collision"
        yield Figure(f"{workers} worker(s) on {device}", run.processed_hz, unit="Hz", beside=cost)
