"""What each line keeps, in events and in bytes, and how the lines overlap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.menu.decision import Decision
from flesim.consumers.menu.lines import RECORD_BYTES, LineRules, Menu
from flesim.consumers.menu.tallies import COUNTS, FLOWS, SQUARED_BYTES, VARIANCE, Moments, Weighting
from flesim.stream.kernels.compile import compiled, inline

PASSED, INCLUSIVE, EXCLUSIVE = range(len(COUNTS))
OFFERED, KEPT = range(len(FLOWS))

Integers = NDArray[np.int64]


class LineCounts(NamedTuple):
    bytes_kept: int
    counts: dict[str, Integers]


class _Sizes(NamedTuple):
    """In bytes."""

    event: Integers
    whole: NDArray[np.bool_]
    """Whether each event is stored at that size."""
    candidate: int
    picked: NDArray[np.int32]
    """The event of each candidate that is stored."""
    squares_unit: int


class _Sums(NamedTuple):
    """Events by moment first; bytes by sum and sum of squares."""

    line_events: Integers
    line_overlap_events: Integers
    menu_events: Integers
    line_bytes: Integers
    menu_bytes: Integers
    line_kept_events: Integers
    bytes_kept: int


class LineCounter:
    def __init__(self, menu: Menu, candidate_bytes: int, weighting: Weighting) -> None:
        """`candidate_bytes` is the size of one stored candidate."""
        self._menu, self._candidate_bytes, self._weighing = menu, candidate_bytes, weighting

    def count(self, decision: Decision, event_bytes: Integers, moments: Moments | None = None) -> LineCounts:
        """`event_bytes` is each event's size when stored whole, and `moments` its embedding weight."""
        weighting = self._weighing
        if moments is None:
            moments = weighting.moments(len(event_bytes))
        picked = np.concatenate([np.zeros(0, np.int32), *(own.event_row for own in decision.picked.values())])
        sizes = _Sizes(event_bytes, decision.whole, self._candidate_bytes, picked, weighting.one * SQUARED_BYTES)
        sums = _sum(decision.passed, decision.lines, decision.multiplicity, self._menu.rules, sizes, moments)
        counts = {
            "line_kept_events": sums.line_kept_events,
            **weighting.counts("line_events", sums.line_events),
            **weighting.counts("line_overlap_events", sums.line_overlap_events),
            **weighting.counts("menu_events", sums.menu_events),
        }
        for name, both in (("line_bytes", sums.line_bytes), ("menu_bytes", sums.menu_bytes)):
            counts[name], counts[name + VARIANCE] = both[0], both[1]
        return LineCounts(sums.bytes_kept, counts)


@inline
def _add_event(sums: Integers, moments: Moments, event: int) -> None:
    for moment in range(len(moments)):
        sums[moment] += moments[moment, event]


@inline
def _add_size(sums: Integers, size: int, moments: Moments, event: int, squares_unit: int) -> None:
    # Each event is rounded on its own, so that the total does not depend on how events fall into slices.
    sums[0] += size * moments[0, event]
    sums[1] += np.int64(np.rint(size * (size * (moments[-1, event] / squares_unit))))


@compiled
def _sum(
    passed: NDArray[np.bool_],
    fired: Integers,
    multiplicity: Integers,
    rules: LineRules,
    sizes: _Sizes,
    moments: Moments,
) -> _Sums:
    lines = len(passed)
    events, overlap = (
        np.zeros((len(moments), lines, len(COUNTS)), np.int64),
        np.zeros((len(moments), lines, lines), np.int64),
    )
    flows, flow_bytes = np.zeros((len(moments), len(FLOWS)), np.int64), np.zeros((2, len(FLOWS)), np.int64)
    line_bytes, kept_events = np.zeros((2, lines), np.int64), np.zeros(lines, np.int64)
    stored = np.zeros(len(fired), np.int64)  # what several lines ask for is stored once
    for event in sizes.picked:
        stored[event] += sizes.candidate
    storing = np.int64(0)
    for line in range(lines):
        storing |= np.int64(rules.stores[line]) << line
    for event, bits in enumerate(fired):
        _add_event(flows[:, OFFERED], moments, event)
        _add_size(flow_bytes[:, OFFERED], sizes.event[event], moments, event, sizes.squares_unit)
        for line in range(lines):
            if passed[line, event]:
                _add_event(events[:, line, PASSED], moments, event)
            if not bits >> line & 1:
                continue
            _add_event(events[:, line, INCLUSIVE], moments, event)
            if not bits & storing & ~(1 << line):
                _add_event(events[:, line, EXCLUSIVE], moments, event)
            for other in range(lines):
                if bits >> other & 1:
                    _add_event(overlap[:, line, other], moments, event)
            if rules.stores[line]:
                kept_events[line] += 1
                size = RECORD_BYTES + multiplicity[line, event] * sizes.candidate
                size += rules.stores_event[line] * sizes.event[event]
                _add_size(line_bytes[:, line], size, moments, event, sizes.squares_unit)
        if bits & storing:
            stored[event] += RECORD_BYTES + sizes.whole[event] * sizes.event[event]
            _add_event(flows[:, KEPT], moments, event)
            _add_size(flow_bytes[:, KEPT], stored[event], moments, event, sizes.squares_unit)
    return _Sums(events, overlap, flows, line_bytes, flow_bytes, kept_events, int(stored.sum()))
