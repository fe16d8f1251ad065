"""Puts a run's stream, and a producer or a worker for it, together from the settings."""

import logging
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from flesim.consumers.selector.accounting import Checkpoint
from flesim.consumers.worker.executor import SliceExecutor
from flesim.consumers.worker.role import BATCHES_AT_ONCE, Worker
from flesim.experiment import Experiment
from flesim.experiments import BUILT_IN, experiment_for
from flesim.launch.compatibility import of_sessions, terms_of
from flesim.launch.epochs import revised_experiment
from flesim.launch.folder import locate, reachable, secret_path
from flesim.launch.request import RunRequest
from flesim.launch.startup import load_arrow_without_pandas, load_numba_alone, settle
from flesim.launch.supervisor import supervisor_link
from flesim.producers.buffer import SliceEncoder
from flesim.producers.replay import ReplayPlan, Share
from flesim.producers.role import Producer
from flesim.settings import RunSettings
from flesim.stream.delivery import protocol
from flesim.stream.delivery.link import Link, Locate
from flesim.stream.delivery.metrics import Metrics
from flesim.stream.delivery.pacing import LoadSettings, Pacing, collisions_in
from flesim.stream.delivery.settings import LOOPBACK

MOST_PLANNED = 10**9
"""A plan takes seconds to find a much later collision. A longer run ends with a whole slice, which is as exact."""


def collisions_asked(settings: RunSettings, experiment: Experiment) -> int | None:
    """None for all that there are."""
    if settings.events is not None or settings.duration is not None or settings.until_stopped:
        return settings.events
    endless = settings.replay.enabled or experiment.plan(None).slices is None
    return settings.DEFAULT_EVENTS if endless else None


def share_of(settings: RunSettings, experiment: Experiment) -> Share:
    collisions = collisions_asked(settings, experiment)
    if not settings.replay.enabled:
        return Share(experiment.plan(collisions), settings.partition, settings.end_slice)
    # What a duration holds changes with the rate, and a resumed run must still have its pool
    most = None if settings.duration else collisions
    pool = settings.replay.pool if most is None else min(settings.replay.pool, most)
    return Share(ReplayPlan(experiment.plan, pool, collisions), settings.partition, settings.end_slice)


class StreamPlanner:
    """A run's stream for any end and load, since both may change while it goes on."""

    def __init__(self, settings: RunSettings, experiment: Experiment) -> None:
        self._settings, self._experiment = settings, experiment
        self._shares: dict[int | None, Share] = {}

    def collisions(self, events: int | None) -> int | None:
        return collisions_asked(self._settings.model_copy(update={"events": events}), self._experiment)

    def share(self, events: int | None) -> Share:
        if events not in self._shares:
            self._shares[events] = share_of(self._settings.model_copy(update={"events": events}), self._experiment)
        return self._shares[events]

    def pacing(self, events: int | None, load: LoadSettings, before: int) -> Pacing:
        share, settings = self.share(events), self._settings
        slice_collisions = share.collisions(0) * share.partitions if share.slices != 0 else 1
        return Pacing(load, settings.seed, slice_collisions, self.collisions(events), settings.duration, before)


def scheduled(settings: RunSettings, experiment: Experiment, begun: Checkpoint | None) -> RunSettings:
    """The settings that the roles get. At a rate, a duration is so many collisions, and `events` says how many.

    A run that resumes with another load has the time that is left at that load.
    """
    if settings.duration is None:
        return settings
    if begun is None or (not begun.reached and begun.load != settings.load.model_dump()):
        return _ending_at(settings, collisions_in(settings.load, settings.duration))
    before = _ending_at(settings, begun.events)
    if begun.load == settings.load.model_dump() or begun.reached == begun.end:
        return before
    offered = begun.totals.collisions["offered"] * settings.partition.count
    left_s = max(settings.duration - begun.totals.peaks["elapsed_s"], 0.0)
    after = _ending_at(settings, collisions_in(settings.load, left_s, offered))
    # A plan's last slice is cut short, so it must not be one that has been offered
    if not _goes_beyond(before, experiment, begun.reached):
        return before
    while not _goes_beyond(after, experiment, begun.reached):
        after = _ending_at(settings, (after.events or 0) + offered // begun.reached // 2 + 1)
    return after


def _goes_beyond(settings: RunSettings, experiment: Experiment, reached: int) -> bool:
    slices = share_of(settings, experiment).slices
    return slices is None or slices > reached


def _ending_at(settings: RunSettings, collisions: int | None) -> RunSettings:
    if collisions is None or collisions > (MOST_PLANNED if settings.events is None else settings.events):
        return settings
    return settings.model_copy(update={"events": collisions})


log = logging.getLogger(__name__)


def produce(request: RunRequest, join: Path | None) -> None:
    with _joining("produce", request, join) as (settings, experiment, link, hello):
        planner = StreamPlanner(settings, experiment)
        share, collisions = planner.share(settings.events), planner.collisions(settings.events)
        padding, max_frame = settings.extra.bytes_per_collision, settings.delivery.max_frame
        supply = SliceEncoder(share, experiment.source, collisions, padding, max_frame)

        def follow(start: protocol.Start) -> Pacing:
            if planner.share(start.events) is not supply.share:
                supply.end_at(planner.share(start.events), planner.collisions(start.events))
            return planner.pacing(start.events, LoadSettings(**start.load), start.before)

        settle()
        Producer(link, hello, supply, follow, settings.overload).run()


def work(request: RunRequest, join: Path | None) -> None:
    with _joining("work", request, join) as (settings, _, link, hello):
        credits = settings.delivery.credits or BATCHES_AT_ONCE * _batch(settings)
        worker = Worker(link, hello.model_copy(update={"credits": credits}), partial(make_executor, settings))
        settle()
        worker.run()


def _batch(settings: RunSettings) -> int:
    """Two slices share the fixed cost of messaging. Slices that `extra` makes large or slow have no need to."""
    if settings.extra.bytes_per_collision or settings.extra.cpu_per_track:
        return 1
    return 16 if settings.device == "cuda" else 2


def make_executor(settings: RunSettings, revision: str) -> SliceExecutor:
    load_arrow_without_pandas()  # This is also where the process for a suspect slice begins
    experiment = revised_experiment(settings, revision) if revision else experiment_for(settings)
    cpu_per_track_s, max_frame = settings.extra.cpu_per_track, settings.delivery.max_frame
    return SliceExecutor(experiment.processor(), experiment.tallies(), cpu_per_track_s, max_frame)


@contextmanager
def _joining(
    role: protocol.Role, request: RunRequest, join: Path | None
) -> Iterator[tuple[RunSettings, Experiment, Link, protocol.Hello]]:
    own = request.own()
    metrics = Metrics(role, own.network.listen or LOOPBACK, own.network.metrics_port)
    log.info("metrics at http://%s:%d/metrics", reachable(metrics.host), metrics.port)
    find: Locate = partial(locate, own.network, join)
    if find() is None:
        log.info("waiting for %s", f"the selector of {join}" if join else f"the secret in {secret_path(own.network)}")
    with closing(Link(find, own.delivery, metrics)) as asking:
        settings = request.joined(_run_settings(asking))
    reads_input = role == "produce" and getattr(settings, "input", None) is not None  # and may need no kernel at all
    if settings.experiment in BUILT_IN and not reads_input:
        load_numba_alone()
    experiment = experiment_for(settings)
    hello = protocol.Hello(
        role=role,
        process=uuid.uuid4().hex,
        pid=os.getpid(),
        terms=of_sessions(terms_of(settings, experiment)),
        listen=metrics.host,
        metrics_port=metrics.port,
    )
    with closing(Link(find, settings.delivery, metrics)) as link:
        link.sockets.secret = asking.sockets.secret
        yield settings, experiment, link, hello
        if link.finished:
            supervisor_link.run_is_over()


def _run_settings(link: Link) -> str:
    while True:
        for message in link.exchange(math.inf)[0]:
            if isinstance(message, protocol.Settings):
                return message.text
