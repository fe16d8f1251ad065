"""A CBM run's physics figures, from its tallies: for summary.json, the live view and the report."""

from typing import Any

from flesim.analysis.peaks import Peak, Windows, estimated_peak
from flesim.analysis.tallies import TallySums, reduction, summarise_lines
from flesim.analysis.values import Measured
from flesim.consumers.cbm.tallies import (
    COMPARED,
    DENOMINATORS,
    DIGI_FATES,
    PARTICLE_CLASSES,
    SELECTIONS,
    WINDOW_NAMES,
    WINDOW_TALLIES,
    CbmTallies,
)
from flesim.stream.data.truth import FATES, LABELS
from flesim.views.units import ABSENT, percent, with_error

METHODS = {"truth": "by the truth", "sidebands": "from sidebands", "rotation": "from rotated pairs"}


def shown(figure: Measured | None, factor: float = 1.0) -> str:
    return ABSENT if figure is None else with_error(*figure.times(factor))


class CbmFigures:
    """A figure that needs truth which the stream lacks is None."""

    def __init__(self, counted: CbmTallies, totals: TallySums) -> None:
        self.counted, self.totals = counted, totals

    @property
    def beam_seconds(self) -> float | None:
        return self.totals.get("beam_seconds").value if "beam_seconds" in self.totals else None

    @property
    def reduction(self) -> Measured | None:
        return reduction(self.totals)

    def peak(self, channel: str, selection: str) -> Peak | None:
        return self._by_truth("peak_candidates", channel, selection) if channel in self.counted.labelled else None

    def estimated_peak(self, channel: str, selection: str) -> Peak | None:
        """From the data alone. None for the model of a run that did not count rotated pairs."""
        totals = self.totals
        counts = {
            (pairs, window): totals.get(tally, channel, selection, window)
            for pairs, tally in WINDOW_TALLIES.items()
            for window in WINDOW_NAMES
            if tally in totals
        }
        blind = selection == "cuts" or (
            "mass_seen_candidates" in totals and not totals.values("mass_seen_candidates", channel)
        )
        return estimated_peak(Windows(counts, blind, self.counted.rotated_weight))

    def best_peak(self, channel: str, selection: str) -> Peak | None:
        return self.peak(channel, selection) or self.estimated_peak(channel, selection)

    def efficiency(self, channel: str, stage: str, denominator: str) -> Measured | None:
        if "decays" not in self.totals:
            return None
        return self.totals.get("decays", channel, stage).out_of(self.totals.get("decays", channel, denominator))

    def gain(self, channel: str) -> Measured | None:
        """The model's S/B over the standard cuts'. The error takes them as independent, so it errs on the safe side."""
        peaks = [self.best_peak(channel, selection) for selection in COMPARED]
        cuts, model = (peak.signal_to_background if peak else None for peak in peaks)
        return None if cuts is None or model is None else model.over(cuts)

    def signal_kept(self, channel: str) -> float | None:
        """The model's signal over the standard cuts'."""
        cuts, model = (self.best_peak(channel, selection) for selection in COMPARED)
        if (
            cuts is None
            or model is None
            or cuts.signal.value <= (0 if cuts.method == "truth" else 3 * cuts.signal.error)
        ):
            return None
        return model.signal.value / cuts.signal.value

    def line_peak(self, name: str) -> Peak | None:
        return self._by_truth("line_candidates", name) if name in self.counted.labelled_lines else None

    def line_efficiency(self, name: str) -> Measured | None:
        """Before the prescale, and of the true decays that the finder found."""
        if name not in self.counted.labelled_lines:
            return None
        return self.totals.get("line_decays", name, "passed").out_of(self.totals.get("line_decays", name, "found"))

    def tracking(self) -> dict[str, Any] | None:
        """What the stages in front of the finder did. None where the stream starts from tracks."""
        totals = self.totals
        if "station_hits" not in totals:
            return None
        collisions = (
            totals.get("beam_seconds").value * (self.counted.beam_rate_hz or 0) if "beam_seconds" in totals else 0
        )

        def share(tally: str, label: str) -> Measured | None:
            return totals.get(tally, label).out_of(totals.get(tally))

        def of_particles(kind: str, count: str) -> Measured | None:
            return totals.get("tracked_particles", kind, count).out_of(
                totals.get("tracked_particles", kind, "particles")
            )

        def per_collision(tally: str) -> Any:
            return (totals.distinct(tally) / collisions).tolist() if collisions and tally in totals else None

        figures: dict[str, Any] = {
            "hits_per_collision": per_collision("station_hits"),
            "wall_hits_per_collision": per_collision("wall_hits"),
            "with_tof": totals.get("tracks_with_tof").out_of(totals.get("tracks")),
        }
        if "digis" in totals:
            figures["digis"] = {fate: totals.get("digis", fate).amount for fate in DIGI_FATES}
            figures["digis_per_collision"] = sum(per_collision("digis")) if collisions else None
        if "tracked_particles" in totals:
            figures["efficiency"] = {kind: of_particles(kind, "found") for kind in PARTICLE_CLASSES}
            figures |= {"ghosts": share("track_matches", "ghost"), "clones": of_particles("all", "clones")}
            figures |= {"fake_hits": share("hit_matches", "fake"), "tof_mismatched": share("wall_matches", "wrong")}
        return figures

    def summary(self) -> dict[str, Any]:
        totals = self.totals
        lines = summarise_lines(self.counted.menu, totals, self.beam_seconds)
        for name in self.counted.labelled_lines:
            peak = self._by_truth("line_candidates", name)
            lines[name]["efficiency"] = self.line_efficiency(name)
            lines[name]["signal_to_background"] = peak.signal_to_background
        summary: dict[str, Any] = {channel: self._channel_summary(channel) for channel in self.counted.channels}
        summary["lines"] = lines
        summary["menu"] = {
            "reduction": self.reduction,
            "keep_rate": totals.get("menu_events", "kept").out_of(totals.get("menu_events", "offered")),
            "oversized": totals.get("events_oversized").amount,
            "weighted": self.counted.weighting.weighted,
        }
        if self.beam_seconds:
            summary["menu"]["bytes_per_s"] = totals.get("menu_bytes", "kept").times(1 / self.beam_seconds)
        summary["tracks"] = {"built": totals.get("tracks").amount, "skipped": totals.get("tracks_skipped").amount}
        if tracking := self.tracking():
            summary["tracking"] = tracking
        if "collision_fates" in totals:
            summary["event_building"] = {fate: totals.get("collision_fates", fate).amount for fate in FATES}
        return summary

    def headlines(self) -> dict[str, str]:
        cuts, model = (self.best_peak("lambda", selection) for selection in COMPARED)
        source = "" if "lambda" in self.counted.labelled else " (without truth)"
        headlines = {
            f"Λ S/B, standard cuts{source}": shown(cuts.signal_to_background if cuts else None),
            f"Λ S/B, model{source}": shown(model.signal_to_background if model else None),
            "Λ kept, model over cuts": percent(self.signal_kept("lambda")),
            "Reduction in bytes": shown(self.reduction),
        }
        if "efficiency" in (tracking := self.tracking() or {}):
            found, ghosts = tracking["efficiency"]["all"], tracking["ghosts"]
            headlines |= {
                "Particles tracked": percent(found and found.value),
                "Ghosts": percent(ghosts and ghosts.value),
            }
        for label, name in (("Tracks skipped", "tracks_skipped"), ("Events past a limit", "events_oversized")):
            if count := self.totals.get(name).amount:
                headlines[label] = f"{count:,}"
        return headlines

    def _by_truth(self, tally: str, *labels: str) -> Peak:
        signal, physical, ghost = (self.totals.get(tally, *labels, truth) for truth in LABELS)
        return Peak(signal, physical.plus(ghost))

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
                selection: {whole: self.efficiency(channel, selection, whole) for whole in DENOMINATORS}
                for selection in SELECTIONS
            }
        return summary


def _peak_json(peak: Peak | None) -> dict[str, Any] | None:
    if peak is None:
        return None
    return ({} if peak.method == "truth" else {"method": peak.method}) | {
        "signal": peak.signal,
        "background": peak.background,
        "signal_to_background": peak.signal_to_background,
        "significance": peak.significance and peak.significance.value,
    }
