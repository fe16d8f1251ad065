"""What every benchmark shares: the inputs, the stopwatch and the printing. The scripts in benchmarks/ use it too."""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.targets import Figure, require_met
from flesim.config import load_settings
from flesim.consumers.selector.status import Status
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.settings import CbmSettings
from flesim.launch.folder import RunFolder
from flesim.launch.launcher import Launch, run
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.errors import FlesimError
from flesim.views.units import with_error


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

    def run(self, preset: str, collisions: int, *overrides: str) -> RunFolder:
        """An unpaced stream of fresh collisions."""
        settings = self.settings(preset, f"events={collisions}", "load.rate=max", "report=false", *overrides)
        return run(settings, self.new_path())

    def new_path(self, suffix: str = "") -> Path:
        return self.scratch / f"out{time.monotonic_ns()}{suffix}"


@contextmanager
def temporary_workload(seed: int = 1, scale: float = 1.0, within: Path = Path()) -> Iterator[Workload]:
    """By default in the working folder, since the temporary one may be memory and not disk."""
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=within) as scratch:
        yield Workload(seed, Path(scratch), scale)


@functools.lru_cache(maxsize=3)
def _slices(workload: Workload, preset: str, collisions: int, overrides: tuple[str, ...]) -> list[TimeSlice]:
    return list(slices_of(Cbm(workload.settings(preset, *overrides)), collisions))


def slices_of(experiment: Cbm, collisions: int) -> Iterator[TimeSlice]:
    return map(experiment.source(collisions).make, range(experiment.plan(collisions).slices or 0))


def seconds_in_turns(
    calls: Sequence[Callable[[], object]], repeats: int = 5, clock: Callable[[], float] = time.process_time
) -> NDArray[np.float64]:
    """(calls, repeats), after one turn that is not counted. A change in the machine's speed falls on all the calls."""
    times = np.zeros((1 + repeats, len(calls)))
    for turn, index in np.ndindex(times.shape):
        start = clock()
        calls[index]()
        times[turn, index] = clock() - start
    return times[1:].T


def seconds(call: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.process_time) -> float:
    """The median. CPU time, unless another clock is given."""
    return float(np.median(seconds_in_turns([call], repeats, clock)))


def command_s(*arguments: object) -> float:
    """The wall-clock time of a flesim command, start-up included."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-P", "-m", "flesim", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise FlesimError(f"`flesim {arguments[0]}` failed: {done.stderr.strip()}")
    return time.perf_counter() - start


def collisions_in(slices: list[TimeSlice]) -> int:
    return sum(time_slice.collisions for time_slice in slices)


def statuses(launch: Launch, every_s: float) -> Iterator[Status]:
    """The selector's status, until the run ends."""
    while launch.poll():
        if status := launch.status():
            yield status
        time.sleep(every_s)


def print_figure(figure: Figure) -> Figure:
    value = f"{figure.value:,.0f}" if abs(figure.value) >= 100 else f"{figure.value:.3g}"
    notes = "; ".join(filter(None, ["MISSED" * (not figure.met), figure.bounds.text, figure.beside]))
    print(f"  {figure.name:<54} {value:>10} {figure.unit:<20} {notes}".rstrip(), flush=True)
    return figure


def print_and_require(figures: Iterable[Figure]) -> None:
    """For a script: prints each as it comes, and then exits with 1 if any was missed."""
    try:
        require_met(map(print_figure, figures))
    except FlesimError as error:
        sys.exit(str(error))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, for the docs. Each row is printed as it comes."""
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def cell(measured: Mapping[str, float], factor: float = 1.0) -> str:
    return with_error(measured["value"] * factor, measured["error"] * factor)
