"""What a part of the validation gives: simulated figures beside their references, and its chapters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flesim.analysis.targets import Bounds, Figure
from flesim.views.blocks import Chapter, Table
from flesim.views.units import number, with_error

Figures = dict[str, Figure]
"""By their keys in results.json. The required ones are the calibration's targets."""


def guide(name: str, value: float, reference: Bounds) -> Figure:
    return Figure(name, value, reference, required=False)


@dataclass(frozen=True)
class Findings:
    """What one stage of the validation found."""

    figures: Figures
    chapters: Sequence[Chapter]
    results: Mapping[str, Any] = field(default_factory=dict)


def shown(figure: Figure) -> str:
    return with_error(figure.value, figure.error) if figure.error else number(figure.value, 3)


def figure_table(figures: Figures, caption: str = "") -> Table:
    rows = [(figure.name, shown(figure), figure.bounds.text, figure.met) for figure in figures.values()]
    return Table(("Figure", "Simulated", "Reference", ""), rows, caption)
