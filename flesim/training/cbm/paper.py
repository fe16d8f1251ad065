"""The network of Kisel, Lakos and Zischka, Algorithms 18(4) 229, as their sections 2 and 3 give it.

They do not say how the inputs were scaled. Here the χ² values and l/Δl enter as logarithms, and all are standardised.
"""

from collections.abc import Sequence

import numpy as np

from flesim.consumers.inference.card import BINARY
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.columns import ReadColumns, joined, taken
from flesim.stream.data.truth import SIGNAL
from flesim.stream.errors import BadInput
from flesim.training.cbm.blind import sees_mass
from flesim.training.cbm.simulated import simulate
from flesim.training.recipes import MlpRecipe
from flesim.training.samples import Samples
from flesim.training.trainer import Trained, train_with_progress

TOPOLOGY = ("chi2_geo", "chi2_prim", "chi2_topo", "l_over_dl", "chi2_prim_pos", "chi2_prim_neg")
FEATURES = ("mass", "pt", "pt_pos", "pt_neg", *TOPOLOGY)
RECIPE = MlpRecipe(
    hidden=(64, 64, 64, 64), activation="leaky_relu", learning_rate=1e-3, batch_size=100, epochs=30, logarithms=TOPOLOGY
)
CANDIDATES = 787_000
VALIDATION = 0.2


def as_samples(candidates: ReadColumns, features: Sequence[str] = FEATURES) -> Samples:
    labels = (candidates["truth"] == SIGNAL).astype(np.int8)
    return Samples({name: candidates[name] for name in features}, labels, BINARY, groups=candidates["event"])


def simulated_samples(
    settings: CbmSettings, seed: int, size: int | None = CANDIDATES, collisions: int | None = None
) -> Samples:
    """As much signal as background, from as many collisions as `size` candidates take."""
    parts, signal = [], 0
    for chunk in simulate(settings, collisions, seed, "the paper's training"):
        samples = as_samples(chunk["lambda"])
        rows = samples.balanced_rows(seed)
        if len(rows) == 0 and collisions is None:
            raise BadInput("these settings give no true Λ, or no background, to train on")
        parts.append(taken(chunk["lambda"], rows, (*FEATURES, "truth", "event")))
        signal += len(rows) // 2
        if size and 2 * signal >= size:
            break
    return as_samples(joined(parts)).balanced(seed, size)


def train_paper(balanced: Samples, seed: int, recipe: MlpRecipe = RECIPE, name: str = "the paper's network") -> Trained:
    """The epoch with the best validation accuracy is kept, and the likelier class wins: the threshold is a half."""
    training, validation = balanced.split(VALIDATION, seed)

    def accuracy(probabilities: np.ndarray) -> float:
        return float(np.mean(probabilities.argmax(axis=1) == validation.labels))

    trained = train_with_progress(name, recipe, training, validation, seed=seed, metric=accuracy)
    model = trained.model.with_card(
        channel="lambda",
        sees_mass=sees_mass(trained.model.features, ()),
        data=f"{len(balanced):,} candidates, half of them signal, split 80:20 by event",
        figures={"validation_accuracy": round(trained.best.metric, 5)},
    )
    return Trained(model, trained.history, trained.best)
