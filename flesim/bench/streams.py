"""The stream: real processes over real sockets, on replayed minimum-bias collisions."""

import time
from collections import deque
from collections.abc import Iterator

from flesim.analysis.targets import UNBOUNDED, Bounds, Figure, at_least, at_most
from flesim.bench.harness import Workload, seconds, statuses
from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.events import EventBuilder
from flesim.consumers.cbm.scoring import Scoring
from flesim.consumers.selector.status import slices_resolved
from flesim.experiments.cbm import Cbm
from flesim.launch.launcher import Launch
from flesim.stream.data.tracks import SLICE_TRACKS
from flesim.stream.threads import usable_cores
from flesim.studies.stress.trial import LoadTrial, run_trial

TRIAL_S = 6.0
CHAIN = (*EventBuilder.laps, *Finder.laps, *Scoring.laps)
SOCKETS = "delivery.shared_memory=false"
SHORT_SLICES = f"slice_tracks={SLICE_TRACKS}"


def trial(workload: Workload, *overrides: str, rate_hz: float | None = None, preset: str = "minbias") -> LoadTrial:
    return run_trial(
        workload.settings(preset, *overrides), rate_hz, max(1.0, TRIAL_S * workload.scale), workload.scratch
    )


def _first_slice_s(workload: Workload) -> float:
    """From the launch until the selector's status, which it writes twice a second, shows a slice as processed."""
    start = time.perf_counter()
    with Launch(workload.settings("minbias", "duration=1s", "report=false"), workload.new_path()) as launch:
        for status in statuses(launch, 0.05):
            if slices_resolved(status):
                break
        spent = time.perf_counter() - start
        launch.wait()
    return spent


def _worker(run: LoadTrial, store: str) -> Iterator[Figure]:
    cpu_s = run.per_collision("cpu_s")
    farm = f"{1e7 * cpu_s['work']:.0f} cores for 10 MHz without tracking; {run.processed_hz:,.0f} Hz through one worker"
    rate = 1 / cpu_s["work"]
    yield Figure(f"a worker, all in, storing {store}", rate, at_least(20_000), unit="per CPU s", beside=farm)
    yield Figure(f"the selector, storing {store}", cpu_s["select"] * 1e6, unit="µs a collision")


def _shares(run: LoadTrial, name: str, bounds: Bounds = UNBOUNDED) -> Figure:
    shares = {stage: 100 * spent / run.summary["cpu_s"]["work"] for stage, spent in run.summary["stage_s"].items()}
    rest = ", ".join(f"{stage} {share:.0f}%" for stage, share in shares.items() if stage not in CHAIN and share >= 0.5)
    return Figure(name, sum(map(shares.__getitem__, CHAIN)), bounds, unit="%", beside=rest)


def _latency(workload: Workload, name: str, unpaced: LoadTrial, *overrides: str) -> Figure:
    asked = 0.7 * unpaced.processed_hz
    paced = trial(workload, *overrides, rate_hz=asked)
    p99_ms, load = paced.summary["latency_s"]["p99"] * 1e3, f"{paced.processed_hz:,.0f} Hz for {asked:,.0f} asked"
    return Figure(f"p99 latency at 70% load, {name}", p99_ms, at_most(100), unit="ms", beside=load)


def _cpu_s_per_gb(run: LoadTrial, role: str, kind: str = "wire") -> float:
    return float(run.summary["cpu_s"][role] / run.summary["bytes"][kind] * 1e9)


def _bytes_per_s(run: LoadTrial, kind: str) -> float:
    return float(run.summary["bytes"][kind] / run.summary["elapsed_s"])


def stream(workload: Workload) -> Iterator[Figure]:
    _first_slice_s(workload)
    yield Figure("the first slice", _first_slice_s(workload), at_most(5), unit="s")
    runs = {}
    for store in ("none", "candidates", "events"):
        runs[store] = trial(workload, f"store.mode={store}")
        yield from _worker(runs[store], store)
    plain, storing = runs["none"], runs["events"]
    yield _shares(plain, "the chain's share of a worker's CPU time", at_least(80))
    cost = f"{_cpu_s_per_gb(storing, 'select', 'stored'):.2f} CPU s per GB"
    rate = _bytes_per_s(storing, "stored") / 1e6
    yield Figure("the selector stores events at", rate, at_least(250), unit="MB/s", beside=cost)

    others = {}
    for name, overrides in (("through sockets", SOCKETS), ("in short slices", SHORT_SLICES)):
        others[overrides] = run = trial(workload, "store.mode=none", overrides)
        yield from _worker(run, f"none, {name}")
        yield _shares(run, f"the chain's share, {name}")

    padded = trial(workload, "store.mode=none", "extra.bytes_per_collision=100kB", SOCKETS)
    rate, cost = _bytes_per_s(padded, "wire") / 1e9, f"{_cpu_s_per_gb(padded, 'produce'):.2f} CPU s per GB"
    yield Figure("one producer replays 100 kB collisions at", rate, at_least(1), unit="GB/s", beside=cost)
    sending = f"through sockets: {_cpu_s_per_gb(others[SOCKETS], 'produce'):.2f}"
    spent = _cpu_s_per_gb(plain, "produce")
    yield Figure("a producer that replays tracks alone", spent, unit="CPU s per GB", beside=sending)

    yield _latency(workload, "storing none", plain, "store.mode=none")
    yield _latency(workload, "storing none, in short slices", others[SHORT_SLICES], "store.mode=none", SHORT_SLICES)
    # A load that a selector can store is a light one, and so has short slices
    yield _latency(workload, "storing events", trial(workload, SHORT_SLICES), SHORT_SLICES)

    encrypted = trial(workload, "store.mode=none", "network.encrypt=true", SOCKETS)
    for role in ("produce", "work"):
        added = _cpu_s_per_gb(encrypted, role) - _cpu_s_per_gb(others[SOCKETS], role)
        left = f"{encrypted.processed_hz:,.0f} Hz through one worker"
        yield Figure(f"encryption adds to `{role}`", added, unit="CPU s per GB", beside=left)


def raw(workload: Workload) -> Iterator[Figure]:
    """The whole FLES from digis: one worker through sockets, as in a farm, and the simulation that feeds it."""
    for rate, pool in (("10MHz", 4000), ("1MHz", 2000), ("0.1MHz", 1000)):
        beam = f"simulation.beam.rate={rate}", f"replay.pool={workload.sized(pool)}"
        run = trial(workload, *beam, SOCKETS, preset="raw")
        spent = run.cpu_s_per_collision["work"]
        stages = ", ".join(f"{name} {1e6 * s:.0f}" for name, s in run.per_collision("stage_s").items() if s > 5e-7)
        yield Figure(f"a worker, all in, at {rate}", 1e6 * spent, unit="µs a collision", beside=stages)
    experiment, collisions = Cbm(workload.settings("raw")), workload.sized(2000)
    source, slices = experiment.source(collisions), range(experiment.plan(collisions).slices or 0)
    fresh = collisions / seconds(lambda: deque(map(source.make, slices), 0), 2)
    yield Figure("fresh simulation to digis", fresh, at_least(1000), unit="per CPU s")


def process_counts(workers: int) -> tuple[str, str]:
    return f"workers={workers}", f"producers={-(-workers // 3)}"


def most_workers() -> int:
    """Leaves cores for the selector and for the producers, which need about a quarter of what the workers do."""
    return max(1, (usable_cores() - 1) * 4 // 5)


def scaling(workload: Workload) -> Iterator[Figure]:
    most = max(2, most_workers())
    for workers in sorted({2**power for power in range(most.bit_length())} | {most}):
        run = trial(workload, "store.mode=none", *process_counts(workers))
        loads = ", ".join(f"{role} {load:.0%}" for role, load in run.loads.items())
        crowded = "; more busy processes than cores" * (run.busy_processes > usable_cores())
        yield Figure(
            f"{workers} worker(s), storing nothing", run.processed_hz, unit="Hz", beside=f"busy: {loads}{crowded}"
        )
