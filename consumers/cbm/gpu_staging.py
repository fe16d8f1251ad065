"""Takes many slices' tracks to the card as one batch, through pinned memory, while it works on the batch before."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import cupy
import cupyx
import numpy as np

from flesim.stream.data.columns import Array, columns_of
from flesim.stream.data.tracks import PRIMARY_VERTEX, TRACKS, Events, TrackEvents
from flesim.stream.kernels.compile import compiled

_REALS = [name for name in TRACKS.names if name != "time"]


@dataclass(frozen=True)
class Staged:
    """The pieces' events back to back, without the tracks that no event owns."""

    pieces: Sequence[TrackEvents]
    tracks: dict[str, Array]
    events: Events
    first_rows: Array
    first_events: Array
    """Where each piece starts in the batch; one more entry closes the last."""


@compiled
def _copy(
    time: Array, reals: tuple[Array, ...], first: int, stop: int, to_time: Array, to_reals: Array, at: int
) -> None:
    """One call a slice, so that the copying threads seldom need the GIL."""
    _copy_column(time[first:stop], to_time[at:])
    for column in range(len(reals)):
        _copy_column(reals[column][first:stop], to_reals[column, at:])


@compiled
def _copy_column(source: Array, target: Array) -> None:
    for row in range(len(source)):
        target[row] = source[row]


class StagingBuffer:
    """A pinned buffer, its twin on the card, and the stream between them. Both grow to fit a batch."""

    def __init__(self, copiers: Executor) -> None:
        self._copiers, self._stream = copiers, cupy.cuda.Stream(non_blocking=True)
        self._make_room(0)

    def _make_room(self, rows: int) -> None:
        self._time = cupyx.empty_pinned(rows + 1, np.int64)
        self._reals = cupyx.empty_pinned((len(_REALS), rows + 1), np.float32)
        self._card_time, self._card_reals = cupy.empty(rows + 1, np.int64), cupy.empty(self._reals.shape, np.float32)

    def send(self, pieces: Sequence[TrackEvents]) -> Staged:
        """Returns once the batch is on the card. Run it in a thread of its own."""
        first_rows = np.cumsum([0, *(events.offsets[-1] - events.offsets[0] for _, events in pieces)])
        rows = int(first_rows[-1])
        with self._stream:
            if rows >= len(self._time):
                self._make_room(rows * 5 // 4)
            list(self._copiers.map(self._pin, pieces, first_rows))
            pinned, on_card = [self._time, *self._reals], [self._card_time, *self._card_reals]
            for source, target in zip(pinned, on_card, strict=True):
                target[:rows].set(source[:rows], self._stream)
            events = _back_to_back([events for _, events in pieces], first_rows)
            self._stream.synchronize()
        tracks = {name: column[:rows] for name, column in zip(["time", *_REALS], on_card, strict=True)}
        return Staged(pieces, tracks, events, first_rows, np.cumsum([0, *(len(events) for _, events in pieces)]))

    def _pin(self, piece: TrackEvents, at: int) -> None:
        tracks, events = piece
        first, stop = events.offsets[0], events.offsets[-1]
        if not 0 <= first <= stop <= len(tracks):
            raise IndexError(f"events own rows {first} to {stop} of {len(tracks)} tracks")
        time, *reals = columns_of(tracks, ["time", *_REALS]).values()
        _copy(time, tuple(reals), first, stop, self._time, self._reals, at)


def _back_to_back(parts: Sequence[Events], first_rows: Array) -> Events:
    offsets = [events.offsets[:-1] + (at - events.offsets[0]) for events, at in zip(parts, first_rows, strict=False)]
    vertex = None
    if any(events.vertex is not None for events in parts):
        unknown = [np.full((len(events), len(PRIMARY_VERTEX)), np.nan, np.float32) for events in parts]
        vertex = np.concatenate(
            [nan if events.vertex is None else events.vertex for events, nan in zip(parts, unknown, strict=True)]
        )
    identity = np.concatenate([events.identity for events in parts])
    return Events(identity, cupy.asarray(np.concatenate([*offsets, first_rows[-1:]])), vertex)
