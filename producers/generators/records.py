"""What the readers share. In a text format, a record is the text of one collision."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.field import Doubles

HIGHEST_GEV = 1e7

Lines = Sequence[bytes]
"""In lower case, stripped, and without the blank ones."""


class Malformed(Exception):
    """`line` is a place in the Lines that the reader was given."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


@dataclass(frozen=True)
class Rapidities:
    """Rapidities along z, in the file's own frame."""

    target: float
    beam: float


@dataclass(frozen=True)
class CollisionRecord:
    pdg: NDArray[np.int32]
    momentum: Doubles
    """A row of (E, px, py, pz) in GeV per particle, in the file's own frame."""
    frame: Rapidities | None = None
    unknown: tuple[str, ...] = ()
    """The kinds of particle that it also holds, and that have no PDG code here."""


UnequalWeights = tuple[float, float, int]
"""The first weight, the first other one, and its collision's number."""


class StoredCollisions(Protocol):
    def __len__(self) -> int: ...

    def record(self, number: int) -> CollisionRecord: ...

    def place_of(self, number: int) -> str:
        """The file and the place in it, for a message."""

    def unequal_weights(self) -> UnequalWeights | None: ...


class Reader(Protocol):
    """Made from the lines at the head of the file."""

    unequal_weights: UnequalWeights | None
    """In the blocks cut so far."""

    def cuts(self, block: bytes) -> Iterable[int]:
        """Where records start in a block of whole lines, in lower case, that begins with a line feed."""

    def records(self, cuts: list[int], size: int) -> list[int]:
        """The edges of the file's records."""

    def parse(self, lines: Lines) -> CollisionRecord: ...

    def check_end(self, lines: Lines) -> None:
        """Given the lines from the last cut to the end of the file."""


def numbers(lines: Lines, places: Sequence[int], width: int) -> Doubles:
    """A row for each of the lines at `places`."""
    try:
        rows = (
            np.loadtxt([lines[place] for place in places], ndmin=2, comments=None) if places else np.empty((0, width))
        )
        if rows.shape == (len(places), width):
            return rows
    except ValueError:
        pass
    for place in places:
        words = lines[place].split()
        if len(words) != width:
            raise Malformed(place, f"expected a particle's {width} numbers, found {len(words)}: {shown(lines[place])}")
        try:
            np.loadtxt([lines[place]], comments=None).reshape(width)
        except ValueError:
            raise Malformed(place, f"not all of these are plain numbers: {shown(lines[place])}") from None
    raise Malformed(places[0], "the particles that start here cannot be read")


def whole(values: Doubles, places: Sequence[int], name: str) -> NDArray[np.int32]:
    require((values == np.rint(values)) & (np.abs(values) < 2**31), places, f"{name} is not a whole number of 32 bits")
    return values.astype(np.int32)


def checked_momentum(momentum: Doubles, places: Sequence[int]) -> Doubles:
    require(np.abs(momentum).max(axis=1) < HIGHEST_GEV, places, "the momentum is not finite, or beyond 10⁷ GeV")
    size = np.linalg.norm(momentum[:, 1:], axis=1)
    require(momentum[:, 0] >= 0.99 * size - 1e-3, places, "the energy is less than the momentum")
    return momentum


def require(holds: NDArray[np.bool_], places: Sequence[int], reason: str) -> None:
    if not holds.all():
        raise Malformed(places[int(holds.argmin())], reason)


def shown(line: bytes) -> str:
    text = " ".join(line.decode(errors="replace").split())
    return repr(text if len(text) <= 160 else text[:160] + "…")
