"""A worker's whole job on one GlueX slice: identify, decide, and only then look at the truth."""

import time
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flesim.consumers.gluex.cuts import Curves, identify_by_cuts
from flesim.consumers.gluex.identification import Identifier
from flesim.consumers.gluex.rows import HypothesisRows, Verdicts
from flesim.consumers.gluex.tallies import IDENTIFIED, count_truth, cross_count
from flesim.consumers.menu.counting import LineCounter
from flesim.consumers.menu.decision import Decision, decide, marked, records
from flesim.consumers.menu.lines import Menu
from flesim.consumers.menu.tallies import Weighting
from flesim.stream.data.gluex import FIRED, IDENTIFIED_PARTICLES, ROWS, VERDICTS, row_bytes
from flesim.stream.data.outcome import Outcome
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.errors import BadInput

STAGES = ("identify", "menu", "truth", "tables")


@dataclass(frozen=True)
class GluexProcessor:
    identifier: Identifier | None
    """Without one, the cuts decide."""
    curves: Curves
    menu: Menu
    store: str
    truth: bool
    replayed: bool = False

    @property
    def stages(self) -> tuple[str, ...]:
        return STAGES

    def warm_up(self) -> None:
        if self.identifier:
            self.identifier.warm_up()
        rows, fired = (pa.RecordBatch.from_pylist([], schema) for schema in (ROWS, FIRED))
        self.process(TimeSlice(0, 0, {"rows": rows}, {"fired": fired}))

    def process(self, time_slice: TimeSlice) -> Outcome:
        clock = [time.thread_time()]
        if "rows" not in time_slice.data:
            raise BadInput("a GlueX slice needs the table `rows`")
        rows = HypothesisRows.of(time_slice.data["rows"])
        by_cuts = identify_by_cuts(rows, self.curves)
        verdicts = self.identifier.identify(rows) if self.identifier else by_cuts
        clock.append(time.thread_time())

        events, sizes = rows["event"][rows.starts], rows.sizes * row_bytes(ROWS)
        decision = self._decide(events + time_slice.shift, rows, verdicts)
        lines = LineCounter(self.menu, row_bytes(IDENTIFIED_PARTICLES), Weighting()).count(decision, sizes)
        counts = lines.counts | {IDENTIFIED.name: cross_count(IDENTIFIED.shape, verdicts.identified)}
        clock.append(time.thread_time())

        if self.truth:
            counts |= count_truth(time_slice.truth.get("fired"), events, (verdicts.identified, by_cuts.identified))
        clock.append(time.thread_time())

        tables = self._tables(rows, verdicts, decision)
        if self.replayed:
            tables = marked(tables, time_slice.shift)
        clock.append(time.thread_time())
        stage_s = {stage: end - start for stage, (start, end) in zip(STAGES, pairwise(clock), strict=True)}
        kept, offered = len(decision.kept), int(sizes.sum())
        return Outcome(len(events), kept, offered, lines.bytes_kept, decision.digest, counts, tables, stage_s)

    def _decide(self, identity: np.ndarray, rows: HypothesisRows, verdicts: Verdicts) -> Decision:
        """Each event is one candidate, in the channel of its verdict."""
        pt, candidates = np.hypot(rows["px"], rows["py"])[verdicts.row], {}
        for channel in self.menu.channels:
            chosen = np.flatnonzero(verdicts.identified == VERDICTS.index(channel))
            candidates[channel] = {
                "event_row": chosen.astype(np.int32),
                "accepted": np.ones(len(chosen), bool),
                "score": verdicts.confidence[chosen],
                "pt": pt[chosen],
            }
        return decide(self.menu, identity, candidates)

    def _tables(self, rows: HypothesisRows, verdicts: Verdicts, decision: Decision) -> dict[str, pa.RecordBatch]:
        if self.store == "none":
            return {}
        kept = decision.kept
        winners = [rows[name][verdicts.row[kept]] for name in IDENTIFIED_PARTICLES.names[3:]]
        particles = [decision.identity[kept], verdicts.identified[kept].astype(np.int8), verdicts.confidence[kept]]
        candidates = pa.record_batch([*particles, *winners], schema=IDENTIFIED_PARTICLES)
        names = pa.array(VERDICTS).take(candidates["identified"])
        tables = {"events": records(self.menu, decision), "candidates": candidates.set_column(1, "identified", names)}
        if self.store == "events":
            whole = np.repeat(decision.whole, rows.sizes)
            columns = {**rows.columns, "event": np.repeat(decision.identity, rows.sizes)}
            tables["tracks"] = pa.record_batch([columns[name][whole] for name in ROWS.names], schema=ROWS)
        return tables
