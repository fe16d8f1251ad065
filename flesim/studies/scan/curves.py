"""A line's figures at any threshold.

An event passes up to its k-th best score, and a candidate is counted up to that or its own score, whichever is lower.
Sorted by that score, every figure at every threshold is a running sum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.peaks import Key, Peak, Windows, estimated_peak, within
from flesim.analysis.values import Measured
from flesim.consumers.cbm.kept import CANDIDATE_BYTES
from flesim.consumers.cbm.tallies import DENOMINATORS
from flesim.consumers.menu.lines import RECORD_BYTES, Line, counted_by
from flesim.experiments.cbm.sample import Sample
from flesim.stream.data.channels import CHANNELS, in_peak, in_sidebands, peak_half_width
from flesim.stream.data.columns import Columns
from flesim.stream.data.truth import SIGNAL


@dataclass(frozen=True)
class Point:
    """Sums over the sample, before the prescale."""

    threshold: float
    events: Measured
    bytes: Measured
    peak: Peak
    """By the truth where there is one, else estimated from the data."""
    efficiency: Measured | None
    """Of the true decays that the finder found."""


class RunningSum:
    """Of weights, over all that score at least so much."""

    def __init__(self, scores: NDArray[np.float32], weights: NDArray[Any], squares: NDArray[Any] | None = None) -> None:
        order = np.argsort(-scores)
        self._falling = -scores[order]
        steps = np.array([weights, weights**2 if squares is None else squares], np.float64)[:, order]
        self._sums = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))

    def at(self, threshold: float) -> Measured:
        value, variance = self._sums[:, np.searchsorted(self._falling, -np.float32(threshold), side="right")]
        return Measured(float(value), float(np.sqrt(variance)))

    def lowest_within(self, allowance: float) -> float | None:
        """The lowest threshold at which the sum, plus its error, is within the allowance and not empty."""
        fitting = int(np.searchsorted(self._sums[0] + np.sqrt(self._sums[1]), allowance, side="right")) - 1
        if fitting == len(self._falling):
            return 0.0 if fitting else None
        # Equal scores pass or fail together.
        fitting = int(np.searchsorted(self._falling, self._falling[max(fitting, 0)], side="left"))
        lowest = -self._falling[fitting - 1]
        return float(str(lowest)) if fitting and lowest <= 1 else None


def any_mass(line: Line) -> Line:
    """At any score too. The background under a peak is judged by what lies outside a line's range of mass."""
    return line.model_copy(update={"threshold": 0.0, "mass": None})


class LineCurve:
    def __init__(self, sample: Sample, line: Line, blind: bool, rotated_weight: float) -> None:
        """`blind` and `rotated_weight` are those of `Windows`, for a sample without truth."""
        self._line, self._blind, self._rotated_weight = line, blind, rotated_weight
        candidates = sample.candidates[line.channel]
        rows = counted_by(line.model_copy(update={"threshold": 0.0}), candidates)
        rows = rows[np.lexsort((-candidates["score"][rows], candidates["event_row"][rows]))]
        event, score = candidates["event_row"][rows], candidates["score"][rows]
        rank = np.arange(len(rows)) - np.searchsorted(event, event)

        passes_up_to = np.full(len(sample.event_bytes), np.inf if line.at_least == 0 else -np.inf, np.float32)
        passes_up_to[event[rank == line.at_least - 1]] = score[rank == line.at_least - 1]
        joins_up_to = np.full_like(passes_up_to, np.inf if line.at_least <= 1 else -np.inf)
        joins_up_to[event[rank == line.at_least - 2]] = score[rank == line.at_least - 2]
        passing, counting = np.flatnonzero(passes_up_to >= 0), passes_up_to[event] >= 0
        rows, event, rank = rows[counting], event[counting], rank[counting]
        score = np.minimum(score[counting], passes_up_to[event])

        weight = sample.events["weight"]
        self.events = RunningSum(passes_up_to[passing], weight[passing])
        base = RECORD_BYTES + sample.event_bytes * float(line.store == "event")
        before = base[event] + rank * CANDIDATE_BYTES
        added_squares = weight[event] ** 2 * ((before + CANDIDATE_BYTES) ** 2 - before**2)
        self.bytes = RunningSum(
            np.concatenate([passes_up_to[passing], score]),
            np.concatenate([(weight * base)[passing], weight[event] * CANDIDATE_BYTES]),
            np.concatenate([(weight * base)[passing] ** 2, added_squares]),
        )

        def running(chosen: NDArray[np.bool_]) -> RunningSum:
            return RunningSum(score[chosen], candidates["weight"][rows[chosen]])

        peak = in_peak(line.channel, candidates["mass"][rows])
        self._found: RunningSum | None = None
        if "truth" in candidates:
            is_signal = candidates["truth"] == SIGNAL
            signal = is_signal[rows]
            self._found = RunningSum(candidates["score"][is_signal], candidates["weight"][is_signal])
            self._signal, self._windows = running(signal), (running(peak & signal), running(peak & ~signal))
        else:
            self._in_peak = running(peak)
            self._counts = self._window_counts(sample, passes_up_to, joins_up_to)
        self._counted = rows, score

    def _window_counts(
        self, sample: Sample, passes_up_to: NDArray[np.float32], joins_up_to: NDArray[np.float32]
    ) -> dict[Key, RunningSum]:
        """At any mass. A pair that the line did not count is taken if one more would make its event pass."""
        line, counts = self._line, {}
        kinds = [
            ("real", "rival", sample.candidates, 1.0),
            ("rotated", "rotated_rival", sample.rotated, self._rotated_weight),
        ]
        for kind, rival_kind, pairs, weight in kinds:
            table = pairs[line.channel]
            rows = counted_by(any_mass(line), table)
            mass, event = table["mass"][rows], table["event_row"][rows]
            is_counted = np.isin(rows, counted_by(line.model_copy(update={"threshold": 0.0}), table)) & (kind == "real")
            score = np.minimum(table["score"][rows], np.where(is_counted, passes_up_to[event], joins_up_to[event]))
            rival_score = np.minimum(table["score_at_peak"][rows], joins_up_to[event])
            for window, is_in in (("peak", in_peak), ("sidebands", in_sidebands)):
                inside = is_in(line.channel, mass)
                for name, scores in ((kind, score[inside]), (rival_kind, rival_score[inside & table["rival"][rows]])):
                    counts[name, window] = RunningSum(scores, np.full(len(scores), weight))
        return counts

    def _estimated(self, threshold: float, total: Measured) -> Peak:
        counts = {key: running.at(threshold) for key, running in self._counts.items()}
        peak = estimated_peak(Windows(counts, self._blind, self._rotated_weight))
        assert peak is not None
        mass, half = CHANNELS[self._line.channel].mass, peak_half_width(self._line.channel)
        low, high = np.clip(self._line.mass or (0, np.inf), mass - half, mass + half)
        return within(peak, float(high - low) / (2 * half), total)

    def counted(self, threshold: float) -> NDArray[np.intp]:
        """The candidates that the line counts, in the events that pass it."""
        rows, score = self._counted
        return rows[score >= np.float32(threshold)]

    def at(self, threshold: float) -> Point:
        events, size = self.events.at(threshold), self.bytes.at(threshold)
        if self._found is None:
            return Point(threshold, events, size, self._estimated(threshold, self._in_peak.at(threshold)), None)
        signal, background = (window.at(threshold) for window in self._windows)
        peak = Peak(signal, background)
        return Point(threshold, events, size, peak, self._signal.at(threshold).out_of(self._found.at(0)))


EDGES = {
    "rapidity": np.linspace(0, 3.5, 15),
    "pt": np.linspace(0, 2.5, 11),
    "centrality": np.array([0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0]),
}


@dataclass(frozen=True)
class Fractions:
    """NaN where no decay fell."""

    value: NDArray[np.float64]
    error: NDArray[np.float64]


@dataclass(frozen=True)
class Efficiencies:
    overall: Fractions
    by_rapidity_and_pt: Fractions
    by_centrality: Fractions


def efficiencies(candidates: Columns, counted: NDArray[np.intp], decays: Columns) -> dict[str, Efficiencies]:
    """By denominator, in true kinematics."""
    rows = counted[candidates["truth"][counted] == SIGNAL]
    kept = {name: candidates[name][rows] for name in ("centrality", "weight")}
    kept |= {name: candidates[f"true_{name}"][rows] for name in ("pt", "rapidity")}
    result = {}
    for denominator in DENOMINATORS:
        every = {name: decays[name][decays.get(denominator, slice(None))] for name in kept}
        maps = (_fractions(_sums(kept, axes), _sums(every, axes)) for axes in ((), ("rapidity", "pt"), ("centrality",)))
        result[denominator] = Efficiencies(*maps)
    return result


def _sums(columns: Columns, axes: tuple[str, ...]) -> NDArray[np.float64]:
    """Of the weights and of their squares, in the bins of these axes."""
    powers = [columns["weight"].astype(np.float64) ** power for power in (1, 2)]
    if not axes:
        return np.array([weights.sum() for weights in powers])
    points, edges = np.column_stack([columns[name] for name in axes]), [EDGES[name] for name in axes]
    return np.array([np.histogramdd(points, edges, weights=weights)[0] for weights in powers])


def _fractions(part: NDArray[np.float64], whole: NDArray[np.float64]) -> Fractions:
    result = Fractions(np.full(part.shape[1:], np.nan), np.full(part.shape[1:], np.nan))
    for place in np.ndindex(result.value.shape):
        some, every = (Measured(sums[0][place], np.sqrt(sums[1][place])) for sums in (part, whole))
        if fraction := some.out_of(every):
            result.value[place], result.error[place] = fraction
    return result
