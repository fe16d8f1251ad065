"""What a report is made of. Every string is plain text: the page escapes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Cell = str | int | float | bool | None
"""Numbers are formatted and right-aligned, a bool reads met or missed, and None or NaN is a dash."""


@dataclass(frozen=True)
class Text:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str
    note: str = ""
    verdict: Literal["good", "bad"] | None = None


@dataclass(frozen=True)
class KeyFigures:
    figures: Sequence[KeyFigure]


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


@dataclass(frozen=True)
class Facts:
    """Names and their values, such as settings."""

    facts: Mapping[str, Cell]
    title: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Listing:
    """A file's text, folded under its title."""

    title: str
    text: str


@dataclass(frozen=True)
class Plot:
    """Made by `flesim.views.plots`."""

    svg: bytes
    caption: str = ""


Block = Text | KeyFigures | Table | Facts | Listing | Plot


@dataclass(frozen=True)
class Chapter:
    title: str
    blocks: Sequence[Block]
