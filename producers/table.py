"""A stream of slices from a user's tracks table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import EVENTS, OVERLAP_PS, PRIMARY_VERTEX, SLICE_TRACKS, Events
from flesim.stream.data.truth import TRACK_TRUTH
from flesim.stream.errors import BadInput
from flesim.stream.io.ordering import OrderedTable
from flesim.stream.io.pieces import TracksPiece, pieces
from flesim.stream.io.tracks import TracksFile

COLLISION_GAP_PS = 20_000
"""In a table without event numbers, a track after so long a silence starts a burst of one or more collisions."""
RATE_WINDOW_PS = 15_000


class TableStream:
    """Both the plan and the source. It reads forwards, so going back to an earlier slice starts the file again."""

    def __init__(
        self,
        path: Path,
        collisions: int | None = None,
        tracks: int = SLICE_TRACKS,
        column_map: Mapping[str, str] | None = None,
    ) -> None:
        self._slice_tracks = tracks
        self._path, self._tracks = path, OrderedTable(TracksFile(path, column_map=column_map))
        if not self._tracks.rows:
            raise BadInput(f"{path} holds no tracks")
        self._counts: list[int] = []
        self._cut: int | None = None
        """The key of the first collision beyond those asked for."""
        self._plan(collisions)
        self._reader: Iterator[tuple[int, TracksPiece]] = iter(())
        self._latest: tuple[int, TracksPiece] | None = None

    def _plan(self, limit: int | None) -> None:
        keys: list[int] = []
        counted = bursts = 0
        per_burst = 1.0 if self._tracks.key == "event" else self._collisions_per_burst()
        for piece in pieces(TracksPiece, self._tracks.chunks([self._tracks.key]), self._slice_tracks, self._path):
            starts = self._collision_keys(piece)
            keys = [*(keys[:1] or [int(piece.rows.keys[0])]), int(piece.rows.keys[-1])]
            before = np.rint(per_burst * np.arange(bursts, bursts + len(starts) + 1)).astype(np.int64)
            taken = len(starts) if limit is None else int(np.searchsorted(before[:-1], limit))
            total = int(before[taken]) if limit is None else min(int(before[taken]), limit)
            if taken < len(starts):
                # The span shifts a replay's identities, so it must not depend on where this piece happens to end
                self._cut = keys[1] = int(starts[taken])
                if self._cut > piece.rows.keys[piece.core.start]:
                    self._counts.append(total - counted)
                break
            self._counts.append(total - counted)
            counted, bursts = total, bursts + len(starts)
        self.span = keys[1] - keys[0] + (2 * OVERLAP_PS if self._tracks.key == "time" else 1)

    def _collisions_per_burst(self) -> float:
        """As for a counter's dead time: collisions come during bursts at the rate at which they end short silences.

        Random arrivals end silences of two lengths at one rate. Collisions at even steps do not, and hide none.
        """
        busy_ps, bursts, ended, waited_ps = 0, 1, np.zeros(2, np.int64), np.zeros(2, np.int64)
        last = np.zeros(0, np.int64)
        for chunk in self._tracks.chunks(["time"]):
            gaps, last = np.diff(np.concatenate([last, chunk.keys])), chunk.keys[-1:]
            silences = gaps[gaps >= COLLISION_GAP_PS] - COLLISION_GAP_PS
            busy_ps, bursts = busy_ps + int(gaps.sum() - silences.sum()), bursts + len(silences)
            in_window = silences - np.array([[0], [RATE_WINDOW_PS]])
            ended += ((in_window >= 0) & (in_window < RATE_WINDOW_PS)).sum(axis=1)
            waited_ps += in_window.clip(0, RATE_WINDOW_PS).sum(axis=1)
        rates = ended / np.maximum(waited_ps, 1)
        is_random = rates.min() > rates.max() / 4
        return 1 + float(ended.sum() / waited_ps.sum() if is_random else rates.min()) * busy_ps / bursts

    def _collision_keys(self, piece: TracksPiece) -> NDArray[np.int64]:
        keys = piece.rows.keys
        if self._tracks.key == "event":
            return keys[piece.offsets[:-1]]
        after_silence = np.diff(keys, prepend=keys[0] - OVERLAP_PS) >= COLLISION_GAP_PS
        return keys[piece.core][after_silence[piece.core]]

    @property
    def slices(self) -> int:
        return len(self._counts)

    def collisions(self, number: int) -> int:
        return self._counts[number]

    def make(self, number: int) -> TimeSlice:
        piece = self._piece(number)
        if self._cut is not None and self._tracks.key == "time":
            piece = replace(piece, core_stop_ps=min(piece.core_stop_ps, self._cut))
        elif self._cut is not None:
            piece = replace(piece, rows=piece.rows[: piece.offsets[self.collisions(number)]])
        events = piece.events()
        data = {"tracks": piece.tracks()} | ({} if events is None else {"events": _events_batch(events)})
        known = piece.truth()
        truth = {} if known is None else {"tracks": _truth_batch(events, *known.values())}
        return TimeSlice(number, self.collisions(number), data, truth, piece.core_start_ps, piece.core_stop_ps)

    def _piece(self, number: int) -> TracksPiece:
        if self._latest is None or number < self._latest[0]:
            self._reader = enumerate(pieces(TracksPiece, self._tracks.chunks(), self._slice_tracks, self._path))
            self._latest = None
        while self._latest is None or self._latest[0] < number:
            self._latest = None  # After an error the reader is spent, and the next call must start a new one.
            self._latest = next(self._reader, None)
            if self._latest is None:
                raise BadInput(f"{self._path} has become shorter since the run started")
        return self._latest[1]


def _events_batch(events: Events) -> pa.RecordBatch:
    vertex = np.full((len(events), len(PRIMARY_VERTEX)), np.nan) if events.vertex is None else events.vertex
    return pa.record_batch([events.identity, np.diff(events.offsets), *vertex.T], schema=EVENTS)


def _truth_batch(
    events: Events | None, pdg: NDArray[np.int64], mother: NDArray[np.int64], mother_pdg: NDArray[np.int64]
) -> pa.RecordBatch:
    """A table knows each track's species and mother, and nothing of decays or collisions."""
    ids = np.unique(mother, return_inverse=True)[1]
    if events is not None:
        event_row = np.repeat(np.arange(len(events)), np.diff(events.offsets))
        ids = np.unique(event_row * len(ids) + ids, return_inverse=True)[1]
    known = {"mc_pdg": pdg, "mc_mother": np.where(mother < 0, -1, ids), "mc_mother_pdg": mother_pdg}
    unknown = np.full(len(pdg), -1)
    columns = [known.get(field.name, unknown).astype(f"i{field.type.byte_width}") for field in TRACK_TRUTH]
    return pa.record_batch(columns, schema=TRACK_TRUTH)
