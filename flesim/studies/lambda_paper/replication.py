"""The paper itself: its training, its two ablations, and its test on fresh central collisions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.fits import PeakFit, fit_peak
from flesim.analysis.values import Measured, confusion, counted, ratio, share
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.truth import GHOST, PHYSICAL, SIGNAL
from flesim.studies.lambda_paper.spectra import Chunk, MassSpectrum, above, fill, relaxed, significance, standard
from flesim.training.cbm import paper
from flesim.training.cbm.simulated import simulate
from flesim.training.trainer import Trained

INPUTS = {
    "all ten": paper.FEATURES,
    "without the mass": paper.FEATURES[1:],
    "without the mass and the pT": paper.TOPOLOGY,
}
SIGNAL_RANGE_GEV = (1.100, 1.135)

PUBLISHED_COLLISIONS = 46_000
PUBLISHED_VALIDATION = dict(zip(INPUTS, (0.9876, 0.9745, 0.9444), strict=True))
PUBLISHED_COUNTS = {"cuts": (182_364, 34_746, 599_025), "network": (179_891, 8_314, 17_447)}
"""Signal, physical background and ghosts."""
PUBLISHED_FIGURES = {"accuracy": 0.9859, "precision": 0.8651, "recall": 0.9852, "f1": 0.9212, "specificity": 0.9986}
"""The paper prints precision and recall the other way round; its own counts give them as they are here."""
PUBLISHED_FIT = {"cuts": (3.49, 11.38), "network": (38.28, 12.95)}
"""S/B and significance."""


def five_figures(matrix: NDArray[np.int64]) -> dict[str, Measured]:
    """Of a confusion matrix [true, predicted] with background first, and the balanced accuracy with them."""
    (rejected, false), (lost, found) = matrix.tolist()
    recall, specificity = share(found, found + lost), share(rejected, rejected + false)
    overlap = share(found, found + false + lost)
    return {
        "accuracy": share(found + rejected, int(matrix.sum())),
        "precision": share(found, found + false),
        "recall": recall,
        "f1": Measured(2 * overlap.value / (1 + overlap.value), 2 * overlap.error / (1 + overlap.value) ** 2),
        "specificity": specificity,
        "balanced_accuracy": recall.plus(specificity).times(0.5),
    }


def paper_counts(spectrum: MassSpectrum) -> dict[str, Measured]:
    """As the paper counts: signal in 1.100–1.135 GeV, and background over the whole range."""
    close = (spectrum.centres > SIGNAL_RANGE_GEV[0]) & (spectrum.centres < SIGNAL_RANGE_GEV[1])
    return {
        "signal": counted(spectrum.counts[SIGNAL, close].sum()),
        "physical": counted(spectrum.counts[PHYSICAL].sum()),
        "ghost": counted(spectrum.counts[GHOST].sum()),
    }


def counted_purity(spectrum: MassSpectrum) -> Measured:
    """S/B of the paper's counts."""
    counts = paper_counts(spectrum)
    return ratio(counts["signal"], counts["physical"].plus(counts["ghost"]))


@dataclass(frozen=True)
class Replication:
    trained: dict[str, Trained]
    """By their inputs."""
    validation: dict[str, dict[str, Measured]]
    collisions: int
    spectra: dict[str, MassSpectrum]
    """Of `relaxed`, `cuts`, and each network by its inputs; `network` is that of all ten."""
    fits: dict[str, PeakFit]

    def confusion(self, name: str = "network") -> NDArray[np.int64]:
        accepted, offered = (
            np.array([spectrum.backgrounds.sum(), spectrum.counts[SIGNAL].sum()])
            for spectrum in (self.spectra[name], self.spectra["relaxed"])
        )
        return np.stack([offered - accepted, accepted], axis=1)

    def purity(self, name: str) -> dict[str, Measured]:
        """S/B and significance in ±3 MeV."""
        sources: dict[str, MassSpectrum | PeakFit] = {"truth": self.spectra[name], "fit": self.fits[name]}
        return {
            f"{figure}_by_{source}": function(counts.signal, counts.background)
            for source, counts in sources.items()
            for figure, function in (("s_over_b", ratio), ("significance", significance))
        }


def replicate(central: CbmSettings, candidates: int, epochs: int, test_collisions: int, seed: int) -> Replication:
    samples = paper.simulated_samples(central, seed, candidates)
    recipe = paper.RECIPE.model_copy(update={"epochs": epochs})
    trained = {
        name: paper.train_paper(samples.with_features(features), seed, recipe, f"the paper's network, {name}")
        for name, features in INPUTS.items()
    }
    _, apart = samples.split(paper.VALIDATION, seed)
    validation = {
        name: five_figures(confusion(apart.labels, result.model.predict(apart.columns).argmax(axis=1), 2))
        for name, result in trained.items()
    }
    selections = {"relaxed": relaxed, "cuts": standard} | {name: above(each.model) for name, each in trained.items()}
    chunks = simulate(central, test_collisions, seed, "the test, central")
    spectra = fill((Chunk(chunk["lambda"]) for chunk in chunks), selections)
    spectra["network"] = spectra["all ten"]
    fits = {
        name: fit_peak("lambda", spectra[name].counts.sum(axis=0), heavy_tails=False) for name in ("cuts", "network")
    }
    return Replication(trained, validation, test_collisions, spectra, fits)
