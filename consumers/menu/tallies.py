"""What is counted of each line, with the weights that events carry when rare signals are embedded.

Tallies are integers, so weights are summed in fixed point, each beside the sum of its squares, which sets its error.
Without embedding a tally is a plain count, and is its own variance.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.menu.lines import Menu
from flesim.stream.data.outcome import Tally

VARIANCE = "_variance"
FIXED_ONE = 2**20
HEAVIEST = 2.0**18
"""Keeps a square within 64 bits. With a mean weight of 1, fewer than one event in this many can weigh more."""

Moments = NDArray[np.int64]
"""A row of weights and, with embedding, a row of their squares."""


@dataclass(frozen=True)
class Weighting:
    weighted: bool = False

    @property
    def one(self) -> int:
        """What a weight of 1 is counted as."""
        return FIXED_ONE if self.weighted else 1

    def tallies(self, tally: Tally) -> list[Tally]:
        """The tallies that a weighted count needs. It is physics, and so counts a replayed collision once."""
        tally = replace(tally, once=True)
        if not self.weighted:
            return [tally]
        squares = replace(tally, name=tally.name + VARIANCE, help=f"The sum of squared weights behind {tally.name}.")
        return [replace(tally, unit=tally.unit / FIXED_ONE), replace(squares, unit=tally.unit**2 / FIXED_ONE)]

    def moments(self, count: int, weights: NDArray[np.floating] | None = None) -> Moments:
        if not self.weighted or weights is None:
            return np.full((1 + self.weighted, count), self.one, np.int64)
        exact = np.minimum(weights, HEAVIEST, dtype=np.float64)
        return np.asarray(np.rint(np.stack([exact, exact * exact]) * FIXED_ONE), np.int64)

    def counts(self, name: str, sums: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
        """Sums of moments, by tally name."""
        if not self.weighted:
            return {name: sums[0, ...]}
        return {name: sums[0, ...], name + VARIANCE: sums[1, ...]}


COUNTS = ("passed", "inclusive", "exclusive")
FLOWS = ("offered", "kept")
SQUARED_BYTES = 1024
"""The unit of sums of squared sizes, coarse enough for days of a stream to fit in 64 bits."""


def line_tallies(menu: Menu, weighting: Weighting) -> list[Tally]:
    names, weighed = menu.names, weighting.tallies
    lines = {"line": names}
    sizes = [
        Tally("line_bytes", "Bytes that the line would store if it were the only one.", lines),
        Tally("menu_bytes", "Bytes of the events offered to the menu, and of what it keeps.", {"flow": FLOWS}),
    ]
    counts = "Events that pass the line's cuts, that also pass its prescale (inclusive), and that no other keeps."
    return [
        Tally("line_kept_events", "Events that the line keeps, without any weight.", lines),
        *weighed(Tally("line_events", counts, lines | {"count": COUNTS})),
        *weighed(Tally("line_overlap_events", "Events that fire both lines.", lines | {"other": names})),
        *weighed(Tally("menu_events", "Events offered to the menu, and kept by it.", {"flow": FLOWS})),
        *(weighed(size)[0] for size in sizes),
        *(
            Tally(
                size.name + VARIANCE, f"The sum of squared sizes behind {size.name}.", size.labels, SQUARED_BYTES, True
            )
            for size in sizes
        ),
    ]
