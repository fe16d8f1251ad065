"""What every benchmark shares: the inputs, the stopwatch and the form of a result."""

import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flesim.config import load_settings
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.errors import FlesimError


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    least: float | None = None
    most: float | None = None
    """What is required of it."""
    beside: str = ""
    """A baseline or a limit, measured in the same run."""

    @property
    def met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)


@dataclass(frozen=True)
class Workload:
    seed: int
    scratch: Path
    scale: float = 1.0
    """Of the inputs' sizes and the streams' lengths."""

    def sized(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def settings(self, preset: str, *overrides: str) -> CbmSettings:
        settings = load_settings(preset, [f"seed={self.seed}", *overrides])
        assert isinstance(settings, CbmSettings)
        return settings

    def slices(self, preset: str, collisions: int, *overrides: str) -> list[TimeSlice]:
        return _slices(self, preset, self.sized(collisions), overrides)

    def tracks_file(self, collisions: int) -> Path:
        """Minimum bias, as `flesim simulate` writes it."""
        path = self.scratch / f"tracks{collisions}.parquet"
        if not path.exists():
            command_s("simulate", "--events", collisions, "--seed", self.seed, "--out", path)
        return path

    def new_path(self, suffix: str = "") -> Path:
        return self.scratch / f"out{time.monotonic_ns()}{suffix}"


@functools.lru_cache(maxsize=3)
def _slices(workload: Workload, preset: str, collisions: int, overrides: tuple[str, ...]) -> list[TimeSlice]:
    experiment = Cbm(workload.settings(preset, *overrides))
    source = experiment.source(collisions)
    return [source.make(number) for number in range(experiment.plan(collisions).slices or 0)]


def seconds(call: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.process_time) -> float:
    """The median, after one call that is not counted. CPU time, unless another clock is given."""
    call()
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times)


def command_s(*arguments: object) -> float:
    """The wall-clock time of a flesim command, start-up included."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-P", "-m", "flesim", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise FlesimError(f"`flesim {arguments[0]}` failed: {done.stderr.strip()}")
    return time.perf_counter() - start


def collisions_in(slices: list[TimeSlice]) -> int:
    return sum(time_slice.collisions for time_slice in slices)
