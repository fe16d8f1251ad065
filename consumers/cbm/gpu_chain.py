"""The chain on an NVIDIA card. Slices go there in batches, and only their scored candidates come back."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from flesim.consumers.cbm.chain import Chain, ChainInput, run_stages, with_tracking
from flesim.consumers.cbm.decays.finder import Finder, Found
from flesim.consumers.cbm.scoring import Scoring
from flesim.consumers.cbm.stage import Stage, StageTimes
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Array, columns_of
from flesim.stream.data.tracks import TrackEvents
from flesim.stream.threads import usable_cores

if TYPE_CHECKING:
    from flesim.consumers.cbm.gpu_staging import Staged

BATCH_TRACKS = 18_000_000
"""A batch closes at this many: 1.7 GB, which takes long enough to hide the cost of launching its kernels."""
MOST_COPIERS = 12


class GpuChain(Chain):
    def __init__(self, finder: Finder, scoring: Scoring, front: Sequence[Stage[Any, Any]] = ()) -> None:
        from flesim.consumers.cbm.gpu_staging import StagingBuffer  # needs CuPy, which the finder has found

        super().__init__(finder, scoring, front)
        self._xp, self._on_card = finder.device.xp, self.stages[-2:]
        copiers = ThreadPoolExecutor(min(MOST_COPIERS, usable_cores()))
        self._buffers, self._senders = [StagingBuffer(copiers) for _ in range(3)], ThreadPoolExecutor(2)
        self.batch_tracks = BATCH_TRACKS

    def run(self, data: ChainInput) -> Found:
        (found,) = self.run_many([data])
        return found

    def run_many(self, inputs: Iterable[ChainInput]) -> Iterator[Found]:
        pieces, on_host = [], []
        for data in inputs:
            built, tracked = self._events(data, times := StageTimes())
            pieces.append(built)
            on_host.append((times, tracked))
        for found, (times, tracked) in zip(self._run_batches(pieces), on_host, strict=True):
            found.times.update(times)
            yield with_tracking(found, tracked)

    def _run_batches(self, pieces: Sequence[TrackEvents]) -> Iterator[Found]:
        """While the card works on one batch, the next crosses the bus and the one after is pinned."""
        batches, buffers, ahead = list(self._batches(pieces)), self._buffers, len(self._buffers) - 1
        sending = [
            self._senders.submit(buffer.send, batch) for buffer, batch in zip(buffers[:ahead], batches, strict=False)
        ]
        try:
            for number in range(len(batches)):
                if number + ahead < len(batches):
                    buffer = buffers[(number + ahead) % len(buffers)]
                    sending.append(self._senders.submit(buffer.send, batches[number + ahead]))
                staged = sending.pop(0).result()
                yield from self._by_piece(staged, self.run_staged(staged))
        finally:
            for future in sending:  # the next call reuses their buffers
                future.exception()

    def stage(self, pieces: Sequence[TrackEvents]) -> Staged:
        """Puts pieces on the card as one batch, which lasts until the chain is next given tracks."""
        return self._buffers[0].send(pieces)

    def run_staged(self, staged: Staged) -> Found:
        """The result stays on the card."""
        found: Found = run_stages(self._on_card, TrackEvents(staged.tracks, staged.events), StageTimes())
        return found

    def _batches(self, pieces: Sequence[TrackEvents]) -> Iterator[Sequence[TrackEvents]]:
        first = tracks = 0
        for stop, piece in enumerate(pieces, 1):
            tracks += len(piece[0])
            if tracks >= self.batch_tracks or stop == len(pieces):
                yield pieces[first:stop]
                first, tracks = stop, 0

    def _by_piece(self, staged: Staged, found: Found) -> Iterator[Found]:
        """What the chain would have given for each piece alone, in the host's memory."""
        xp = self._xp
        first_events = xp.asarray(staged.first_events, np.int32)
        firsts = {name: xp.searchsorted(table["event_row"], first_events) for name, table in found.candidates.items()}
        row_shifts = xp.asarray(staged.first_rows[:-1] - [events.offsets[0] for _, events in staged.pieces], np.int32)
        tables = {}
        for name, table in found.candidates.items():
            piece = xp.searchsorted(first_events, table["event_row"], "right") - 1
            shifts = {"event_row": first_events} | dict.fromkeys(("track_pos", "track_neg"), row_shifts)
            if v0 := CHANNELS[name].v0:
                shifts |= {"track_bachelor": row_shifts, "v0_row": firsts[v0].astype(np.int32)}
            tables[name] = self._fetch(table | {column: table[column] - by[piece] for column, by in shifts.items()})
        bounds = {name: rows.tolist() for name, rows in firsts.items()}
        rotated = {name: self._fetch(table) for name, table in found.rotated.items()}
        events = self._fetch({"vertices": found.vertices, "count": found.vertex_count, "oversized": found.oversized})
        is_skipped = np.isnan(xp.asnumpy(found.track_chi2_prim)) if found.skipped else np.zeros(0, bool)
        share = {stage: seconds / len(staged.pieces) for stage, seconds in found.times.items()}
        for piece in range(len(staged.pieces)):
            own, rows = _part(events, staged.first_events, piece), slice(*staged.first_rows[piece : piece + 2])
            times = StageTimes()
            times.update(share)
            yield Found(
                columns_of(staged.pieces[piece].tracks),
                staged.pieces[piece].events,
                {name: _part(table, bounds[name], piece) for name, table in tables.items()},
                own["vertices"],
                own["count"],
                found.track_chi2_prim[rows],
                int(is_skipped[rows].sum()),
                own["oversized"],
                times,
                {name: _of_events(table, *staged.first_events[piece : piece + 2]) for name, table in rotated.items()},
            )

    def _fetch(self, table: Candidates) -> Candidates:
        """Into pinned memory, which CuPy takes from a pool, with one wait for all the columns."""
        import cupyx

        fetched = {
            name: self._xp.asnumpy(column, out=cupyx.empty_pinned(column.shape, column.dtype), blocking=False)
            if column.size
            else np.empty(column.shape, column.dtype)
            for name, column in table.items()
        }
        self._xp.cuda.get_current_stream().synchronize()
        return fetched


def _of_events(table: Candidates, first: int, stop: int) -> Candidates:
    own = _part(table, np.searchsorted(table["event_row"], (first, stop)), 0)
    return own | {"event_row": own["event_row"] - np.int32(first)}


def _part(table: Candidates, bounds: Sequence[int] | Array, piece: int) -> Candidates:
    rows = slice(bounds[piece], bounds[piece + 1])
    return {name: column[rows] for name, column in table.items()}
