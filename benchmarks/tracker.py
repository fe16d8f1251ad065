"""`flesim.find_tracks` beside another tracker, on the same hits in a uniform field, in one process and in turns.

    python benchmarks/tracker.py PEER.py TESLA HITS.parquet...

In PEER.py, `prepare(path, tesla)` returns the number of events and a call that finds and fits their tracks.
Exits with 1 if flesim is not ten times as fast.
"""

import runpy
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import flesim
from flesim.analysis.targets import Figure, at_least
from flesim.bench.harness import print_and_require, seconds_in_turns


def main(peer: str, tesla: float, paths: list[str]) -> Iterator[Figure]:
    prepare = runpy.run_path(peer)["prepare"]
    for path in paths:
        events, theirs = prepare(path, tesla)
        ours = partial(flesim.find_tracks, flesim.read_hits(path), field_tesla=tesla)
        peer_us, own_us = np.median(seconds_in_turns([theirs, ours], 11), axis=1) / events * 1e6
        times = f"{own_us:.0f} µs an event, the peer {peer_us:.0f}"
        yield Figure(
            f"speed over the peer's, {Path(path).name}", peer_us / own_us, at_least(10), unit="×", beside=times
        )


if __name__ == "__main__":
    print_and_require(main(sys.argv[1], float(sys.argv[2]), sys.argv[3:]))
