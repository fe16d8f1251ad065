"""A producer's slices on the wire: encoded once, padded to stand in for raw data, and held until acknowledged."""

from collections.abc import Callable

import zmq

from flesim.producers.replay import ReplayPlan, Share
from flesim.stream.data.timeslice import Source, TimeSlice
from flesim.stream.delivery import wire
from flesim.stream.delivery.protocol import Slice
from flesim.stream.delivery.wire import Parcel
from flesim.stream.errors import BadInput

PADDING_FRAME = 1_000_000
"""ZeroMQ is fastest with frames of a few MB."""


class SliceEncoder:
    """Making one warms it up: it compiles the source, or fills the pool."""

    def __init__(
        self,
        share: Share,
        source_of: Callable[[int | None], Source],
        collisions: int | None,
        padding: float,
        max_frame: float,
    ) -> None:
        self._source_of, self._padding, self._max_frame = source_of, padding, max_frame
        self._zeros = zmq.Frame(bytes(PADDING_FRAME))
        self._pool: list[tuple[Slice, list[zmq.Frame]]] = []
        self.end_at(share, collisions)
        if self._replay is None and share.slices != 0:
            self.make(0)

    def end_at(self, share: Share, collisions: int | None) -> None:
        """The same stream, with another end. A pool is kept."""
        self.share = share
        self._replay = share.plan if isinstance(share.plan, ReplayPlan) else None
        if self._replay is None:
            self._source = self._source_of(collisions)
            return
        if not self._pool:
            self._source = self._source_of(self._replay.pool)
            self._pool = [self._encode(self._source.make(entry), 0) for entry in range(self._replay.entries)]
        tail = self._source_of(self._replay.tail) if self._replay.tail else self._source
        self._tail = {entry: self._encode(tail.make(entry), 0) for entry in self._replay.tail_entries}

    @property
    def instant(self) -> bool:
        """Whether `make` is too quick to be worth a thread."""
        return self._replay is not None

    def make(self, number: int) -> wire.Parcel:
        stream_number = self.share.stream_number(number)
        if self._replay is None:
            return wire.Parcel(*self._encode(self._source.make(stream_number), number))
        entry, shift, from_tail = self._replay.locate(stream_number)
        header, frames = self._tail[entry] if from_tail else self._pool[entry]
        if header.shift + shift + self._replay.span >= 2**63:
            raise BadInput("the replay has run out of event identities: those of the input span too wide a range")
        moved = {"number": number, "stream_number": stream_number, "shift": header.shift + shift}
        return wire.Parcel(header.model_copy(update=moved), frames)

    def _encode(self, time_slice: TimeSlice, number: int) -> tuple[Slice, list[zmq.Frame]]:
        header, tables = wire.encode_slice(time_slice, number)
        largest = max((table.size for table in tables), default=0)
        if largest > self._max_frame:
            raise BadInput(
                f"slice {time_slice.number} has a table of {largest / 1e6:.0f} MB, which is more than "
                f"delivery.max_frame ({self._max_frame / 1e6:.0f} MB): raise that, or make the slices shorter "
                "(for CBM, with slice_tracks)"
            )
        whole, rest = divmod(round(self._padding * time_slice.collisions), PADDING_FRAME)
        padding = [self._zeros] * whole + ([zmq.Frame(self._zeros.buffer[:rest])] if rest else [])
        # ZeroMQ counts references to a Frame, so it may be sent any number of times without a copy
        return header, [*(zmq.Frame(table) for table in tables), *padding]


MOST_SLICES = 4096
"""So that a buffer of tiny slices still drains quickly."""
MOST_DROPS = 8192


class Buffer:
    def __init__(self, limit_bytes: float) -> None:
        self.limit_bytes = limit_bytes
        self.bytes = 0
        self.slices: dict[int, tuple[Parcel, float]] = {}
        """Each with the time at which it was due."""
        self.drops: dict[int, int] = {}
        self._peak_bytes = 0

    def __contains__(self, number: int) -> bool:
        return number in self.slices or number in self.drops

    def __len__(self) -> int:
        return len(self.slices) + len(self.drops)

    def has_room(self, size: float) -> bool:
        return not self.slices or (self.bytes + size <= self.limit_bytes and len(self.slices) < MOST_SLICES)

    @property
    def can_drop(self) -> bool:
        return len(self.drops) < MOST_DROPS

    def hold(self, number: int, parcel: Parcel, due: float) -> None:
        self.slices[number] = parcel, due
        self.bytes += parcel.size
        self._peak_bytes = max(self._peak_bytes, self.bytes)

    def release(self, number: int) -> float | None:
        """When the slice was due, unless it was dropped or is unknown."""
        self.drops.pop(number, None)
        if number not in self.slices:
            return None
        parcel, due = self.slices.pop(number)
        self.bytes -= parcel.size
        return due

    def forget(self, first: int) -> None:
        """Everything from that slice on."""
        for number in [number for number in (*self.slices, *self.drops) if number >= first]:
            self.release(number)

    def postpone(self, seconds: float) -> None:
        self.slices = {number: (parcel, due + seconds) for number, (parcel, due) in self.slices.items()}

    def take_peak(self) -> int:
        """The most bytes held since the last call."""
        peak, self._peak_bytes = self._peak_bytes, self.bytes
        return peak
