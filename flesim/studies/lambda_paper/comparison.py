"""The shipped models against the paper's network and against tuned cuts, at equal signal on the same collisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.fits import PeakFit, fit_peak
from flesim.analysis.values import Measured, ratio, threshold_keeping
from flesim.consumers.inference.model import Model
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.columns import ReadColumns
from flesim.studies.lambda_paper.spectra import Chunk, MassSpectrum, Selection, above, fill, relaxed, standard
from flesim.training.cbm.blind import COMPARED_AT, WorkingPoints, near
from flesim.training.cbm.simulated import gather, simulate

ABOVE, BELOW = 1, -1
GEOMETRY = {
    "chi2_prim_pos": ABOVE,
    "chi2_prim_neg": ABOVE,
    "chi2_geo": BELOW,
    "chi2_topo": BELOW,
    "l_over_dl": ABOVE,
    "decay_length": ABOVE,
    "dca": BELOW,
    "abs_dt": BELOW,
    "rival_gap": ABOVE,
}
IDENTIFICATION = {"prob_proton_pos": ABOVE, "prob_pion_neg": ABOVE}
LOSSES = np.append(0, np.geomspace(1e-4, 0.5, 200))
"""The cuts that are tried, as the share of signal that each would remove alone."""


@dataclass(frozen=True)
class TunedCuts:
    sides: Mapping[str, int]
    limits: Mapping[str, float]

    def accept(self, columns: ReadColumns) -> NDArray[np.bool_]:
        passed = [side * columns[name] >= side * self.limits[name] for name, side in self.sides.items()]
        accepted: NDArray[np.bool_] = np.logical_and.reduce(passed)
        return accepted

    def in_words(self) -> str:
        return ", ".join(
            f"{name} {'≥' if side > 0 else '≤'} {self.limits[name]:.3g}" for name, side in self.sides.items()
        )


def tune_cuts(
    columns: ReadColumns,
    sides: Mapping[str, int],
    signal: NDArray[np.bool_],
    background: NDArray[np.bool_],
    keep: float,
) -> TunedCuts:
    """Keeps at least `keep` of the signal rows, a count.

    For a given price of a signal row in background rows, each cut in turn moves to its best place. The price is then
    bisected until just enough signal is left.
    """
    used = signal | background
    values = np.stack([side * columns[name][used] for name, side in sides.items()])
    is_signal = signal[used]
    grids = np.quantile(values[:, is_signal], LOSSES, axis=1, method="lower").T
    tightest = np.stack([np.searchsorted(grid, row, "right") for grid, row in zip(grids, values, strict=True)])

    best = np.zeros(len(sides), np.int64)
    low, high = 1e-3, 1e3
    for _ in range(18):
        price = np.sqrt(low * high)
        places = _descend(tightest, np.where(is_signal, -price, 1.0))
        if np.sum(is_signal & (tightest > places[:, None]).all(axis=0)) >= keep:
            best, high = places, price
        else:
            low = price
    limits = {
        name: float(side * grid[place]) for (name, side), grid, place in zip(sides.items(), grids, best, strict=True)
    }
    return TunedCuts(sides, limits)


def _descend(tightest: NDArray[np.int64], costs: NDArray[np.float64]) -> NDArray[np.int64]:
    """A row passes a quantity's cut at the places below its `tightest`. Cuts go a part of the way at first: one that
    jumped to its own best place would do the others' work, badly, and stay there."""
    places = np.zeros(len(tightest), np.int64)
    failures = (tightest <= 0).sum(axis=0)
    for stride in (20, 20, 20, 20, 20, 20, 15, 15, 15, 15, 10, 10, 200, 200):
        for index, column in enumerate(tightest):
            failures -= column <= places[index]
            others_pass = failures == 0
            removed = np.bincount(column[others_pass], costs[others_pass], len(LOSSES) + 1).cumsum()
            places[index] = np.argmax(removed[: min(places[index] + stride + 1, len(LOSSES))])
            failures += column <= places[index]
    return places


OF_RELAXED = 0.985
"""The paper's network keeps this share of the Λ that reach it, which here is another working point."""

STANDARD_POINT = f"{COMPARED_AT:.1%} of the standard cuts' signal"
RELAXED_POINT = f"{OF_RELAXED:.1%} of the relaxed cuts' signal"
OWN_POINT = "its own threshold"
NO_PID = ", no PID"


@dataclass(frozen=True)
class Comparison:
    collisions: int
    relaxed: MassSpectrum
    standard: MassSpectrum
    spectra: dict[str, dict[str, MassSpectrum]]
    """By working point, then by selection."""
    tuned: dict[str, dict[str, TunedCuts]]

    def figures(self, spectrum: MassSpectrum) -> dict[str, Measured]:
        """In ±3 MeV."""
        return {
            "signal": spectrum.signal,
            "background": spectrum.background,
            "signal_over_standard_cuts": spectrum.signal_over(self.standard),
            "s_over_b": (purity := ratio(spectrum.signal, spectrum.background)),
            "gain": ratio(purity, ratio(self.standard.signal, self.standard.background)),
            "rejection": ratio(self.standard.background, spectrum.background),
        }

    def background_over(self, point: str, name: str, other: str) -> Measured:
        return ratio(self.spectra[point][name].background, self.spectra[point][other].background)

    @cached_property
    def shaped(self) -> dict[str, MassSpectrum]:
        """The selections whose effect on the background's shape is looked at."""
        at_point, own = self.spectra[STANDARD_POINT], self.spectra[OWN_POINT]
        chosen = {name: at_point[name] for name in ("default", "bdt", "paper", "tuned cuts")}
        return (
            chosen
            | {f"{name}, {OWN_POINT}": own[name] for name in ("default", "paper")}
            | {"standard cuts": self.standard}
        )

    @cached_property
    def fits(self) -> dict[str, PeakFit]:
        return {name: fit_peak("lambda", spectrum.counts.sum(axis=0)) for name, spectrum in self.shaped.items()}

    def sculpting(self, name: str) -> dict[str, Measured]:
        spectrum = self.shaped[name]
        return {
            "survivors": spectrum.background,
            "peak_over_sidebands": spectrum.peak_over_sidebands(self.relaxed),
            "fit_over_truth": ratio(self.fits[name].background, spectrum.background),
        }


def compare(
    settings: CbmSettings, name: str, models: Mapping[str, Model], seed: int, choice: int, test: int
) -> Comparison:
    """Working points are set on `choice` collisions, if any, and judged on `test` others."""
    points: dict[str, dict[str, Selection]] = {OWN_POINT: {}}
    variants = [(label, model, True) for label, model in models.items()]
    variants += [(label + NO_PID, model, False) for label, model in models.items() if _uses_pid(model)]
    for label, model, pid in variants:
        points[OWN_POINT][label] = above(model, pid=pid)
    tuned: dict[str, dict[str, TunedCuts]] = {}
    if choice:
        chosen_on = Chunk(gather(settings, choice, seed, f"thresholds, {name}", near))
        among = WorkingPoints(chosen_on.candidates)
        for point, count in {
            STANDARD_POINT: COMPARED_AT * among.standard_signal,
            RELAXED_POINT: OF_RELAXED * among.signal.sum(),
        }.items():
            tuned[point] = {
                label: tune_cuts(chosen_on.features(), sides, among.signal, among.background, count)
                for label, sides in {"tuned cuts": GEOMETRY | IDENTIFICATION, "tuned cuts" + NO_PID: GEOMETRY}.items()
            }
            points[point] = {
                label: above(model, threshold_keeping(chosen_on.scores(model, pid)[among.signal], count), pid)
                for label, model, pid in variants
            } | {label: _passing(cuts) for label, cuts in tuned[point].items()}

    selections = {f"{point}/{label}": each for point, named in points.items() for label, each in named.items()}
    chunks = (Chunk(chunk["lambda"]) for chunk in simulate(settings, test, seed, f"the test, {name}"))
    filled = fill(chunks, selections | {"relaxed": relaxed, "standard": standard})
    spectra = {point: {label: filled[f"{point}/{label}"] for label in named} for point, named in points.items()}
    return Comparison(test, filled["relaxed"], filled["standard"], spectra, tuned)


def _uses_pid(model: Model) -> bool:
    return any(name.startswith("prob_") for name in model.features)


def _passing(cuts: TunedCuts) -> Selection:
    return lambda chunk: cuts.accept(chunk.features())
