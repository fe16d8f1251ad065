"""Slices as they go on the wire: encoded once, and padded to stand in for raw data."""

from collections.abc import Callable

import zmq

from producers.replay import ReplayPlan, Share
from stream.data.errors import BadInput
from stream.data.timeslice import Source, TimeSlice
from stream.delivery import wire
from stream.delivery.protocol import Slice

PADDING_FRAME = 1_000_000
"""ZeroMQ is fastest with frames of a few MB."""


class Supply:
    """Making one warms it up: it compiles the source, or fills the pool."""

    def __init__(
        self,
        share: Share,
        source_of: Callable[[int | None], Source],
        collisions: int | None,
        padding: float,
        max_frame: float,
    ) -> None:
        self.share = share
        self._padding, self._max_frame = padding, max_frame
        self._zeros = zmq.Frame(bytes(PADDING_FRAME))
        self._replay = share.plan if isinstance(share.plan, ReplayPlan) else None
        self._source = source_of(self._replay.pool if self._replay else collisions)
        if self._replay is None:
            if share.slices != 0:
                self.make(0)
            return
        self._pool = [self._encode(self._source.make(entry), 0) for entry in range(self._replay.entries)]
        tail = source_of(self._replay.tail) if self._replay.tail else self._source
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
