"""The selector's loop: messages become the ledger's events, and its actions become messages and commits."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import zmq

from flesim.consumers.selector.accounting import Accounting, Offering, Transaction
from flesim.consumers.selector.schedule import Planner, ProducerLanes, Schedule
from flesim.consumers.selector.steering import Steering
from flesim.consumers.selector.timeline import Timeline
from flesim.consumers.selector.totals import Totals
from flesim.consumers.store.epochs import Epoch
from flesim.consumers.store.writing import Store
from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.hub import Hub, Peer, is_loopback
from flesim.stream.delivery.ledger import FATES, Acknowledge, Action, Deliver, Record
from flesim.stream.delivery.metrics import Metrics
from flesim.stream.delivery.pacing import LoadSettings
from flesim.stream.delivery.process import Background, StopRequests
from flesim.stream.delivery.settings import DeliverySettings

log = logging.getLogger(__name__)

COMMIT_GAP_S = 0.004
"""The least time between commits. A disk that syncs at once would otherwise get one for each slice."""
LATECOMERS_S = 10.0
"""How long the stream waits for the rest, once it has a producer and a worker."""
RETURNERS_S = 2.0
"""The same after a restart, when some may be gone for good."""
LAST_FIGURES_S = 2.0
CUT_SLICES = 2
"""A stream's last slices differ from those of a longer stream: one is cut short, and the one before overlaps it."""
SUCCESSOR_SILENCES = 4
"""How long a run with no producer waits for one before it counts anything as lost, in units of `delivery.silence`."""


@dataclass(frozen=True)
class SelectorOptions:
    workers: int
    producers: int
    duration_s: float | None
    delivery: DeliverySettings
    planner: Planner
    events: int | None
    """The setting. Within it, a duration may end the stream earlier."""
    may_drop: bool
    supervised: bool
    """A role that is lost will be replaced."""


class Selector:
    def __init__(
        self,
        hub: Hub,
        accounting: Accounting,
        steering: Steering,
        store: Store,
        timeline: Timeline,
        options: SelectorOptions,
        metrics: Metrics,
    ):
        self.hub, self.accounting, self.timeline = hub, accounting, timeline
        self.draining = False
        self.abandoned = False
        """The duration was over, and no producer came to make the rest."""
        self._ledger, self._store, self._options, self._metrics = accounting.ledger, store, options, metrics
        self._lanes = ProducerLanes(options.producers)
        self._steering, steering.on_settled = steering, self._settled
        self._earlier_s: float = accounting.totals.peaks["elapsed_s"]
        self._started_at: float | None = None
        self._paused_s: float | None = None
        """Where the clock stands during a pause."""
        self._plan_load()
        self._start_by = math.inf
        self._stalled_s = self._outage_s = self._no_producer_s = 0.0
        self._last_beat = 0.0, 0.0
        """By the stream's clock, and by this thread's CPU time."""
        self._beat_s = options.delivery.silence / protocol.BEATS_TO_SILENCE
        self._committer = Background("commit")
        self._writing: tuple[Transaction, Future[None]] | None = None
        self._next_commit = 0.0
        self._writing_off = False
        """The end of a duration found a backlog, which is being dropped a stretch at a time."""
        metrics.gauge("workers", "Workers connected.", lambda: hub.count("work"))
        metrics.gauge("producers", "Producers connected.", lambda: hub.count("produce"))
        metrics.gauge("slices_queued", "Slices that wait for a worker.", lambda: self._ledger.queued)
        metrics.gauge("epoch", "The epoch in force.", lambda: accounting.offering.epoch)
        metrics.gauge("paused", "1 while the run is paused.", lambda: self.paused)
        self._commit_seconds = metrics.histogram("commit_seconds", "Time to make a batch of outcomes durable.")

    @property
    def started(self) -> bool:
        return self._started_at is not None

    @property
    def clock_s(self) -> float:
        """Since this selector started the stream, or changed its load."""
        if self._paused_s is not None:
            return self._paused_s
        return 0.0 if self._started_at is None else time.monotonic() - self._started_at

    @property
    def paused(self) -> bool:
        return self._paused_s is not None

    @property
    def _drops(self) -> bool:
        return self._options.may_drop and self._schedule is not None

    @property
    def _elapsed_s(self) -> float:
        """The stream's time over all starts of this run."""
        return self._earlier_s + self.clock_s

    def run(self, stops: StopRequests, on_beat: Callable[[], None]) -> None:
        """Returns when every slice up to the end has its outcome, or when that is given up."""
        poller = zmq.Poller()
        for source in (self.hub.socket, self._committer.fileno(), self._steering.reviser.fileno()):
            poller.register(source, zmq.POLLIN)
        next_beat = 0.0
        self._follow_epochs()
        self._follow_pause()
        with closing(self._committer), closing(self._steering):
            while not self._ledger.done and stops.count < 2 and not self._drain_is_stuck() and not self.abandoned:
                wake = self._next_commit if self.accounting.has_outcomes and self._writing is None else next_beat
                wake, self._writing_off = 0.0 if self._writing_off else wake, False
                readable = dict(poller.poll(math.ceil(max(0.0, wake - time.monotonic()) * 1000)))
                now = time.monotonic()
                if self._committer.fileno() in readable:
                    self._committer.clear()
                    self._end_commit()
                if self._steering.reviser.fileno() in readable:
                    self._steering.reviser.clear()
                self._hear(self.hub.events())
                self._steering.step(self.draining)
                self._follow_epochs()
                beats = now >= next_beat
                if beats:
                    next_beat = now + self._beat_s
                    self._beat()
                    on_beat()
                self._decide_end(stops)
                if (self.accounting.has_outcomes and now >= self._next_commit) or (beats and self.accounting.changed):
                    self._begin_commit()
                self._metrics.busy_s += time.monotonic() - now
            self._end_commit()

    def work_left(self, begun: Totals) -> float:
        """What is still to be processed, over what has been since `begun`: the lowest estimate, and 0 with no end."""
        options, totals, schedule = self._options, self.accounting.durable, self._schedule
        estimates = []
        if self._ledger.end is not None:
            done, before = (sum(counted.slices[fate] for fate in FATES) for counted in (totals, begun))
            estimates.append((self._ledger.end - done) / max(done - before, 1))
        if schedule is not None and (self._drops or options.duration_s):  # Overload then cuts the work, not the pace
            estimates.append(schedule.left_over_done(self.clock_s))
        elif options.duration_s:
            estimates.append(max(options.duration_s - self._elapsed_s, 0.0) / self.clock_s)
        return min((estimate for estimate in estimates if estimate < math.inf), default=0.0)

    def dismiss(self) -> None:
        """Tells everyone that the run is over, and waits a moment for their last figures."""
        workers = self.hub.count("work")
        self._note("select", self._metrics.beat())
        told: set[Peer] = set()
        deadline = time.monotonic() + LAST_FIGURES_S
        while self.hub.peers and time.monotonic() < deadline:
            for peer in set(self.hub.peers.values()) - told:
                self.hub.send(peer, protocol.Finished())
                told.add(peer)
            self.hub.socket.poll(50)
            for peer, parcel in self.hub.events():
                if parcel is not None and isinstance(parcel.message, protocol.Beat):
                    self._note(peer.hello.role, parcel.message)
            self._steering.step(draining=True)
        if self.started:
            self.timeline.add(self._elapsed_s, self.accounting.durable, workers)

    def commit_last(self) -> None:
        transaction = self.accounting.take_transaction()
        transaction.write(self._store)
        self.accounting.committed(transaction)

    def _hear(self, events: Iterable[tuple[Peer, wire.Parcel | None]]) -> None:
        for peer, parcel in events:
            match parcel and parcel.message:
                case protocol.Ready(number=number) if peer in self._lanes.assigned:
                    self._lanes.advance(number)
                    self._act(self._ledger.ready(peer, number))
                case protocol.Dropped(slices=slices) if peer in self._lanes.assigned:
                    self._dropped(peer, slices)
                case protocol.Result() | protocol.Failed() if parcel and peer.hello.role == "work":
                    self._returned(peer, parcel)
                case protocol.Prepared() as prepared:
                    self._steering.prepared(peer, prepared)
                case protocol.Beat() as beat:
                    self._note(peer.hello.role, beat)
                case protocol.Hello():
                    self._joined(peer)
                case protocol.Bye() | None:
                    self._left(peer, died=parcel is None)
        self._act(self._ledger.deliver())

    def _act(self, actions: list[Action[Peer]]) -> bool:
        """Whether they include an outcome, which the caller then enters in the accounting."""
        acknowledged = defaultdict(list)
        for action in actions:
            if isinstance(action, Deliver):
                self.accounting.totals.slices["redelivered"] += action.again
                host = None if is_loopback(action.producer.host) else action.producer.host
                port = action.producer.hello.data_port
                assign = protocol.Assign(
                    number=action.number, epoch=action.epoch, host=host, port=port, alone=action.alone
                )
                self._steering.brief(action.worker, action.epoch)
                self.hub.send(action.worker, assign)
            elif isinstance(action, Acknowledge):
                acknowledged[action.producer].append(action.number)
        for producer, numbers in acknowledged.items():
            self.hub.send(producer, protocol.Ack(numbers=numbers, limit=self._limit(producer)))
        return any(isinstance(action, Record) for action in actions)

    def _dropped(self, producer: Peer, slices: dict[int, int]) -> None:
        for number, collisions in slices.items():
            self._lanes.advance(number)
            if self._act(self._ledger.dropped(producer, number)):
                self.accounting.dropped(number, collisions)

    def _returned(self, worker: Peer, parcel: wire.Parcel) -> None:
        message, frames = parcel
        if isinstance(message, protocol.Result):
            try:
                checked = self.accounting.check(message, frames)
            except wire.BadFrame as error:
                message = protocol.Failed(number=message.number, reason=str(error))
            else:
                if self._act(self._ledger.processed(worker, message.number, message.epoch)):
                    self.accounting.processed(checked)
        if isinstance(message, protocol.Failed):
            log.warning("slice %d failed on %s: %s", message.number, worker, message.reason.strip().rpartition("\n")[2])
            if self._act(self._ledger.failed(worker, message.number)):
                self.accounting.quarantined(message.number, message.reason, frames)

    def _joined(self, peer: Peer) -> None:
        log.info("%s joined", peer)
        if peer.hello.role == "work":
            self._act(self._ledger.worker_joined(peer, peer.hello.credits))
        else:
            self._lanes.join(peer)
        if self.hub.count("work") and self.hub.count("produce"):
            wait_s = RETURNERS_S if self._ledger.reached else LATECOMERS_S
            self._start_by = min(self._start_by, time.monotonic() + wait_s)
        self._start_lanes()

    def _left(self, peer: Peer, died: bool) -> None:
        log.log(logging.WARNING if died else logging.INFO, "%s %s", peer, "was lost" if died else "left")
        if peer.hello.role == "work":
            self.accounting.totals.workers_lost += died
            self._ledger.worker_left(peer, died)
        else:
            self._lanes.leave(peer)
            self._ledger.producer_left(peer)
            self._start_lanes()

    def _start_lanes(self) -> None:
        changed, options = self._lanes.assign(self._ledger.reached), self._options
        if not self.started:
            all_there = self.hub.count("work") >= options.workers and self._lanes.count == options.producers
            if not (self.draining or all_there or (self._lanes.count and time.monotonic() > self._start_by)):
                return
            self._started_at, changed = time.monotonic(), True
            self._metrics.end_warm_up()
        if changed:
            self._send_lanes()

    def _send_lanes(self) -> None:
        if not self.started:
            return
        unheld, lanes = self._ledger.unheld, self._lanes.count
        for producer, lane in self._lanes.assigned.items():
            start = protocol.Start(
                lane=lane,
                lanes=lanes,
                unresolved=[number for number in unheld if number % lanes == lane],
                reached=self._ledger.reached,
                collisions=self.accounting.count_offered(),
                origin=self._origin,
                clock_s=self.clock_s,
                limit=self._limit(producer),
                load=self.accounting.offering.load,
                before=self.accounting.offering.before,
                events=self.accounting.events,
                paused=self.paused,
            )
            self.hub.send(producer, start)

    def _settled(self, epoch: Epoch | None) -> None:
        if epoch is not None:
            self._end_commit()
            self._steering.settings.add(epoch)
            self.accounting.add_epoch(epoch.first_slice, *self._steering.settings.layouts)
        self._follow_epochs()
        self._follow_pause()
        if self._options.may_drop and self.accounting.slices.partitions > 1:  # Drops were not heard while it held
            self._send_lanes()

    def _follow_epochs(self) -> None:
        """A change that somebody asked for comes into force at once, and a repeated one when its slice is next."""
        accounting, ledger = self.accounting, self._ledger
        for epoch in self._steering.settings.epochs[accounting.offering.epoch + 1 :]:
            if epoch.time is None and ledger.untouched < ledger.firsts[epoch.number]:
                return
            accounting.begin_epoch(epoch.number, self._elapsed_s)
            if any(key.startswith("load.") for key in epoch.changes):
                self._change_load(epoch.settings["load"])

    def _change_load(self, load: dict[str, Any]) -> None:
        """The new schedule starts now, from what has been offered. A duration then ends the run with a whole slice."""
        accounting, options, clock_s = self.accounting, self._options, self.clock_s
        self._earlier_s += clock_s
        self._last_beat = self._last_beat[0] - clock_s, self._last_beat[1]
        self._started_at = time.monotonic() if self.started else None
        self._paused_s = 0.0 if self.paused else None
        before = accounting.count_offered() * accounting.slices.partitions
        accounting.follow(Offering(load, before, accounting.offering.epoch))
        is_last_far = self._ledger.reached + CUT_SLICES <= (self._ledger.end or math.inf)
        if accounting.events != options.events and is_last_far:
            accounting.events, accounting.slices = options.events, options.planner.share(options.events)
            self._ledger.end = accounting.slices.slices
            self._plan_load()
            # They may be about to offer the slices that were the last
            self._hear([self.hub.ask_to_rejoin(producer) for producer in list(self._lanes.assigned)])
        else:
            self._plan_load()
            self._send_lanes()

    def _plan_load(self) -> None:
        options, offering, events = self._options, self.accounting.offering, self.accounting.events
        load, self._origin = LoadSettings(**offering.load), self.accounting.count_offered()
        self._schedule: Schedule | None = None
        """None at `max`."""
        if load.rate_hz is not None:
            pacing, partitions = (
                options.planner.pacing(events, load, offering.before),
                self.accounting.slices.partitions,
            )
            left_s = options.duration_s and options.duration_s - self._earlier_s
            self._schedule = Schedule(pacing, partitions, self._origin, options.planner.collisions(events), left_s)

    def _follow_pause(self) -> None:
        """A pause stops the clock, the producers, and all slices from its epoch's first. A drain ends it."""
        epoch = self._steering.settings.epochs[self.accounting.offering.epoch]
        paused = epoch.paused and not self.draining
        if not self._steering.is_holding:
            self._ledger.barrier = self._ledger.firsts[epoch.number] if paused else None
        if paused != self.paused:
            if self.started:
                self._started_at = time.monotonic() - self.clock_s
            self._paused_s = self.clock_s if paused else None
            self._send_lanes()
        self._act(self._ledger.deliver())

    def _limit(self, peer: Peer) -> int:
        return self._lanes.limit(peer, self._ledger.end) if self.started else 0

    def _decide_end(self, stops: StopRequests) -> None:
        options, ending = self._options, self._ledger.end == self._ledger.reached
        # A beam does not wait. Any other source makes up for the time in which a role was away
        streamed_s = self._elapsed_s - (0.0 if self._drops else self._outage_s)
        is_flowing = self.started and self._ledger.barrier is None
        if stops.count and not self.draining:
            clock_s = self.clock_s
            while self._drops and self.started and not self._producers_heard() and self._write_off(clock_s):
                pass
            self.draining, self.accounting.interrupted, self._stalled_s = True, not ending, 0.0
            self._follow_pause()
        elif ending or not is_flowing or streamed_s < (options.duration_s or math.inf) or self._may_catch_up():
            return
        self._ledger.stop()
        self._pulse()

    def _may_catch_up(self) -> bool:
        """When the duration is over: whether the stream goes on to the schedule's end. If not, the rest is counted."""
        schedule, ledger, clock_s = self._schedule, self._ledger, self.clock_s
        if schedule is None:
            return False
        offered, made_ahead = self.accounting.count_offered(), 2 * self._lanes.count
        in_hand = made_ahead * self.accounting.slices.collisions(ledger.reached)
        if ledger.reached + made_ahead >= (ledger.end or math.inf) or schedule.is_in_reach(offered, clock_s, in_hand):
            return schedule.events is not None
        if self._drops:
            self._writing_off = self._write_off(clock_s)
            return self._writing_off or schedule.events is not None
        self.accounting.hold_back(schedule.backlog(offered, clock_s))
        return False

    def _write_off(self, clock_s: float) -> bool:
        """Drops a stretch of what is due by then and held by no producer. Whether there was any."""
        assert self._schedule is not None
        if not self.accounting.write_off(self._schedule.due(clock_s)):
            return False
        self.accounting.totals.note_peak("elapsed_s", min(self._elapsed_s, self._options.duration_s or math.inf))
        self._lanes.skip_to(self._ledger.reached)
        self._send_lanes()
        return True

    def _producers_heard(self) -> bool:
        return bool(self._lanes.assigned) and all(map(self.hub.heard, self._lanes.assigned))

    def _note_outage(self) -> None:
        before, self._last_beat = self._last_beat, (self.clock_s, time.thread_time())
        passed_s, working_s = (now - then for now, then in zip(self._last_beat, before, strict=True))
        workers = (peer for peer in self.hub.peers.values() if peer.hello.role == "work")
        paused = passed_s - working_s > self._options.delivery.silence / 3
        if paused or not self._producers_heard() or not any(map(self.hub.heard, workers)):
            self._outage_s += passed_s
            self.accounting.totals.outage_s += passed_s

    def _do_without_producers(self) -> None:
        options = self._options
        self._no_producer_s = self._no_producer_s + self._beat_s if self.started and not self._lanes.count else 0.0
        if self._no_producer_s < options.delivery.silence * (1 if self.draining else SUCCESSOR_SILENCES):
            return
        if self._drops:
            self._write_off(self.clock_s)
        elif options.duration_s is not None and self._elapsed_s >= options.duration_s and not options.supervised:
            self.abandoned = True

    def _drain_is_stuck(self) -> bool:
        """A drain waits for a slow slice, but not for roles that are gone."""
        delivery = self._options.delivery
        if not self.draining or self._stalled_s < 2 * delivery.silence:
            return False
        return not (self._lanes.count and self.hub.count("work") and self._stalled_s < delivery.slice_timeout)

    def _beat(self) -> None:
        self._stalled_s += self._beat_s
        self._hear(self.hub.beat())
        self._start_lanes()
        self._note_outage()
        self._do_without_producers()
        self._pulse()
        self._note("select", self._metrics.beat())
        if self.timeline.is_due(self._elapsed_s):
            self.timeline.add(self._elapsed_s, self.accounting.durable, self.hub.count("work"))

    def _pulse(self) -> None:
        for peer in self.hub.peers.values():
            self.hub.send(peer, protocol.Pulse(draining=self.draining, limit=self._limit(peer)))

    def _note(self, role: str, beat: protocol.Beat) -> None:
        if self.started:
            self.accounting.totals.note_beat(role, beat)
            self.timeline.note(beat)

    def _begin_commit(self) -> None:
        if self._writing is not None:
            return
        if self.accounting.has_outcomes:
            self.accounting.totals.note_peak("elapsed_s", self._elapsed_s)
            self._stalled_s = 0.0
        transaction = self.accounting.take_transaction()
        self._writing = transaction, self._committer.submit(partial(self._write, transaction))
        self._next_commit = time.monotonic() + COMMIT_GAP_S

    def _write(self, transaction: Transaction) -> None:
        # Not as a decorator, which makes a reference cycle: the frames would wait for the garbage collector
        with self._commit_seconds.time():
            transaction.write(self._store)

    def _end_commit(self) -> None:
        if self._writing is not None:
            (transaction, written), self._writing = self._writing, None
            written.result()
            self.accounting.committed(transaction)
            self._act(self._ledger.committed(transaction.numbers))
