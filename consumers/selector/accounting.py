"""The selector's accounts: outcomes go into the totals, and with the ledger's state into the next transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import msgpack
import numpy as np
import pyarrow as pa

from flesim.consumers.selector import totals as counted
from flesim.consumers.selector.totals import Totals, add_to
from flesim.consumers.store.writing import MOST_LOSSES, Commit, Store
from flesim.stream.data.outcome import REPEATED, TallyLayout, TallyVector
from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.ledger import Ledger, Record

MOST_UNCOMMITTED_BYTES = 64e6
"""With this much not yet on disk, workers get no more slices. Those stay in the producers' buffers."""
SAMPLE_BYTES = 4e6


class Slices(Protocol):
    """A partition's share of the stream."""

    @property
    def slices(self) -> int | None: ...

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
    """The load, and where its schedule ended."""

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

    def write(self, store: Store) -> None:
        store.commit(self.commit, msgpack.packb([self.progress, counted.pack(self.totals)]))


class Accounting:
    def __init__(
        self, slices: Slices, layout: TallyLayout, replay: bool, begun: Checkpoint | None, drops: bool = False
    ) -> None:
        self.slices, self.layout = slices, layout
        self._marks_copies = replay and drops
        """Workers take the first cycle for the original. Under `drop`, that may never be processed."""
        self._schedule: dict[str, Any] = {}
        self.interrupted = False
        self.totals = Totals(layout.pack({}), layout.pack({}) if replay else None)
        self.ledger: Ledger[Any] = Ledger(slices.slices)
        self._seen: set[int] = set()
        if begun is not None:
            end = begun.end if begun.end == begun.reached else slices.slices
            self.ledger = Ledger(end, begun.reached, begun.unresolved)
            self.totals, self._seen = begun.totals, set(begun.seen)
        self.durable = self.totals.copy()
        self._schemas: dict[str, pa.Schema] = {}
        self._numbers: list[int] = []
        self._commit = Commit()
        self._uncommitted_bytes = self._sample_bytes = 0
        self.sample: list[wire.Frame] = []
        """The first frames for the log, which tell how small they become as Parquet."""
        self._written = self.ledger.reached, self.ledger.end

    @property
    def has_outcomes(self) -> bool:
        return bool(self._numbers)

    @property
    def changed(self) -> bool:
        return self.has_outcomes or self._written != (self.ledger.reached, self.ledger.end)

    def follow(self, load: dict[str, Any], rate_hz: float | None, events: int | None) -> None:
        """Records the schedule that the run has from now on."""
        self._schedule = {"load": load, "events": events}
        self.totals.begin_part(rate_hz)

    def count_offered(self) -> int:
        """From the range of slices alone, so that it is a check on what producers and workers report."""
        slices, collisions = self.totals.slices, self.totals.collisions
        collisions["offered"] += sum(map(self.slices.collisions, range(slices["offered"], self.ledger.reached)))
        slices["offered"] = self.ledger.reached
        return int(collisions["offered"])

    def check(self, result: protocol.Result, frames: Sequence[wire.Frame]) -> Checked:
        if len(frames) != 1 + len(result.tables) or len(frames[0]) != 8 * self.layout.size:
            raise wire.BadFrame("a result's frames do not match its header")
        records, tables = [], []
        for name, frame in zip(result.tables, frames[1:], strict=True):
            batch = wire.decode_batch(frame, name)
            if name in self._schemas and not batch.schema.equals(self._schemas[name]):
                raise wire.BadFrame(f"the table {name} has changed its columns")
            if batch.num_rows or name not in self._schemas:
                records.append(frame)
                tables.append((name, batch))
            self._schemas.setdefault(name, batch.schema)
        return Checked(result, np.frombuffer(frames[0], "<i8"), records, tables)

    def processed(self, checked: Checked) -> None:
        result, totals = checked.result, self.totals
        self._enter(result.number, "processed", result.collisions)
        is_copy = totals.distinct is not None and self._is_copy(result.number)
        self._commit.records += checked.marked(is_copy) if self._marks_copies else checked.records
        stored = sum(map(len, checked.records))
        self._hold(stored)
        if self._sample_bytes < SAMPLE_BYTES:
            self.sample += checked.records
            self._sample_bytes += stored
        totals.tallies += checked.counts
        totals.digest = (totals.digest + result.digest) % 2**64
        add_to(totals.events, {"built": result.events_built, "kept": result.events_kept})
        add_to(totals.bytes, {"offered": result.bytes_offered, "kept": result.bytes_kept, "wire": result.bytes_wire})
        totals.bytes["stored"] += stored
        add_to(totals.stage_s, result.stage_s)
        if not is_copy:
            totals.collisions["distinct"] += result.collisions
            if totals.distinct is not None:
                totals.distinct += checked.counts

    def _is_copy(self, number: int) -> bool:
        """Notes the pool's entry as seen."""
        entry = self.slices.original(number)
        if entry is None or entry in self._seen:
            return True
        self._seen.add(entry)
        return False

    def dropped(self, number: int, collisions: int) -> None:
        self._enter(number, "dropped", collisions)

    def write_off(self, due: float) -> bool:
        """Drops what no producer holds, as far as so many collisions are due. Whether there was anything."""
        offered, first = self.count_offered(), self.ledger.reached
        stop, collisions = (first, 0)
        if first != self.ledger.end:
            stop, collisions = self.slices.stretch(first, max(due - offered, 0))
        records = [action for action in self.ledger.write_off(stop) if isinstance(action, Record)]
        for record in records:
            self.dropped(record.number, self.slices.collisions(record.number))
        add_to(self.totals.slices, {"offered": stop - first, "dropped": stop - first})
        add_to(self.totals.collisions, {"offered": collisions, "dropped": collisions})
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
            **self._schedule,
        }
        transaction = Transaction(self._numbers, self._commit, self.totals.copy(), progress)
        self._numbers, self._commit, self._written = [], Commit(), (ledger.reached, ledger.end)
        return transaction

    def committed(self, transaction: Transaction) -> None:
        self.durable = transaction.totals
        self._hold(-transaction.commit.size)

    def _hold(self, size: int) -> None:
        self._uncommitted_bytes += size
        self.ledger.paused = self._uncommitted_bytes >= MOST_UNCOMMITTED_BYTES

    def _enter(self, number: int, fate: str, collisions: int) -> None:
        self._numbers.append(number)
        self.totals.slices[fate] += 1
        self.totals.collisions[fate] += collisions
        if fate != "processed":
            self._commit.losses.append((self.slices.stream_number(number), fate))
