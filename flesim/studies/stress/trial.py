"""One short run at one load, and whether it was sustained."""

import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from flesim.config import changed
from flesim.consumers.selector.timeline import Row
from flesim.launch.launcher import Launch
from flesim.settings import RunSettings
from flesim.stream.errors import FlesimError

DRAIN_S = 1.0
GROWING = 0.01
"""A backlog grows when the median latency gains more than this many seconds in a second."""


@dataclass(frozen=True)
class LoadTrial:
    requested_hz: float | None
    """None for as fast as possible."""
    processes: dict[str, int]
    """By role."""
    summary: dict[str, Any]
    latency_growth: float
    """Seconds a second. An excess of load over capacity shows as just this share, long before the buffer fills."""

    @property
    def processed_hz(self) -> float:
        return float(self.summary["rate_hz"]["processed"])

    @property
    def loads(self) -> dict[str, float]:
        """By role, the share of time that a process works. CPU time covers threads beside the role's own loop."""
        summary = self.summary
        return {
            role: max(summary["busy_s"][role], summary["cpu_s"][role]) / summary["elapsed_s"] / count
            for role, count in self.processes.items()
        }

    @property
    def busy_processes(self) -> float:
        """How many were at work at once, on average."""
        return sum(load * self.processes[role] for role, load in self.loads.items())

    @property
    def worker_cpu_share(self) -> float:
        """Of the time that workers were busy, how much they had a core."""
        return float(min(self.summary["cpu_s"]["work"] / self.summary["busy_s"]["work"], 1.0))

    def per_collision(self, key: str) -> dict[str, float]:
        return {name: value / self.summary["collisions"]["processed"] for name, value in self.summary[key].items()}

    @property
    def cpu_s_per_collision(self) -> dict[str, float]:
        """A trial that was cut short spent some of the workers' time on slices that it does not count."""
        cpu_s = self.per_collision("cpu_s")
        if self.summary["unresolved_slices"]:
            cpu_s["work"] = sum(self.per_collision("stage_s").values())
        return cpu_s

    def fault(self, latency_limit_s: float) -> str | None:
        """Why the load was not sustained."""
        if self.summary["collisions"]["dropped"]:
            return "drops"
        if self.latency_growth > GROWING:
            return "growing backlog"
        return "latency" if self.summary["latency_s"]["p99"] > latency_limit_s else None


def run_trial(settings: RunSettings, rate_hz: float | None, seconds: float, scratch: Path) -> LoadTrial:
    """With replay, under the policy of a real beam. What it stores is written for real, then deleted."""
    settings = changed(
        settings,
        {
            "load.rate": rate_hz or "max",
            "load.shape": "poisson" if settings.load.shape == "poisson" else "constant",
            "overload.policy": "drop" if rate_hz else "block",
            "replay.enabled": True,
            "duration": seconds,
            "events": None,
            "report": False,
        },
    )
    with tempfile.TemporaryDirectory(dir=scratch, prefix="trial-") as folder:
        with Launch(settings, Path(folder)) as launch:
            cut_short = _finish(launch, math.inf if rate_hz else seconds + DRAIN_S)
        summary, timeline = launch.folder.summary(), launch.folder.timeline()
    if summary["status"] != ("interrupted" if cut_short else "complete") or not summary["collisions"]["processed"]:
        raise FlesimError(f"a trial ended as {summary['status']}: {summary['error'] or 'nothing was measured'}")
    processes = {"produce": settings.producers, "work": settings.workers, "select": 1}
    return LoadTrial(rate_hz, processes, dict(summary), latency_growth(timeline))


def _finish(launch: Launch, latest_s: float) -> bool:
    """Whether the drain was given up. Unpaced, the buffer is full at the end, and may hold minutes of work."""
    gave_up = False
    try:
        while launch.poll():
            status = launch.status()
            if status and status["state"] == "running" and status["elapsed_s"] > latest_s and not gave_up:
                gave_up = True
                launch.stop()
                launch.stop()
            time.sleep(0.1)
    except FlesimError:
        if not gave_up:
            raise
        return True
    return False


def latency_growth(timeline: list[Row]) -> float:
    """The median of the slopes between all pairs of rows, which one hiccup does not move."""
    points = [(row["elapsed_s"], row["latency_p50_s"]) for row in timeline if row["latency_p50_s"] is not None]
    slopes = [(late - early) / (t1 - t0) for (t0, early), (t1, late) in combinations(points, 2) if t1 > t0]
    if not slopes:
        return 0.0
    slope = float(statistics.median(slopes))
    # The least latency is about one slice's own time. A rise by less than that is not even one slice of backlog.
    return slope if slope * (points[-1][0] - points[0][0]) > min(latency for _, latency in points) else 0.0
