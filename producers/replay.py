"""Which slices a run has: its partition's share of a stream that is made fresh, or replayed from a pool."""

import itertools
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from flesim.producers.settings import PartitionSettings
from flesim.stream.data.timeslice import Plan
from flesim.stream.errors import BadInput

MOST_COUNTED = 1000
"""Slices that one call counts one by one. It then takes well under `delivery.silence`."""


class Replayed(NamedTuple):
    entry: int
    shift: int
    from_tail: bool


class ReplayPlan:
    """Slice n is entry n mod P of the pool. A last, partial cycle is the *tail*: a shorter stream of the same start."""

    def __init__(self, plan_of: Callable[[int], Plan], pool: int, collisions: int | None) -> None:
        self.pool = pool
        pool_plan = plan_of(self.pool)
        self._counts = _counts(pool_plan)
        self.entries = len(self._counts)
        self.span = pool_plan.span
        self.slices: int | None = None
        self.tail = 0
        self._tail_counts: list[int] = []
        if sum(self._counts) == 0 and collisions != 0:
            raise BadInput("there is nothing to replay: the input has no collisions")
        if collisions is not None:
            cycles, self.tail = divmod(collisions, sum(self._counts) or 1)
            self._tail_counts = _counts(plan_of(self.tail)) if self.tail else []
            self.slices = cycles * self.entries + len(self._tail_counts)

    def collisions(self, number: int) -> int:
        entry, _, from_tail = self.locate(number)
        return (self._tail_counts if from_tail else self._counts)[entry]

    def collisions_before(self, number: int) -> int:
        tail_start = number if self.slices is None else min(number, self.slices - len(self._tail_counts))
        cycles, entry = divmod(tail_start, self.entries or 1)
        return cycles * sum(self._counts) + sum(self._counts[:entry]) + sum(self._tail_counts[: number - tail_start])

    def locate(self, number: int) -> Replayed:
        """The tail reuses the pool's slices as far as they hold the same collisions: as a rule, all but its last."""
        tail_start = number + 1 if self.slices is None else self.slices - len(self._tail_counts)
        if number < tail_start:
            cycle, entry = divmod(number, self.entries)
            return Replayed(entry, cycle * self.span, from_tail=False)
        entry = number - tail_start
        return Replayed(entry, tail_start // self.entries * self.span, entry in self.tail_entries)

    @property
    def tail_entries(self) -> range:
        """Those that the pool cannot supply."""
        alike = itertools.takewhile(
            lambda pair: pair[0] == pair[1], zip(self._tail_counts[:-1], self._counts, strict=False)
        )
        return range(len(list(alike)), len(self._tail_counts))


class Share:
    """One partition's slices, numbered from 0."""

    def __init__(self, plan: Plan, partition: PartitionSettings, end_slice: int | None = None) -> None:
        self.plan = plan
        self.partitions = partition.count
        self._index = partition.index
        self.slices = min(
            (self.slices_before(end) for end in (plan.slices, end_slice) if end is not None), default=None
        )

    def slices_before(self, stream_number: int) -> int:
        return len(range(self._index, stream_number, self.partitions))

    def stream_number(self, number: int) -> int:
        return self._index + number * self.partitions

    def collisions(self, number: int) -> int:
        return int(self.plan.collisions(self.stream_number(number)))

    def stretch(self, first: int, most: float) -> tuple[int, int]:
        """Where the slices from `first` stop that hold at most so many collisions, and how many they hold.

        It stops early where slices have to be counted one by one: among partitions, or without `collisions_before`.
        """
        before = getattr(self.plan, "collisions_before", None)
        if before is None or self.partitions > 1:
            numbers = range(first, first + MOST_COUNTED if self.slices is None else self.slices)[:MOST_COUNTED]
            sums = itertools.accumulate(map(self.collisions, numbers), initial=0)
            within = list(itertools.takewhile(lambda total: total <= most, sums))
            return first + len(within) - 1, within[-1]
        start, last = before(first), first + 1 if self.slices is None else self.slices
        while self.slices is None and before(last) - start <= most:
            last += last - first
        stop = first + bisect_right(range(first, last + 1), start + most, key=before) - 1
        return stop, before(stop) - start

    def original(self, number: int) -> int | None:
        """The pool's entry that a replayed slice repeats, if this partition is the one to count it as distinct."""
        assert isinstance(self.plan, ReplayPlan)
        entry = self.plan.locate(self.stream_number(number)).entry
        return entry if entry % self.partitions == self._index else None


def _counts(plan: Plan) -> list[int]:
    return [int(plan.collisions(number)) for number in range(plan.slices or 0)]
