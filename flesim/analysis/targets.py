"""A measured figure and the bounds that it is held to: in the studies, the validation and the benchmarks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from flesim.stream.errors import FlesimError


class Bounds(NamedTuple):
    text: str = ""
    low: float | None = None
    high: float | None = None


def at_least(low: float) -> Bounds:
    return Bounds(f"at least {low:g}", low, None)


def at_most(high: float) -> Bounds:
    return Bounds(f"at most {high:g}", None, high)


def between(low: float, high: float) -> Bounds:
    return Bounds(f"{low:g} to {high:g}", low, high)


def about(value: float, within: float = 0.15) -> Bounds:
    """For a figure that is published without a range."""
    return Bounds(f"{value:g} (within {within:.0%})", value * (1 - within), value * (1 + within))


UNBOUNDED = Bounds()


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    bounds: Bounds = UNBOUNDED
    error: float | None = None
    required: bool = True
    """Otherwise it is an aim or a guide, and to miss it fails nothing."""
    unit: str = ""
    beside: str = ""
    """A baseline or a limit, measured along with it."""

    @property
    def met(self) -> bool:
        """NaN meets no bound."""
        _, low, high = self.bounds
        return bool((low is None or self.value >= low) and (high is None or self.value <= high))


def require_met(figures: Iterable[Figure], what: str = "missed") -> None:
    if missed := [figure.name for figure in figures if figure.required and not figure.met]:
        raise FlesimError(f"{what}: {'; '.join(missed)}")
