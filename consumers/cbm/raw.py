"""A slice's raw data by time: how much of it the core holds, and which of it goes with an event that is kept whole."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.events import checked_batch
from flesim.stream.data.columns import Array, Columns, columns_of, taken
from flesim.stream.data.digis import (
    CHANNEL_BITS,
    CHANNEL_SHIFT,
    CHARGE_BITS,
    MODULE_BITS,
    MODULE_SHIFT,
    TICK_BITS,
    TICK_PS,
    TICK_SHIFT,
)
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.wall import LATEST_FLIGHT_PS, START_TIMES, WALL_HITS
from flesim.stream.errors import BadInput

MARGINS_PS = {
    "digis": (20_000, 25_000),
    "hits": (20_000, 25_000),
    "wall_hits": (0, LATEST_FLIGHT_PS),
    "start_times": (15_000, 15_000),
}
"""An event's raw data run from so long before its first track to so long after its last."""


class RawBatch(NamedTuple):
    """A batch of a slice, in order of time."""

    rows: pa.RecordBatch
    clock_ps: int | None = None
    """For digis, the time of their tick 0."""

    @property
    def row_bytes(self) -> int:
        return sum(kind.byte_width for kind in self.rows.schema.types)

    def columns(self, rows: Array) -> Columns:
        """Of those rows, with digis unpacked. `time` is in ps."""
        columns = taken(columns_of(self.rows), rows)
        if self.clock_ps is None:
            return columns
        digis = columns["digi"].view(np.int64)
        return {
            "time": self.clock_ps + (digis >> TICK_SHIFT & (1 << TICK_BITS) - 1) * TICK_PS,
            "module": (digis >> MODULE_SHIFT & (1 << MODULE_BITS) - 1).astype(np.int32),
            "channel": (digis >> CHANNEL_SHIFT & (1 << CHANNEL_BITS) - 1).astype(np.int32),
            "charge": (digis & (1 << CHARGE_BITS) - 1).astype(np.int32),
        }

    def before(self, time_ps: Array | tuple[int, int]) -> Array:
        """How many rows come before each of those times."""
        values: Array = self.rows.column(0).to_numpy()
        if self.clock_ps is None:
            return values.searchsorted(time_ps)
        ticks = (-((self.clock_ps - np.asarray(time_ps)) // TICK_PS)).clip(0, (1 << TICK_BITS) - 1)
        return np.asarray(values.searchsorted(ticks.astype(np.uint64) << np.uint64(TICK_SHIFT)))


def raw_batches(time_slice: TimeSlice) -> dict[str, RawBatch]:
    """By name, the tracker's own first. Those of the wall are empty where a slice has none."""
    data = time_slice.data
    if "digis" in data:
        batches = {"digis": RawBatch(data["digis"], data["digi_clock"]["start_ps"][0].as_py())}
    else:
        batches = {"hits": RawBatch(data["hits"])}
    for name, schema in (("wall_hits", WALL_HITS), ("start_times", START_TIMES)):
        rows = checked_batch(time_slice, name, schema) if name in data else pa.RecordBatch.from_pylist([], schema)
        if (np.diff(columns_of(rows)["time"]) < 0).any():
            raise BadInput(f"the {name} of slice {time_slice.number} are not in order of time")
        batches[name] = RawBatch(rows)
    return batches


class RawData:
    def __init__(self, batches: dict[str, RawBatch], core: tuple[int, int], first_ps: Array, last_ps: Array) -> None:
        """Each event lasts from `first_ps` to `last_ps`."""
        self.batches = batches
        self.core = {name: slice(*batch.before(core).tolist()) for name, batch in batches.items()}
        self.windows = {
            name: (batch.before(first_ps - MARGINS_PS[name][0]), batch.before(last_ps + MARGINS_PS[name][1]))
            for name, batch in batches.items()
        }
        """Each event's first row and its stop. Neighbours' may overlap."""

    @property
    def core_bytes(self) -> int:
        return sum((rows.stop - rows.start) * self.batches[name].row_bytes for name, rows in self.core.items())

    @property
    def event_bytes(self) -> Array:
        sizes = [(stop - first) * self.batches[name].row_bytes for name, (first, stop) in self.windows.items()]
        return np.asarray(np.sum(sizes, axis=0))
