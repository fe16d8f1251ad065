"""Everything that a run has counted, also as the selector's metrics. Totals of partitions add up to the farm's."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgpack
import numpy as np
from prometheus_client.core import Metric

from flesim.stream.data.outcome import Counts, Tally, TallyLayout, TallyVector
from flesim.stream.delivery.ledger import FATES
from flesim.stream.delivery.metrics import Metrics, family
from flesim.stream.delivery.protocol import Beat, Result

Sums = defaultdict[Any, Any]

BIN_RATIO = 1.01
SHORTEST_S = 1e-6


def sums(values: Mapping[Any, Any] | None = None) -> Sums:
    return defaultdict(int, values or {})


def add_to(total: Sums, values: Mapping[Any, Any]) -> None:
    for key, value in values.items():
        total[key] += value


def latency_bins(latencies_s: Iterable[float]) -> Sums:
    """Bins 1% wide, so that quantiles are that exact however long the run."""
    bins = sums()
    for latency_s in latencies_s:
        bins[round(math.log(max(latency_s, SHORTEST_S), BIN_RATIO))] += 1
    return bins


def latency_quantile(bins: Mapping[int, int], share: float) -> float | None:
    remaining = share * sum(bins.values())
    for index in sorted(bins):
        remaining -= bins[index]
        if remaining <= 0:
            return BIN_RATIO**index
    return None


class RatePeriod(NamedTuple):
    """A stretch of a run at one rate. A run has several if its rate was changed."""

    requested_hz: float | None
    elapsed_s: float = 0.0
    processed: int = 0


@dataclass
class Totals:
    tallies: TallyVector
    distinct: TallyVector | None = None
    """Under replay, the tallies of each slice of the pool, taken once."""
    digest: int = 0
    collisions: Sums = field(default_factory=sums)
    """By fate, `offered` and `distinct`; and `held_back`, which the schedule had but `block` never offered."""
    slices: Sums = field(default_factory=sums)
    """By fate, `offered` and `redelivered`."""
    events: Sums = field(default_factory=sums)
    bytes: Sums = field(default_factory=sums)
    cpu_s: Sums = field(default_factory=sums)
    busy_s: Sums = field(default_factory=sums)
    stage_s: Sums = field(default_factory=sums)
    latency: Sums = field(default_factory=sums)
    blocked_s: float = 0.0
    workers_lost: int = 0
    peaks: Sums = field(default_factory=sums)
    """`latency_s`, `buffer_bytes` and `elapsed_s`, the stream's clock at its latest outcome."""
    outage_s: float = 0.0
    """Time in which the run lacked a producer or a worker, or its selector was paused."""
    parts: list[RatePeriod] = field(default_factory=list)

    def counts(self, tallies: Sequence[Tally]) -> Counts:
        return TallyLayout(tallies).unpack(self.tallies)

    def distinct_counts(self, tallies: Sequence[Tally]) -> Counts:
        return TallyLayout(tallies).unpack(self._distinct)

    def note_peak(self, name: str, value: float) -> None:
        self.peaks[name] = max(self.peaks[name], value)

    def add_result(self, result: Result, counts: TallyVector, stored_bytes: int, is_copy: bool) -> None:
        self.tallies += counts
        self.digest = (self.digest + result.digest) % 2**64
        add_to(self.events, {"built": result.events_built, "kept": result.events_kept})
        add_to(self.bytes, {"offered": result.bytes_offered, "kept": result.bytes_kept, "wire": result.bytes_wire})
        self.bytes["stored"] += stored_bytes
        add_to(self.stage_s, result.stage_s)
        if not is_copy:
            self.collisions["distinct"] += result.collisions
            if self.distinct is not None:
                self.distinct += counts

    def note_beat(self, role: str, beat: Beat) -> None:
        self.cpu_s[role] += beat.cpu_s
        self.busy_s[role] += beat.busy_s
        self.blocked_s += beat.blocked_s
        add_to(self.latency, latency_bins(beat.latencies_s))
        self.note_peak("latency_s", max(beat.latencies_s, default=0.0))
        self.note_peak("buffer_bytes", beat.buffer_bytes)

    def begin_part(self, requested_hz: float | None) -> None:
        self.parts = [part for part in self.parts if part.elapsed_s]
        if not self.parts or self.parts[-1].requested_hz != requested_hz:
            self.parts.append(RatePeriod(requested_hz))

    def update_part(self) -> None:
        """The last part has all that the others have not."""
        *earlier, last = self.parts
        elapsed_s = self.peaks["elapsed_s"] - sum(part.elapsed_s for part in earlier)
        processed = self.collisions["processed"] - sum(part.processed for part in earlier)
        self.parts[-1] = RatePeriod(last.requested_hz, elapsed_s if elapsed_s > SHORTEST_S else 0.0, processed)

    def copy(self) -> Self:
        return type(self)(**{name: copy.copy(value) for name, value in vars(self).items()})

    def __add__(self, other: Self) -> Self:
        total = self.copy()
        for name, value in vars(other).items():
            if isinstance(value, dict) and name != "peaks":
                add_to(getattr(total, name), value)
        for name, value in other.peaks.items():
            total.note_peak(name, value)
        total.tallies = self.tallies + other.tallies
        total.distinct = None if self.distinct is None else self.distinct + other._distinct
        total.digest = (self.digest + other.digest) % 2**64
        total.blocked_s += other.blocked_s
        total.workers_lost += other.workers_lost
        total.outage_s = max(self.outage_s, other.outage_s)
        total.parts = _side_by_side(self.parts, other.parts)
        return total

    @property
    def _distinct(self) -> TallyVector:
        return self.tallies if self.distinct is None else self.distinct


def _side_by_side(*partitions: Sequence[RatePeriod]) -> list[RatePeriod]:
    merged: dict[tuple[int, float | None], RatePeriod] = {}
    for parts in partitions:
        for place, (rate, elapsed_s, processed) in enumerate(parts):
            so_far = merged.get((place, rate), RatePeriod(rate))
            merged[place, rate] = RatePeriod(rate, max(so_far.elapsed_s, elapsed_s), so_far.processed + processed)
    return [merged[key] for key in sorted(merged, key=lambda key: key[0])]


def pack(totals: Totals) -> bytes:
    packed: bytes = msgpack.packb(vars(totals), default=lambda vector: vector.astype("<i8").tobytes())
    return packed


def unpack(packed: bytes) -> Totals:
    def restored(value: Any) -> Any:
        if isinstance(value, bytes):
            return np.frombuffer(value, "<i8").copy()
        if isinstance(value, list):
            return [RatePeriod(*part) for part in value]
        return sums(value) if isinstance(value, dict) else value

    return Totals(**{name: restored(value) for name, value in msgpack.unpackb(packed, strict_map_key=False).items()})


BYTE_KINDS = ("offered", "kept", "wire", "stored")


@dataclass(frozen=True)
class Durable:
    """The counts of the last commit, as one value for other threads to read."""

    totals: Totals
    layout: TallyLayout
    by_epoch: Sequence[Totals] = ()
    """Empty until the first change."""

    @property
    def epochs(self) -> Sequence[Totals]:
        return self.by_epoch or [self.totals]


def export_totals(metrics: Metrics, read: Callable[[], Durable]) -> None:
    metrics.collector(lambda: _families(read()))


def _families(durable: Durable) -> Iterator[Metric]:
    totals, layout = durable.totals.copy(), durable.layout
    epochs = {str(number): own for number, own in enumerate(durable.epochs)}
    fates = (((epoch, fate), own.collisions.get(fate, 0)) for epoch, own in epochs.items() for fate in FATES)
    yield family("epoch_collisions", "Collisions, by their slice's epoch and outcome.", ["epoch", "outcome"], fates)
    kept = (((epoch,), own.events.get("kept", 0)) for epoch, own in epochs.items())
    yield family("epoch_events_kept", "Events that a line kept, by epoch.", ["epoch"], kept)
    for name, help, value in (
        ("collisions_offered", "Collisions in all slices offered.", totals.collisions["offered"]),
        ("collisions_distinct", "Collisions processed, a replayed one counted once.", totals.collisions["distinct"]),
        ("slices_offered", "Slices offered.", totals.slices["offered"]),
        ("slices_redelivered", "Deliveries of a slice after its first.", totals.slices["redelivered"]),
        ("events_built", "Events built.", totals.events["built"]),
        ("events_kept", "Events that a line kept.", totals.events["kept"]),
        ("workers_lost", "Workers that were taken for dead.", totals.workers_lost),
    ):
        yield family(name, help, [], [((), value)])
    for name, help, label, keys, values in (
        ("collisions", "Collisions, by their slice's outcome.", "outcome", FATES, totals.collisions),
        ("slices", "Slices, by outcome.", "outcome", FATES, totals.slices),
        ("data_bytes", "Bytes of the processed slices.", "kind", BYTE_KINDS, totals.bytes),
    ):
        yield family(name, help, [label], (((key,), values[key]) for key in keys))
    counts, distinct = totals.counts(layout.tallies), totals.distinct_counts(layout.tallies)
    for tally in layout.tallies:
        worth = ((distinct if tally.once else counts)[tally.name] * tally.unit).ravel().tolist()
        cells = zip(itertools.product(*tally.labels.values()), worth, strict=True)
        yield family(tally.name, tally.help, list(tally.labels), cells)
