"""A stress test: which loads to try, its trials, and the figures that follow from them."""

import math
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from flesim.config import changed
from flesim.consumers.worker.executor import TRACKING
from flesim.settings import RunSettings
from flesim.stream.delivery import inbox
from flesim.stream.settings import Hertz, Seconds, Section
from flesim.stream.threads import usable_cores
from flesim.studies.stress.trial import LoadTrial, run_trial
from flesim.views.run_report import BEAM_HZ, stages_covered, tracking_note
from flesim.views.units import si

RESOLUTION = 1.06
"""The search ends when the lowest rate that failed is within this factor of the highest that held."""
MOST_TRIALS = 8


def highest_rate(holds: Callable[[float], bool], capacity_hz: float, target_hz: float | None = None) -> float:
    """The highest rate that held, or 0. It starts just below the unpaced rate, where the answer nearly always lies."""
    held, failed = 0.0, math.inf
    rate, stride = 0.95 * capacity_hz, 1.1
    for _ in range(MOST_TRIALS):
        rate = float(f"{rate:.3g}")
        held, failed = (rate, failed) if holds(rate) else (held, rate)
        if failed <= RESOLUTION * held:
            break
        if held and failed < math.inf:
            rate = math.sqrt(held * failed)
        else:
            rate = held * stride if held else failed / stride
            stride = min(stride**2, 2.0)
    # A verdict on a target must not hang on the search's resolution.
    if target_hz is not None and held < target_hz < failed and holds(target_hz):
        return target_hz
    return held


def worker_counts(most: int) -> list[int]:
    """One, the most, and up to three evenly spaced on a log scale between them."""
    return sorted({round(most ** (step / 4)) for step in range(5)})


SHARED_MEMORY = "Slices reach the workers through memory. For the cost of a network, set delivery.shared_memory=false."
SATURATED = 0.8
"""A role that is busy for less of an unpaced run than this is waiting for something else."""
LIGHTER_LOADS = (0.7, 0.35)
SPILL_LOADS = (0.5, 0.7, 0.9, 1.0)
TOKEN_CPU_S = 1e-12
"""For each track: it costs nothing, and the stage `tracking` then tells how many there were."""


NEVER_INCLUDED = (
    "unpacking the front ends' messages into digis, and sorting those by time",
    "the other detectors (RICH, TRD, muon chambers, vertex and forward detectors), with their data",
    "finding hits in the time-of-flight wall's own digis",
    "δ electrons from beam ions that cross the target without a collision, which add hits to the first stations",
    "calibration and alignment",
    "building time slices from microslices, on the entry nodes",
    "most of CBM's 141 decay channels",
)
BEFORE_LEVEL = {
    "digis": NEVER_INCLUDED,
    "hits": ("finding clusters and hits in the tracker's digis", *NEVER_INCLUDED),
    "tracks": ("finding hits and tracks, and their times of flight", *NEVER_INCLUDED),
}
"""What a real FLES does, and a stream from that level does not."""


class Criteria(Section):
    target: Hertz | None = Field(None, gt=0)
    """The rate that must be sustained."""
    latency_limit: Seconds = Field(0.5, gt=0)
    """For the 99th percentile."""
    trial: Seconds = Field(5.0, ge=2)
    """How long each load is offered."""


def with_processes(settings: RunSettings) -> RunSettings:
    """With processes to fill this machine, unless their numbers were given. One worker fills a GPU."""
    cores, given = usable_cores(), settings.model_fields_set
    producers = settings.producers if "producers" in given else max(cores // 8, 1)
    spare = 1 if settings.device == "cuda" else max(cores - producers - (cores > 4), 1)
    workers = settings.workers if "workers" in given else spare
    return changed(settings, {"producers": producers, "workers": workers})


@dataclass(frozen=True)
class Stress:
    settings: RunSettings
    criteria: Criteria
    cores: int
    unpaced: list[LoadTrial]
    """By number of workers."""
    paced: list[LoadTrial]
    sustained_hz: float
    costs: LoadTrial | None = None
    """Where tracking is imitated, the trial that gives the farm's size."""

    @property
    def level(self) -> str:
        return str(getattr(self.settings, "level", "tracks"))

    @property
    def full(self) -> LoadTrial:
        return _with_workers(self.unpaced, self.settings.workers)

    @property
    def limiting_role(self) -> str | None:
        """None when no role was saturated, so that all were waiting: for the disk, the network, or a core."""
        role, load = max(self.full.loads.items(), key=lambda item: item[1])
        return role if load >= SATURATED else None

    @property
    def measured(self) -> LoadTrial:
        """The trial whose costs are reported."""
        return self.costs or self._sustained

    @property
    def _sustained(self) -> LoadTrial:
        return next((trial for trial in self.paced if trial.requested_hz == self.sustained_hz), self.full)

    def results(self) -> dict[str, Any]:
        """stress.json."""
        cpu_s, size = self.measured.cpu_s_per_collision, self.measured.per_collision("bytes")
        # A real farm's network carries no truth, and its slices are so long that their overlaps are next to nothing
        size["wire"] = size["offered"] + self.settings.extra.bytes_per_collision
        size["simulated_wire"] = self._sustained.per_collision("bytes")["wire"]
        target, full, stage_s = self.criteria.target, self.full, self.measured.per_collision("stage_s")
        return {
            "sustained_hz": self.sustained_hz,
            "unpaced_hz": full.processed_hz,
            "limiting_role": self.limiting_role,
            "workers_limit_hz": full.processed_hz / min(full.loads["work"], 1.0),
            "oversubscribed": self._sustained.busy_processes > self.cores,
            "worker_cpu_share": full.worker_cpu_share,
            "target_hz": target,
            "target_met": None if target is None else self.sustained_hz >= target,
            "latency_limit_s": self.criteria.latency_limit,
            "trial_s": self.criteria.trial,
            "cores_for_10mhz": math.ceil(BEAM_HZ * cpu_s["work"]),
            "cores_cover": {
                "stages": stages_covered(self.measured.summary["stage_s"]),
                "tracking": tracking_note(self.settings),
            },
            "cores_for_10mhz_by_stage": {stage: BEAM_HZ * seconds for stage, seconds in stage_s.items() if seconds > 0},
            "level": self.level,
            "not_included": [*(BEFORE_LEVEL[self.level] if self.settings.experiment == "cbm" else ())],
            "cores_for_10mhz_by_role": {role: math.ceil(BEAM_HZ * seconds) for role, seconds in cpu_s.items()},
            "bytes_per_s_for_10mhz": {kind: BEAM_HZ * each for kind, each in size.items()},
            "cpu_s_per_collision": cpu_s,
            "stage_s_per_collision": stage_s,
            "bytes_per_collision": size,
            "spill_buffers": [self._spill_buffer(load, size) for load in SPILL_LOADS],
            "slice_tracks": getattr(self.settings, "slice_tracks", None),
            "store": self.settings.store.mode,
            "device": self.settings.device,
            "machine": {"cores": self.cores, "platform": platform.platform()},
            "assumptions": self._assumptions(),
            "points": [self.point(trial) for trial in sorted(self.paced, key=lambda trial: trial.requested_hz or 0)],
            "scaling": [self.point(trial) for trial in self.unpaced],
        }

    def point(self, trial: LoadTrial) -> dict[str, Any]:
        return describe(trial, self.criteria, self.cores)

    def _spill_buffer(self, load: float, size: dict[str, float]) -> dict[str, float]:
        """What arrives in a spill, less what is processed meanwhile. `load` is the mean rate over the capacity."""
        spills = self.settings.load
        seconds_of_work = max(load - spills.duty_cycle, 0.0) * spills.spill_period
        return {
            "load": load,
            "wait_s": seconds_of_work,
            "bytes": seconds_of_work * self.sustained_hz * size["simulated_wire"],
            "bytes_for_10mhz": seconds_of_work * BEAM_HZ * spills.duty_cycle / load * size["wire"],
        }

    def _assumptions(self) -> list[str]:
        settings, extra = self.settings, self.settings.extra
        from_tracks = [
            f"The stream starts from fitted tracks, and the cores are {tracking_note(settings)}.",
            f"Each collision carries {si(extra.bytes_per_collision, 'B')} of padding for raw data."
            if extra.bytes_per_collision
            else "Only tracks travel, and no raw data.",
        ]
        return [
            "Cores are CPU seconds per collision times 10 MHz: cores like this machine's, and fully used.",
            *(from_tracks if self.level == "tracks" else [f"The stream starts from {self.level} and wall hits."]),
            *([SHARED_MEMORY] if settings.delivery.shared_memory and inbox.AVAILABLE else []),
            "The network is for the data alone. The cores also receive and match the truth, unlike a real farm's.",
            f"The store mode is {settings.store.mode}, on the disk that holds this report.",
            f"Collisions are replayed from a pool of {settings.replay.pool:,}, so producers do not simulate.",
            *(["The cores are the hosts' alone: GPU time is not in them."] if settings.device == "cuda" else []),
        ]


def describe(trial: LoadTrial, criteria: Criteria, cores: int) -> dict[str, Any]:
    fault = trial.fault(criteria.latency_limit) if trial.requested_hz else None
    return {
        "requested_hz": trial.requested_hz,
        "processed_hz": trial.processed_hz,
        "workers": trial.processes["work"],
        "sustained": fault is None if trial.requested_hz else None,
        "fault": fault,
        "dropped": trial.summary["collisions"]["dropped"],
        "latency_s": trial.summary["latency_s"],
        "latency_growth": trial.latency_growth,
        "loads": trial.loads,
        "worker_cpu_s_per_collision": trial.cpu_s_per_collision["work"],
        "busy_processes": trial.busy_processes,
        "oversubscribed": trial.busy_processes > cores,
    }


def run_stress(settings: RunSettings, criteria: Criteria, out: Path, tell: Callable[[dict[str, Any]], None]) -> Stress:
    """`tell` hears of each trial as it ends."""
    cores, paced = usable_cores(), []
    costs = _costs_with_tracking(settings, criteria, out) if settings.extra.cpu_per_track else None
    settings, probe = _sized(settings, criteria, out)

    def attempt(rate_hz: float | None, workers: int = settings.workers) -> LoadTrial:
        known = probe if rate_hz is None and workers == settings.workers else None
        trial = known or run_trial(changed(settings, {"workers": workers}), rate_hz, criteria.trial, out)
        tell(describe(trial, criteria, cores))
        return trial

    def holds(rate_hz: float) -> bool:
        paced.append(attempt(rate_hz))
        return paced[-1].fault(criteria.latency_limit) is None

    # Two workers even where the search has one, so that there is some scaling to see.
    most = settings.workers if settings.device == "cuda" else max(settings.workers, 2)
    unpaced = [attempt(None, workers) for workers in worker_counts(most)]
    sustained_hz = highest_rate(holds, _with_workers(unpaced, settings.workers).processed_hz, criteria.target)
    for load in LIGHTER_LOADS if sustained_hz else ():
        holds(float(f"{load * sustained_hz:.3g}"))
    return Stress(settings, criteria, cores, unpaced, paced, sustained_hz, costs)


def _costs_with_tracking(settings: RunSettings, criteria: Criteria, out: Path) -> LoadTrial:
    """Slowed by the imitation, a trial has too few collisions for a fair sample, and slices too short for a farm.

    The imitation's cost is known, so this trial only counts the tracks, and the cost is added afterwards.
    """
    trial = run_trial(changed(settings, {"extra.cpu_per_track": TOKEN_CPU_S}), None, criteria.trial, out)
    cpu_s, stage_s = trial.summary["cpu_s"], trial.summary["stage_s"]
    tracking_s = stage_s[TRACKING] / TOKEN_CPU_S * settings.extra.cpu_per_track
    added = {"cpu_s": cpu_s | {"work": cpu_s["work"] + tracking_s}, "stage_s": stage_s | {TRACKING: tracking_s}}
    return replace(trial, summary=trial.summary | added)


def _sized(settings: RunSettings, criteria: Criteria, out: Path) -> tuple[RunSettings, LoadTrial | None]:
    """All trials get the slices that a run at the unpaced rate would. Also gives the unpaced trial, if it had those."""
    unpaced = changed(settings, {"load.rate": "max"})
    probe = run_trial(unpaced, None, criteria.trial, out)
    sized = changed(changed(settings, {"load.rate": probe.processed_hz}).fixed(None), {"load.rate": "max"})
    return sized, probe if sized.model_dump() == unpaced.fixed(None).model_dump() else None


def _with_workers(trials: list[LoadTrial], workers: int) -> LoadTrial:
    return next(trial for trial in trials if trial.processes["work"] == workers)
