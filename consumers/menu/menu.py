"""A menu's lines as tables, and the candidates that each counts."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from consumers.menu.settings import OVERSIZED, Line

Columns = Mapping[str, NDArray[Any]]
Rows = NDArray[np.intp]

RECORD_BYTES = 24
"""Of a kept event's record: its identity, lines and two weights."""


class Rules(NamedTuple):
    """An entry for each line, and last for `oversized`."""

    at_least: NDArray[np.int64]
    stores_event: NDArray[np.bool_]
    chance: NDArray[np.float64]
    """Of passing the prescale."""
    salt: NDArray[np.uint64]


class Menu:
    def __init__(self, lines: Mapping[str, Line]) -> None:
        self.lines = dict(lines)
        self.names = (*lines, OVERSIZED)
        self.channels = tuple(dict.fromkeys(line.channel for line in lines.values()))
        self.places = {
            channel: np.flatnonzero([line.channel == channel for line in lines.values()]) for channel in self.channels
        }
        """By channel, which lines look at it."""
        every = [*lines.values(), Line()]
        self.rules = Rules(
            np.array([line.at_least for line in every]),
            np.array([line.store == "event" for line in every]),
            np.array([1 / line.prescale for line in every]),
            np.array([_salt(name) for name in self.names], np.uint64),
        )
        self.schema = pa.schema(
            [("event", pa.int64()), ("lines", pa.int64()), ("weight", pa.float32()), ("weight_whole", pa.float32())]
            + [(f"line_{name}", pa.bool_()) for name in self.names],
            metadata={"flesim.lines": json.dumps(self.names)},
        )


def counted_by(line: Line, candidates: Columns) -> Rows:
    """The rows that meet a line's cuts."""
    good = candidates["accepted"] if line.threshold is None else candidates["score"] >= np.float32(line.threshold)
    rows = good.nonzero()[0]
    for column, (low, high) in line.ranges.items():
        values = candidates[column][rows]
        rows = rows[(values >= low) & (values < high)]
    return rows


def _salt(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
