"""A worker's whole job on one CBM slice: reconstruct, score, decide, and only then look at the truth."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.chain import Chain
from flesim.consumers.cbm.counting import Counter
from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.kept import TRACK_BYTES, KeptTables
from flesim.consumers.cbm.tallies import CbmTallies
from flesim.consumers.cbm.truth.matching import MatchedTruth
from flesim.consumers.menu.decision import decide, marked
from flesim.stream.data.outcome import Outcome
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import TRACKS
from flesim.stream.data.truth import COLLISIONS, DECAYS, TRACK_TRUTH

StoreMode = Literal["events", "candidates", "none"]


def _empty(schemas: dict[str, pa.Schema]) -> dict[str, pa.RecordBatch]:
    return {name: pa.RecordBatch.from_pylist([], schema) for name, schema in schemas.items()}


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
        truth = {"tracks": TRACK_TRUTH, "decays": DECAYS, "collisions": COLLISIONS}
        self.process(TimeSlice(0, 0, _empty({"tracks": TRACKS}), _empty(truth)))

    def process(self, time_slice: TimeSlice) -> Outcome:
        return self._decide(time_slice, self._chain.run(time_slice))

    def _decide(self, time_slice: TimeSlice, found: Found) -> Outcome:
        events, times = found.events, found.times
        times.resume()
        decision = decide(self._tallies.menu, events.identity + time_slice.shift, found.candidates, found.oversized)
        times.lap("menu")

        truth = MatchedTruth.of_slice(time_slice, self._tallies.truth_level, found)
        times.lap("truth")

        sizes = events.offsets[1:] - events.offsets[:-1]
        counted = self._counter.count(found, decision, sizes * TRACK_BYTES, truth)
        counts = counted.counts | {
            "tracks": np.array(sizes.sum()),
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
            tables["tracks"] = self._tables.tracks(found.tracks, events, decision, time_slice.shift)
        if self._tables.copies:
            tables = marked(tables, time_slice.shift)
        times.lap("tables")

        offered = int(counts["tracks"]) * TRACK_BYTES
        return Outcome(
            len(events), len(decision.kept), offered, counted.bytes_kept, decision.digest, counts, tables, dict(times)
        )


class BatchingProcessor(CbmProcessor):
    """For a chain that gains from seeing several slices at once, as a GPU's does."""

    def process_many(self, slices: Sequence[TimeSlice]) -> list[Outcome]:
        return [self._decide(*pair) for pair in zip(slices, self._chain.run_many(slices), strict=True)]
