"""The network that identifies tracks by momentum and time of flight."""

import numpy as np

from flesim.analysis.values import confusion
from flesim.consumers.cbm.features import SPECIES
from flesim.consumers.inference.model import Model
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.sample import examine
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.columns import joined, taken
from flesim.stream.data.particles import KAON, PION, PROTON
from flesim.training.cbm.simulated import seed_for
from flesim.training.recipes import MlpRecipe
from flesim.training.samples import Samples
from flesim.training.trainer import train_with_progress

RECIPE = MlpRecipe(
    hidden=(16, 16), learning_rate=0.02, schedule="cosine", batch_size=1024, epochs=30, logarithms=("p",)
)
COLLISIONS = 12_000
CODES = np.array([PROTON, PION, KAON])


def train_identifier(settings: CbmSettings, collisions: int, seed: int) -> Model:
    training = _tracks(settings, collisions, seed_for(seed, "identification"))
    validation, test = _tracks(settings, collisions // 2 + 1, seed_for(seed, "identification test")).split(0.5, seed)
    model = train_with_progress("the identifier", RECIPE, training, validation, seed=seed).model
    figures = {}
    for name, rows in {"with_a_hit": (hit := ~np.isnan(test.columns["tof_m2"])), "without_a_hit": ~hit}.items():
        counts = confusion(test.labels[rows], model.predict(test.take(rows).columns).argmax(axis=1), len(SPECIES))
        shares = counts.diagonal() / np.maximum(counts.sum(axis=1), 1)
        figures[f"correct_{name}"] = dict(zip(SPECIES, shares.round(4).tolist(), strict=True))
    data = f"the protons, pions and kaons of {collisions:,} simulated collisions, each species weighted equally"
    return model.with_card(data=data, figures=figures)


def _tracks(settings: CbmSettings, collisions: int, seed: int) -> Samples:
    parts = []
    for part in examine(
        settings.model_copy(update={"seed": seed}), collisions, Cbm(settings).chain(names={"lambda": "none"})
    ):
        own = slice(*part.found.events.offsets[[0, -1]])
        tracks, pdg = taken(part.found.tracks, own, ("qp", "tof_m2")), part.truth.tracks["mc_pdg"][own]
        rows, labels = np.nonzero(np.abs(pdg)[:, None] == CODES)
        parts.append({"p": 1 / np.abs(tracks["qp"][rows]), "tof_m2": tracks["tof_m2"][rows], "label": labels})
    columns = joined(parts)
    labels = columns.pop("label")
    return Samples(columns, labels, SPECIES, weights=1 / np.bincount(labels)[labels])
