"""CPU time per row of flesim's BDT evaluator against XGBoost's `inplace_predict`, on one thread.

    python benchmarks/inference.py

Exits with 1 if a BDT is less than twice as fast as XGBoost.
"""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import xgboost

from flesim.analysis.targets import Figure, at_least
from flesim.bench.harness import print_and_require, seconds_in_turns
from flesim.training.recipes import BdtRecipe
from flesim.training.samples import Samples
from flesim.training.trainer import train

ROWS = 4096
FORESTS = [  # features, classes, recipe
    (16, 2, BdtRecipe(depth=4, rounds=200)),
    (16, 2, BdtRecipe(depth=6, rounds=200)),
    (38, 8, BdtRecipe(depth=15, rounds=8, min_child_weight=0.1)),
]


def noisy_samples(features: int, classes: int, rows: int = 10_000) -> Samples:
    """Labels noisy enough for trees to grow to their full depth, and a tenth of one feature missing."""
    generator = np.random.default_rng(1)
    values = generator.normal(size=(features, rows)).astype(np.float32)
    labels = (generator.normal(size=(classes, features)) @ values + 4 * generator.normal(size=(classes, rows))).argmax(
        0
    )
    values[0, ::10] = np.nan
    return Samples({f"x{index}": row for index, row in enumerate(values)}, labels, tuple(map(str, range(classes))))


def main() -> Iterator[Figure]:
    for features, classes, recipe in FORESTS:
        samples = noisy_samples(features, classes)
        batch = samples.take(slice(ROWS))
        model = train(recipe, samples, batch, seed=1).model
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(model.payload))
        calls = [
            partial(model.predict, batch.columns),
            partial(booster.inplace_predict, batch.matrix(), validate_features=False),
        ]
        ours, theirs = np.median(seconds_in_turns(calls, 15, time.thread_time), axis=1) / ROWS * 1e9
        name = f"speed over XGBoost's, {recipe.rounds * (classes if classes > 2 else 1)} trees of depth {recipe.depth}"
        yield Figure(name, theirs / ours, at_least(2), unit="×", beside=f"{ours:.0f} ns a row, XGBoost {theirs:.0f}")


if __name__ == "__main__":
    print_and_require(main())
