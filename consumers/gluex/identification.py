"""Identification by models: one for tracks, one for lone showers, and one verdict for each event."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.gluex.features import AVAILABLE, features
from flesim.consumers.gluex.rows import HypothesisRows, Verdicts
from flesim.consumers.inference.model import Model
from flesim.stream.data.gluex import CHARGED_CLASSES, CLASSES, CONFIDENCE, NEUTRAL_CLASSES, NO_ID
from flesim.stream.errors import BadInput


def likeliest(
    probabilities: NDArray[np.float32], classes: tuple[str, ...]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Each row's prediction as a place in CLASSES, and its probability."""
    column = probabilities.argmax(axis=1)
    return np.array([CLASSES.index(name) for name in classes])[column], probabilities[np.arange(len(column)), column]


def conclude(
    rows: HypothesisRows, predicted: NDArray[np.int64], confidence: NDArray[np.float32], threshold: float = CONFIDENCE
) -> Verdicts:
    """A prediction stands if it is the row's own hypothesis and confident enough. The most confident wins."""
    stands = (confidence > threshold) & ((predicted == rows.hypothesis) | ~rows.charged)
    return rows.elect(np.where(stands, predicted, NO_ID), confidence, confidence)


@dataclass(frozen=True)
class Identifier:
    """Particles of a kind that has no model get NO_ID."""

    charged: Model | None
    neutral: Model | None
    threshold: float = CONFIDENCE

    def __post_init__(self) -> None:
        for model, classes in ((self.charged, CHARGED_CLASSES), (self.neutral, NEUTRAL_CLASSES)):
            if model and set(model.classes) != set(classes):
                raise BadInput(f"{model.name} has the classes {', '.join(model.classes)}, not {', '.join(classes)}")
            if model:
                model.require(AVAILABLE)

    def warm_up(self) -> None:
        for model in filter(None, (self.charged, self.neutral)):
            model.warm_up()

    def identify(self, rows: HypothesisRows) -> Verdicts:
        predicted, confidence = np.full(len(rows), NO_ID), np.zeros(len(rows), np.float32)
        for model, chosen in ((self.charged, rows.charged), (self.neutral, ~rows.charged)):
            if model:
                probabilities = model.predict(features(rows.take(chosen), model.features))
                predicted[chosen], confidence[chosen] = likeliest(probabilities, model.classes)
        return conclude(rows, predicted, confidence, self.threshold)
