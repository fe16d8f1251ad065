"""The selector's view of the schedule: which producer makes which slices, and what has fallen due, offered or not.

Of n lanes, lane i has the slices whose number mod n is i. There are as many lanes as producers, up to the number asked
for, so the others take over from one that is gone.
"""

import math
from dataclasses import dataclass
from typing import Protocol

from flesim.consumers.selector.accounting import Slices
from flesim.stream.delivery.hub import Peer
from flesim.stream.delivery.pacing import LoadSettings, Pacing

LEAD = 256
"""Slices by which a lane may run ahead of the slowest. A run can end only where all lanes have caught up."""
NO_LIMIT = 2**62


class ProducerLanes:
    def __init__(self, most: int) -> None:
        self.assigned: dict[Peer, int] = {}
        self._most = most
        self._producers: list[Peer] = []
        self._progress: list[int] = []

    @property
    def count(self) -> int:
        return len(self.assigned)

    def join(self, producer: Peer) -> None:
        self._producers.append(producer)

    def leave(self, producer: Peer) -> None:
        self._producers.remove(producer)

    def assign(self, reached: int) -> bool:
        """Whether the lanes were assigned anew. They keep their former order, so that a restart remakes few slices."""
        producers = self._producers[: self._most]
        if self.assigned.keys() == set(producers):
            return False
        producers.sort(key=lambda peer: self.assigned.get(peer, peer.hello.lane or 0))
        self.assigned = {producer: lane for lane, producer in enumerate(producers)}
        self.skip_to(reached)
        return True

    def skip_to(self, reached: int) -> None:
        self._progress = [reached] * self.count

    def advance(self, number: int) -> None:
        lane = number % self.count
        self._progress[lane] = max(self._progress[lane], number)

    def limit(self, peer: Peer, end: int | None) -> int:
        if peer not in self.assigned:
            return 0
        others = (progress for lane, progress in enumerate(self._progress) if lane != self.assigned[peer])
        return min(min(others, default=NO_LIMIT) + LEAD * self.count, NO_LIMIT if end is None else end)


class Planner(Protocol):
    """The stream for any end and load. `events` is as the setting has it."""

    def collisions(self, events: int | None) -> int | None: ...

    def share(self, events: int | None) -> Slices: ...

    def pacing(self, events: int | None, load: LoadSettings, before: int) -> Pacing: ...


CATCH_UP_S = 1.0
"""When the duration is over, producers may still offer what they need about this long for."""


@dataclass(frozen=True)
class Schedule:
    """In the collisions of one partition, and the seconds since this selector started the stream or its load."""

    pacing: Pacing
    partitions: int
    origin: int
    """The collisions that had been offered before."""
    events: int | None
    """Where the schedule ends, for all partitions together."""
    left_s: float | None
    """Of the duration. It ends a schedule that `events` does not."""

    def due(self, clock_s: float) -> float:
        """Infinite once the last slice is due, since a partition does not know its exact share."""
        if self.events is None and self.left_s is not None:
            clock_s = min(clock_s, self.left_s)
        seconds = (self.pacing.due_s(self.origin * self.partitions) or 0.0) + clock_s
        if self.events is not None and seconds >= (self.pacing.due_s(self.events) or 0.0):
            return math.inf
        return (self.pacing.collisions_by(seconds) or 0.0) / self.partitions

    def backlog(self, offered: int, clock_s: float) -> float:
        """What is due and has not been offered."""
        return max(min(self.due(clock_s), (self.events or math.inf) / self.partitions) - offered, 0.0)

    def left_over_done(self, clock_s: float) -> float:
        """What falls due from now on, over what has since the origin. Infinite where the schedule knows of no end."""
        so_far = self.backlog(self.origin, clock_s)
        if so_far <= 0 or (self.events is None and self.left_s is None):
            return math.inf
        return self.backlog(self.origin, math.inf) / so_far - 1

    def is_in_reach(self, offered: int, clock_s: float, in_hand: int) -> bool:
        """Whether the backlog is no more than the producers have `in_hand`, and can soon make at their pace so far."""
        pace_hz = (offered - self.origin) / max(clock_s, CATCH_UP_S)
        return self.backlog(offered, clock_s) <= in_hand + pace_hz * min(clock_s / 5, CATCH_UP_S)
