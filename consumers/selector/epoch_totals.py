"""The counts of each epoch, and how they add up to the run's when the epochs' tallies have different labels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import msgpack
import numpy as np
from numpy.typing import NDArray

from flesim.consumers.selector import totals as counted
from flesim.consumers.selector.totals import Totals
from flesim.stream.data.outcome import TallyLayout
from flesim.stream.errors import BadInput

Places = NDArray[np.intp]


@dataclass
class EpochTotals:
    totals: Totals
    """Its peak `begun_s` is the stream's clock when the epoch came into force."""
    seen: set[int] = field(default_factory=set)
    """Under replay: the pool's entries that it has counted as distinct."""

    def copy(self) -> Self:
        return type(self)(self.totals.copy(), set(self.seen))

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb([counted.pack(self.totals), list(self.seen)])
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        totals, seen = msgpack.unpackb(packed)
        return cls(counted.unpack(totals), set(seen))


def places_within(part: TallyLayout, whole: TallyLayout) -> Places:
    """Where each count of one layout lies in the other, by its tally and labels."""
    places = {cell: place for place, cell in enumerate(_cells(whole))}
    try:
        return np.array([places[cell] for cell in _cells(part)], np.intp)
    except KeyError as lacking:
        name, _, labels = lacking.args[0]
        raise BadInput(f"the run has counted {' '.join([name, *labels])}, which this change has no place for") from None


def widened(totals: Totals, places: Places, size: int) -> Totals:
    """A copy, with its tallies at those places of a larger layout."""
    wide = totals.copy()
    for name in ("tallies", "distinct"):
        if (counts := getattr(totals, name)) is not None:
            setattr(wide, name, np.zeros(size, np.int64))
            getattr(wide, name)[places] = counts
    return wide


def _cells(layout: TallyLayout) -> Iterator[tuple[str, float, tuple[str, ...]]]:
    for tally in layout.tallies:
        yield from ((tally.name, tally.unit, labels) for labels in itertools.product(*tally.labels.values()))
