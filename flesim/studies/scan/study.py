"""One pass over the collisions, and all that follows from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.tallies import TallySums, reduction
from flesim.analysis.values import Measured, as_strict_json
from flesim.consumers.cbm.kept import CANDIDATE_BYTES
from flesim.consumers.menu.counting import OFFERED, LineCounter
from flesim.consumers.menu.decision import decide
from flesim.consumers.menu.lines import Line, Menu, counted_by
from flesim.consumers.menu.tallies import FLOWS, line_tallies
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.sample import Sample, collect
from flesim.experiments.cbm.settings import CbmSettings, with_own_models
from flesim.stream.data.columns import Columns
from flesim.stream.data.truth import SIGNAL
from flesim.studies.scan.budget import BandwidthBudget, fit_menu
from flesim.studies.scan.curves import EDGES, Efficiencies, LineCurve, any_mass, efficiencies
from flesim.views.progress import progress

DEFAULT_COLLISIONS = 200_000
THRESHOLDS = [0.0, *(float(f"{1 / (1 + np.exp(-logit)):.6g}") for logit in np.linspace(-8, 12, 81))]
"""Evenly spaced in the logit, since working points crowd towards 0 and 1."""

_COLUMNS = ("event_row", "score", "accepted", "mass", "pt", "rapidity", "weight", "truth", "rival", "score_at_peak")
_TRUE_COLUMNS = ("true_pt", "true_rapidity", "centrality")

Figures = dict[str, Measured | None]


@dataclass(frozen=True)
class Scan:
    settings: CbmSettings
    sample: Sample
    model_thresholds: Mapping[str, float]
    """By channel."""
    blind: Mapping[str, bool]
    """By channel: whether its model is known not to see the mass."""
    budget: BandwidthBudget | None = None

    @property
    def beam_seconds(self) -> float:
        return self.sample.collisions / self.settings.simulation.beam.rate

    @cached_property
    def curves(self) -> dict[str, LineCurve]:
        weight = 1 / self.settings.finder.rotated_share
        return {
            name: LineCurve(self.sample, line, self.blind[line.channel], weight)
            for name, line in self.settings.lines.items()
        }

    @cached_property
    def lines(self) -> dict[str, Line]:
        """Fitted to the budget, if there is one."""
        lines = self.settings.lines
        if self.budget is None:
            return lines
        in_force = {name: self.threshold(line) for name, line in lines.items()}
        return fit_menu(
            lines, self.curves, in_force, self.budget, self.budget.allowance(self.sample, self.beam_seconds)
        )

    def threshold(self, line: Line) -> float:
        return self.model_thresholds[line.channel] if line.threshold is None else line.threshold

    def figures(self, name: str, threshold: float | None = None) -> Figures:
        """A line's, with its prescale, at its own threshold unless another is given."""
        line = self.lines[name]
        point = self.curves[name].at(self.threshold(line) if threshold is None else threshold)
        events, size = point.events.times(1 / line.prescale), point.bytes.times(1 / line.prescale)
        share = point.events.out_of(self._offered_events)
        return {
            "keep_rate": None if share is None else share.times(1 / line.prescale),
            "rate_hz": events.times(1 / self.beam_seconds),
            "bytes_per_s": size.times(1 / self.beam_seconds),
            "reduction": Measured(self._offered_bytes, 0.0).over(size),
            "efficiency": point.efficiency,
            "purity": point.peak.purity,
            "signal_to_background": point.peak.signal_to_background,
            "significance": point.peak.significance,
        }

    @cached_property
    def menu_figures(self) -> Figures:
        """The whole menu, decided on this sample by a run's own code, with its overlaps and prescale draws."""
        sample, menu, weighting = self.sample, Menu(self.lines), Cbm(self.settings).counted.weighting
        counter = LineCounter(menu, CANDIDATE_BYTES, weighting)
        decision = decide(menu, sample.events["identity"], sample.candidates, sample.events["oversized"])
        moments = weighting.moments(len(decision.identity), sample.events["weight"])
        counts = counter.count(decision, sample.event_bytes, moments).counts
        counts["menu_bytes"][OFFERED] = round(sample.offered_bytes * weighting.one)
        totals = TallySums(line_tallies(menu, weighting), counts, counts)
        offered, kept = (totals.get("menu_events", flow) for flow in FLOWS)
        return {
            "keep_rate": kept.out_of(offered),
            "rate_hz": kept.times(1 / self.beam_seconds),
            "bytes_per_s": totals.get("menu_bytes", "kept").times(1 / self.beam_seconds),
            "reduction": reduction(totals),
        }

    @cached_property
    def efficiencies(self) -> dict[str, dict[str, Efficiencies]]:
        """By line and denominator, before the prescale. Empty without the simulation's truth."""
        return {
            name: efficiencies(
                self.sample.candidates[line.channel],
                self.curves[name].counted(self.threshold(line)),
                self.sample.decays[line.channel],
            )
            for name, line in self.lines.items()
            if line.at_least and line.channel in self.sample.decays
        }

    def fitted_settings(self) -> CbmSettings:
        """For a run with the fitted menu: on the real beam, and on other collisions than those it was fitted to."""
        simulation = self.settings.simulation.model_copy(update={"embedding": {}})
        fresh: dict[str, Any] = {"simulation": simulation, "seed": (self.settings.seed + 1) % 2**63, "events": None}
        thresholds = {line.threshold for line in self.lines.values() if line.channel == "lambda"}
        if len(thresholds) == 1 and None not in thresholds and self.settings.model != "none":
            fresh["threshold"] = thresholds.pop()  # so that the run's figures for the model are those of its menu
        return with_own_models(self.settings.model_copy(update={"lines": self.lines, **fresh}))

    def results(self) -> dict[str, Any]:
        lines: dict[str, dict[str, Any]] = {}
        for name, line in self.lines.items():
            lines[name] = {"threshold": self.threshold(line), "prescale": line.prescale, **self.figures(name)}
            lines[name]["curve"] = [{"threshold": at, **self.figures(name, at)} for at in THRESHOLDS]
            if name in self.efficiencies:
                lines[name]["efficiencies"] = {whole: asdict(maps) for whole, maps in self.efficiencies[name].items()}
        results = {
            "collisions": self.sample.collisions,
            "events": len(self.sample.event_bytes),
            "beam_rate_hz": self.settings.simulation.beam.rate,
            "budget": self.budget and self.budget.text,
            "menu": self.menu_figures,
            "lines": lines,
            "bin_edges": EDGES,
        }
        return dict(as_strict_json(results))

    @cached_property
    def _offered_events(self) -> Measured:
        weight = self.sample.events["weight"]
        return Measured(float(weight.sum()), float(np.linalg.norm(weight)))

    @cached_property
    def _offered_bytes(self) -> float:
        return self.sample.offered_bytes


def run_scan(settings: CbmSettings, budget: BandwidthBudget | None = None) -> Scan:
    experiment = Cbm(settings)
    unlabelled = [channel for channel in settings.channels if channel not in experiment.counted.labelled]
    chain = experiment.chain(rotate=bool(unlabelled))
    collisions = DEFAULT_COLLISIONS if settings.events is None and settings.input is None else settings.events
    any_score = [
        any_mass(line) if line.channel in unlabelled else line.model_copy(update={"threshold": 0.0})
        for line in settings.lines.values()
    ]

    def wanted(channel: str, candidates: Columns) -> NDArray[np.bool_]:
        keep = np.zeros(len(candidates["mass"]), np.bool_)
        for line in any_score:
            if line.channel == channel:
                keep[counted_by(line, candidates)] = True
        return keep | (candidates["truth"] == SIGNAL) if "truth" in candidates else keep

    with progress("Scanning", collisions, unit="collisions") as advance:
        sample = collect(settings, collisions, chain, wanted, columns=_COLUMNS + _TRUE_COLUMNS, advance=advance)
    thresholds = {channel: chain.scoring.threshold(channel) for channel in settings.channels}
    return Scan(
        settings, sample, thresholds, {channel: chain.scoring.is_blind(channel) for channel in thresholds}, budget
    )
