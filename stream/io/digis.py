"""The digis table: a row per digi of the silicon tracker, in a free stream. Its times are in ns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.digis import (
    CHANNEL_BITS,
    CHARGE_BITS,
    HIT_REACH_PS,
    MODULE_BITS,
    TICK_BITS,
    TICK_PS,
    packed,
)
from flesim.stream.io.formats import Types, plain_name
from flesim.stream.io.hit_pieces import NO_TRUTH
from flesim.stream.io.hits import HIT_TRUTH, HITS_TABLE, HitsFile, are_hits
from flesim.stream.io.kinds import LATEST_NS, FileOfKind, TableKind, converted_with_time
from flesim.stream.io.pieces import Piece, filled
from flesim.stream.io.tables import open_table
from flesim.stream.io.tracks import TRACKS_TABLE, TracksFile
from flesim.stream.kernels.compile import compiled, inline

READ_OUT = ("module", "channel", "charge")
DIGI_TRUTH = (*HIT_TRUTH, "mc_x", "mc_y")
"""The others count only beside the first."""
NO_TIME = -(2**31)
"""Stands for the module of a row that has no usable time. It is given its neighbour's, to keep the table in order."""
MOST_PIECE_DIGIS = 5_000_000
"""So many cannot fill half of the ticks' range without a silence longer than HIT_REACH_PS."""

_TYPES: Types = {
    **{name: HITS_TABLE.types[name] for name in ("time", *HIT_TRUTH)},
    **dict.fromkeys(("module", "channel"), pa.int64()),
    # A charge that is no count is read, so that the check can say what it is
    **dict.fromkeys(("charge", "mc_x", "mc_y"), pa.float32()),
}
_packed = inline(packed)


def _optional(names: Sequence[str]) -> list[Sequence[str]]:
    return [(name,) for name in DIGI_TRUTH if DIGI_TRUTH[0] in names]


def _converted(table: pa.Table, types: Types, source: object) -> pa.Table:
    table = converted_with_time(table, types, source)
    time = table["time"].to_numpy()
    if not len(time) or -LATEST_NS <= time.min() <= time.max() <= LATEST_NS:
        return table
    unusable = ~(np.abs(time) <= LATEST_NS)
    neighbours = pc.fill_null_backward(pc.fill_null_forward(pa.array(time, mask=unusable))).fill_null(0)
    table = table.set_column(table.column_names.index("time"), "time", neighbours)
    if "module" in types:
        marked = pc.if_else(unusable, pa.scalar(NO_TIME, table["module"].type), table["module"])
        table = table.set_column(table.column_names.index("module"), "module", marked)
    return table


DIGIS_TABLE = TableKind("digi", _TYPES, ("time", *READ_OUT), _optional, _converted, has_events=False)


class DigisFile(FileOfKind):
    kind = DIGIS_TABLE


def kind_of(names: Iterable[str]) -> TableKind:
    """The kind of table that one with these columns comes nearest to."""
    names = set(map(plain_name, names))
    other = HITS_TABLE if are_hits(names) else TRACKS_TABLE
    share = len(names.intersection(READ_OUT)) / len(READ_OUT)
    return DIGIS_TABLE if share > max(len(names.intersection(other.required)) / len(other.required), 0.5) else other


def open_any(
    path: Path, threads: int = 1, may_be_tracks: bool = True, column_map: Mapping[str, str] | None = None
) -> FileOfKind:
    """A file of digis, hits or tracks, whichever it holds."""
    kind = kind_of(open_table(path, [*["tracks"] * may_be_tracks, "hits", "digis"], column_map).names)
    if kind is DIGIS_TABLE:
        return DigisFile(path, threads, column_map)
    return (TracksFile if kind is TRACKS_TABLE and may_be_tracks else HitsFile)(path, threads, column_map)


class DigisPiece(Piece):
    row, overlap_ps = "digi", HIT_REACH_PS + TICK_PS

    @staticmethod
    def most_rows() -> int:
        return MOST_PIECE_DIGIS

    def read_out(self) -> list[Array]:
        """The columns of READ_OUT. An empty cell is −1."""
        return [filled(self.columns[name], -1).to_numpy() for name in READ_OUT]

    def truth(self) -> Columns:
        """Those of DIGI_TRUTH that the table has. An empty cell means none."""
        return {
            name: filled(self.columns[name], NO_TRUTH.get(name, 0)).to_numpy(zero_copy_only=False)
            for name in DIGI_TRUTH
            if name in self.columns
        }

    def stretches(self) -> Iterator[tuple[int, Array, int]]:
        """The first row, the packed digis and the time of their tick 0. More than one only where the ticks run out."""
        time, (module, channel, charge), edges = self.rows.keys, self.read_out(), [0, len(self.rows)]
        if len(time) and time[-1] - time[0] >= (half := TICK_PS << (TICK_BITS - 1)):
            starts = np.flatnonzero(np.diff(time) > HIT_REACH_PS) + 1
            edges[1:1] = starts[np.diff((time[starts] - time[0]) // half, prepend=0) > 0].tolist()
        for first, stop in pairwise(edges):
            start_ps = (int(time[first]) + TICK_PS // 2) // TICK_PS * TICK_PS if len(time) else 0
            digis = np.frombuffer(pa.allocate_buffer(8 * (stop - first)), np.uint64)
            _pack(time[first:stop], start_ps, module[first:stop], channel[first:stop], charge[first:stop], digis)
            yield first, digis, start_ps


@compiled
def _pack(time_ps: Array, start_ps: int, module: Array, channel: Array, charge: Array, digis: Array) -> None:
    """Times go to the nearest tick. A row with a value out of range gets a module that no sensor has."""
    unknown = (1 << MODULE_BITS) - 1
    for row in range(len(digis)):
        tick = np.uint64(np.float64(time_ps[row] - start_ps) * (1 / TICK_PS) + 0.5)
        is_good = (
            (module[row] >= 0) & (module[row] < unknown) & (channel[row] >= 0) & (channel[row] < 1 << CHANNEL_BITS)
        )
        is_good &= (charge[row] >= 0) & (charge[row] < 1 << CHARGE_BITS) & (charge[row] == np.rint(charge[row]))
        if is_good:
            digis[row] = _packed(np.int64(tick), np.int64(module[row]), np.int64(channel[row]), np.int64(charge[row]))
        else:
            digis[row] = _packed(np.int64(tick), unknown, 0, 0)
