"""The worker: it fetches and answers between slices, while ZeroMQ's own thread brings in the next ones."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import zmq

from flesim.consumers.worker.executor import Executors, SliceExecutor, reply_alone
from flesim.stream.delivery import inbox, protocol, wire
from flesim.stream.delivery.link import Link
from flesim.stream.delivery.sockets import Socket, received, send
from flesim.stream.delivery.wire import Parcel
from flesim.stream.errors import FlesimError

IDLE_S = 60.0
"""A connection that is unused for so long is closed: its producer may be gone for good."""


class Fetcher:
    def __init__(self, link: Link) -> None:
        self._link, self._inbox = link, inbox.Inbox()
        self._sockets: dict[str, tuple[Socket, float]] = {}
        self._asked: dict[int, tuple[protocol.Assign, float]] = {}
        self._patience_s = link.settings.silence

    def fetch(self, assign: protocol.Assign) -> None:
        link, now = self._link, time.monotonic()
        if link.run is None or link.contact is None:
            return
        endpoint = f"tcp://{assign.host or link.contact.host}:{assign.port}"
        if endpoint in self._sockets:
            socket = self._sockets[endpoint][0]
        else:
            self._close([stale for stale, (_, used) in self._sockets.items() if now - used > IDLE_S + self._patience_s])
            socket = link.sockets.dealer()
            socket.connect(endpoint)
            link.poller.register(socket, zmq.POLLIN)
        self._sockets[endpoint], self._asked[assign.number] = (socket, now), (assign, now)
        slot = self._inbox.lend() if link.settings.shared_memory and inbox.AVAILABLE else None
        send(socket, [wire.encode(protocol.Fetch(run=link.run, number=assign.number, slot=slot))])

    def arrivals(self, readable: Container[Any]) -> Iterator[tuple[protocol.Assign, wire.Parcel]]:
        for socket, _ in self._sockets.values():
            for header, *frames in received(socket) if socket in readable else ():
                with suppress(wire.BadFrame):
                    message = wire.decode(header)
                    if isinstance(message, protocol.Placed) and frames:
                        placed = self._inbox.collect(message.slot, message.sizes)
                        message, frames = wire.decode(frames[0]), [*placed, *frames[1:]]
                    if isinstance(message, protocol.Slice) and message.number in self._asked:
                        assign, asked = self._asked.pop(message.number)
                        if time.monotonic() - asked < self._link.settings.silence / 2:
                            self._patience_s = self._link.settings.silence
                        yield assign, wire.Parcel(message, frames)

    def overdue(self) -> bool:
        """Each time in a row doubles the patience, so that a slow link gets its slices through in the end."""
        if not self._asked or time.monotonic() - next(iter(self._asked.values()))[1] < self._patience_s:
            return False
        self._patience_s = min(2 * self._patience_s, self._link.settings.slice_timeout)
        return True

    def forget(self) -> None:
        self._asked.clear()
        self._inbox.abandon()
        self._close(list(self._sockets))

    def _close(self, endpoints: list[str]) -> None:
        for endpoint in endpoints:
            socket, _ = self._sockets.pop(endpoint)
            self._link.poller.unregister(socket)
            socket.close()


log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 3
"""What a worker's credits must cover: one in hand, one on its way, and one being assigned."""


class Worker:
    def __init__(self, link: Link, hello: protocol.Hello, make_executor: Callable[[str], SliceExecutor]) -> None:
        """`make_executor` takes a revision, and must be one that pickle can hand to a child process."""
        self._link, self._hello, self._make_executor = link, hello, make_executor
        self._executors = Executors(make_executor)
        self._executor = self._executors.of("").result()
        self._revisions = {0: ""}
        """By epoch."""
        self._proposed: tuple[str, Future[SliceExecutor]] | None = None
        self._batch = max(1, hello.credits // BATCHES_AT_ONCE)
        self._fetcher = Fetcher(link)
        self._waiting: deque[tuple[int, Parcel]] = deque()
        self._suspects: deque[tuple[int, Parcel]] = deque()
        """Each with its epoch."""
        self._collisions = 0
        self._unobserved: deque[dict[str, float]] = deque()
        link.metrics.counter(
            "worker_collisions", "Collisions that this worker has processed.", lambda: self._collisions
        )
        seconds = link.metrics.histogram("stage_seconds", "CPU time for one slice.", ["stage"])
        self._stage_seconds = {stage: seconds.labels(stage) for stage in self._executor.stages}

    def run(self) -> None:
        link = self._link
        link.on_beat = self._observe
        link.poller.register(self._executors.builder.fileno(), zmq.POLLIN)
        link.join(self._hello)
        link.start_heart()
        while not link.over(idle=True):
            messages, readable = link.exchange(0.0 if self._waiting or self._suspects else math.inf)
            for message in messages:
                if isinstance(message, protocol.Assign):
                    self._fetcher.fetch(message)
                elif isinstance(message, protocol.Prepare):
                    self._prepare(message)
                elif isinstance(message, protocol.Welcome):
                    self._forget()
            if self._executors.builder.fileno() in readable:
                self._executors.builder.clear()
            self._answer_proposal()
            for assign, parcel in self._fetcher.arrivals(readable):
                (self._suspects if assign.alone else self._waiting).append((assign.epoch, parcel))
            if link.run is None:
                self._forget()
            elif self._fetcher.overdue():
                log.warning("a producer did not send a slice in time, so this worker hands it back")
                link.start_over()
            elif self._waiting or self._suspects:
                self._work()

    def _prepare(self, prepare: protocol.Prepare) -> None:
        self._revisions[prepare.epoch] = prepare.revision
        built = self._executors.of(prepare.revision)
        if prepare.change is not None:
            self._proposed = prepare.change, built

    def _answer_proposal(self) -> None:
        if self._proposed is not None and self._proposed[1].done():
            (change, built), self._proposed = self._proposed, None
            error = built.exception()
            refusal = None if error is None else str(error) if isinstance(error, FlesimError) else repr(error)
            self._link.send(protocol.Prepared(change=change, refusal=refusal))

    def _take_up(self, epoch: int) -> None:
        """It waits only if the epoch was made while this worker was away. If it cannot be built, the worker ends."""
        built = self._executors.of(self._revisions[epoch])
        if not built.done():
            with self._link.busy(math.inf):
                built.result()
        if built.result() is not self._executor:
            self._executor = built.result()
            self._executor.restart_clock()

    def _forget(self) -> None:
        """The selector has given the slices of an ended session to others."""
        self._fetcher.forget()
        self._waiting.clear()
        self._suspects.clear()

    def _work(self) -> None:
        link, timeout_s, is_suspect = self._link, self._link.settings.slice_timeout, not self._waiting
        epoch, parcel = (self._waiting or self._suspects).popleft()
        self._take_up(epoch)
        before, parcels = time.monotonic(), [parcel]
        if is_suspect:
            with link.busy(math.inf):
                replies = [reply_alone(partial(self._make_executor, self._revisions[epoch]), parcel, epoch, timeout_s)]
        else:
            while self._waiting and len(parcels) < self._batch and self._waiting[0][0] == epoch:
                parcels.append(self._waiting.popleft()[1])
            with link.busy(timeout_s * len(parcels)):
                replies = self._executor.replies(parcels, epoch)
        for message, frames in replies:
            link.send(message, *frames)
            if isinstance(message, protocol.Result):
                self._collisions += message.collisions
                self._unobserved.append(message.stage_s)
        link.metrics.busy_s += time.monotonic() - before

    def _observe(self) -> dict[str, object]:
        """Once a beat: straight after a slice the caches are cold, and it would cost four times as much."""
        while self._unobserved:
            stage_s = self._unobserved.popleft()
            for stage, histogram in self._stage_seconds.items():
                histogram.observe(stage_s.get(stage, 0.0))
        return {}
