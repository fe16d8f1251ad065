"""Hyperband over MLPs and BDTs together, on the background that they reject and the time that they take."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import optuna

from flesim.training.cbm.blind import BDT, MLP, Dataset, cost_ns, for_features
from flesim.training.hyperband import HyperbandResult, hyperband
from flesim.training.recipes import MlpRecipe, Recipe
from flesim.views.progress import progress

STEPS = 27
ROWS = 500_000
"""The search trains on this many rows. The winner is then trained again, on all."""
WORTH_DOUBLING = 1.1
"""A model that takes twice the time must reject this many times as much background."""


def search(
    dataset: Dataset, trials: int, seed: int, kinds: Sequence[str] = ("mlp", "bdt"), rows: int = ROWS
) -> HyperbandResult:
    features = dataset.training.features
    chosen = np.sort(np.random.default_rng(seed).permutation(len(dataset.training))[:rows])
    dataset = replace(dataset, training=dataset.training.take(chosen))
    with progress("Hyperband", trials, unit="trials") as advance:
        return hyperband(
            partial(_draw, kinds=kinds, features=features),
            dataset.training,
            dataset.validation,
            trials=trials,
            seed=seed,
            min_steps=3,
            max_steps=STEPS,
            metric=dataset.metric,
            penalty=lambda recipe: math.log(WORTH_DOUBLING) * math.log2(cost_ns(recipe, len(features))),
            on_trial=lambda _: advance(1),
        )


def in_words(recipe: Recipe) -> str:
    if isinstance(recipe, MlpRecipe):
        return f"MLP {'-'.join(map(str, recipe.hidden))}"
    return f"BDT, {recipe.rounds} trees of depth {recipe.depth}"


def _draw(trial: optuna.Trial, kinds: Sequence[str], features: Sequence[str]) -> Recipe:
    if kinds[trial.number % len(kinds)] == "mlp":
        width = trial.suggest_categorical("width", [16, 32, 48, 64, 96])
        changes = {
            "hidden": (width,) * trial.suggest_int("layers", 1, 3),
            "learning_rate": trial.suggest_float("adam_rate", 3e-3, 3e-2, log=True),
            "epochs": STEPS,
        }
        return for_features(MLP, features).model_copy(update=changes)
    each = trial.suggest_int("rounds_per_step", 2, 14, log=True)
    changes = {
        "depth": trial.suggest_int("depth", 3, 7),
        "learning_rate": trial.suggest_float("shrinkage", 0.1, 0.5, log=True),
        "rounds_per_step": each,
        "rounds": each * STEPS,
    }
    return BDT.model_copy(update=changes)
