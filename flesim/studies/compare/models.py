"""Models judged on the same candidates, by the truth: at their own thresholds, and at equal signal."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.peaks import Peak
from flesim.analysis.values import Measured, as_strict_json
from flesim.consumers.cbm.table_scoring import V0_CUT_COLUMNS, TableScorer
from flesim.consumers.menu.lines import Line
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.models import check_positions
from flesim.experiments.cbm.sample import collect
from flesim.experiments.cbm.settings import CbmSettings, model_hash
from flesim.launch.request import RunRequest
from flesim.rescoring import identifier, model_for
from flesim.stream.data.channels import CHANNELS, in_peak, in_sidebands, mass_edges
from flesim.stream.data.columns import Array, Columns, joined, taken
from flesim.stream.data.truth import SIGNAL
from flesim.stream.errors import BadInput
from flesim.studies.scan.curves import EDGES
from flesim.views.progress import progress

DEFAULT_COLLISIONS = 100_000
MOST_MODELS = 9
STANDARD = "standard cuts"
AXES = ("pt", "rapidity")
SHARES = (0.8, 0.9, 0.95, 0.99)
"""Further points of equal signal, as shares of all that the finder has in the peak."""
ROC_SHARES = np.linspace(0.01, 1, 199)
TIMED_ROWS, TIMINGS = 4096, 7
"""A slice has some thousands of candidates."""
MASS_BINS = 4
"""So many of the channel's bins make one in the background's shape."""
REJECTED = np.float32(-1)
"""The score of a candidate that fails a model's own cuts, which no threshold accepts."""

Rows = NDArray[np.bool_]
Figures = dict[str, Measured | None]


def comparison_settings(config: str | None, overrides: Sequence[str], options: Mapping[str, Any]) -> CbmSettings:
    settings = RunRequest(config, overrides, options).settings()
    if not isinstance(settings, CbmSettings):
        raise BadInput(f"models are compared on CBM's candidates. For {settings.experiment}, see `flesim pid --help`")
    return settings


@dataclass(frozen=True)
class Entrant:
    scorer: TableScorer
    file_hash: str | None


class ModelComparison:
    """Checks its input at once, and simulates when a figure is first asked for."""

    def __init__(self, settings: CbmSettings, models: Sequence[str | Path], channel: str) -> None:
        if channel not in CHANNELS:
            raise BadInput(f"the channels are {', '.join(CHANNELS)}, not {channel!r}")
        names = list(map(str, models))
        if not 0 < len(names) <= MOST_MODELS or len({*names, STANDARD}) <= len(names):
            raise BadInput(f"name 1 to {MOST_MODELS} different models to compare")
        # The chain needs a model only to identify a cascade's tracks
        bare = {"model": "default" if CHANNELS[channel].v0 else "none", "threshold": None, "fitted_to": None}
        lines = {"lines": {channel: Line(channel=channel)}, "models": {} if channel == "lambda" else {channel: "none"}}
        experiment = Cbm(settings.model_copy(update=bare | lines))
        experiment.check()
        if channel not in experiment.counted.labelled:
            raise BadInput(f"comparing models needs the truth of {channel} candidates, which this input does not give")
        self.asked, self.settings, self.channel = settings, experiment.placed, channel
        self.entrants: dict[str, Entrant] = {}
        for name, given in zip(names, models, strict=True):
            model = model_for(channel, given)
            check_positions({channel: model}, experiment.target)
            self.entrants[name] = Entrant(TableScorer(model, identifier(), channel), model_hash(channel, given))
        self._timed: list[Columns] = []

    @cached_property
    def _sample(self) -> tuple[int, Columns]:
        scorers = {name: entrant.scorer for name, entrant in self.entrants.items()}
        edges = mass_edges(self.channel)

        def score_and_keep(channel: str, table: Columns) -> Rows:
            """Scored slice by slice, so that no model's inputs need be kept."""
            rows = len(table["mass"])
            if channel != self.channel:
                return np.zeros(rows, np.bool_)
            if rows and sum(len(part["mass"]) for part in self._timed) < TIMED_ROWS:
                self._timed.append({name: column.copy() for name, column in table.items()})
            for name, scorer in scorers.items():
                table[f"score of {name}"] = np.where(scorer.known(table, rows), scorer.score(table, rows), REJECTED)
            inside: Rows = (edges[0] <= table["mass"]) & (table["mass"] < edges[-1])
            return inside

        settings = self.settings
        collisions = DEFAULT_COLLISIONS if settings.events is None and settings.input is None else settings.events
        columns = ["mass", "pt", "rapidity", "weight", "truth", "standard", *(f"score of {name}" for name in scorers)]
        inputs = [name for scorer in scorers.values() if scorer.model for name in scorer.model.features]
        with progress("Comparing", collisions, unit="collisions") as advance:
            sample = collect(
                settings,
                collisions,
                keep=score_and_keep,
                columns=columns,
                features=[*inputs, *V0_CUT_COLUMNS.values()],
                advance=advance,
            )
        return sample.collisions, sample.candidates[self.channel]

    @property
    def collisions(self) -> int:
        return self._sample[0]

    @property
    def candidates(self) -> Columns:
        return self._sample[1]

    @cached_property
    def signal(self) -> Rows:
        """In the peak, like `background`."""
        return in_peak(self.channel, self.candidates["mass"]) & ~self.untrue

    @cached_property
    def background(self) -> Rows:
        return in_peak(self.channel, self.candidates["mass"]) & self.untrue

    @cached_property
    def untrue(self) -> Rows:
        """Background at any mass."""
        untrue: Rows = self.candidates["truth"] != SIGNAL
        return untrue

    def count(self, rows: Rows) -> Measured:
        weights = self.candidates["weight"][rows].astype(np.float64)
        return Measured(float(weights.sum()), float(np.linalg.norm(weights)))

    def fraction(self, accepted: Rows, among: Rows) -> Measured | None:
        return self.count(accepted & among).out_of(self.count(among))

    def scores(self, name: str) -> Array:
        return self.candidates[f"score of {name}"]

    def above(self, name: str, threshold: float) -> Rows:
        return self.scores(name) >= np.float32(threshold)

    def thresholds_for(self, name: str, signals: Sequence[float]) -> list[float | None]:
        """For each amount of signal, the highest that keeps so much. None where the model cannot."""
        rows = np.flatnonzero(self.signal & self.above(name, 0))
        rows = rows[np.argsort(-self.scores(name)[rows])]
        kept = self.candidates["weight"][rows].cumsum(dtype=np.float64)
        places = np.searchsorted(kept, np.multiply(signals, 1 - 1e-9))
        return [float(self.scores(name)[rows[place]]) if place < len(rows) else None for place in places]

    def figures(self, accepted: Rows) -> Figures:
        """`carving` is the share of the background that is accepted in the peak, over that in the sidebands."""
        peak = Peak(self.count(accepted & self.signal), self.count(accepted & self.background))
        beside = self.untrue & in_sidebands(self.channel, self.candidates["mass"])
        # Emptied sidebands are the worst carving of all. They count as holding one, which gives a lower limit
        left = accepted & beside if (accepted & beside).any() else beside & (np.cumsum(beside) == 1)
        sidebands = self.fraction(left, beside)
        in_the_peak = self.fraction(accepted, self.background)
        return {
            "signal": peak.signal,
            "background": peak.background,
            "efficiency": self.fraction(accepted, self.signal),
            "signal_to_background": peak.signal_to_background,
            "carving": in_the_peak.over(sidebands) if in_the_peak and in_the_peak.value and sidebands else None,
        }

    @cached_property
    def own(self) -> dict[str, Rows]:
        """What each accepts at its own threshold, after the standard cuts."""
        models = {name: self.above(name, entrant.scorer.threshold) for name, entrant in self.entrants.items()}
        return {STANDARD: self.candidates["standard"], **models}

    @cached_property
    def equal_thresholds(self) -> dict[str, float | None]:
        """At the standard cuts' signal."""
        wanted = self.count(self.own[STANDARD] & self.signal).value
        return {name: self.thresholds_for(name, [wanted])[0] for name in self.entrants}

    @cached_property
    def equal(self) -> dict[str, Rows]:
        thresholds = self.equal_thresholds
        models = {name: self.above(name, at) for name, at in thresholds.items() if at is not None}
        return {STANDARD: self.own[STANDARD], **models}

    def backgrounds(self, name: str, shares: Sequence[float]) -> list[Measured | None]:
        """What is left at each of these shares of the signal."""
        thresholds = self.thresholds_for(name, list(np.multiply(shares, self.count(self.signal).value)))
        scores, weights = self.scores(name)[self.background], self.candidates["weight"][self.background].astype(float)
        left = (None if at is None else weights[scores >= np.float32(at)] for at in thresholds)
        return [None if each is None else Measured(float(each.sum()), float(np.linalg.norm(each))) for each in left]

    def auc(self, name: str) -> float | None:
        """The chance that a signal candidate outscores one of the background, with ties as half."""
        scores, weights = self.scores(name), self.candidates["weight"].astype(np.float64)
        order = np.argsort(scores[self.background])
        theirs, below = scores[self.background][order], np.r_[0, weights[self.background][order].cumsum()]
        if not (self.signal.any() and len(theirs)):
            return None
        beaten = sum(below[np.searchsorted(theirs, scores[self.signal], side)] for side in ("left", "right"))
        return float(np.average(beaten, weights=weights[self.signal]) / 2 / below[-1])

    @cached_property
    def edges(self) -> dict[str, Array]:
        return {"mass": mass_edges(self.channel)[MASS_BINS // 2 :: MASS_BINS], **taken(EDGES, slice(None), AXES)}

    def by_bin(self, accepted: Rows, axis: str) -> list[Measured | None]:
        """The share that is accepted: of the background by mass, and of the signal by pT or rapidity."""
        among = self.untrue if axis == "mass" else self.signal
        place = np.digitize(self.candidates[axis], self.edges[axis])
        return [self.fraction(accepted, among & (place == number)) for number in range(1, len(self.edges[axis]))]

    @cached_property
    def cost_ns(self) -> dict[str, float | None]:
        """CPU time for a candidate, with its inputs and the daughters' PID: the least of several timings."""
        if not len(self.candidates["mass"]):
            return dict.fromkeys(self.entrants)
        block = joined(self._timed)
        block = taken(block, np.arange(TIMED_ROWS) % len(block["mass"]))

        def once(scorer: TableScorer) -> float:
            start = time.thread_time_ns()
            scorer.score(block, TIMED_ROWS)
            return (time.thread_time_ns() - start) / TIMED_ROWS

        return {name: min(once(each.scorer) for _ in range(TIMINGS)) for name, each in self.entrants.items()}

    def results(self) -> dict[str, Any]:
        def at_equal_signal(name: str) -> dict[str, Any]:
            binned = {f"by_{axis}": self.by_bin(self.equal[name], axis) for axis in self.edges}
            return self.figures(self.equal[name]) | binned

        models = {
            name: {
                "hash": entrant.file_hash,
                "features": entrant.scorer.model.features if entrant.scorer.model else [],
                "auc": self.auc(name),
                "cost_ns": self.cost_ns[name],
                "own_threshold": {"threshold": entrant.scorer.threshold, **self.figures(self.own[name])},
                "equal_signal": {"threshold": self.equal_thresholds[name], **at_equal_signal(name)}
                if name in self.equal
                else None,
                "roc": {"efficiency": ROC_SHARES, "background": self.backgrounds(name, list(ROC_SHARES))},
            }
            for name, entrant in self.entrants.items()
        }
        found = {"signal": self.count(self.signal), "background": self.count(self.background)}
        about = {"channel": self.channel, "collisions": self.collisions, "seed": self.settings.seed, "found": found}
        rest = {"standard_cuts": at_equal_signal(STANDARD), "models": models, "bin_edges": self.edges}
        return dict(as_strict_json(about | rest))
