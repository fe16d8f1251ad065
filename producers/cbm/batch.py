"""Simulated collisions on their way out: joined, put in order and turned into record batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from flesim.producers.cbm.truth import as_batch, look_up
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.tracks import TRACKS
from flesim.stream.data.truth import COLLISIONS, DECAYS, PARTICLES, TRACK_TRUTH

SCHEMAS = {"tracks": TRACK_TRUTH, "decays": DECAYS, "collisions": COLLISIONS, "particles": PARTICLES}
REFERS_TO = {
    "collision": "collisions",
    **dict.fromkeys(("decay", "mother_row"), "decays"),
    **dict.fromkeys(("track", "track_pos", "track_neg", "track_bachelor"), "tracks"),
    **dict.fromkeys(("particle", "mother", "mc_particle", "mc_mother"), "ids"),
}
"""The truth's columns that count rows, or particle ids."""
FLOAT_COLUMNS = len(TRACKS) - 1


@dataclass(frozen=True)
class Collided:
    tracks: pa.RecordBatch
    truth: Mapping[str, pa.RecordBatch]


@dataclass(frozen=True)
class SimulatedBatch:
    """Tracks grouped by collision."""

    time: Array
    table: Array
    row: Array
    """Each track's place in the columns of `table`, which are those of TRACKS after the time."""
    truth: dict[str, Columns]
    ids: int
    """How many particle ids it uses."""

    def detached(self) -> SimulatedBatch:
        """With its own copy of the rows, which the simulation will reuse."""
        return SimulatedBatch(
            self.time, self.table[:FLOAT_COLUMNS].take(self.row, axis=1), np.arange(len(self.row)), self.truth, self.ids
        )

    def in_order(self, order: Array) -> Collided:
        """Only those tracks, in that order."""
        floats = self.table[:FLOAT_COLUMNS].take(self.row.take(order), axis=1)
        tracks = pa.record_batch([self.time.take(order), *floats], schema=TRACKS)
        place = np.full(len(self.time), -1, np.int32)
        place[order] = np.arange(len(order), dtype=np.int32)

        def arranged(table: str, name: str, column: Array) -> Array:
            if table == "tracks":
                return column.take(order)
            return look_up(place, column) if REFERS_TO.get(name) == "tracks" else column

        truth = {
            table: as_batch({name: arranged(table, name, column) for name, column in columns.items()}, SCHEMAS[table])
            for table, columns in self.truth.items()
        }
        return Collided(tracks, truth)


def join(parts: Sequence[SimulatedBatch]) -> SimulatedBatch:
    """Of detached batches."""
    sizes = {table: [len(next(iter(part.truth[table].values()))) for part in parts] for table in parts[0].truth}
    sizes["ids"] = [part.ids for part in parts]

    def joined(table: str, name: str) -> Array:
        columns = [part.truth[table][name] for part in parts]
        if name in REFERS_TO:
            starts = accumulate(sizes[REFERS_TO[name]], initial=0)
            columns = [np.where(rows >= 0, rows + start, -1) for rows, start in zip(columns, starts, strict=False)]
        return np.concatenate(columns)

    time = np.concatenate([part.time for part in parts])
    truth = {table: {name: joined(table, name) for name in columns} for table, columns in parts[0].truth.items()}
    return SimulatedBatch(
        time, np.hstack([part.table for part in parts]), np.arange(len(time)), truth, sum(sizes["ids"])
    )


def stable_order(keys: Array) -> Array:
    """As a stable argsort of non-negative keys, but by one sort of (key, row), which NumPy does in vector registers."""
    row_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + row_bits > 63:
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64) << row_bits | np.arange(len(keys))
    packed.sort()
    return np.asarray(packed & (1 << row_bits) - 1)
