"""What saturates first in a partition, and the farm that 10 MHz takes. Prints the tables of docs/slurm.md.

Each case runs twice, unpaced. A real replay gives what a collision costs a producer and a worker. One real worker
cannot load a selector, whose commits get cheaper as more outcomes share them. So in the second run slices are empty,
and the worker answers each at once with a real outcome that it made beforehand.

    python benchmarks/farm_model.py [--seconds 10] [--disk 1GB/s] [--link 12.5GB/s]
"""

import argparse
import math
from pathlib import Path
from types import SimpleNamespace

from pydantic import TypeAdapter

from flesim.bench.harness import (
    print_table,
    temporary_workload,
)
from flesim.config import changed, load_settings
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.settings import BytesPerSecond
from flesim.studies.stress.trial import LoadTrial, run_trial
from flesim.views.run_report import BEAM_HZ
from flesim.views.units import si

CASES = [("minbias", "events"), ("minbias", "candidates"), ("minbias", "none"), ("fles", "events")]
LOAD = 0.7
"""Everything is sized to be this busy."""


class CannedSettings(CbmSettings):
    experiment: str = "farm_model:Canned"


class Canned(Cbm):
    Settings = CannedSettings

    def source(self, collisions):
        plan = self.plan(collisions)
        return SimpleNamespace(make=lambda number: TimeSlice(number, plan.collisions(number), {}))

    def processor(self):
        real, source = super().processor(), super().source(None)
        outcomes = [real.process(source.make(number)) for number in range(30)]
        return SimpleNamespace(
            stages=real.stages,
            warm_up=lambda: None,
            process=lambda time_slice: outcomes[time_slice.number % len(outcomes)],
        )


def measure(preset: str, mode: str, seconds: float, scratch: Path) -> tuple[LoadTrial, LoadTrial]:
    real = load_settings(preset, [f"store.mode={mode}", "store.keep=1GB", "delivery.shared_memory=false"])
    canned = CannedSettings.model_validate(real.model_dump(by_alias=True, exclude={"experiment"}))
    return run_trial(real, None, seconds, scratch), run_trial(
        changed(canned, {"delivery.credits": 32}), None, seconds, scratch
    )


def costs(trial: LoadTrial, saturated: LoadTrial) -> list[str]:
    cpu_s, size = trial.per_collision("cpu_s"), trial.per_collision("bytes")
    seconds = [cpu_s["work"], cpu_s["produce"], saturated.per_collision("cpu_s")["select"]]
    sizes = [si(size[kind], "B") for kind in ("wire", "stored")]
    return [*(si(each, "s") for each in seconds), *sizes, si(saturated.processed_hz, "Hz")]


def farm(trial: LoadTrial, saturated: LoadTrial, disk: float, link: float) -> list[str]:
    cpu_s, stored = trial.per_collision("cpu_s"), trial.per_collision("bytes")["stored"]
    ceilings_hz = {
        "selector": max(1 / saturated.per_collision("cpu_s")["select"], saturated.processed_hz),
        # A byte is written twice: to the log, and then as Parquet.
        "disk": disk / (2 * stored) if stored else math.inf,
        "link": link / stored if stored else math.inf,
    }
    first = min(ceilings_hz, key=ceilings_hz.__getitem__)
    partitions = math.ceil(BEAM_HZ / (LOAD * ceilings_hz[first]))
    processes = [math.ceil(BEAM_HZ / partitions * cpu_s[role] / LOAD) for role in ("work", "produce")]
    return [*(si(ceiling, "Hz") for ceiling in ceilings_hz.values()), first, *map(str, [partitions, *processes])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    bandwidth = TypeAdapter(BytesPerSecond).validate_python
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--disk", type=bandwidth, default="1GB/s", help="a partition's share of the file system")
    parser.add_argument("--link", type=bandwidth, default="12.5GB/s", help="into the selector's node")
    given = parser.parse_args()
    with temporary_workload() as workload:
        trials = {
            f"`{preset}`, {mode}": measure(preset, mode, given.seconds, workload.scratch) for preset, mode in CASES
        }
    measured = [
        "Per collision",
        "Worker CPU",
        "Producer CPU",
        "Selector CPU",
        "On the wire, with truth",
        "Stored",
        "Selector reached",
    ]
    print_table(measured, [[case, *costs(*pair)] for case, pair in trials.items()])
    workers = "Workers each, without tracking"
    modelled = ["Ceiling", "Selector", "Disk", "Link", "First", "Partitions", workers, "Producers each"]
    print_table(modelled, [[case, *farm(*pair, given.disk, given.link)] for case, pair in trials.items()])


if __name__ == "__main__":
    main()
