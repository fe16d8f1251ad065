"""Follows a real run's tracks through --chaos, a kill of the whole run and its resume. Fails unless each came once.

Prints how long after its commit each table came, and the reader's memory. python benchmarks/follow.py [COLLISIONS]
"""

import bisect
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import flesim
from flesim.consumers.store.checkpoint import START, read_marker
from flesim.consumers.store.layout import Checksums
from flesim.consumers.store.reading import iter_kept
from flesim.launch.folder import RunFolder
from flesim.stream.data.hashing import mix
from flesim.stream.errors import BadInput

LONGEST_DELAY_S = 2.0


def drive(out: Path, collisions: int) -> None:
    command = [sys.executable, "-m", "flesim", "run", f"--out={out}"]
    options = [f"--events={collisions}", "--rate=2kHz", "--set=store.segment=16MB", "--set=report=false", "--chaos"]
    with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL) as run:
        while not (status := RunFolder(out).status()) or status["collisions"]["processed"] < collisions / 3:
            time.sleep(0.1)
        for process in [psutil.Process(run.pid), *psutil.Process(run.pid).children()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    time.sleep(3)
    subprocess.run([*command, "--resume"], stdout=subprocess.DEVNULL, check=True)


def watch_commits(out: Path, positions: list[tuple[int, ...]], times: list[float]) -> None:
    while True:
        with suppress(BadInput):
            if (position := read_marker(Checksums(out))) > positions[-1]:
                times.append(time.monotonic())
                positions.append(position)
        time.sleep(0.005)


def digest(table) -> np.ndarray:
    rows = mix(table["event"].to_numpy(), table["qp"].to_numpy().view(np.int32).astype(np.int64))
    return np.array([len(rows), rows.sum()], np.uint64)


def main(collisions: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out, positions, times = Path(folder, "run"), [START], [0.0]
        threading.Thread(target=drive, args=(out, collisions)).start()
        threading.Thread(target=watch_commits, args=(out, positions, times), daemon=True).start()
        follower, given = flesim.follow(out, timeout=600), START
        total, delays, memory = np.zeros(2, np.uint64), [], []
        for table in follower:
            oldest = bisect.bisect_right(positions, given)
            delays.append(time.monotonic() - times[oldest] if oldest < len(positions) else 0.0)
            (tail,) = follower._tails.values()
            given = tail.position
            total += digest(table)
            memory.append(psutil.Process(os.getpid()).memory_info().rss / 1e6)
        stored = sum(map(digest, iter_kept(out)))
    thirds = ", ".join(f"{part.max():.0f}" for part in np.array_split(np.array(memory), 3))
    print(f"{total[0]:,} rows in {len(delays):,} tables; the folder holds {stored[0]:,}")
    print(f"After the commit: median {np.median(delays):.3f} s, longest {max(delays):.3f} s")
    print(f"Peak memory in each third of the run: {thirds} MB")
    if (total != stored).any() or max(delays) > LONGEST_DELAY_S:
        sys.exit("missed")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
