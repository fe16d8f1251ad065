"""A piece of a hits table: its hits as the track finder takes them, and their tracks as a tracks table has them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.hits import CLUSTERS, HITS, MEASURED, MOST_STATIONS, HitEvents
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import COVARIANCE, LONGEST_EVENT_PS, STATE, Events
from flesim.stream.io.hits import HIT_TRUTH
from flesim.stream.io.ids import renumber
from flesim.stream.io.kinds import LATEST_NS, check_float32_time
from flesim.stream.io.ordering import KeyedRows, key_column
from flesim.stream.io.pieces import Piece, filled, pieces
from flesim.stream.kernels.compile import compiled

MOST_HITS = 2_000_000
"""In one piece. It exceeds a core and the highest `tracker.max_hits` together."""
USUAL_VAR_TIME = 3.5**2
"""In ns², for a table with times but no `var_time`."""
LONG_CHUNK_ROWS = 30_000
"""Shorter chunks cost less to copy together than to search one by one."""
LONGEST_GAP_PS = 50_000
"""The most that `tracker.event_gap` may be."""
_FITTED = [*STATE, *COVARIANCE]
NO_TRUTH: dict[str, float] = {
    "mc_primary": False,
    **dict.fromkeys(("mc_particle", "mc_mother", "mc_event"), -1),
    **dict.fromkeys(("mc_p", "mc_x", "mc_y"), np.nan),
}


class HitsPiece(Piece):
    row, shortens_events = "hit", True

    @staticmethod
    def most_rows() -> int:
        return MOST_HITS

    def hits(self) -> pa.RecordBatch:
        columns = self.columns
        measured = [filled(columns[name], np.nan) for name in MEASURED]
        clusters = [self._cluster_ids(name) if name in columns else self.constant(-1, "i4") for name in CLUSTERS]
        time, var_time = self._times()
        return pa.RecordBatch.from_arrays(
            [time, _stations(columns["station"]), *measured, var_time, *clusters], schema=HITS
        )

    def for_chain(self) -> HitEvents | TimeSlice:
        """With the table's own events, or else as a slice, whose events are yet to be built."""
        events = self.events()
        return self.as_slice({"hits": self.hits()}) if events is None else HitEvents(self.hits(), events)

    def truth(self, names: Sequence[str] = HIT_TRUTH) -> Columns | None:
        """Those of these columns that the table has. An empty cell means none."""
        return {
            name: filled(self.columns[name], NO_TRUTH.get(name, 0)).to_numpy(zero_copy_only=False)
            for name in names
            if name in self.columns
        } or None

    def track_columns(self, tracks: pa.RecordBatch, events: Events) -> dict[str, pa.Array]:
        """Of tracks that were found in these hits: `event` and `time` as this table has them, state and covariance."""
        columns = {}
        if "event" in self.columns:
            columns["event"] = pa.array(np.repeat(events.identity, np.diff(events.offsets)))
        if "time" in self.columns:
            columns["time"] = pa.array(tracks["time"].to_numpy() / 1000)
        return columns | dict(zip(_FITTED, tracks.select(_FITTED).columns, strict=True))

    def _cluster_ids(self, name: str) -> pa.Array:
        """As int32, with the same ones equal within an event. −1 and an empty cell mean none."""
        column = filled(self.columns[name], -1)
        ids = column.to_numpy()
        if ids.dtype == np.int32 and ids.min(initial=0) >= -1:
            return column
        close, view = _new_column(pa.int32(), len(ids))
        is_numbered = "event" in self.columns
        renumber(ids, self.offsets if is_numbered else self._bursts, is_numbered, view)
        return close

    @cached_property
    def _bursts(self) -> NDArray[np.int64]:
        """The offsets of runs of a stream's hits that no event spans."""
        starts = np.flatnonzero(np.diff(self.rows.keys) > LONGEST_GAP_PS) + 1
        return np.concatenate([[0], starts, [len(self.rows)]])

    def _times(self) -> tuple[pa.Array, pa.Array]:
        """In ps, and their variances in ns²."""
        columns = self.columns
        if "time" not in columns:
            return self.constant(0, "i8"), self.constant(np.nan, "f4")
        variance = filled(columns["var_time"], np.nan) if "var_time" in columns else self.constant(USUAL_VAR_TIME, "f4")
        if "event" not in columns:
            return pa.array(self.rows.keys), variance
        time = filled(columns["time"], np.nan).to_numpy()
        time_ps, view = _new_column(pa.int64(), len(time))
        earliest, latest = _to_picoseconds(time, view)
        if earliest <= 0 and latest - earliest > LONGEST_EVENT_PS:
            time_ps, known = self.known_times(time.astype(np.float64))
            variance = pa.array(np.where(known, variance.to_numpy(), np.float32("nan")))
            earliest, latest = time_ps.to_numpy().min(), time_ps.to_numpy().max()
        if time.dtype == np.float32:
            check_float32_time(max(-earliest, latest) / 1000, self.source)
        return time_ps, variance


@compiled
def _to_picoseconds(time_ns: Array, time_ps: NDArray[np.int64]) -> tuple[int, int]:
    """Returns the least and the greatest. If a time is NaN or out of range, they span the whole range."""
    limit = np.int64(LATEST_NS * 1000)
    earliest, latest = limit, -limit
    for row in range(len(time_ns)):
        time = np.float64(time_ns[row])
        value = np.int64(np.rint((time if abs(time) <= LATEST_NS else -2 * LATEST_NS) * 1000))
        time_ps[row] = value
        earliest, latest = min(earliest, value), max(latest, value)
    return (int(earliest), int(latest)) if earliest >= -limit else (int(-limit), int(limit))


def _stations(column: pa.Array) -> pa.Array:
    column = filled(column, -1)
    return column if column.type == pa.int32() else pa.array(column.to_numpy().clip(-1, MOST_STATIONS).astype(np.int32))


def _new_column(kind: pa.DataType, length: int) -> tuple[pa.Array, Array]:
    """With a view through which to fill it. Arrow's pool keeps its pages, where NumPy would fault them in anew."""
    memory = pa.allocate_buffer(kind.byte_width * length)
    return pa.Array.from_buffers(kind, length, [None, memory]), np.frombuffer(memory, f"i{kind.byte_width}")


def pieces_in_memory(rows: KeyedRows, size: int, source: object) -> Iterator[HitsPiece]:
    """An event that spans two of the table's chunks is a piece of its own, so that nothing else is copied."""
    edges, chunks = {0, len(rows)}, rows.table["x"].chunks
    if key_column(rows.table.schema) == "event" and 1 < len(chunks) <= len(rows) // LONG_CHUNK_ROWS:
        for start in np.cumsum([len(chunk) for chunk in chunks[:-1]]).clip(1, len(rows) - 1):
            before, after = rows.keys[start - 1 : start + 1]
            edges |= {int(rows.keys.searchsorted(after)), int(rows.keys.searchsorted(before, "right"))}
    for start, stop in pairwise(sorted(edges)):
        yield from pieces(HitsPiece, [rows if len(edges) == 2 else rows[start:stop]], size, source)
