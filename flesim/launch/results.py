"""A run's results: summary.json from its totals, its report, and the sum of a farm's partitions."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from flesim.analysis.values import as_strict_json
from flesim.consumers.selector.status import LAG_WORTH_TELLING_S, Ending, Flow, Rates, Summary
from flesim.consumers.selector.timeline import PEAKS, Row
from flesim.consumers.selector.totals import BYTE_KINDS, RatePeriod, Totals, latency_quantile
from flesim.consumers.store.layout import FORMAT_VERSION, require_all_partitions
from flesim.consumers.store.reading import DAMAGED, audited, together
from flesim.experiment import Experiment
from flesim.experiments import experiment_for
from flesim.launch.folder import SUMMARY, RunFolder
from flesim.settings import RunSettings
from flesim.stream.delivery.ledger import FATES

ROLES = ("produce", "work", "select")
ONE_SLICE_S = 0.25
"""A run of a slice or two is mostly latency, and nobody is to blame for that."""


def summarise(settings: RunSettings, experiment: Experiment, totals: Totals, status: Ending) -> Summary:
    tallies = experiment.tallies()
    own = experiment.summarise(totals.counts(tallies), totals.distinct_counts(tallies))
    summary: Summary = as_strict_json({"status": status, **flow(settings, experiment, totals), **own, "error": None})
    return summary


def flow(settings: RunSettings, experiment: Experiment, totals: Totals) -> Flow:
    tallies, elapsed_s = experiment.tallies(), totals.peaks["elapsed_s"]
    longest_s = totals.peaks["latency_s"]
    quantiles = {name: latency_quantile(totals.latency, share) for name, share in (("p50", 0.5), ("p99", 0.99))}
    latency_s = {name: value and min(value, longest_s) for name, value in quantiles.items()}
    whole = RatePeriod(settings.load.rate_hz, elapsed_s, totals.collisions["processed"])
    parts = [part for part in totals.parts if part.elapsed_s] or [whole]
    return {
        "format_version": FORMAT_VERSION,
        "collisions": _picked(totals.collisions, ("offered", *FATES)),
        "slices": _picked(totals.slices, ("offered", *FATES, "redelivered")),
        "events": _picked(totals.events, ("built", "kept")),
        "held_back": totals.collisions["held_back"],
        "rate_hz": _rates(whole._replace(requested_hz=_mean_request(parts))),
        "parts": [
            {"elapsed_s": part.elapsed_s, "processed": part.processed, "rate_hz": _rates(part)} for part in parts
        ],
        "latency_s": latency_s | {"max": longest_s if totals.latency else None},
        "cpu_s": _picked(totals.cpu_s, ROLES),
        "digest": totals.digest,
        "elapsed_s": elapsed_s,
        "busy_s": _picked(totals.busy_s, ROLES),
        "stage_s": dict(totals.stage_s),
        "bytes": _picked(totals.bytes, BYTE_KINDS),
        "blocked_s": totals.blocked_s,
        "buffer_peak_bytes": totals.peaks["buffer_bytes"],
        "bottleneck": None if _mean_request(parts) is None else _bottleneck(settings, totals, latency_s["p99"] or 0.0),
        "distinct_collisions": totals.collisions["distinct"],
        "workers_lost": totals.workers_lost,
        "outage_s": totals.outage_s,
        "unresolved_slices": totals.slices["offered"] - sum(totals.slices[fate] for fate in FATES),
        "headlines": dict(experiment.headlines(totals.counts(tallies), totals.distinct_counts(tallies))),
    }


def _rates(part: RatePeriod) -> Rates:
    return {"requested": part.requested_hz, "processed": part.processed / part.elapsed_s if part.elapsed_s else 0.0}


def _mean_request(parts: list[RatePeriod]) -> float | None:
    """Over time. None if any part went as fast as possible."""
    if len(parts) == 1:
        return parts[0].requested_hz
    if any(part.requested_hz is None for part in parts):
        return None
    return sum((part.requested_hz or 0) * part.elapsed_s for part in parts) / sum(part.elapsed_s for part in parts)


def _bottleneck(settings: RunSettings, totals: Totals, p99_s: float) -> str | None:
    """Who could not carry the rate that was asked for. What a lost role explains is blamed on nobody."""
    elapsed_s = totals.peaks["elapsed_s"]
    disturbed = totals.workers_lost or totals.outage_s > LAG_WORTH_TELLING_S
    late = p99_s > min(LAG_WORTH_TELLING_S, max(elapsed_s / 2, ONE_SLICE_S)) and not disturbed
    if not (late or totals.collisions["dropped"] or totals.collisions["held_back"]):
        return None
    filled = totals.blocked_s > elapsed_s / 10 or totals.peaks["buffer_bytes"] > settings.overload.buffer / 2
    if filled and not disturbed:
        return "workers"
    making, working = totals.busy_s["produce"] / settings.producers, totals.busy_s["work"] / settings.workers
    if max(making, working) < elapsed_s / 2:
        return None
    return "producers" if making > working else "workers"


def _picked(sums: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: sums.get(key, 0) for key in keys}


@dataclass(frozen=True)
class FinishedRun:
    """What a finished run left behind, or several partitions together."""

    settings: RunSettings
    summary: Summary
    totals: Totals
    timeline: list[Row]

    @classmethod
    def read(cls, path: Path, audit: bool = True) -> Self:
        folder = RunFolder(path)
        summary = audited(path, folder.summary()) if audit else folder.summary()
        return cls(folder.settings(), summary, folder.totals(), folder.timeline())

    @property
    def experiment(self) -> Experiment:
        """One that has `recall` learns from the summary what it would otherwise open its input for."""
        experiment = experiment_for(self.settings)
        if recall := getattr(experiment, "recall", None):
            recall(self.summary)
        return experiment


def report_own_run(folder: Path) -> Path:
    """For the selector, which has just checked the folder."""
    return report_run(FinishedRun.read(folder, audit=False), folder, folder)


def report_run(run: FinishedRun, source: Path, out: Path, partitions: Sequence[Summary] = ()) -> Path:
    from flesim.views.run_report import write_run_report  # Importing matplotlib takes half a second

    experiment = run.experiment
    tallies = experiment.tallies()
    own = experiment.report(run.totals.counts(tallies), run.totals.distinct_counts(tallies))
    return write_run_report(out, source.resolve().name, run.settings, run.summary, run.timeline, own, partitions)


SUMS = ("offered", "processed", "dropped", "events_kept")


def read_partitions(folders: Sequence[Path]) -> list[FinishedRun]:
    """In order."""
    require_all_partitions(folders)
    return sorted(map(FinishedRun.read, folders), key=lambda run: run.settings.partition.index)


def write_merged(partitions: Sequence[FinishedRun], out: Path) -> Summary:
    """Writes summary.json and report.html, and returns the summary."""
    settings = partitions[0].settings
    totals = reduce(operator.add, (run.totals for run in partitions))
    status = min((run.summary["status"] for run in partitions), key=get_args(Ending).index)
    errors = [
        f"partition {index}: {run.summary['error']}" for index, run in enumerate(partitions) if run.summary["error"]
    ]
    summary = summarise(settings, partitions[0].experiment, totals, status)
    summary["error"], summary["partitions"] = "; ".join(errors) or None, len(partitions)
    if status != DAMAGED:
        summary["store"] = together([run.summary["store"] for run in partitions])
    RunFolder(out).write(SUMMARY, summary, durable=True)
    farm = FinishedRun(settings, summary, totals, merged_timeline([run.timeline for run in partitions]))
    report_run(farm, out, out, [run.summary for run in partitions])
    return summary


def merged_timeline(timelines: Sequence[list[Row]]) -> list[Row]:
    """At the longest one's times, each counted from its own start. Counts add up, and peaks are the worst."""
    clock = [row["elapsed_s"] for row in max(timelines, key=lambda rows: rows[-1]["elapsed_s"] if rows else 0)]
    merged: list[Row] = [{"elapsed_s": seconds, **dict.fromkeys(SUMS, 0), **dict.fromkeys(PEAKS)} for seconds in clock]
    for rows in timelines:
        seconds = [row["elapsed_s"] for row in rows]
        for key in SUMS:
            counts = np.interp(clock, [0, *seconds], [0, *(row[key] for row in rows)])
            for into, count in zip(merged, counts.tolist(), strict=True):
                into[key] += count
        for row, place in zip(rows, np.searchsorted(clock, seconds).tolist(), strict=True):
            for key in PEAKS:
                merged[place][key] = max((at[key] for at in (row, merged[place]) if at[key] is not None), default=None)
    return merged
