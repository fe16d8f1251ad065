"""A run's results: summary.json from its totals, its report, and the sum of a farm's partitions."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, Self, cast, get_args

import numpy as np

from flesim.analysis.values import as_strict_json
from flesim.consumers.selector.status import LAG_WORTH_TELLING_S, Ending, EpochFlow, Flow, Rates, Summary
from flesim.consumers.selector.timeline import PEAKS, Row
from flesim.consumers.selector.totals import BYTE_KINDS, RatePeriod, Totals, latency_quantile
from flesim.consumers.store.epochs import Epoch, read_epochs
from flesim.consumers.store.layout import FORMAT_VERSION, Damaged, require_all_partitions
from flesim.consumers.store.reading import DAMAGED, audited, together
from flesim.experiment import Experiment
from flesim.experiments import experiment_for
from flesim.launch.compatibility import hashes_in
from flesim.launch.epochs import RunEpochs
from flesim.launch.folder import SUMMARY, RunFolder
from flesim.settings import RunSettings
from flesim.stream.data.outcome import Counts
from flesim.stream.delivery.ledger import FATES

ROLES = ("produce", "work", "select")
ONE_SLICE_S = 0.25
"""A run of a slice or two is mostly latency, and nobody is to blame for that."""


def summarise(epochs: RunEpochs, totals: Totals, status: Ending, by_epoch: Sequence[Totals] = ()) -> Summary:
    by_epoch, elapsed_s = by_epoch or [totals], totals.peaks["elapsed_s"]
    whole = {**flow(epochs.settings[0], epochs.whole, totals), **epochs.whole.summarise(*_counts(epochs.whole, totals))}
    each = [
        {**epoch_flow(epochs, by_epoch, number, elapsed_s), **experiment.summarise(*_counts(experiment, counted))}
        for number, (experiment, counted) in enumerate(zip(epochs.experiments, by_epoch, strict=True))
    ]
    summary: Summary = as_strict_json({"status": status, **whole, "epochs": each, "error": None})
    return summary


def epoch_flow(epochs: RunEpochs, by_epoch: Sequence[Totals], number: int, elapsed_s: float) -> EpochFlow:
    """`elapsed_s` is the whole run's."""
    totals, experiment = by_epoch[number], epochs.experiments[number]
    begun_s = totals.peaks.get("begun_s") if number else 0.0
    ended_s = by_epoch[number + 1].peaks.get("begun_s", elapsed_s) if number + 1 < len(by_epoch) else elapsed_s
    span_s = 0.0 if begun_s is None else max(ended_s - begun_s, 0.0)
    counted = {
        "begun_s": begun_s,
        "elapsed_s": span_s,
        "collisions": _picked(totals.collisions, FATES),
        "slices": _picked(totals.slices, FATES),
        "events": _picked(totals.events, ("built", "kept")),
        "bytes": _picked(totals.bytes, BYTE_KINDS),
        "rate_hz": _rates(RatePeriod(epochs.settings[number].load.rate_hz, span_s, totals.collisions["processed"])),
        "digest": totals.digest,
        "headlines": dict(experiment.headlines(*_counts(experiment, totals))),
    }
    return cast(EpochFlow, epochs.epochs[number].model_dump() | counted)


def _counts(experiment: Experiment, totals: Totals) -> tuple[Counts, Counts]:
    tallies = experiment.tallies()
    return totals.counts(tallies), totals.distinct_counts(tallies)


def flow(settings: RunSettings, experiment: Experiment, totals: Totals) -> Flow:
    elapsed_s = totals.peaks["elapsed_s"]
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
        "headlines": dict(experiment.headlines(*_counts(experiment, totals))),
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
    changes: Sequence[Epoch] = ()
    by_epoch: Sequence[Totals] = ()
    """From epoch 0 on. Empty, like `changes`, if there was none."""
    files: Mapping[str, str] | None = None

    @classmethod
    def read(cls, path: Path, audit: bool = True) -> Self:
        folder = RunFolder(path)
        summary = audited(path, folder.summary()) if audit else folder.summary()
        by_epoch = folder.epoch_totals()
        changes = read_epochs(path, len(by_epoch) - 1)[: max(len(by_epoch) - 1, 0)]
        return cls(
            folder.settings(), summary, folder.totals(), folder.timeline(), changes, by_epoch, hashes_in(folder.terms)
        )

    @cached_property
    def epochs(self) -> RunEpochs:
        """An experiment that has `recall` learns from the summary what it would otherwise open its input for."""
        epochs = RunEpochs(self.settings, experiment_for(self.settings), self.files)
        for epoch in self.changes:
            epochs.add(epoch)
        for experiment in (*epochs.experiments, epochs.whole):
            if recall := getattr(experiment, "recall", None):
                recall(self.summary)
        return epochs

    @property
    def experiment(self) -> Experiment:
        """The one whose tallies `totals` has."""
        return self.epochs.whole


def report_own_run(folder: Path) -> Path:
    """For the selector, which has just checked the folder."""
    return report_run(FinishedRun.read(folder, audit=False), folder, folder)


def report_run(run: FinishedRun, source: Path, out: Path, partitions: Sequence[Summary] = ()) -> Path:
    from flesim.views.run_report import write_run_report  # Importing matplotlib takes half a second

    own = run.experiment.report(*_counts(run.experiment, run.totals))
    return write_run_report(out, source.resolve().name, run.settings, run.summary, run.timeline, own, partitions)


SUMS = ("offered", "processed", "dropped", "events_kept")


def read_partitions(folders: Sequence[Path]) -> list[FinishedRun]:
    """In order."""
    require_all_partitions(folders)
    return sorted(map(FinishedRun.read, folders), key=lambda run: run.settings.partition.index)


def write_merged(partitions: Sequence[FinishedRun], out: Path) -> Summary:
    """Writes summary.json and report.html, and returns the summary."""
    first = partitions[0]
    if len({tuple(epoch.first_slice for epoch in run.changes) for run in partitions}) > 1:
        raise Damaged("the partitions have not made the same changes: finish the run with --resume")
    by_epoch = [reduce(operator.add, own) for own in zip(*(run.by_epoch for run in partitions), strict=True)]
    totals = reduce(operator.add, (run.totals for run in partitions))
    status = min((run.summary["status"] for run in partitions), key=get_args(Ending).index)
    errors = [
        f"partition {index}: {run.summary['error']}" for index, run in enumerate(partitions) if run.summary["error"]
    ]
    summary = summarise(first.epochs, totals, status, by_epoch)
    summary["error"], summary["partitions"] = "; ".join(errors) or None, len(partitions)
    if status != DAMAGED:
        summary["store"] = together([run.summary["store"] for run in partitions])
    RunFolder(out).write(SUMMARY, summary, durable=True)
    farm = FinishedRun(
        first.settings, summary, totals, merged_timeline([run.timeline for run in partitions]), first.changes, by_epoch
    )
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
