"""Gives each slice one outcome. A state machine without sockets or clocks: events in, actions out.

The rules:

1. Slices below `reached` have been offered. Each is unresolved, or has one outcome for good. The first wins.
2. An unresolved slice that a producer holds is out at one worker at most: the one with the fewest. Lowest goes first.
3. A slice is acknowledged only once its outcome is committed, and then as often as a producer asks.
4. A worker that leaves or dies gives its slices back, and they are not to blame. One that was out at two deaths runs
   alone, where a crash comes back as a failure. Three failures quarantine it.
5. No slice goes out while the ledger is `paused`, as it is when the disk falls behind.
6. A slice that no producer holds may be written off, which is to drop it. Two may hold one, as lanes change hands.
7. A slice has one epoch for good: a new epoch starts past all that were ever delivered or resolved. While its start
   is being agreed, no slice from `barrier` on is either.

Only `reached`, `unresolved`, `end` and `firsts` outlive the process. The producers tell a new ledger the rest.
"""

import heapq
from bisect import bisect_right
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

Fate = Literal["processed", "dropped", "quarantined"]
FATES: tuple[Fate, ...] = ("processed", "dropped", "quarantined")

DEATHS_TO_SUSPECT = 2
FAILURES_TO_QUARANTINE = 3
FURTHEST_JUMP = 100_000
"""No producer in its right mind offers a slice so far beyond the others."""


@dataclass(frozen=True)
class Deliver[P: Hashable]:
    number: int
    producer: P
    worker: P
    alone: bool
    again: bool
    epoch: int = 0


@dataclass(frozen=True)
class Record:
    """Put this outcome in the next commit, and call `committed` after it."""

    number: int
    fate: Fate


@dataclass(frozen=True)
class Acknowledge[P: Hashable]:
    number: int
    producer: P


type Action[P: Hashable] = Deliver[P] | Record | Acknowledge[P]


@dataclass
class History:
    out: bool = False
    deliveries: int = 0
    deaths: int = 0
    failures: int = 0


@dataclass
class Account:
    credits: int
    out: set[int] = field(default_factory=set)


class Ledger[P: Hashable]:
    def __init__(self, end: int | None, reached: int = 0, unresolved: Iterable[int] = ()) -> None:
        self.end = end
        self.reached = reached
        self.paused = False
        self.unresolved = {number: History() for number in unresolved}
        self.firsts = [0]
        """Each epoch's first slice."""
        self.barrier: int | None = None
        self.untouched = next((number + 1 for number in reversed(range(reached)) if number not in self.unresolved), 0)
        """No slice from this one on has been delivered or resolved. What an earlier ledger delivered is void."""
        self._uncommitted: set[int] = set()
        self._holders: dict[int, list[P]] = {}
        self._queue: list[int] = []
        self._workers: dict[P, Account] = {}

    @property
    def done(self) -> bool:
        return self.end is not None and self.reached >= self.end and not self.unresolved and not self._uncommitted

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def unheld(self) -> list[int]:
        """Unresolved slices that have to be made, or made again."""
        return sorted(self.unresolved.keys() - self._holders.keys())

    def epoch_of(self, number: int) -> int:
        return bisect_right(self.firsts, number) - 1

    def hold(self) -> int:
        """Gives the earliest slice at which an epoch can begin, and keeps it so until `barrier` is lifted."""
        self.barrier = max(self.untouched, self.firsts[-1])
        return self.barrier

    def write_off(self, stop: int) -> list[Action[P]]:
        """Drops the unheld slices, and all from `reached` to `stop`. Those may be millions, so they get no Record."""
        if self.barrier is not None:
            return []
        if stop > self.reached:
            self.reached = self.untouched = stop
        return [action for number in self.unheld for action in self._resolve(number, "dropped")]

    def stop(self) -> None:
        """End the run with the slices that have been offered."""
        self.end = self.reached

    def worker_joined(self, worker: P, credits: int) -> list[Action[P]]:
        self._workers[worker] = Account(credits)
        return self.deliver()

    def worker_left(self, worker: P, died: bool) -> None:
        """Call `deliver` once all who went together have left, or their slices would count each other's deaths."""
        for number in self._workers.pop(worker).out & self.unresolved.keys():
            self.unresolved[number].deaths += died
            self._take_back(number)

    def producer_left(self, producer: P) -> None:
        others = {number: [one for one in held if one != producer] for number, held in self._holders.items()}
        self._holders = {number: held for number, held in others.items() if held}

    def ready(self, producer: P, number: int) -> list[Action[P]]:
        was_held = number in self._holders
        actions = self._offered(producer, number)
        if number in self.unresolved and not was_held:
            heapq.heappush(self._queue, number)
        return actions + self.deliver()

    def dropped(self, producer: P, number: int) -> list[Action[P]]:
        """A drop behind the barrier is not heard, and the producer must be asked again."""
        return [] if self._is_barred(number) else self._offered(producer, number) + self._resolve(number, "dropped")

    def processed(self, worker: P, number: int, epoch: int = 0) -> list[Action[P]]:
        if epoch != self.epoch_of(number) or number >= self.untouched:
            return self.failed(worker, number)
        self._repay(worker, number)
        return self._resolve(number, "processed") + self.deliver()

    def failed(self, worker: P, number: int) -> list[Action[P]]:
        if self._repay(worker, number) and number in self.unresolved:
            self.unresolved[number].failures += 1
            if self.unresolved[number].failures >= FAILURES_TO_QUARANTINE:
                return self._resolve(number, "quarantined") + self.deliver()
            self._take_back(number)
        return self.deliver()

    def committed(self, numbers: Iterable[int]) -> list[Action[P]]:
        actions: list[Action[P]] = []
        for number in numbers:
            self._uncommitted.remove(number)
            actions += (Acknowledge(number, holder) for holder in self._holders.pop(number, ()))
        return actions

    def deliver(self) -> list[Action[P]]:
        actions: list[Action[P]] = []
        while self._queue and not self.paused and not self._is_barred(self._queue[0]):
            willing = [entry for entry in self._workers.items() if len(entry[1].out) < entry[1].credits]
            if not willing:
                break
            number = heapq.heappop(self._queue)
            history = self.unresolved.get(number)
            if history is None or history.out or number not in self._holders:
                continue
            worker, account = min(willing, key=lambda entry: len(entry[1].out))
            self._workers[worker] = self._workers.pop(worker)  # To the back, so that equals take turns
            account.out.add(number)
            alone = history.deaths >= DEATHS_TO_SUSPECT
            producer, again = self._holders[number][0], history.deliveries > 0
            actions.append(Deliver(number, producer, worker, alone, again, self.epoch_of(number)))
            history.out, history.deliveries = True, history.deliveries + 1
            self.untouched = max(self.untouched, number + 1)
        return actions

    def _is_barred(self, number: int) -> bool:
        return self.barrier is not None and number >= self.barrier

    def _offered(self, producer: P, number: int) -> list[Action[P]]:
        if number > self.reached + FURTHEST_JUMP or (self.end is not None and number >= self.end):
            return []
        while self.reached <= number:
            self.unresolved[self.reached] = History()
            self.reached += 1
        if number not in self.unresolved and number not in self._uncommitted:
            return [Acknowledge(number, producer)]
        if producer not in self._holders.setdefault(number, []):
            self._holders[number].append(producer)
        return []

    def _resolve(self, number: int, fate: Fate) -> list[Action[P]]:
        if self.unresolved.pop(number, None) is None:
            return []
        self._uncommitted.add(number)
        self.untouched = max(self.untouched, number + 1)
        return [Record(number, fate)]

    def _repay(self, worker: P, number: int) -> bool:
        account = self._workers.get(worker)
        if account is None or number not in account.out:
            return False
        account.out.remove(number)
        return True

    def _take_back(self, number: int) -> None:
        self.unresolved[number].out = False
        heapq.heappush(self._queue, number)
