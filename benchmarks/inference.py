"""CPU time per row of flesim's BDT evaluator against XGBoost's `inplace_predict`, and of its MLPs, on one thread.

    python benchmarks/inference.py

Exits with 1 if a BDT is less than twice as fast as XGBoost.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import xgboost

from flesim.consumers.cbm.scoring import Scorer
from flesim.training.cbm.simulated import cbm_settings, gather, shipped
from flesim.training.recipes import BdtRecipe, MlpRecipe
from flesim.training.samples import Samples
from flesim.training.trainer import train

ROWS = 4096
FORESTS = [  # features, classes, recipe
    (16, 2, BdtRecipe(depth=4, rounds=200)),
    (16, 2, BdtRecipe(depth=6, rounds=200)),
    (38, 8, BdtRecipe(depth=15, rounds=8, min_child_weight=0.1)),
]
NETWORKS = [(10, MlpRecipe(hidden=(64,) * 4, epochs=1)), (24, MlpRecipe(hidden=(32, 32), epochs=1))]


def noisy_samples(features: int, classes: int, rows: int = 10_000) -> Samples:
    """Labels noisy enough for trees to grow to their full depth, and a tenth of one feature missing."""
    generator = np.random.default_rng(1)
    values = generator.normal(size=(features, rows)).astype(np.float32)
    labels = (generator.normal(size=(classes, features)) @ values + 4 * generator.normal(size=(classes, rows))).argmax(
        0
    )
    values[0, ::10] = np.nan
    return Samples({f"x{index}": row for index, row in enumerate(values)}, labels, tuple(map(str, range(classes))))


def ns_per_row(call: Callable[[], object], rows: int = ROWS) -> float:
    times = []
    for _ in range(15):
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return 1e9 * min(times) / rows


def time_shipped() -> None:
    """PID, features and model together, on as many candidates as a slice has."""
    collisions = 300
    candidates = gather(cbm_settings("minbias"), collisions, 1, "timing", dict)
    for name in ("default", "bdt", "paper"):
        scorer = Scorer(shipped(name), shipped("cbm_pid"))
        per_collision = ns_per_row(partial(scorer.score, candidates), collisions) / 1e3
        rows = len(candidates["mass"]) / collisions
        print(f"{name}: {per_collision:.2f} µs a minimum-bias collision, of {rows:.1f} candidates")


def main() -> int:
    ratios = []
    for features, classes, recipe in FORESTS:
        samples = noisy_samples(features, classes)
        batch = samples.take(slice(ROWS))
        model = train(recipe, samples, batch, seed=1).model
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(model.payload))
        ours = ns_per_row(partial(model.predict, batch.columns))
        theirs = ns_per_row(partial(booster.inplace_predict, batch.matrix(), validate_features=False))
        ratios.append(theirs / ours)
        trees = recipe.rounds * (classes if classes > 2 else 1)
        print(
            f"{trees} trees of depth {recipe.depth}: {ours:.0f} ns a row, XGBoost {theirs:.0f}, ratio {ratios[-1]:.1f}"
        )
    for features, network in NETWORKS:
        batch = noisy_samples(features, 2, ROWS)
        model = train(network, batch, batch, seed=1).model
        print(f"MLP {features}-{network.hidden}: {ns_per_row(partial(model.predict, batch.columns)):.0f} ns a row")
    time_shipped()
    return int(min(ratios) < 2)


if __name__ == "__main__":
    sys.exit(main())
