"""A CBM run's physics figures, from its tallies: for summary.json, the live view and the report."""

import math
from dataclasses import dataclass
from typing import Any

from consumers.cbm.tallies import DENOMINATORS, SELECTIONS, CbmTallies
from consumers.cbm.windows import SIDEBAND_SCALE
from consumers.menu.figures import Measured, Totals, as_json
from consumers.menu.tallies import reduction, summarise_lines
from consumers.truth.knowledge import FATES, LABELS
from flesim.reports.units import ABSENT, percent, with_error

SYMBOLS = {
    "lambda": "Λ",
    "antilambda": "anti-Λ",
    "kshort": "K⁰s",
    "xi": "Ξ⁻",
    "antixi": "anti-Ξ⁺",
    "omega": "Ω⁻",
    "antiomega": "anti-Ω⁺",
}
COMPARED = SELECTIONS[1:]


def shown(figure: Measured | None, factor: float = 1.0) -> str:
    return ABSENT if figure is None else with_error(*figure.times(factor))


@dataclass(frozen=True)
class Peak:
    signal: Measured
    background: Measured
    shared_variance: float = 0.0
    """Minus their covariance. It is the background's variance when that was subtracted to get the signal."""
    distinct_share: float = 1.0
    """Of the collisions, where they are replayed."""

    @property
    def signal_to_background(self) -> Measured | None:
        if self.background.value <= 0:
            return None
        ratio = self.signal.value / self.background.value
        variance = self.signal.error**2 + (ratio * self.background.error) ** 2 + 2 * ratio * self.shared_variance
        return Measured(ratio, math.sqrt(variance) / self.background.value)

    @property
    def purity(self) -> Measured | None:
        ratio = self.signal_to_background
        if ratio is None or ratio.value <= -1:
            return Measured(1.0, 0.0) if self.signal.value > 0 else None
        return Measured(ratio.value / (1 + ratio.value), ratio.error / (1 + ratio.value) ** 2)

    @property
    def significance(self) -> Measured | None:
        """S/√(S+B), with each distinct collision counted once. Its error takes S and B as independent."""
        (signal, signal_error), (background, background_error) = self.signal, self.background
        total = signal + background
        if not total > 0:
            return None
        spread = math.hypot((signal / 2 + background) * signal_error, signal / 2 * background_error)
        return Measured(signal, spread / total).times(math.sqrt(self.distinct_share / total))

    @classmethod
    def from_sidebands(cls, peak: Measured, sidebands: Measured, distinct_share: float = 1.0) -> "Peak":
        background = sidebands.times(SIDEBAND_SCALE)
        signal = peak.plus(Measured(-background.value, background.error))
        return cls(signal, background, background.error**2, distinct_share)


class CbmFigures:
    """A figure that needs truth which the stream lacks is None."""

    def __init__(self, counted: CbmTallies, totals: Totals) -> None:
        self.counted, self.totals = counted, totals
        self._distinct_share = float(totals.distinct("tracks") / max(float(totals.values("tracks")), 1))

    @property
    def beam_seconds(self) -> float | None:
        return self.totals.get("beam_seconds").value if "beam_seconds" in self.totals else None

    @property
    def reduction(self) -> Measured | None:
        return reduction(self.totals)

    def peak(self, channel: str, selection: str) -> Peak | None:
        return self._by_truth("peak_candidates", channel, selection) if channel in self.counted.labelled else None

    def estimated_peak(self, channel: str, selection: str) -> Peak:
        peak, sidebands = (self.totals.get("window_candidates", channel, selection, at) for at in ("peak", "sidebands"))
        return Peak.from_sidebands(peak, sidebands, self._distinct_share)

    def efficiency(self, channel: str, stage: str, denominator: str) -> Measured | None:
        if "decays" not in self.totals:
            return None
        return self.totals.get("decays", channel, stage).out_of(self.totals.get("decays", channel, denominator))

    def gain(self, channel: str) -> Measured | None:
        """The model's S/B over the standard cuts'. The error takes them as independent, so it errs on the safe side."""
        cuts, model = (
            (self.peak(channel, selection) or self.estimated_peak(channel, selection)).signal_to_background
            for selection in COMPARED
        )
        return None if cuts is None or model is None else model.over(cuts)

    def line_peak(self, name: str) -> Peak | None:
        return self._by_truth("line_candidates", name) if name in self.counted.labelled_lines else None

    def line_efficiency(self, name: str) -> Measured | None:
        """Before the prescale, and of the true decays that the finder found."""
        if name not in self.counted.labelled_lines:
            return None
        return self.totals.get("line_decays", name, "passed").out_of(self.totals.get("line_decays", name, "found"))

    def summary(self) -> dict[str, Any]:
        totals = self.totals
        lines = summarise_lines(self.counted.menu, totals, self.beam_seconds)
        for name in self.counted.labelled_lines:
            peak = self._by_truth("line_candidates", name)
            lines[name]["efficiency"] = as_json(self.line_efficiency(name))
            lines[name]["signal_to_background"] = as_json(peak.signal_to_background)
        summary: dict[str, Any] = {channel: self._channel_summary(channel) for channel in self.counted.channels}
        summary["lines"] = lines
        summary["menu"] = {
            "reduction": as_json(self.reduction),
            "keep_rate": as_json(totals.get("menu_events", "kept").out_of(totals.get("menu_events", "offered"))),
            "oversized": totals.get("events_oversized").amount,
            "weighted": self.counted.weighing.weighted,
        }
        if self.beam_seconds:
            summary["menu"]["bytes_per_s"] = as_json(totals.get("menu_bytes", "kept").times(1 / self.beam_seconds))
        summary["tracks"] = {"built": totals.get("tracks").amount, "skipped": totals.get("tracks_skipped").amount}
        if "collision_fates" in totals:
            summary["event_building"] = {fate: totals.get("collision_fates", fate).amount for fate in FATES}
        return summary

    def headlines(self) -> dict[str, str]:
        cuts, model = (self.peak("lambda", selection) for selection in COMPARED)
        source = "" if cuts and model else " (from sidebands)"
        cuts, model = cuts or self.estimated_peak("lambda", "cuts"), model or self.estimated_peak("lambda", "model")
        kept = model.signal.over(cuts.signal)
        headlines = {
            f"Λ S/B, standard cuts{source}": shown(cuts.signal_to_background),
            f"Λ S/B, model{source}": shown(model.signal_to_background),
            "Λ kept, model over cuts": percent(kept.value if kept else None),
            "Reduction in bytes": shown(self.reduction),
        }
        for label, name in (("Tracks skipped", "tracks_skipped"), ("Events past a limit", "events_oversized")):
            if count := self.totals.get(name).amount:
                headlines[label] = f"{count:,}"
        return headlines

    def _by_truth(self, tally: str, *labels: str) -> Peak:
        signal, physical, ghost = (self.totals.get(tally, *labels, truth) for truth in LABELS)
        return Peak(signal, physical.plus(ghost), distinct_share=self._distinct_share)

    def _channel_summary(self, channel: str) -> dict[str, Any]:
        totals = self.totals
        summary: dict[str, Any] = {
            "candidates": {selection: totals.get("candidates", channel, selection).amount for selection in SELECTIONS},
            "sidebands": {selection: _peak_json(self.estimated_peak(channel, selection)) for selection in COMPARED},
        }
        if channel in self.counted.labelled:
            summary["figures"] = {}
            for selection in COMPARED:
                summary[selection] = {
                    truth: totals.get("peak_candidates", channel, selection, truth).amount for truth in LABELS
                }
                summary["figures"][selection] = _peak_json(self._by_truth("peak_candidates", channel, selection))
        if "decays" in totals:
            summary["decays"] = {
                stage: totals.get("decays", channel, stage).amount for stage in DENOMINATORS + SELECTIONS
            }
            summary["efficiency"] = {
                selection: {whole: as_json(self.efficiency(channel, selection, whole)) for whole in DENOMINATORS}
                for selection in SELECTIONS
            }
        return summary


def _peak_json(peak: Peak) -> dict[str, Any]:
    return {
        "signal": as_json(peak.signal),
        "background": as_json(peak.background),
        "signal_to_background": as_json(peak.signal_to_background),
        "significance": peak.significance and peak.significance.value,
    }
