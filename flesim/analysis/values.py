"""Values with errors, the statistics and figures of merit that give them, and their form in JSON."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.columns import Array


class Measured(NamedTuple):
    value: float
    error: float

    def times(self, factor: float) -> Measured:
        return Measured(self.value * factor, self.error * abs(factor))

    def plus(self, other: Measured) -> Measured:
        return Measured(self.value + other.value, math.hypot(self.error, other.error))

    def over(self, other: Measured) -> Measured | None:
        """The ratio of two independent figures; None where the second is zero."""
        if other.value == 0:
            return None
        ratio = self.value / other.value
        return Measured(ratio, math.hypot(self.error, ratio * other.error) / abs(other.value))

    def out_of(self, whole: Measured) -> Measured | None:
        """The fraction that a subset is of its set, with the binomial error for weighted counts."""
        if whole.value == 0:
            return None
        part = self.value / whole.value
        variance = (1 - 2 * part) * self.error**2 + (part * whole.error) ** 2
        return Measured(part, 0.0 if math.isclose(part, 1) else math.sqrt(max(variance, 0)) / whole.value)

    @property
    def amount(self) -> float:
        """The value, as an int where it is one."""
        return int(self.value) if self.value.is_integer() else self.value


def as_strict_json(value: Any) -> Any:
    """As strict JSON has it: no arrays, null for what is not finite, and a Measured as its value and its error."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Measured):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): as_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


UNKNOWN = Measured(math.nan, math.nan)


def counted(count: float | np.integer) -> Measured:
    return Measured(float(count), math.sqrt(count))


def ratio(a: Measured, b: Measured) -> Measured:
    return a.over(b) or UNKNOWN


def share(part: float | np.integer, whole: float | np.integer) -> Measured:
    return counted(part).out_of(counted(whole)) or UNKNOWN


NORMAL_QUARTILES = 1.349
"""The distance between a Gaussian's quartiles, in σ."""


def mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan


def quantile(values: Array, share: float) -> float:
    return float(np.quantile(values, share)) if len(values) else np.nan


def core_width(values: Array) -> float:
    """The σ of the Gaussian with the same quartiles, which tails hardly move."""
    return (quantile(values, 0.75) - quantile(values, 0.25)) / NORMAL_QUARTILES


def by_bin(statistic: Any, x: Array, values: Array, edges: Array, least: int = 30) -> Array:
    """The statistic of the values in each bin of x; NaN for a bin with too few."""
    place = np.digitize(x, edges)
    groups = (values[place == number] for number in range(1, len(edges)))
    return np.array([statistic(group) if len(group) >= least else np.nan for group in groups])


def threshold_keeping(signal_scores: NDArray[Any], count: float) -> float:
    """The highest threshold that accepts at least `count` of these scores; 0 if there are not that many."""
    needed = max(1, int(np.ceil(count)))
    if needed > len(signal_scores):
        return 0.0
    return float(np.partition(signal_scores, -needed)[-needed])


def confusion(true: NDArray[Any], predicted: NDArray[Any], n_classes: int) -> NDArray[np.int64]:
    """Counts, [true, predicted]."""
    cells = true.astype(np.int64) * n_classes + predicted
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def loss_and_accuracy(
    probabilities: NDArray[np.float32], labels: NDArray[Any], weights: NDArray[np.float32]
) -> tuple[float, float]:
    """The mean cross-entropy, and the share of rows whose likeliest class is their own."""
    own = np.maximum(probabilities[np.arange(len(labels)), labels], 1e-15)
    correct = probabilities.argmax(axis=1) == labels
    return float(np.average(-np.log(own), weights=weights)), float(np.average(correct, weights=weights))
