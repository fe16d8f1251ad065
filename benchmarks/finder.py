"""`flesim.find_lambdas` beside a yardstick finder, on the same tracks in a uniform field, in one process.

    python benchmarks/finder.py YARDSTICK.py TRACKS.parquet TESLA

In YARDSTICK.py, `prepare(path, tesla, cuts)` returns the number of events and a call that searches them.
Exits with 1 if flesim takes more than 1.6 times as long with the relaxed cuts.
"""

import runpy
import sys
from functools import partial

import flesim
from flesim.bench.harness import seconds

MOST = 1.6


def main(yardstick: str, path: str, tesla: float) -> bool:
    prepare, tracks, ratios = runpy.run_path(yardstick)["prepare"], flesim.read_tracks(path), {}
    for cuts in ("standard", "relaxed"):
        events, search = prepare(path, tesla, cuts)
        theirs = seconds(search, 21) / events * 1e6
        ours = seconds(partial(flesim.find_lambdas, tracks, cuts=cuts, field_tesla=tesla), 21) / events * 1e6
        ratios[cuts] = ours / theirs
        print(f"{cuts} cuts: {ours:.1f} µs an event, the yardstick {theirs:.1f}: {ratios[cuts]:.2f} times its time")
    return ratios["relaxed"] <= MOST


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1], sys.argv[2], float(sys.argv[3])))
