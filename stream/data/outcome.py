"""What a worker makes of a slice, and what an experiment plugs into the worker to get there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.timeslice import TimeSlice

Counts = Mapping[str, NDArray[np.int64]]
"""By tally name. Integers, so that totals do not depend on the order of slices."""
REPEATED = "repeated"
"""The last column of a replay's tables: whether the collision has come round before."""


@dataclass(frozen=True)
class Tally:
    """Something counted per slice. The selector sums it and exports it as `flesim_<name>_total`."""

    name: str
    help: str
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """One axis of the counts per label, in this order."""
    unit: float = 1.0
    """What one count is worth: sums of weights are kept in fixed point."""
    once: bool = False
    """A replayed collision adds to it the first time only, as it must for any physics figure."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.labels.values())


@dataclass(frozen=True)
class Outcome:
    events_built: int
    events_kept: int
    bytes_offered: int
    """Of the core's data: uncompressed, without truth or overlaps."""
    bytes_kept: int
    """Of what the lines ask to store, counted the same way, whatever the store mode."""
    digest: int
    """The sum, modulo 2⁶⁴, of the hashes of each kept event's (identity, lines fired)."""
    counts: Counts
    tables: Mapping[str, pa.RecordBatch]
    """What to store, in its final form. A name keeps its schema for the whole run."""
    stage_s: Mapping[str, float]
    """CPU seconds, by stage."""


class Processor(Protocol):
    """An experiment's whole work on one slice: reconstruct, score, decide, then match the truth."""

    @property
    def stages(self) -> tuple[str, ...]: ...

    def warm_up(self) -> None:
        """Compile and load everything, so that the first slice is as fast as the rest."""

    def process(self, time_slice: TimeSlice) -> Outcome:
        """Raises BadInput, before any kernel runs, if the slice's columns or index ranges are wrong."""


TallyVector = NDArray[np.int64]


class TallyLayout:
    def __init__(self, tallies: Sequence[Tally]) -> None:
        self.tallies = tallies
        self.size = 0
        self._places: dict[str, tuple[slice, tuple[int, ...]]] = {}
        for tally in tallies:
            start, self.size = self.size, self.size + math.prod(tally.shape)
            self._places[tally.name] = slice(start, self.size), tally.shape

    def pack(self, counts: Counts) -> TallyVector:
        """A tally that is left out counts as zeros."""
        vector = np.zeros(self.size, np.int64)
        for name, values in counts.items():
            place, shape = self._places[name]
            array = np.asarray(values)
            if array.shape != shape:
                raise ValueError(f"the counts of {name} have the shape {array.shape}, not {shape}")
            vector[place] = array.ravel()
        return vector

    def unpack(self, vector: TallyVector) -> Counts:
        """New tallies go last, so a vector that was stored before they existed only lacks them."""
        held = {name: where for name, where in self._places.items() if where[0].stop <= len(vector)}
        return {name: vector[place].reshape(shape) for name, (place, shape) in held.items()}
