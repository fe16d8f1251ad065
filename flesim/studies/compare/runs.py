"""Runs that have ended, side by side: what differs in their settings, and their figures."""

import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from flesim.analysis.tallies import TallySums
from flesim.analysis.values import Measured
from flesim.consumers.cbm.tallies import SELECTIONS
from flesim.consumers.store import layout
from flesim.launch.folder import RunFolder
from flesim.launch.results import FinishedRun, merged_timeline, read_partitions
from flesim.stream.data.channels import CHANNELS, bin_width, mass_edges
from flesim.stream.errors import BadInput
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, Table, Text
from flesim.views.changes import describe_change
from flesim.views.page import write_report
from flesim.views.units import ABSENT, number, si, with_error

MOST_RUNS = 10


@dataclass(frozen=True)
class RunComparison:
    runs: Mapping[str, FinishedRun]
    """By the name that the user gave."""
    settings: Mapping[str, Mapping[str, Any]]
    """Each run's by dotted key, with flesim's version, the hashes of its files, and each change while it ran."""

    @classmethod
    def read(cls, paths: Sequence[Path]) -> RunComparison:
        if not 2 <= len(paths) <= MOST_RUNS or len({path.resolve() for path in paths}) < len(paths):
            raise BadInput(f"name 2 to {MOST_RUNS} different runs to compare, or models with --model")
        runs, settings = {}, {}
        for path in paths:
            folders = layout.partitions(path)
            run = FinishedRun.read(path, audit=False) if folders == [path] else _farm(path, folders)
            recorded = {key: value for key, value in RunFolder(folders[0]).terms.items() if " " in key}
            recorded = {key: value.strip('"') for key, value in recorded.items()}
            runs[str(path)] = run
            settings[str(path)] = dict(_leaves(run.settings.model_dump(mode="json", by_alias=True))) | recorded
            for epoch in run.changes:
                change = f"from slice {epoch.first_slice:,}: {describe_change(epoch.model_dump())}"
                settings[str(path)][f"changes in epoch {epoch.number}"] = change
        return cls(runs, settings)

    @property
    def differences(self) -> dict[str, dict[str, Any]]:
        """By setting, then by run."""
        by_key = _by_key(self.settings)
        return {key: values for key, values in by_key.items() if len(set(map(repr, values.values()))) > 1}

    @property
    def figures(self) -> dict[str, dict[str, Any]]:
        """Every number of the summaries, by dotted key, then by run."""
        numbers = {
            name: {key: value for key, value in _leaves(run.summary) if isinstance(value, Measured | int | float)}
            for name, run in self.runs.items()
        }
        return _by_key(numbers)

    @property
    def verdict(self) -> str:
        if len({run.summary["digest"] for run in self.runs.values()}) == 1:
            return "The runs made the same decisions: their digests are equal."
        return "The runs' decisions differ."

    def settings_table(self) -> Table:
        rows: list[list[Cell]] = [[key, *map(_setting, values.values())] for key, values in self.differences.items()]
        return Table(["Setting", *self.runs], rows)

    def main_table(self) -> Table:
        by_key = _by_key({name: _outcome(run) for name, run in self.runs.items()})
        return Table(["", *self.runs], [[key, *values.values()] for key, values in by_key.items()])

    def write(self, folder: Path) -> Path:
        settings: Block = self.settings_table() if self.differences else Text("The runs have the same settings.")
        figures = self.figures
        rows: list[list[Cell]] = [[key, *map(_figure, values.values())] for key, values in figures.items()]
        chapters = [
            Chapter("What differs in the settings", [settings]),
            Chapter("Outcome", [Text(self.verdict), self.main_table(), *self._plots()]),
            Chapter("Every figure", [Table(["Key in summary.json", *self.runs], rows)]),
        ]
        results = {"runs": list(self.runs), "differences": self.differences, "figures": figures}
        return write_report(folder, "Runs compared", chapters, subtitle=" · ".join(self.runs), results=results)

    def _plots(self) -> Iterator[Block]:
        runs = {name: run for name, run in self.runs.items() if run.summary["collisions"]["processed"]}
        yield from _spectra(runs)
        stage_us = {
            name: {stage: 1e6 * seconds / run.summary["collisions"]["processed"] for stage, seconds in stages.items()}
            for name, run in runs.items()
            if (stages := run.summary["stage_s"])
        }
        if stages_used := [stage for stage, by_run in _by_key(stage_us).items() if any(by_run.values())]:
            values = {name: [own.get(stage, 0) for stage in stages_used] for name, own in stage_us.items()}
            yield plots.bars(stages_used, values, x_label="CPU µs per collision", caption="A worker's stages.")
        for key, label, factor in (
            ("processed", "Collisions processed", 1),
            ("latency_p99_s", "Latency, p99, ms", 1e3),
        ):
            series = []
            for name, run in runs.items():
                seconds, values_now = (
                    np.array([row[each] for row in run.timeline], float) for each in ("elapsed_s", key)
                )
                series.append(
                    plots.Curve(name, seconds, factor * values_now, style="joined" if len(seconds) < 40 else "line")
                )
            yield plots.curves(series, x_label="Time, s", y_label=label, y_range=(0, None))


def _farm(path: Path, folders: Sequence[Path]) -> FinishedRun:
    parts = read_partitions(folders)
    if not (path / layout.SUMMARY).exists():
        raise BadInput(f"the partitions of {path} have not been merged yet: run `flesim report {path}`")
    totals = reduce(operator.add, (part.totals for part in parts))
    timeline = merged_timeline([part.timeline for part in parts])
    return replace(parts[0], summary=RunFolder(path).read(layout.SUMMARY), totals=totals, timeline=timeline)


def _spectra(runs: Mapping[str, FinishedRun]) -> Iterator[Block]:
    sums = {}
    for name, run in runs.items():
        tallies = run.experiment.tallies()
        sums[name] = TallySums(tallies, run.totals.counts(tallies), run.totals.distinct_counts(tallies))
    for channel, decay in CHANNELS.items():
        tally = f"{channel}_mass_candidates"
        accepted = {
            name: sums[name].values(tally)[SELECTIONS.index("model")] / run.summary["collisions"]["processed"]
            for name, run in runs.items()
            if tally in sums[name]
        }
        if accepted:
            yield plots.spectrum(
                mass_edges(channel),
                accepted,
                x_label="Mass, GeV",
                y_label=f"Candidates per collision and {1e3 * bin_width(channel):g} MeV",
                log_y=True,
                caption=f"The {decay.symbol} candidates that each run's model accepted.",
            )


def _outcome(run: FinishedRun) -> dict[str, str]:
    summary = run.summary
    collisions, processed = summary["collisions"], summary["collisions"]["processed"]
    return {
        "Status": summary["status"],
        "Collisions processed": number(processed),
        "Collisions lost": number(collisions["dropped"] + collisions["quarantined"]),
        "Events kept": number(summary["events"]["kept"]),
        "Rate": si(summary["rate_hz"]["processed"], "Hz"),
        "Latency, p99": si(summary["latency_s"]["p99"], "s"),
        "Workers' CPU time for a collision": si(summary["cpu_s"]["work"] / processed if processed else None, "s"),
        **summary["headlines"],
    }


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value.keys() == {"value", "error"}:
            yield prefix + key, Measured(*(np.nan if value[part] is None else value[part] for part in Measured._fields))
        elif isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _by_key(by_run: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """None where a run lacks a key."""
    keys = dict.fromkeys(key for values in by_run.values() for key in values)
    return {key: {name: values.get(key) for name, values in by_run.items()} for key in keys}


def _setting(value: Any) -> str:
    return ABSENT if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _figure(value: Measured | float | None) -> str:
    if isinstance(value, bool):
        return _setting(value)
    return with_error(*value) if isinstance(value, Measured) else number(value)
