"""A simulated figure and its reference."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.reports.blocks import Chapter, Table
from flesim.reports.units import number, with_error

Array = NDArray[Any]
Columns = dict[str, Array]

NORMAL_QUARTILES = 1.349
"""The distance between a Gaussian's quartiles, in σ."""


@dataclass(frozen=True)
class Reference:
    text: str
    low: float
    high: float


def between(low: float, high: float) -> Reference:
    return Reference(f"{low:g} to {high:g}", low, high)


def about(value: float, within: float = 0.15) -> Reference:
    """For a figure that is published without a range."""
    return Reference(f"{value:g} (within {within:.0%})", value * (1 - within), value * (1 + within))


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    value: float
    reference: Reference
    error: float | None = None
    required: bool = False
    """A calibration target, whose miss fails the command. Other references are guides."""

    @property
    def met(self) -> bool:
        return bool(self.reference.low <= self.value <= self.reference.high)

    def as_result(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "key"} | {"met": self.met}


@dataclass(frozen=True)
class Part:
    """What one stage of the validation found."""

    figures: Sequence[Figure]
    chapters: Sequence[Chapter]
    results: Mapping[str, Any] = field(default_factory=dict)


def figure_table(figures: Sequence[Figure], caption: str = "") -> Table:
    def shown(figure: Figure) -> str:
        return with_error(figure.value, figure.error) if figure.error else number(figure.value, 3)

    rows = [(figure.label, shown(figure), figure.reference.text, figure.met) for figure in figures]
    return Table(("Figure", "Simulated", "Reference", ""), rows, caption)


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
