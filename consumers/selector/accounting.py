"""The selector's accounts: outcomes go into the totals, and with the ledger's state into the next transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import msgpack
import numpy as np
import pyarrow as pa

from flesim.consumers.selector import totals as counted
from flesim.consumers.selector.epoch_totals import EpochTotals, Places, places_within, widened
from flesim.consumers.selector.totals import Durable, Totals, add_to
from flesim.consumers.store.writing import MOST_LOSSES, Commit, Store
from flesim.stream.data.outcome import REPEATED, TallyLayout, TallyVector
from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.ledger import Ledger, Record
from flesim.stream.delivery.pacing import LoadSettings

MOST_UNCOMMITTED_BYTES = 64e6
"""With this much not yet on disk, workers get no more slices. Those stay in the producers' buffers."""
SAMPLE_BYTES = 4e6


class Slices(Protocol):
    """A partition's share of the stream."""

    partitions: int

    @property
    def slices(self) -> int | None: ...

    def slices_before(self, stream_number: int) -> int: ...

    def collisions(self, number: int) -> int: ...

    def stream_number(self, number: int) -> int: ...

    def stretch(self, first: int, most: float) -> tuple[int, int]:
        """Where the slices from `first` stop that hold at most so many collisions, and how many they hold."""

    def original(self, number: int) -> int | None:
        """Under replay: the pool's entry, if this partition is the one to count it as distinct."""


@dataclass(frozen=True)
class Checked:
    """A result whose frames are fit for the log."""

    result: protocol.Result
    counts: TallyVector
    records: list[wire.Frame]
    tables: Sequence[tuple[str, pa.RecordBatch]] = ()
    """The same records, decoded."""

    def marked(self, is_copy: bool) -> list[wire.Frame]:
        """The records, with that in their column `repeated`."""
        records = list(self.records)
        for row, (name, batch) in enumerate(self.tables):
            place = batch.schema.get_field_index(REPEATED)
            if place >= 0 and len(batch) and batch[place][0].as_py() != is_copy:
                flags = pa.repeat(is_copy, len(batch))
                records[row] = wire.encode_batch(batch.set_column(place, batch.schema.field(place), flags), name)
        return records


class Offering(NamedTuple):
    """The load in force."""

    load: dict[str, Any]
    before: int = 0
    """The collisions of all partitions that came before it."""
    epoch: int = 0
    """The latest that has come into force."""


@dataclass(frozen=True)
class Checkpoint:
    """What the last commit recorded."""

    totals: Totals
    reached: int
    unresolved: list[int]
    end: int | None
    """None after Ctrl-C too: to resume is to ask for the rest."""
    seen: list[int]
    load: dict[str, Any] | None = None
    events: int | None = None
    """The load that the selector was started with, and where the schedule ended."""
    offering: Sequence[Any] | None = None

    @classmethod
    def read(cls, state: bytes | None) -> Self | None:
        if state is None:
            return None
        progress, totals = msgpack.unpackb(state)
        if progress.pop("interrupted"):
            progress["end"] = None
        return cls(counted.unpack(totals), **progress)


@dataclass(frozen=True)
class Transaction:
    """All that one commit makes durable."""

    numbers: list[int]
    commit: Commit
    totals: Totals
    progress: dict[str, Any]
    by_epoch: dict[int, EpochTotals]
    """Those that have changed."""

    def write(self, store: Store) -> None:
        self.commit.epoch_states = {epoch: counts.pack() for epoch, counts in self.by_epoch.items()}
        store.commit(self.commit, msgpack.packb([self.progress, counted.pack(self.totals)]))


class Accounting:
    def __init__(
        self, slices: Slices, layout: TallyLayout, replay: bool, begun: Checkpoint | None, drops: bool = False
    ) -> None:
        """`layout` is the first epoch's. Later ones come by `add_epoch`, also those that `begun` has counted."""
        self.slices, self.layout, self._replay = slices, layout, replay
        self._layouts = [layout]
        self._places: list[Places] = []
        """For each epoch, where its counts go in the run's. Like `by_epoch`, empty until the first change."""
        self.by_epoch: list[EpochTotals] = []
        self._touched: set[int] = set()
        self._marks_copies = replay and drops
        """Workers take the first cycle for the original. Under `drop`, that may never be processed."""
        self._first_load: dict[str, Any] = {}
        self.offering = Offering({})
        self.events: int | None = None
        """Where the schedule ends, for all partitions together."""
        self.interrupted = False
        self.totals = self._no_totals(layout)
        self.ledger: Ledger[Any] = Ledger(slices.slices)
        self._seen: set[int] = set()
        if begun is not None:
            end = begun.end if begun.end == begun.reached else slices.slices
            self.ledger = Ledger(end, begun.reached, begun.unresolved)
            self.totals, self._seen = begun.totals, set(begun.seen)
        self.last_commit = Durable(self.totals.copy(), layout)
        self._schemas: dict[tuple[str, int], pa.Schema] = {}
        """By table and epoch."""
        self._numbers: list[int] = []
        self._commit = Commit()
        self._uncommitted_bytes = self._sample_bytes = 0
        self.sample: list[wire.Frame] = []
        """The first frames for the log, which tell how small they become as Parquet."""
        self._written = self.ledger.reached, self.ledger.end

    @property
    def durable(self) -> Totals:
        return self.last_commit.totals

    @property
    def has_outcomes(self) -> bool:
        return bool(self._numbers)

    @property
    def changed(self) -> bool:
        return self.has_outcomes or bool(self._touched) or self._written != (self.ledger.reached, self.ledger.end)

    def start_with(self, load: dict[str, Any], events: int | None, begun: Checkpoint | None) -> None:
        """A load that was set during the run stays in force, unless the run resumes with another than it had."""
        earlier = Offering(*begun.offering) if begun and begun.offering else Offering(load)
        self._first_load, self.events = load, events
        self.follow(earlier if begun is None or begun.load == load else Offering(load, 0, earlier.epoch))

    def follow(self, offering: Offering) -> None:
        self.offering = offering
        self.totals.begin_part(LoadSettings(**offering.load).rate_hz)

    def add_epoch(self, first_slice: int, own: TallyLayout, whole: TallyLayout, stored: Sequence[bytes] = ()) -> None:
        """With no commit under way. `stored` has the epochs that the totals held already when they were read."""
        number = len(self._layouts)
        if number < len(stored):
            self.by_epoch += map(EpochTotals.unpack, stored[len(self.by_epoch) : number + 1])
            durable, by_epoch = self.durable, [each.totals.copy() for each in self.by_epoch]
        else:
            self.by_epoch = self.by_epoch or [EpochTotals(self.totals.copy(), set(self._seen))]
            self.by_epoch.append(EpochTotals(self._no_totals(own)))
            self._touched |= {number - 1, number}
            places, by_epoch = places_within(self.layout, whole), [*self.last_commit.epochs, self._no_totals(own)]
            self.totals, durable = (widened(totals, places, whole.size) for totals in (self.totals, self.durable))
        if self.layout.tallies != whole.tallies:
            self._places = []
        self._layouts.append(own)
        self._places += (places_within(layout, whole) for layout in self._layouts[len(self._places) :])
        self.ledger.firsts.append(self.slices.slices_before(first_slice))
        self.layout, self.last_commit = whole, Durable(durable, whole, by_epoch)

    def begin_epoch(self, number: int, elapsed_s: float) -> None:
        self.offering = self.offering._replace(epoch=number)
        self.totals.note_peak("elapsed_s", elapsed_s)
        self.totals.update_part()
        self.by_epoch[number].totals.note_peak("begun_s", elapsed_s)
        self._touched.add(number)

    def _no_totals(self, layout: TallyLayout) -> Totals:
        return Totals(layout.pack({}), layout.pack({}) if self._replay else None)

    def _totals_of(self, number: int) -> list[Totals]:
        """Those that a slice counts in."""
        if not self.by_epoch:
            return [self.totals]
        self._touched.add(epoch := self.ledger.epoch_of(number))
        return [self.totals, self.by_epoch[epoch].totals]

    def count_offered(self) -> int:
        """From the range of slices alone, so that it is a check on what producers and workers report."""
        slices, collisions = self.totals.slices, self.totals.collisions
        collisions["offered"] += sum(map(self.slices.collisions, range(slices["offered"], self.ledger.reached)))
        slices["offered"] = self.ledger.reached
        return int(collisions["offered"])

    def check(self, result: protocol.Result, frames: Sequence[wire.Frame]) -> Checked:
        if (epoch := self.ledger.epoch_of(result.number)) != result.epoch:
            raise wire.BadFrame(f"a result is of epoch {result.epoch}, and its slice of epoch {epoch}")
        if len(frames) != 1 + len(result.tables) or len(frames[0]) != 8 * self._layouts[epoch].size:
            raise wire.BadFrame("a result's frames do not match its header")
        records, tables = [], []
        for name, frame in zip(result.tables, frames[1:], strict=True):
            batch = wire.decode_batch(frame, name)
            known = self._schemas.get((name, epoch))
            if not (self._fits_other_epochs(name, batch.schema) if known is None else batch.schema.equals(known)):
                raise wire.BadFrame(f"the table {name} has changed its columns")
            if batch.num_rows or known is None:
                records.append(frame)
                tables.append((name, batch))
            self._schemas.setdefault((name, epoch), batch.schema)
        return Checked(result, np.frombuffer(frames[0], "<i8"), records, tables)

    def _fits_other_epochs(self, name: str, schema: pa.Schema) -> bool:
        """Columns may come and go with an epoch, but each keeps its type."""
        try:
            pa.unify_schemas([schema, *(other for (table, _), other in self._schemas.items() if table == name)])
        except pa.ArrowException:
            return False
        return True

    def processed(self, checked: Checked) -> None:
        result, counts = checked.result, checked.counts
        self._enter(result.number, "processed", result.collisions)
        is_copy = self._is_copy(result.number, self._seen)
        self._commit.records += checked.marked(is_copy) if self._marks_copies else checked.records
        stored = sum(map(len, checked.records))
        self._hold(stored)
        if self._sample_bytes < SAMPLE_BYTES:
            self.sample += checked.records
            self._sample_bytes += stored
        if self.by_epoch:
            own = self.by_epoch[result.epoch]
            own.totals.add_result(result, counts, stored, self._is_copy(result.number, own.seen))
            counts = np.zeros(self.layout.size, np.int64)
            counts[self._places[result.epoch]] = checked.counts
        self.totals.add_result(result, counts, stored, is_copy)

    def _is_copy(self, number: int, seen: set[int]) -> bool:
        """Notes the pool's entry as seen."""
        if not self._replay:
            return False
        entry = self.slices.original(number)
        if entry is None or entry in seen:
            return True
        seen.add(entry)
        return False

    def dropped(self, number: int, collisions: int) -> None:
        self._enter(number, "dropped", collisions)

    def write_off(self, due: float) -> bool:
        """Drops what no producer holds, as far as so many collisions are due. Whether there was anything."""
        if self.ledger.barrier is not None:
            return False
        offered, first = self.count_offered(), self.ledger.reached
        stop, collisions = (first, 0)
        if first != self.ledger.end:
            stop, collisions = self.slices.stretch(first, max(due - offered, 0))
        if (boundary := min((each for each in self.ledger.firsts if each > first), default=stop)) < stop:
            stop, collisions = boundary, sum(map(self.slices.collisions, range(first, boundary)))
        records = [action for action in self.ledger.write_off(stop) if isinstance(action, Record)]
        for record in records:
            self.dropped(record.number, self.slices.collisions(record.number))
        for totals in self._totals_of(first) if stop > first else ():
            add_to(totals.slices, {"offered": stop - first, "dropped": stop - first})
            add_to(totals.collisions, {"offered": collisions, "dropped": collisions})
        listed = range(first, stop)[-MOST_LOSSES:]
        self._commit.losses += ((self.slices.stream_number(number), "dropped") for number in listed)
        return bool(records) or stop > first

    def hold_back(self, backlog: float) -> None:
        """Counts what is due and will not be offered. An input may end before the schedule does."""
        stop, collisions = self.slices.stretch(self.ledger.reached, backlog + 1)
        self.totals.collisions["held_back"] = collisions if stop == self.ledger.end else round(backlog)

    def quarantined(self, number: int, reason: str, frames: Sequence[wire.Frame]) -> None:
        self._enter(number, "quarantined", self.slices.collisions(number))
        self._commit.quarantine[self.slices.stream_number(number)] = reason, list(frames)
        self._hold(sum(map(len, frames)))

    def take_transaction(self) -> Transaction:
        """Takes every outcome so far, so the ledger as it stands is just what will be durable."""
        self.count_offered()
        if self.totals.parts:
            self.totals.update_part()
        ledger = self.ledger
        progress = {
            "reached": ledger.reached,
            "unresolved": list(ledger.unresolved),
            "end": ledger.end,
            "interrupted": self.interrupted,
            "seen": list(self._seen),
            "load": self._first_load,
            "events": self.events,
            "offering": self.offering,
        }
        by_epoch, self._touched = {epoch: self.by_epoch[epoch].copy() for epoch in self._touched}, set()
        transaction = Transaction(self._numbers, self._commit, self.totals.copy(), progress, by_epoch)
        self._numbers, self._commit, self._written = [], Commit(), (ledger.reached, ledger.end)
        return transaction

    def committed(self, transaction: Transaction) -> None:
        by_epoch = list(self.last_commit.by_epoch)
        for epoch, counts in transaction.by_epoch.items():
            by_epoch[epoch] = counts.totals
        self.last_commit = replace(self.last_commit, totals=transaction.totals, by_epoch=by_epoch)
        self._hold(-transaction.commit.size)

    def _hold(self, size: int) -> None:
        self._uncommitted_bytes += size
        self.ledger.paused = self._uncommitted_bytes >= MOST_UNCOMMITTED_BYTES

    def _enter(self, number: int, fate: str, collisions: int) -> None:
        self._numbers.append(number)
        for totals in self._totals_of(number):
            totals.slices[fate] += 1
            totals.collisions[fate] += collisions
        if fate != "processed":
            self._commit.losses.append((self.slices.stream_number(number), fate))
