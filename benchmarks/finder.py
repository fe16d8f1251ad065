"""`flesim.find_lambdas` beside a yardstick finder, on the same tracks in a uniform field, in one process.

    python benchmarks/finder.py YARDSTICK.py TRACKS.parquet TESLA

In YARDSTICK.py, `prepare(path, tesla, cuts)` returns the number of events and a call that searches them.
Exits with 1 if flesim takes more than 1.6 times as long with the relaxed cuts.
"""

import runpy
import sys
from collections.abc import Iterator
from functools import partial

import flesim
from flesim.analysis.targets import UNBOUNDED, Figure, at_most
from flesim.bench.harness import (
    print_and_require,
    seconds,
)


def main(yardstick: str, path: str, tesla: float) -> Iterator[Figure]:
    prepare, tracks = runpy.run_path(yardstick)["prepare"], flesim.read_tracks(path)
    for cuts, bounds in (("standard", UNBOUNDED), ("relaxed", at_most(1.6))):
        events, search = prepare(path, tesla, cuts)
        theirs = seconds(search, 21) / events * 1e6
        ours = seconds(partial(flesim.find_lambdas, tracks, cuts=cuts, field_tesla=tesla), 21) / events * 1e6
        times = f"{ours:.1f} µs an event, the yardstick {theirs:.1f}"
        yield Figure(f"time over the yardstick's, {cuts} cuts", ours / theirs, bounds, unit="×", beside=times)


if __name__ == "__main__":
    print_and_require(main(sys.argv[1], sys.argv[2], float(sys.argv[3])))
