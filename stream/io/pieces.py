"""A table in pieces that can be reconstructed one by one: whole events, or a core of time with its overlaps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.columns import Columns
from flesim.stream.data.hashing import mix
from flesim.stream.data.timeslice import EARLIEST_PS, LATEST_PS, TimeSlice
from flesim.stream.data.tracks import (
    COVARIANCE,
    LONGEST_EVENT_PS,
    OVERLAP_PS,
    PRIMARY_VERTEX,
    STATE,
    TRACKS,
    Events,
    TrackEvents,
)
from flesim.stream.errors import BadInput
from flesim.stream.io.kinds import picoseconds
from flesim.stream.io.ordering import KeyedRows, concatenated, key_column, keyed, run_edges
from flesim.stream.io.tracks import TRUTH

MOST_TRACKS = 1_000_000
"""In one piece, and so in one event."""
HEAVIEST_WHOLE_M2 = 9


@dataclass(frozen=True)
class Piece:
    rows: KeyedRows
    core: slice
    """The rows that are in no overlap."""
    source: object
    core_start_ps: int = EARLIEST_PS
    core_stop_ps: int = LATEST_PS

    row: ClassVar[str] = "track"
    overlap_ps: ClassVar[int] = OVERLAP_PS
    shortens_events: ClassVar[bool] = False
    """Whether a numbered event that overfills a piece may lose rows, as it will be flagged and not searched."""

    @staticmethod
    def most_rows() -> int:
        return MOST_TRACKS

    @classmethod
    def empty(cls, schema: pa.Schema) -> Self:
        return cls(keyed(schema.empty_table(), ""), slice(0, 0), "")

    @cached_property
    def columns(self) -> dict[str, pa.Array]:
        """Views of the table's own memory, unless the piece spans two of its chunks."""
        table = self.rows.table
        batch = table.combine_chunks().to_batches()[0] if len(table) else pa.RecordBatch.from_pylist([], table.schema)
        return dict(zip(batch.schema.names, batch.columns, strict=True))

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        return run_edges(self.rows.keys)

    def events(self) -> Events | None:
        """None where they are to be built from the rows' times."""
        if "event" not in self.columns:
            return None
        return Events(self.rows.keys[self.offsets[:-1]].astype(np.int64), self.offsets)

    def as_slice(self, data: dict[str, pa.RecordBatch]) -> TimeSlice:
        return TimeSlice(0, 0, data, {}, self.core_start_ps, self.core_stop_ps)

    def known_times(self, time: NDArray[np.float64]) -> tuple[pa.Array, NDArray[np.bool_]]:
        """For numbered events: the times in ps, and which are known. Any other is the earliest of its event."""
        known = np.isfinite(time)
        if len(time) and not time.min() > 0:  # 0, −1 or −999 long before the rest of its event stands for no time
            latest = np.repeat(np.fmax.reduceat(time, self.offsets[:-1]), np.diff(self.offsets))
            known &= ~((time <= 0) & (time == np.rint(time)) & (latest - time > LONGEST_EVENT_PS / 1000))
        if not known.all():
            earliest = np.fmin.reduceat(np.where(known, time, np.nan), self.offsets[:-1])
            time = np.where(known, time, np.repeat(np.nan_to_num(earliest), np.diff(self.offsets)))
        return pa.array(picoseconds(time, self.source)), known

    def constant(self, value: float, kind: str) -> pa.Array:
        """A column of that NumPy type."""
        return _repeated(str(value), kind, 1 << len(self.rows).bit_length())[: len(self.rows)]


class TracksPiece(Piece):
    def tracks(self) -> pa.RecordBatch:
        columns = self.columns
        measured = [filled(columns[name], np.nan) for name in (*STATE, *COVARIANCE)]
        tof_m2 = _measured_m2(columns["tof_m2"]) if "tof_m2" in columns else self.constant(np.nan, "f4")
        return pa.RecordBatch.from_arrays([self._time_ps(), *measured, tof_m2], schema=TRACKS)

    def events(self) -> Events | None:
        events = super().events()
        if events is None or PRIMARY_VERTEX[0] not in self.columns:
            return events
        return Events(events.identity, events.offsets, self._vertices())

    def for_chain(self) -> TrackEvents | TimeSlice:
        """With the table's own events, or else as a slice, whose events are yet to be built."""
        tracks, events = self.tracks(), self.events()
        return self.as_slice({"tracks": tracks}) if events is None else TrackEvents(tracks, events)

    def truth(self) -> Columns | None:
        """The columns of TRUTH. An empty cell means none."""
        if TRUTH[0] not in self.columns:
            return None
        names = [name for name in (*TRUTH, "mc_event") if name in self.columns]
        return with_distinct_mothers(
            {name: filled(self.columns[name], -1 if name == "mc_mother" else 0).to_numpy() for name in names}
        )

    def _vertices(self) -> NDArray[np.float32]:
        first, last = self.offsets[:-1], self.offsets[1:] - 1
        columns = [self.columns[name].to_numpy(zero_copy_only=False) for name in PRIMARY_VERTEX]
        vertices = np.array([column[first] for column in columns])
        differs = np.abs(vertices[0] - columns[0][last]) > 1e-4
        if differs.any():
            event = differs.argmax()
            rows = self.rows.places_of(np.array([first[event], last[event]]))
            raise BadInput(
                f"{self.source}: rows {rows[0]} and {rows[1]} (counted from 0) give event "
                f"{self.rows.keys[first[event]]} two primary vertices. If files were joined, renumber their events"
            )
        unknown = ((vertices[3:] < 0) | (vertices[3:] >= 99) | np.isinf(vertices[:3])).any(axis=0) | ~vertices.any(
            axis=0
        )
        vertices[:, unknown] = np.nan
        return np.ascontiguousarray(vertices.T)

    def _time_ps(self) -> pa.Array:
        if "event" not in self.columns:
            return pa.array(self.rows.keys)
        if "time" not in self.columns:
            return self.constant(0, "i8")
        return self.known_times(self.columns["time"].to_numpy(zero_copy_only=False))[0]


def with_distinct_mothers(truth: Columns) -> Columns:
    """The columns of TRUTH. Given `mc_event`, mothers of two collisions in one event get different ids."""
    own = {name: truth[name] for name in TRUTH}
    if "mc_event" in truth:
        own["mc_mother"] = np.where(own["mc_mother"] < 0, -1, paired_ids(truth["mc_event"], own["mc_mother"]))
    return own


def paired_ids(collision: NDArray[np.integer], own: NDArray[np.integer]) -> NDArray[np.int64]:
    """One id from 0 up for each pair: a hash of 63 bits."""
    return (mix(own, collision) >> np.uint64(1)).view(np.int64)


@cache
def _repeated(value: str, kind: str, length: int) -> pa.Array:
    """`value` is text, since NaN would never be found in the cache."""
    return pa.array(np.full(length, float(value), kind))


def _measured_m2(column: pa.Array) -> pa.Array:
    """NaN for no hit. A measurement is never a whole number, and no particle has one of these: 0, −1, −999, 999."""
    column = filled(column, np.nan)
    m2 = column.to_numpy()
    if not (whole := m2 == np.rint(m2)).any():
        return column
    return pa.array(np.where(whole & ((m2 <= 0) | (m2 >= HEAVIEST_WHOLE_M2)), np.float32("nan"), m2))


def filled(column: pa.Array, value: float) -> pa.Array:
    return column.fill_null(value) if column.null_count else column


def pieces[AnyPiece: Piece](
    kind: type[AnyPiece], ordered: Iterable[KeyedRows], size: int, source: object
) -> Iterator[AnyPiece]:
    """Each core has `size` rows, and those that share the last one's key. Where the chunks end makes no difference."""
    held: KeyedRows | None = None
    start, start_ps, most = 0, EARLIEST_PS, kind.most_rows()
    for chunk in chain(ordered, [None]):
        if chunk is not None:
            held = concatenated([held, chunk]) if held else chunk
        while held and start < len(held):
            keys, key = held.keys, key_column(held.table.schema)
            overlap = kind.overlap_ps if key == "time" else 0
            last = keys[min(start + size, len(keys)) - 1]
            stop = int(keys.searchsorted(last, "right"))
            end = stop if stop == len(keys) else int(keys.searchsorted(keys[stop] + overlap))
            if end > most and (overlap or not kind.shortens_events):
                raise BadInput(f"{source}: more than {most:,} {kind.row}s have about the same {key}")
            if end == len(keys) and chunk is not None:
                held = held[:most] if end > most else held
                break
            stop_ps = int(keys[stop]) if overlap and stop < len(keys) else LATEST_PS
            yield kind(held if end == len(keys) else held[:end], slice(start, stop), source, start_ps, stop_ps)
            if stop == len(keys):
                return
            kept = int(keys.searchsorted(keys[stop] - overlap))
            held, start, start_ps = held[kept:], stop - kept, stop_ps if overlap else EARLIEST_PS
