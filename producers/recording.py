"""A recorded beam: a stream's slices in one file, as they travel. docs/formats.md has the layout."""

import hashlib
import itertools
import struct
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from flesim.stream.data.columns import Array
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import OVERLAP_PS
from flesim.stream.delivery.wire import BadFrame, decode_batch, encode_batch
from flesim.stream.errors import BadInput
from flesim.stream.io.files import new_file
from flesim.stream.settings import Section

MARK, FORMAT_VERSION = b"FLESBEAM", 1
MOST_INDEX_BYTES = 256_000_000
"""Enough for a million slices."""
_HEAD, _TAIL = struct.Struct("<8sQ"), struct.Struct("<QQ8s")
_TIMES = "collision_times"


class _Entry(Section):
    collisions: int
    core_start_ps: int
    core_stop_ps: int
    data: list[str]
    truth: list[str]
    sizes: list[int]
    """Of its frames: the data, the truth, and the times of the core's collisions."""
    checksum: int


class _Index(Section):
    settings: str
    """TOML."""
    notes: dict[str, str]
    span: int
    slices: list[_Entry]


def is_beam(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MARK)) == MARK
    except OSError:
        return False


def write_beam(
    path: Path, slices: Iterable[tuple[TimeSlice, Array]], span: int, settings: str, notes: Mapping[str, str]
) -> None:
    """Each slice comes with the times of its core's collisions, in ps. `notes` record the field."""
    entries = []
    with new_file(path) as temporary, temporary.open("wb") as file:
        file.write(_HEAD.pack(MARK, FORMAT_VERSION))
        for time_slice, times in slices:
            batches = (*time_slice.data.items(), *time_slice.truth.items(), (_TIMES, pa.record_batch({"time": times})))
            frames, checksum = [encode_batch(batch, name) for name, batch in batches], xxhash.xxh3_64()
            for frame in frames:
                file.write(frame)
                checksum.update(frame)
            entries.append(
                _Entry(
                    collisions=time_slice.collisions,
                    core_start_ps=time_slice.core_start_ps,
                    core_stop_ps=time_slice.core_stop_ps,
                    data=list(time_slice.data),
                    truth=list(time_slice.truth),
                    sizes=[frame.size for frame in frames],
                    checksum=checksum.intdigest(),
                )
            )
        index = msgpack.packb(_Index(settings=settings, notes=dict(notes), span=span, slices=entries).model_dump())
        if len(index) > MOST_INDEX_BYTES:
            raise BadInput(f"{len(entries):,} slices are too many for {path}: make them longer, with slice_tracks")
        file.write(index + _TAIL.pack(len(index), xxhash.xxh3_64_intdigest(index), MARK))


class RecordedBeam:
    """The index is checked when the file is opened, and a slice whenever it is read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        content, start = self._index_bytes()
        try:
            index = _Index.model_validate(msgpack.unpackb(content))
        except ValueError, TypeError, msgpack.UnpackException:
            raise self._damaged("its index cannot be read") from None
        self.settings, self.notes, self.span, self.entries = index.settings, index.notes, index.span, index.slices
        self.hash = hashlib.sha256(content).hexdigest()
        """The index has every slice's checksum, so it stands for the whole file."""
        self._starts = list(itertools.accumulate((sum(entry.sizes) for entry in self.entries), initial=_HEAD.size))
        if self._starts[-1] != start or any(size <= 0 for entry in self.entries for size in entry.sizes):
            raise self._damaged(f"its slices take {start:,} bytes, and its index says {self._starts[-1]:,}")

    def stream(self, collisions: int | None) -> BeamStream:
        return BeamStream(self, collisions)

    def read(self, number: int) -> tuple[TimeSlice, Array]:
        """With the times of its core's collisions."""
        entry = self.entries[number]
        content = self._read(self._starts[number], sum(entry.sizes))
        if xxhash.xxh3_64_intdigest(content) != entry.checksum:
            raise self._damaged(f"the checksum of slice {number} is wrong")
        names, starts = (*entry.data, *entry.truth, _TIMES), itertools.accumulate(entry.sizes, initial=0)
        places = zip(names, starts, entry.sizes, strict=False)
        try:
            batches = iter([decode_batch(content.slice(start, size), name) for name, start, size in places])
        except BadFrame as error:
            raise self._damaged(f"in slice {number}, {error}") from None
        data, truth = ({name: next(batches) for name in own} for own in (entry.data, entry.truth))
        time_slice = TimeSlice(number, entry.collisions, data, truth, entry.core_start_ps, entry.core_stop_ps)
        return time_slice, next(batches)["time"].to_numpy()

    def _index_bytes(self) -> tuple[bytes, int]:
        """And where they start."""
        if (size := self.path.stat().st_size) < _HEAD.size + _TAIL.size:
            raise self._damaged("it is cut short")
        if (version := _HEAD.unpack(self._read(0, _HEAD.size))[1]) != FORMAT_VERSION:
            raise BadInput(f"{self.path} is a beam of format {version}, and this flesim reads format {FORMAT_VERSION}")
        length, checksum, mark = _TAIL.unpack(self._read(size - _TAIL.size, _TAIL.size))
        if mark != MARK:
            raise self._damaged("it is cut short, or something has been added to its end")
        start = size - _TAIL.size - length
        if start < _HEAD.size or length > MOST_INDEX_BYTES:
            raise self._damaged("the length of its index is wrong")
        if xxhash.xxh3_64_intdigest(content := self._read(start, length)) != checksum:
            raise self._damaged("the checksum of its index is wrong")
        return content.to_pybytes(), start

    def _read(self, start: int, size: int) -> pa.Buffer:
        try:
            with pa.OSFile(str(self.path)) as file:
                file.seek(start)
                return file.read_buffer(size)
        except OSError as error:
            raise BadInput(f"cannot read {self.path}: {error}") from None

    def _damaged(self, cause: str) -> BadInput:
        return BadInput(f"the recorded beam {self.path} is damaged: {cause}. Copy or record it again")


class BeamStream:
    """Both the plan and the source, of a recorded beam's first collisions."""

    def __init__(self, beam: RecordedBeam, collisions: int | None) -> None:
        self._beam = beam
        self._before = list(itertools.accumulate((entry.collisions for entry in beam.entries), initial=0))
        self._end = self._before[-1] if collisions is None else min(collisions, self._before[-1])
        self.slices = bisect_left(self._before, self._end)

    @property
    def span(self) -> int:
        if not self.slices or self._end == self._before[-1]:
            return self._beam.span
        return min(self._beam.entries[self.slices - 1].core_stop_ps + 2 * OVERLAP_PS, self._beam.span)

    def collisions(self, number: int) -> int:
        return self.collisions_before(number + 1) - self.collisions_before(number)

    def collisions_before(self, number: int) -> int:
        return min(self._before[min(number, self.slices)], self._end)

    def make(self, number: int) -> TimeSlice:
        (time_slice, times), wanted = self._beam.read(number), self.collisions(number)
        if wanted == time_slice.collisions:
            return time_slice
        # The core ends halfway to the next collision, whose first track may be timed a little before it
        stop_ps, truth = int(np.sum(times[wanted - 1 : wanted + 1]) + 1) // 2, dict(time_slice.truth)
        if (known := truth.get("collisions")) is not None:
            in_core = pc.and_(known["in_core"], pc.less(known["time"], stop_ps))
            truth["collisions"] = known.set_column(known.schema.get_field_index("in_core"), "in_core", in_core)
        return replace(time_slice, collisions=wanted, truth=truth, core_stop_ps=stop_ps)
