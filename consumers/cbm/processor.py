"""A worker's whole job on one CBM slice: reconstruct, score, decide, and only then look at the truth."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.chain import Chain
from flesim.consumers.cbm.counting import Counter
from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.kept import KeptTables, offered_bytes, stored_sizes
from flesim.consumers.cbm.tallies import CbmTallies
from flesim.consumers.cbm.truth.matching import MatchedTruth
from flesim.consumers.menu.decision import decide, marked
from flesim.stream.data.columns import Columns
from flesim.stream.data.digis import slice_data
from flesim.stream.data.hits import HITS
from flesim.stream.data.outcome import Outcome
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import TRACKS
from flesim.stream.data.truth import COLLISIONS, DECAYS, OWNERS, SEEN_PARTICLES, TRACK_TRUTH, TruthLevel

StoreMode = Literal["events", "candidates", "none"]


def _empty(schemas: dict[str, pa.Schema]) -> dict[str, pa.RecordBatch]:
    return {name: pa.RecordBatch.from_pylist([], schema) for name, schema in schemas.items()}


def _empty_slice(level: str) -> TimeSlice:
    truth = {"decays": DECAYS, "collisions": COLLISIONS}
    if level == "tracks":
        return TimeSlice(0, 0, _empty({"tracks": TRACKS}), _empty(truth | {"tracks": TRACK_TRUTH}))
    data = slice_data(np.zeros(0, np.uint64), 0) if level == "digis" else _empty({"hits": HITS})
    return TimeSlice(0, 0, data, _empty(truth | {"particles": SEEN_PARTICLES, level: OWNERS, "wall_hits": OWNERS}))


def matched_truth(time_slice: TimeSlice, level: TruthLevel, found: Found) -> tuple[TimeSlice, MatchedTruth, Columns]:
    """The slice with the truth of the searched tracks, that truth matched, and the tracking's counts by it."""
    counts: Columns = {}
    if found.tracked is not None and level:
        from flesim.consumers.cbm.truth.tracked import follow_to_tracks  # Tracks start sooner without it

        time_slice, counts = follow_to_tracks(time_slice, found.tracked)
    return time_slice, MatchedTruth.of_slice(time_slice, level, found), counts


class CbmProcessor:
    def __init__(self, chain: Chain, tallies: CbmTallies, tables: KeptTables, store: StoreMode) -> None:
        self._chain, self._tallies, self._tables, self._store = chain, tallies, tables, store
        self._counter = Counter(tallies, {channel: chain.scoring.is_blind(channel) for channel in tallies.channels})

    @property
    def stages(self) -> tuple[str, ...]:
        return (*self._chain.laps, "menu", "truth", "tallies", "tables")

    def warm_up(self) -> None:
        self._chain.warm_up()
        self._tables.warm_up()
        self.process(_empty_slice(self._tallies.level))

    def process(self, time_slice: TimeSlice) -> Outcome:
        return self._decide(time_slice, self._chain.run(time_slice))

    def _decide(self, time_slice: TimeSlice, found: Found) -> Outcome:
        events, times = found.events, found.times
        times.resume()
        decision = decide(self._tallies.menu, events.identity + time_slice.shift, found.candidates, found.oversized)
        times.lap("menu")

        _, truth, of_tracking = matched_truth(time_slice, self._tallies.truth_level, found)
        times.lap("truth")

        counted = self._counter.count(found, decision, stored_sizes(found), truth)
        counts = counted.counts | {
            **of_tracking,
            "tracks": np.array(events.offsets[-1] - events.offsets[0]),
            "tracks_skipped": np.array(found.skipped),
            "events_oversized": np.array(np.count_nonzero(found.oversized)),
        }
        if self._tallies.beam_rate_hz:
            counts["beam_seconds"] = np.array(time_slice.collisions)
        times.lap("tallies")

        tables: dict[str, pa.RecordBatch] = {}
        if self._store != "none":
            embedding = {}
            if self._tallies.weighting.weighted:
                embedding = {name: truth.candidate_weights(name, found.candidates[name]) for name in decision.picked}
            tables["events"] = self._tables.events(
                decision, truth.event_weight if self._tallies.weighting.weighted else None
            )
            tables["candidates"] = self._tables.candidates(found.candidates, events, decision, truth.labels, embedding)
        if self._store == "events":
            tables["tracks"] = self._tables.tracks(found, decision, time_slice.shift)
            if found.tracked is not None:
                tables |= self._tables.raw(found.tracked.raw, decision, time_slice.shift)
        if self._tables.copies:
            tables = marked(tables, time_slice.shift)
        times.lap("tables")

        offered = offered_bytes(found)
        return Outcome(
            len(events), len(decision.kept), offered, counted.bytes_kept, decision.digest, counts, tables, dict(times)
        )


class BatchingProcessor(CbmProcessor):
    """For a chain that gains from seeing several slices at once, as a GPU's does."""

    def process_many(self, slices: Sequence[TimeSlice]) -> list[Outcome]:
        return [self._decide(*pair) for pair in zip(slices, self._chain.run_many(slices), strict=True)]
