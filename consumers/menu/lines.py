"""The lines of a trigger menu: as users write them, as tables for the kernels, and the candidates that each counts."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from flesim.stream.data.columns import ReadColumns
from flesim.stream.settings import Section

OVERSIZED = "oversized"
"""The line that every menu ends with. It keeps the events that were too large to search."""

MAX_LINES = 62
"""With `oversized`, a bit each in a signed 64-bit word."""

MAX_NAME_LENGTH = 64

LINES_NOTE = b"flesim.lines"
"""In the schema of a table with the column `lines`: the names of its bits, as JSON."""


def _ordered(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError(f"a range is [low, high], but {limits[0]:g} is not below {limits[1]:g}")
    return limits


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]


class Line(Section):
    """One reason to keep an event."""

    channel: str = "lambda"
    """Whose candidates the line looks at."""
    at_least: int = Field(default=1, ge=0, le=1_000_000)
    """How many of them an event needs. With 0 every event passes, and the line is unbiased."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """The least score that counts. By default, the model's own threshold."""
    fitted_to: str | None = None
    """The hash of the model that `threshold` is for. `scan` writes it, and another model is refused."""
    pt: Range | None = None
    """Count only candidates with a transverse momentum in [low, high), in GeV/c."""
    rapidity: Range | None = None
    """Count only candidates with a laboratory rapidity in [low, high)."""
    mass: Range | None = None
    """Count only candidates with a mass in [low, high), in GeV."""
    prescale: float = Field(default=1.0, ge=1, le=1e12)
    """Keep one in this many of the events that pass, picked by a hash of the event's identity and the line's name."""
    store: Literal["event", "candidates", "none"] = "event"
    """Store the whole event, or only the candidates that the line counted. With `none` it counts, and keeps nothing."""
    share: float | None = Field(default=None, gt=0, le=1)
    """The part of a bandwidth budget that `flesim scan` gives the line. Lines without one divide the rest equally."""
    tune: Literal["threshold", "prescale"] = "threshold"
    """What `flesim scan` moves to fit the line into its share. Where no threshold will do, it moves the prescale."""

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """By the column that they cut on."""
        given = {"mass": self.mass, "pt": self.pt, "rapidity": self.rapidity}
        return {column: limits for column, limits in given.items() if limits is not None}


def _checked(lines: dict[str, Line]) -> dict[str, Line]:
    if not 1 <= len(lines) <= MAX_LINES:
        raise ValueError(f"a menu has between 1 and {MAX_LINES} lines, not {len(lines)}")
    for name in lines:
        if name == OVERSIZED:
            raise ValueError(f"the name {OVERSIZED!r} is taken by the line that keeps events past a limit")
        if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
            raise ValueError(f"a line's name is 1 to {MAX_NAME_LENGTH} printable characters, not {name[:80]!r}")
    shared = sum(line.share or 0 for line in lines.values())
    if shared > 1 + 1e-9:
        raise ValueError(f"the lines' shares add up to {shared:g}, which is more than the whole budget")
    # A line's bit follows its name, so the order in which tables were written or merged cannot change the digest.
    return dict(sorted(lines.items()))


Lines = Annotated[dict[str, Line], AfterValidator(_checked)]

Rows = NDArray[np.intp]

RECORD_BYTES = 24
"""Of a kept event's record: its identity, lines and two weights."""


class LineRules(NamedTuple):
    """An entry for each line, and last for `oversized`."""

    at_least: NDArray[np.int64]
    stores: NDArray[np.bool_]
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
        self.rules = LineRules(
            np.array([line.at_least for line in every]),
            np.array([line.store != "none" for line in every]),
            np.array([line.store == "event" for line in every]),
            np.array([1 / line.prescale for line in every]),
            np.array([_salt(name) for name in self.names], np.uint64),
        )
        self.schema = pa.schema(
            [("event", pa.int64()), ("lines", pa.int64()), ("weight", pa.float32()), ("weight_whole", pa.float32())]
            + [(f"line_{name}", pa.bool_()) for name in self.names],
            metadata={LINES_NOTE: json.dumps(self.names)},
        )


def counted_by(line: Line, candidates: ReadColumns) -> Rows:
    """The rows that meet a line's cuts."""
    good = candidates["accepted"] if line.threshold is None else candidates["score"] >= np.float32(line.threshold)
    rows = good.nonzero()[0]
    for column, (low, high) in line.ranges.items():
        values = candidates[column][rows]
        rows = rows[(values >= low) & (values < high)]
    return rows


def _salt(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
