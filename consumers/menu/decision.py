"""Which lines an event fires, and the weights that undo the prescales.

Every line draws its prescale from a hash of its own, so the draws are independent, and something that passes the
lines i is kept with probability 1 − Π(1 − 1/prescale_i). Its weight is the inverse of that (Horvitz–Thompson).
A line that stores nothing fires like any other, but keeps no event and is in no weight.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.consumers.menu.lines import LineRules, Menu, Rows, counted_by
from flesim.stream.data import hashing
from flesim.stream.data.columns import ReadColumns
from flesim.stream.data.outcome import REPEATED
from flesim.stream.kernels.compile import compiled, inline

inline(hashing.splitmix)
inline(hashing.salted)


class Picked(NamedTuple):
    """The candidates of one channel that a fired line counted and stores."""

    rows: Rows
    event_row: NDArray[np.int32]
    lines: NDArray[np.int64]
    weight: NDArray[np.float32]


@dataclass(frozen=True)
class Decision:
    """Tables have a row per line and a column per event."""

    identity: NDArray[np.int64]
    counted: tuple[Rows, ...]
    """For each of the user's lines, the candidates that meet its cuts, in whatever event."""
    picked: Mapping[str, Picked]
    """By channel. One without such candidates is absent."""
    multiplicity: NDArray[np.int64]
    """How many counted candidates each event has."""
    passed: NDArray[np.bool_]
    """Before the prescale."""
    fired: NDArray[np.bool_]
    """After it."""
    lines: NDArray[np.int64]
    """For each event, a bit per line fired."""
    kept: Rows
    whole: NDArray[np.bool_]
    """For each event, whether a line that stores events fired."""
    digest: int
    """The sum modulo 2⁶⁴ of the kept events' hashes, which no order changes."""


class _Counted(NamedTuple):
    """All lines' candidates, one line after another."""

    rows: Rows
    event_row: NDArray[np.int32]
    starts: NDArray[np.int64]


def decide(
    menu: Menu,
    identity: NDArray[np.int64],
    candidates: Mapping[str, ReadColumns],
    oversized: NDArray[np.bool_] | None = None,
) -> Decision:
    """Candidates need `event_row` and `accepted`, and the columns that a line cuts on."""
    tables = [candidates[line.channel] for line in menu.lines.values()]
    rows = tuple(map(counted_by, menu.lines.values(), tables, strict=True))
    homes = np.concatenate([table["event_row"].take(own) for table, own in zip(tables, rows, strict=True)])
    counted = _Counted(np.concatenate(rows), homes, np.array([*accumulate(map(len, rows), initial=0)]))
    oversized = np.zeros(len(identity), bool) if oversized is None else oversized
    multiplicity, passed, fired, lines, kept, whole, digest = _judge(menu.rules, identity, counted, oversized)
    picks = {channel: _pick(menu.rules, places, counted, passed, fired) for channel, places in menu.places.items()}
    picked = {channel: own for channel, own in picks.items() if len(own.rows)}
    return Decision(identity, rows, picked, multiplicity, passed, fired, lines, kept, whole, digest)


def records(menu: Menu, decision: Decision, embedding: NDArray[np.float64] | None = None) -> pa.RecordBatch:
    """A row per kept event. `weight` is for sums over all of them, and `weight_whole` over those stored whole.

    `embedding` is what each event weighs before any prescale.
    """
    kept = decision.kept
    weights = _event_weights(menu.rules, decision.passed, decision.whole, kept)
    if embedding is not None:
        weights *= embedding[kept]
    columns = [decision.identity[kept], decision.lines[kept], *weights, *decision.fired[:, kept]]
    return pa.RecordBatch.from_arrays(columns, schema=menu.schema)


def marked(tables: Mapping[str, pa.RecordBatch], shift: int) -> dict[str, pa.RecordBatch]:
    return {name: table.append_column(REPEATED, pa.repeat(shift != 0, len(table))) for name, table in tables.items()}


@inline
def _hash(identity: int, salt: int) -> np.uint64:
    return np.uint64(hashing.salted(np.uint64(identity), np.uint64(salt)))


@inline
def _weight(missed: float) -> np.float32:
    return np.float32(1 / (1 - missed))


@compiled
def _judge(
    rules: LineRules, identity: NDArray[np.int64], counted: _Counted, oversized: NDArray[np.bool_]
) -> tuple[Any, ...]:
    """The fields of a Decision, from `multiplicity` on."""
    shape = len(rules.chance), len(identity)
    multiplicity, passed, fired = np.zeros(shape, np.int64), np.empty(shape, np.bool_), np.empty(shape, np.bool_)
    lines, whole = np.zeros(len(identity), np.int64), np.zeros(len(identity), np.bool_)
    is_kept = np.zeros(len(identity), np.bool_)
    for line in range(len(counted.starts) - 1):
        for event in counted.event_row[counted.starts[line] : counted.starts[line + 1]]:
            multiplicity[line, event] += 1
    for line in range(len(passed)):
        for event in range(len(identity)):
            enough = multiplicity[line, event] >= rules.at_least[line]
            fires = passed[line, event] = enough if line + 1 < len(passed) else oversized[event]
            if rules.chance[line] < 1:
                fires &= _hash(identity[event], rules.salt[line]) < np.uint64(rules.chance[line] * 2.0**64)
            fired[line, event] = fires
            lines[event] |= np.int64(fires) << line
            is_kept[event] |= fires & rules.stores[line]
            whole[event] |= fires & rules.stores_event[line]
    kept, digest = np.flatnonzero(is_kept), np.uint64(0)
    for event in kept:
        digest += _hash(identity[event], lines[event])
    return multiplicity, passed, fired, lines, kept, whole, digest


@compiled
def _pick(
    rules: LineRules, places: Rows, counted: _Counted, passed: NDArray[np.bool_], fired: NDArray[np.bool_]
) -> Picked:
    """Merges these lines' lists of candidates, each of which is in order."""
    heads, stops = counted.starts[places], counted.starts[places + 1]
    room, filled = (stops - heads).sum(), 0
    rows, event_row = np.empty(room, np.intp), np.empty(room, np.int32)
    lines, weight = np.empty(room, np.int64), np.empty(room, np.float32)
    while True:
        first = -1
        for which in range(len(places)):
            if heads[which] < stops[which] and (first < 0 or counted.rows[heads[which]] < counted.rows[first]):
                first = heads[which]
        if first < 0:
            return Picked(rows[:filled], event_row[:filled], lines[:filled], weight[:filled])
        row, event, bits, missed = counted.rows[first], counted.event_row[first], 0, 1.0
        is_kept = False
        for which, line in enumerate(places):
            if heads[which] < stops[which] and counted.rows[heads[which]] == row:
                heads[which] += 1
                bits |= np.int64(fired[line, event]) << line
                is_kept |= fired[line, event] & rules.stores[line]
                missed *= 1 - (passed[line, event] & rules.stores[line]) * rules.chance[line]
        if is_kept:
            rows[filled], event_row[filled], lines[filled], weight[filled] = row, event, bits, _weight(missed)
            filled += 1


@compiled
def _event_weights(
    rules: LineRules, passed: NDArray[np.bool_], whole: NDArray[np.bool_], kept: Rows
) -> NDArray[np.float32]:
    weights = np.empty((2, len(kept)), np.float32)
    for place, event in enumerate(kept):
        missed = missed_whole = 1.0
        for line in range(len(passed)):
            missed *= 1 - (passed[line, event] & rules.stores[line]) * rules.chance[line]
            missed_whole *= 1 - (passed[line, event] & rules.stores_event[line]) * rules.chance[line]
        weights[0, place], weights[1, place] = _weight(missed), _weight(missed_whole) if whole[event] else 0
    return weights
