"""The BDT trainer."""

import json

import numpy as np
import xgboost
from numpy.typing import NDArray

from flesim.analysis.values import loss_and_accuracy
from flesim.training.recipes import BdtRecipe
from flesim.training.samples import Samples

LARGEST = np.finfo(np.float32).max


class BdtLearner:
    def __init__(self, recipe: BdtRecipe, training: Samples, validation: Samples, seed: int, threads: int) -> None:
        self._recipe, self._training = recipe, training
        self._rows, self._validation = (as_dmatrix(samples.matrix(), threads) for samples in (training, validation))
        self._rows.set_info(label=training.labels, weight=None if training.weights is None else training.unit_weights())
        count = len(training.classes)
        objective = (
            {"objective": "binary:logistic"} if count == 2 else {"objective": "multi:softprob", "num_class": count}
        )
        parameters = recipe.model_dump(
            include={"learning_rate", "tree_method", "min_child_weight", "subsample", "max_bin"}
        )
        parameters |= objective | {"max_depth": recipe.depth, "seed": seed, "nthread": threads}
        self._booster = xgboost.Booster(parameters, [self._rows, self._validation])
        self._rounds = self._best_rounds = 0

    def step(self) -> tuple[float, float]:
        for _ in range(min(self._recipe.rounds_per_step, self._recipe.rounds - self._rounds)):
            self._booster.update(self._rows, self._rounds)
            self._rounds += 1
        return loss_and_accuracy(self._predict(self._rows), self._training.labels, self._training.unit_weights())

    def validate(self) -> NDArray[np.float32]:
        return self._predict(self._validation)

    def keep(self) -> None:
        self._best_rounds = self._rounds

    def export(self) -> bytes:
        booster = self._booster[: self._best_rounds]
        booster.feature_names = list(self._training.features)
        booster.set_attr(classes=json.dumps(self._training.classes))
        return bytes(booster.save_raw("json"))

    def _predict(self, rows: xgboost.DMatrix) -> NDArray[np.float32]:
        result: NDArray[np.float32] = self._booster.predict(rows)
        return np.stack([1 - result, result], axis=1) if result.ndim == 1 else result


def as_dmatrix(matrix: NDArray[np.float32], threads: int) -> xgboost.DMatrix:
    return xgboost.DMatrix(np.clip(matrix, -LARGEST, LARGEST), nthread=threads)  # XGBoost refuses infinities
