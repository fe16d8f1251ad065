"""The producer: offers its lane's slices on schedule, serves them to workers, and holds them until acknowledged."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import zmq

from flesim.producers.buffer import Buffer, SliceEncoder
from flesim.producers.replay import Share
from flesim.producers.settings import OverloadSettings
from flesim.stream.delivery import inbox, protocol, wire
from flesim.stream.delivery.link import Link
from flesim.stream.delivery.pacing import LoadSettings, Pacing
from flesim.stream.delivery.process import Background
from flesim.stream.delivery.protocol import Start
from flesim.stream.delivery.sockets import received, send
from flesim.stream.delivery.wire import Parcel


@dataclass
class Order:
    number: int
    collisions: int
    due: float | None
    """On this process's clock. A slice with no time of its own goes as soon as there is room, and is never dropped."""
    parcel: Future[Parcel] | None = None
    missed: bool = False
    """So late that it is to be dropped without being made."""


def schedule_origin(start: Start, share: Share, pacing: Pacing, now: float) -> float:
    """The schedule's zero on this process's clock. It leaves out whatever time the run was down."""
    return now - start.clock_s - (pacing.due_s(start.origin * share.partitions) or 0.0)


def orders(start: Start, share: Share, pacing: Pacing, origin: float) -> Iterator[Order]:
    """A slice is due when its last collision is, so that the collisions sent by then give exactly the rate."""
    for number in start.unresolved:
        yield Order(number, share.collisions(number), None)
    number, offered = start.reached, start.collisions
    while share.slices is None or number < share.slices:
        collisions = share.collisions(number)
        offered += collisions
        if number % start.lanes == start.lane:
            due_s = pacing.due_s(offered * share.partitions)
            yield Order(number, collisions, None if due_s is None else origin + due_s)
        number += 1


MADE_AHEAD = 2
"""Slices are made before they are due, so that making them is no part of the latency."""
ORDERS_AT_ONCE = 512
MOST_MISSED = 512
"""After so many in a row, a slice is made however late it is. No rate is then so high that nothing gets through."""


class Producer:
    def __init__(
        self,
        link: Link,
        hello: protocol.Hello,
        supply: SliceEncoder,
        follow: Callable[[Start], Pacing],
        overload: OverloadSettings,
    ):
        """`follow` gives the supply the end that a Start names, and returns the pacing of its load."""
        self._link, self._supply, self._follow = link, supply, follow
        self._pacing = Pacing(LoadSettings(), 0, 1)
        self._paused_at: float | None = None
        self._drops = overload.policy == "drop"
        self._buffer = Buffer(overload.buffer)
        self._maker = Background("maker")
        self._socket, port = link.sockets.listen(hello.listen, 0, "slices (--listen)")
        self._hello = hello.model_copy(update={"data_port": port})
        self._seat: tuple[str | None, protocol.Start] | None = None
        """The run that the buffer's slices belong to, and this producer's lane in it."""
        self._orders: Iterator[Order] = iter(())
        self._upcoming: deque[Order] = deque()
        self._limit = self._missed_in_a_row = 0
        self._origin = 0.0
        self._bytes_per_collision = 0.0
        self._bytes = {"offered": 0.0, "dropped": 0.0}
        self._blocked = self._is_new_session = False
        self._blocked_s = self._blocked_reported_s = self._lag_s = 0.0
        self._latencies_s: list[float] = []
        self._export()

    def run(self) -> None:
        link = self._link
        link.on_beat = self._beat
        link.poller.register(self._socket, zmq.POLLIN)
        link.poller.register(self._maker.fileno(), zmq.POLLIN)
        link.join(self._hello)
        wait_s = 0.0
        with closing(self._maker):
            while not link.over(idle=not self._buffer):
                before = time.monotonic()
                messages, readable = link.exchange(wait_s)
                self._blocked_s += self._blocked * (time.monotonic() - before)
                if self._maker.fileno() in readable:
                    self._maker.clear()
                if self._socket in readable:
                    self._serve()
                for message in messages:
                    self._hear(message)
                wait_s = self._offer()

    def _hear(self, message: protocol.Message) -> None:
        match message:
            case protocol.Ack():
                self._limit = message.limit
                for due in map(self._buffer.release, message.numbers):
                    if due is not None:
                        self._latencies_s.append(max(time.monotonic() - due, 0.0))
                        self._latency.observe(self._latencies_s[-1])
            case protocol.Pulse():
                self._limit = message.limit
            case protocol.Welcome():
                self._limit, self._is_new_session = 0, True
            case protocol.Start():
                self._start(message)

    def _start(self, start: protocol.Start) -> None:
        if self._is_new_session:
            # What the selector has not heard of is offered anew. A new selector's schedule has it later
            self._buffer.forget(start.reached if self._seat and self._seat[0] == self._link.run else 0)
            self._is_new_session = False
        if self._paused_at is not None:  # A pause is no part of any latency
            self._buffer.postpone(time.monotonic() - self._paused_at)
        self._paused_at = time.monotonic() if start.paused else None
        self._pacing = self._follow(start)
        self._seat, self._limit = (self._link.run, start), start.limit
        self._link.greeting = self._hello.model_copy(update={"lane": start.lane})
        for number in self._buffer.slices:
            self._link.send(protocol.Ready(number=number))
        self._link.send(protocol.Dropped(slices=self._buffer.drops))
        held = {*self._buffer.slices, *self._buffer.drops}
        self._origin = schedule_origin(start, self._supply.share, self._pacing, time.monotonic())
        everything = orders(start, self._supply.share, self._pacing, self._origin)
        self._orders = (order for order in everything if order.number not in held)
        self._upcoming.clear()

    def _serve(self) -> None:
        """A request that cannot be met gets no answer: the worker gives the slice back when its time is up."""
        for route, header, *_ in received(self._socket):
            with suppress(wire.BadFrame):
                fetch = wire.decode(header)
                if not isinstance(fetch, protocol.Fetch) or self._seat is None or fetch.run != self._seat[0]:
                    continue
                if fetch.number in self._buffer.slices:
                    parcel, _due = self._buffer.slices[fetch.number]
                    send(self._socket, [route, *_answer(parcel, fetch.slot)])

    def _offer(self) -> float:
        """Holds or drops every slice that is due. Gives the time until there may be more to do."""
        dropped: dict[int, int] = {}
        wait_s = 0.0
        for _ in range(ORDERS_AT_ONCE):
            if wait_s := self._offer_next(dropped):
                break
        if dropped:
            self._link.send(protocol.Dropped(slices=dropped))
        return wait_s

    def _offer_next(self, dropped: dict[int, int]) -> float:
        self._blocked, self._lag_s = False, 0.0
        if self._paused_at is not None:
            return math.inf
        order = self._look_ahead()
        if order is None or self._link.run is None or self._link.leaving:
            return math.inf
        now = time.monotonic()
        due = now if order.due is None else order.due
        if due > now:
            return due - now
        self._lag_s = now - due
        if order.number >= self._limit:
            return math.inf
        parcel = order.parcel.result() if order.parcel is not None and order.parcel.done() else None
        size = order.collisions * self._bytes_per_collision if parcel is None else parcel.size
        if self._has_room(size) and not order.missed:
            if parcel is None:
                return math.inf
            self._buffer.hold(order.number, parcel, due)
            self._link.send(protocol.Ready(number=order.number))
            self._bytes_per_collision = size / order.collisions if order.collisions else self._bytes_per_collision
        elif self._drops and order.due is not None and self._buffer.can_drop:
            self._buffer.drops[order.number] = dropped[order.number] = order.collisions
            self._bytes["dropped"] += size
            if order.parcel is not None:
                order.parcel.cancel()
        else:
            self._blocked = True
            return math.inf
        self._bytes["offered"] += size
        self._upcoming.popleft()
        return 0.0

    def _look_ahead(self) -> Order | None:
        """The next order. It and its followers are being made, unless they would be dropped as things stand."""
        self._upcoming.extend(itertools.islice(self._orders, MADE_AHEAD - len(self._upcoming)))
        for order in self._upcoming:
            if order.parcel is not None or order.missed:
                continue
            if not self._has_room(order.collisions * self._bytes_per_collision):
                continue
            order.missed = self._drops and self._missed_in_a_row < MOST_MISSED and self._is_overtaken(order)
            self._missed_in_a_row = self._missed_in_a_row + 1 if order.missed else 0
            if not order.missed:
                order.parcel = self._begin(order.number)
        return self._upcoming[0] if self._upcoming else None

    def _has_room(self, size: float) -> bool:
        """Slices that were offered just past the run's end are never acknowledged, and must not hold up the rest."""
        return self._buffer.has_room(size) or all(number >= self._limit > 0 for number in self._buffer.slices)

    def _is_overtaken(self, order: Order) -> bool:
        """Whether more than a buffer has fallen due since. A beam does not wait for a slow producer."""
        now = time.monotonic()
        if self._seat is None or order.due is None or order.due >= now:
            return False
        by_then, by_now = (self._pacing.collisions_by(moment - self._origin) or 0.0 for moment in (order.due, now))
        since = (by_now - by_then) / self._seat[1].lanes / self._supply.share.partitions
        return since * self._bytes_per_collision > self._buffer.limit_bytes

    def _begin(self, number: int) -> Future[wire.Parcel]:
        if not self._supply.instant:
            return self._maker.submit(partial(self._make, number))
        made = Future[wire.Parcel]()
        made.set_result(self._make(number))
        return made

    def _make(self, number: int) -> wire.Parcel:
        before = time.monotonic()
        parcel = self._supply.make(number)
        self._link.metrics.busy_s += time.monotonic() - before
        return parcel

    def _beat(self) -> dict[str, Any]:
        latencies_s, self._latencies_s = self._latencies_s, []
        blocked_s, self._blocked_reported_s = self._blocked_s - self._blocked_reported_s, self._blocked_s
        peak = self._buffer.take_peak()
        return {"blocked_s": blocked_s, "latencies_s": latencies_s, "buffer_bytes": peak, "lag_s": self._lag_s}

    def _target_hz(self) -> float:
        if self._seat is None or not self._limit or self._paused_at is not None:
            return 0.0
        rate_hz = self._pacing.rate_hz(time.monotonic() - self._origin) or 0.0
        return rate_hz / self._seat[1].lanes / self._supply.share.partitions

    def _export(self) -> None:
        metrics, buffer = self._link.metrics, self._buffer
        metrics.gauge("target_rate_hertz", "This producer's share of the load rate; 0 at max.", self._target_hz)
        metrics.gauge("buffer_bytes", "Slices held until they are acknowledged.", lambda: buffer.bytes)
        metrics.gauge("buffer_limit_bytes", "The size of the buffer.", lambda: buffer.limit_bytes)
        metrics.gauge("lag_seconds", "How long the next slice is overdue.", lambda: self._lag_s)
        metrics.counter("blocked_seconds", "Time spent waiting on a full buffer.", lambda: self._blocked_s)
        metrics.counters("producer_bytes", "Bytes of slices; dropped ones are estimated.", "fate", lambda: self._bytes)
        self._latency = metrics.histogram("latency_seconds", "From a slice's scheduled time to its acknowledgement.")


def _answer(parcel: wire.Parcel, slot: str | None) -> list[wire.Frame]:
    """Padding is there to load the link, so it always takes the socket."""
    header = wire.encode(parcel.message)
    if slot is None:
        return [header, *parcel.frames]
    tables = wire.tables_of(parcel)
    sizes = [len(table) for table in tables] if inbox.put(slot, tables) else []
    return [wire.encode(protocol.Placed(slot=slot, sizes=sizes)), header, *parcel.frames[len(sizes) :]]
