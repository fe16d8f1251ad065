"""Tests the cuts and a folder's models on a data set's test split, and holds them to the study's targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.targets import Figure, at_least, at_most
from flesim.consumers.gluex.cuts import PAPER_CURVES, Curves, identify_by_cuts
from flesim.consumers.gluex.identification import Identifier
from flesim.consumers.gluex.tallies import confusion_matrix
from flesim.experiments.gluex.models import CURVES_FILE, load_identifier, models_in, read_curves
from flesim.experiments.gluex.report import SYMBOLS, TITLES
from flesim.experiments.gluex.scores import PAPER_ACCURACY, PAPER_MEAN, Scores
from flesim.stream.data.gluex import CHARGED_CLASSES, CONFIDENCE, ELECTRON, KINDS
from flesim.stream.data.particles import PION, PROTON
from flesim.studies.pid.dataset import Split
from flesim.views.progress import progress

BLOCK_EVENTS = 20_000
BAND_POINTS = (
    *((PROTON, "p", p, dedx) for p, dedx in ((0.4, 10.0), (0.5, 6.5), (0.8, 3.3), (1.0, 2.8))),
    (PION, "π", 0.5, 1.85),
    (ELECTRON, "e", 0.5, 2.5),
)
"""Momenta in GeV/c at which the paper's plots were read, and the dE/dx there in keV/cm."""
BAND_HALF_WIDTH = 0.015


@dataclass(frozen=True)
class Evaluation:
    test: Split
    scores: dict[str, Scores]
    identifiers: dict[str, Identifier]
    curves: dict[str, Curves]

    @property
    def simulated(self) -> bool:
        return "selection" in self.test.notes

    def bands(self) -> list[dict[str, Any]]:
        """The median dE/dx at each of BAND_POINTS, and half the relative width of the central 68%."""
        true, bands = self.test.true_hypotheses(), []
        for pdg, symbol, p, paper in BAND_POINTS:
            dedx = 1e6 * true.rows["dEdxCDC"][(np.abs(true.pdg) == pdg) & (np.abs(true.rows.p - p) < BAND_HALF_WIDTH)]
            if len(dedx := dedx[dedx > 0]):
                low, median, high = np.quantile(dedx, [0.16, 0.5, 0.84]).tolist()
                width = (high - low) / (2 * median)
                bands.append({"species": symbol, "p": p, "kev_per_cm": median, "width": width, "paper": paper})
        return bands

    def results(self) -> dict[str, Any]:
        means = {
            f"{kind}_mean_accuracy": {
                method: scores.mean_accuracy(kind) for method, scores in self.scores.items() if kind in scores.kinds
            }
            for kind in KINDS
        }
        return means | {
            "data": self.test.notes["origin"],
            "test_events": len(self.test.classes),
            "methods": {method: scores.summary() for method, scores in self.scores.items()},
            "curves": {
                method: {band: curve._asdict() for band, curve in curves._asdict().items()}
                for method, curves in self.curves.items()
            },
            "dedx_bands": self.bands(),
        }


def evaluate(test: Split, models: Path, threshold: float = CONFIDENCE) -> Evaluation:
    identifiers = {method: load_identifier(files, threshold) for method, files in models_in(models).items()}
    curves = {"cuts": PAPER_CURVES}
    if (models / CURVES_FILE).exists():
        curves["cuts_fitted"] = read_curves(models / CURVES_FILE)
    charged = test.of_kind("charged")
    scores = {
        method: Scores(confusion_matrix(charged.classes, identify_by_cuts(charged.rows, bands).identified))
        for method, bands in curves.items()
    }
    for method, identifier in identifiers.items():
        judged = test.take(np.where(test.rows.charged, identifier.charged is not None, identifier.neutral is not None))
        scores[method] = Scores(_confusion(method, identifier, judged))
    return Evaluation(test, scores, identifiers, curves)


def _confusion(method: str, identifier: Identifier, test: Split) -> NDArray[np.int64]:
    edges = [*test.rows.starts[::BLOCK_EVENTS].tolist(), len(test.rows)]
    identified = [np.empty(0, np.int64)]
    with progress(f"Identifying with the {method} models", len(test.rows), unit="rows") as advance:
        for start, stop in pairwise(edges):
            identified.append(identifier.identify(test.rows.take(slice(start, stop))).identified)
            advance(stop - start)
    return confusion_matrix(test.classes, np.concatenate(identified))


NEUTRAL_FLOORS = {"gamma": 0.97, "KL": 0.75, "n": 0.75}


def targets(scores: Mapping[str, Scores], bands: Sequence[Mapping[str, Any]]) -> list[Figure]:
    """In percent, or in points of it."""
    accuracy = {
        method: {name: 100 * (share or 0) for name, share in each.accuracy.items()} for method, each in scores.items()
    }
    mean = {method: 100 * (each.mean_accuracy("charged") or 0) for method, each in scores.items()}
    cuts = accuracy["cuts"]
    furthest = max(abs(cuts[name] - 100 * share) for name, share in PAPER_ACCURACY["cuts"].items())
    band = 100 * max(abs(band["kev_per_cm"] / band["paper"] - 1) for band in bands)
    distance = abs(mean["cuts"] - 100 * PAPER_MEAN["charged"]["cuts"])
    found = [
        Figure("Cuts: mean's distance from the paper's", distance, at_most(5)),
        Figure("Cuts: furthest class from the paper's", furthest, at_most(12)),
        Figure("dE/dx: furthest band from the paper's", band, at_most(5)),
    ]
    for method in ("mlp", "bdt"):
        title, ours = TITLES[method], accuracy[method]
        errors = 100 * (100 - mean[method]) / (100 - mean["paper"])
        least_gain = min(ours[name] - cuts[name] for name in CHARGED_CLASSES)
        found += [
            Figure(f"{title}: mean gain over the cuts", mean[method] - mean["cuts"], at_least(15)),
            Figure(f"{title}: least gain in a class", least_gain, at_least(0)),
            Figure(f"{title}: charged errors, out of those of the MLP as written", errors, at_most(50), required=False),
            *(
                Figure(f"{title}: {SYMBOLS[name]}", ours[name], at_least(100 * low))
                for name, low in NEUTRAL_FLOORS.items()
            ),
        ]
    return found
