"""Whether memory stays flat: 15 minutes at 70% of the highest rate, storing candidates, then a minute at ten times it,
and that minute again storing events.

    python -m benchmarks.soak [MINUTES]

It exits with 1 if a role takes more than 500 MB beyond its configured buffers, or grows, or if counts do not balance.
"""

import statistics
import sys

from benchmarks.stream_runs import Watched, judge, watched

STREAM = ("replay.enabled=true", "store.mode=candidates", "store.keep=1GB", "overload.policy=drop")
BOUND_MB = 500
GROWTH_MB = 20


def memory_holds(run: Watched) -> bool:
    met = []
    for role, samples in run.resident_mb.items():
        # The producer's buffer holds references to its pool, so under replay the pool is its buffer
        buffers_mb = run.settings.overload.buffer / 1e6 if role == "produce" else 0
        quarter = max(len(samples) // 4, 1)
        growth_mb = statistics.median(samples[-quarter:]) - statistics.median(samples[quarter : 2 * quarter])
        met.append(judge(f"  {role}: most memory", max(samples), "MB", at_most=BOUND_MB + buffers_mb))
        met.append(
            judge(f"  {role}: growth from the second quarter to the last", max(growth_mb, 0), "MB", at_most=GROWTH_MB)
        )
    collisions = run.summary["collisions"]
    print(f"  {collisions}")
    return all(met) and collisions["offered"] == collisions["processed"] + collisions["dropped"]


def main(minutes: float) -> bool:
    highest_hz = watched(*STREAM, "load.rate=max", "duration=10").summary["rate_hz"]["processed"]
    met = []
    long_s, short_s = 60 * minutes, min(60 * minutes, 60)
    for load, seconds, store in ((0.7, long_s, "candidates"), (10, short_s, "candidates"), (10, short_s, "events")):
        print(f"{seconds:g} s at {load * highest_hz:,.0f} Hz, {load:g} times the highest, storing {store}", flush=True)
        run = watched(*STREAM, f"store.mode={store}", f"load.rate={load * highest_hz}", f"duration={seconds}")
        met.append(memory_holds(run))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main(float(sys.argv[1]) if sys.argv[1:] else 15.0) else 1)
