"""Is the rate that `flesim stress` reports the real limit? Takes about four minutes, on a quiet machine.

Runs the stress test, then a minute at 80% of its rate, which must drop nothing, and up to a minute at 150%, which must.
Last, spills at 70%, whose peak buffer stands beside the stress test's calculation.

    python benchmarks/sustained.py [--store events|candidates|none]
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from flesim.analysis.targets import Figure, at_least, at_most
from flesim.bench.harness import (
    Workload,
    print_and_require,
    statuses,
    temporary_workload,
)
from flesim.launch.launcher import Launch
from flesim.studies.stress.study import with_processes
from flesim.views.units import si

SPILLS = "load.spill_period=4s"


def until_a_drop(workload: Workload, *overrides: str) -> dict[str, Any]:
    beam = ["replay.enabled=true", "overload.policy=drop", "store.keep=1GB", "report=false"]
    with Launch(with_processes(workload.settings("minbias", *beam, *overrides)), workload.new_path()) as launch:
        if any(status["collisions"]["dropped"] for status in statuses(launch, 0.2)):
            launch.stop()
            launch.wait()
    return launch.folder.summary()


def main(workload: Workload, store: str) -> Iterator[Figure]:
    out = workload.new_path()
    stress = [sys.executable, "-m", "flesim", "stress", f"--set={store}", f"--set={SPILLS}", f"--out={out}"]
    subprocess.run(stress, check=True)
    results = json.loads((out / "stress.json").read_text())
    sustained_hz = results["sustained_hz"]
    for share, bounds in ((0.8, at_most(0)), (1.5, at_least(1))):
        summary = until_a_drop(workload, store, f"load.rate={share * sustained_hz}", "duration=60s")
        course = f"in {summary['elapsed_s']:.0f} s, p99 {si(summary['latency_s']['p99'], 's')}"
        dropped = summary["collisions"]["dropped"]
        yield Figure(f"collisions dropped at {share:.0%} of it", dropped, bounds, beside=course)
    calculated = next(row["bytes"] for row in results["spill_buffers"] if row["load"] == 0.7)
    spills = [SPILLS, "load.shape=spills", f"load.rate={0.7 * sustained_hz}", "duration=12s", "overload.buffer=8GB"]
    peak = until_a_drop(workload, store, *spills)["buffer_peak_bytes"] / 1e6
    yield Figure("the buffer's peak in spills at 70%", peak, unit="MB", beside=f"{si(calculated, 'B')} calculated")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", default="events")
    with temporary_workload() as workload:
        print_and_require(main(workload, f"store.mode={parser.parse_args().store}"))
