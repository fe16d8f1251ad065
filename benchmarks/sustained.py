"""Is the rate that `flesim stress` reports the real limit? Takes about four minutes, on a quiet machine.

Runs the stress test, then a minute at 80% of its rate, which must drop nothing, and up to a minute at 150%, which must.
Last, spills at 70%, whose peak buffer stands beside the stress test's calculation.

    python benchmarks/sustained.py [--store events|candidates|none]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from flesim.config import load_settings
from flesim.launch.launcher import Launch
from flesim.studies.stress.study import with_processes
from flesim.views.units import si

SPILLS = "load.spill_period=4s"


def until_a_drop(overrides: list[str], out: Path) -> dict[str, Any]:
    beam = ["replay.enabled=true", "overload.policy=drop", "store.keep=1GB", "report=false"]
    with Launch(with_processes(load_settings(None, [*beam, *overrides])), out) as launch:
        stopped = False
        while launch.poll():
            status = launch.status()
            if status and status["collisions"]["dropped"] and not stopped:
                stopped = True
                launch.stop()
            time.sleep(0.2)
    return launch.folder.summary()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", default="events")
    store = f"store.mode={parser.parse_args().store}"
    # Beside the working folder, since the temporary one may be memory and not disk
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as name:
        scratch = Path(name)
        stress = [sys.executable, "-m", "flesim", "stress", f"--set={store}", f"--set={SPILLS}", f"--out={name}/stress"]
        subprocess.run(stress, check=True)
        results = json.loads((scratch / "stress" / "stress.json").read_text())
        sustained_hz, dropped = results["sustained_hz"], {}
        for share in (0.8, 1.5):
            summary = until_a_drop([store, f"load.rate={share * sustained_hz}", "duration=60s"], scratch / str(share))
            dropped[share] = summary["collisions"]["dropped"]
            p99 = si(summary["latency_s"]["p99"], "s")
            print(
                f"{share:.0%} of it: {dropped[share]:,} dropped in {summary['elapsed_s']:.0f} s, p99 {p99}", flush=True
            )
        calculated = next(row["bytes"] for row in results["spill_buffers"] if row["load"] == 0.7)
        spills = [SPILLS, "load.shape=spills", f"load.rate={0.7 * sustained_hz}", "duration=12s", "overload.buffer=8GB"]
        peak = until_a_drop([store, *spills], scratch / "spills")["buffer_peak_bytes"]
        print(f"Spills at 70%: the buffer reached {si(peak, 'B')}, against {si(calculated, 'B')} calculated")
    return 0 if dropped[0.8] == 0 < dropped[1.5] else 1


if __name__ == "__main__":
    sys.exit(main())
