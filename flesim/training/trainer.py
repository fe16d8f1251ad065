"""The training loop that both kinds share: validate each step, keep the best, stop early, export and check parity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.values import loss_and_accuracy
from flesim.consumers.inference.model import Model, build_model
from flesim.stream.errors import BadInput, FlesimError
from flesim.training.recipes import MlpRecipe, Recipe
from flesim.training.samples import Samples
from flesim.views.progress import progress

Metric = Callable[[NDArray[np.float32]], float]
"""Of the validation rows' probabilities, (rows, classes). Higher is better."""

PARITY_TOLERANCE = 1e-3
"""On a probability. Rounding alone gives 10⁻⁶, and 10⁻⁴ where an MLP's inputs are left unscaled."""
PARITY_ROWS = 50_000


@dataclass(frozen=True)
class Step:
    step: int
    """Counted from 1."""
    metric: float
    training_loss: float
    validation_loss: float
    training_accuracy: float
    validation_accuracy: float


@dataclass(frozen=True)
class Trained:
    model: Model
    history: list[Step]
    best: Step


class Learner(Protocol):
    def step(self) -> tuple[float, float]:
        """Learn some more. Gives the loss and the accuracy on the training rows."""

    def validate(self) -> NDArray[np.float32]:
        """The validation rows' probabilities, from the training library itself."""

    def keep(self) -> None:
        """Mark the present state as the one to export."""

    def export(self) -> bytes: ...


def train(
    recipe: Recipe,
    training: Samples,
    validation: Samples,
    *,
    seed: int,
    metric: Metric | None = None,
    on_step: Callable[[Step], object] | None = None,
    threads: int = 1,
) -> Trained:
    """Exports the step with the best metric, which by default is minus the cross-entropy."""
    _check(training, validation)
    learner = _learner(recipe, training, validation, seed, threads)
    weights = validation.unit_weights()
    history: list[Step] = []
    best: Step | None = None
    last_gain: Step | None = None
    for number in range(1, recipe.steps + 1):
        training_loss, training_accuracy = learner.step()
        probabilities = learner.validate()
        if not np.isfinite(probabilities).all():
            raise FlesimError(f"training diverged in step {number}: lower the learning rate, or standardise the inputs")
        loss, accuracy = loss_and_accuracy(probabilities, validation.labels, weights)
        value = float(metric(probabilities)) if metric else -loss
        history.append(step := Step(number, value, training_loss, loss, training_accuracy, accuracy))
        if best is None or value > best.metric:
            best, expected = step, probabilities[:PARITY_ROWS]
            learner.keep()
        if last_gain is None or value > last_gain.metric + recipe.min_delta:
            last_gain = step
        if on_step:
            on_step(step)
        if recipe.patience and number - last_gain.step >= recipe.patience:
            break
    assert best is not None

    model = build_model("mlp" if isinstance(recipe, MlpRecipe) else "bdt", learner.export())
    parity = float(np.abs(model.predict(validation.take(slice(PARITY_ROWS)).columns) - expected).max())
    if not parity <= PARITY_TOLERANCE:
        raise FlesimError(f"the exported model differs from the trained one by {parity:.2g} in a probability")
    recorded = recipe.model_dump(mode="json") | {"best_step": best.step, "training_rows": len(training)}
    return Trained(model.with_card(seed=seed, parity=parity, recipe=recorded), history, best)


def _check(training: Samples, validation: Samples) -> None:
    if (training.features, training.classes) != (validation.features, validation.classes):
        raise BadInput("the training and the validation rows differ in their features or classes")
    counts = np.bincount(training.labels, minlength=len(training.classes))
    if absent := [name for name, count in zip(training.classes, counts, strict=True) if count == 0]:
        raise BadInput(f"there is no row of the class {absent[0]} to train on")
    if len(validation) == 0:
        raise BadInput("there is no row to validate on")


def _learner(recipe: Recipe, training: Samples, validation: Samples, seed: int, threads: int) -> Learner:
    if isinstance(recipe, MlpRecipe):
        from flesim.training.mlp import MlpLearner

        return MlpLearner(recipe, training, validation, seed, threads)
    from flesim.training.bdt import BdtLearner

    return BdtLearner(recipe, training, validation, seed, threads)


def train_with_progress(
    name: str, recipe: Recipe, training: Samples, validation: Samples, *, seed: int, metric: Metric | None = None
) -> Trained:
    with progress(f"Training {name}", recipe.steps, unit="steps") as advance:
        return train(recipe, training, validation, seed=seed, metric=metric, on_step=lambda _: advance(1))
