"""Whether memory stays flat: 15 minutes at 70% of the highest rate, storing candidates, then a minute at ten times it,
and that minute again storing events.

    python -m benchmarks.soak [MINUTES]

It exits with 1 if a role takes more than 500 MB beyond its configured buffers, or grows, or if counts do not balance.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import psutil

from flesim.analysis.targets import Figure, at_most
from flesim.bench.harness import (
    print_and_require,
    statuses,
    temporary_workload,
)
from flesim.launch.launcher import Launch, run

STREAM = ("replay.enabled=true", "store.mode=candidates", "store.keep=1GB", "overload.policy=drop", "report=false")
BOUND_MB = 500
GROWTH_MB = 20


def resident_mb(launch: Launch) -> dict[str, list[float]]:
    """By role, ten times a second while the stream flows: the largest of its processes."""
    samples = defaultdict(list)
    for status in statuses(launch, 0.1):
        if status["state"] == "running" and status["slices"]["processed"]:
            for role in ("produce", "work", "select"):
                with suppress(psutil.NoSuchProcess, ValueError):
                    samples[role].append(max(psutil.Process(pid).memory_info().rss for pid in launch.pids(role)) / 1e6)
    return samples


def memory(*overrides: str) -> Iterator[Figure]:
    with temporary_workload() as workload:
        settings = workload.settings("minbias", *STREAM, *overrides)
        with Launch(settings, workload.new_path()) as launch:
            by_role = resident_mb(launch)
        collisions = launch.folder.summary()["collisions"]
    for role, samples in by_role.items():
        # The producer's buffer holds references to its pool, so under replay the pool is its buffer
        buffers_mb = settings.overload.buffer / 1e6 if role == "produce" else 0
        quarter = max(len(samples) // 4, 1)
        growth_mb = statistics.median(samples[-quarter:]) - statistics.median(samples[quarter : 2 * quarter])
        yield Figure(f"{role}: most memory", max(samples), at_most(BOUND_MB + buffers_mb), unit="MB")
        yield Figure(f"{role}: growth from the second quarter to the last", growth_mb, at_most(GROWTH_MB), unit="MB")
    unaccounted = abs(collisions["offered"] - collisions["processed"] - collisions["dropped"])
    yield Figure("collisions neither processed nor dropped", unaccounted, at_most(0), beside=str(collisions))


def main(minutes: float) -> Iterator[Figure]:
    with temporary_workload() as workload:
        unpaced = workload.settings("minbias", *STREAM, "load.rate=max", "duration=10")
        highest_hz = run(unpaced, workload.new_path()).summary()["rate_hz"]["processed"]
    long_s, short_s = 60 * minutes, min(60 * minutes, 60)
    for load, seconds, store in ((0.7, long_s, "candidates"), (10, short_s, "candidates"), (10, short_s, "events")):
        print(f"{seconds:g} s at {load * highest_hz:,.0f} Hz, {load:g} times the highest, storing {store}", flush=True)
        yield from memory(f"store.mode={store}", f"load.rate={load * highest_hz}", f"duration={seconds}")


if __name__ == "__main__":
    print_and_require(main(float(sys.argv[1]) if sys.argv[1:] else 15.0))
