"""Puts the selector together, keeps the run's folder up to date while it runs, and concludes the run."""

import logging
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from flesim.consumers.selector import totals
from flesim.consumers.selector.accounting import Accounting, Checkpoint
from flesim.consumers.selector.role import Selector, SelectorOptions
from flesim.consumers.selector.schedule import Schedule
from flesim.consumers.selector.status import STATUS, Process, State, Status, Summary
from flesim.consumers.selector.timeline import Timeline
from flesim.consumers.selector.totals import export_totals
from flesim.consumers.store.reading import concluded
from flesim.consumers.store.writing import Store
from flesim.experiment import Experiment
from flesim.experiments import experiment_for
from flesim.launch import folder as files
from flesim.launch.assembly import collisions_asked, pacing_of, scheduled, share_of
from flesim.launch.compatibility import terms_of
from flesim.launch.disk_forecast import DiskForecast
from flesim.launch.folder import RunFolder, publish, reachable, secret_path, selector_address
from flesim.launch.results import flow, report_own_run, summarise
from flesim.launch.startup import is_launched, settle
from flesim.launch.supervisor import is_supervised, supervisor_link
from flesim.producers.replay import Share
from flesim.settings import RunSettings
from flesim.settings.schema import settings_toml
from flesim.stream.data.outcome import TallyLayout
from flesim.stream.delivery.hub import Hub, is_loopback
from flesim.stream.delivery.ledger import FATES
from flesim.stream.delivery.metrics import Metrics
from flesim.stream.delivery.process import StopRequests
from flesim.stream.delivery.settings import LOOPBACK
from flesim.stream.delivery.sockets import Secret, Sockets
from flesim.stream.errors import FlesimError
from flesim.views.terminal import status_line, summary_text

log = logging.getLogger(__name__)

STATUS_S = 0.5
LOG_S = 5.0


class StatusWriter:
    """Written by a thread, so that a slow disk holds up no slice."""

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        experiment: Experiment,
        selector: Selector,
        metrics: Metrics,
        address: tuple[str, int],
    ) -> None:
        self.metrics_address = f"{reachable(metrics.host)}:{metrics.port}"
        self._folder, self._settings, self._experiment, self._selector = folder, settings, experiment, selector
        self._address = address
        self._targets: list[dict[str, Any]] = []
        self._posted = self._logged = 0.0
        self._writer = ThreadPoolExecutor(1, "status")
        self._writing: Future[None] = self._writer.submit(lambda: None)
        metrics.ready = True

    def post(self) -> None:
        selector, now = self._selector, time.monotonic()
        if now - self._posted < STATUS_S or not self._writing.done():
            return
        self._writing.result()
        self._posted = now
        status = self._status("draining" if selector.draining else "running" if selector.started else "starting")
        rows = None
        if now - self._logged >= LOG_S:
            self._logged, rows = now, list(selector.timeline.rows)
            log.info("%s", status_line(status))
        self._writing = self._writer.submit(self._write, status, rows)

    def finish(self) -> None:
        self._writer.shutdown()
        self._write(self._status("finished"), self._selector.timeline.rows)

    def _status(self, state: State) -> Status:
        accounting = self._selector.accounting
        processes: list[Process] = [{"role": "select", "pid": os.getpid(), "metrics": self.metrics_address}]
        for peer in self._selector.hub.peers.values():
            hello = peer.hello
            host = self._address[0] if hello.listen != peer.host and is_loopback(peer.host) else peer.host
            processes.append({"role": hello.role, "pid": hello.pid, "metrics": f"{host}:{hello.metrics_port}"})
        return {
            "state": state,
            "error": None,
            "time": time.time(),
            "selector": "{}:{}".format(*self._address),
            "processes": processes,
            "end": {"slices": accounting.ledger.end, "duration_s": self._settings.duration},
            "first_unresolved": min(accounting.ledger.unresolved, default=accounting.ledger.reached),
            **flow(self._settings, self._experiment, accounting.durable),
            "recent": self._selector.timeline.rows[-3:],
        }

    def _write(self, status: Status, timeline: list[dict[str, Any]] | None) -> None:
        partition = str(self._settings.partition.index)
        targets = [
            {"targets": [process["metrics"]], "labels": {"role": process["role"], "partition": partition}}
            for process in status["processes"]
        ]
        if targets != self._targets:
            self._folder.write(files.TARGETS, targets)
            self._targets = targets
        if timeline is not None:
            self._folder.write(files.TIMELINE, timeline)
        self._folder.write(STATUS, status)


def select(settings: RunSettings, out: Path | None, resume: bool) -> None:
    settings = RunFolder.settings_for(out, resume, settings)
    experiment, network = experiment_for(settings), settings.network
    if not is_launched():
        experiment.check()
    terms = terms_of(settings, experiment)
    folder = RunFolder.prepare(out, resume, settings, terms)
    if folder.is_complete:
        settings = folder.settings()
    with ExitStack() as resources:
        if not resume:
            resources.callback(folder.discard_if_unused)
        host, port = selector_address(network)
        metrics = Metrics("select", network.listen or LOOPBACK, network.metrics_port)
        sockets = resources.enter_context(closing(Sockets(settings.delivery.max_frame)))
        sockets.secret = Secret.ensure(secret_path(network, folder), network.encrypt)
        socket, port = sockets.listen(network.listen or host, port, "the selector (--selector)")
        store = resources.enter_context(closing(Store(folder.path, settings.store)))
        streamed, share, accounting = open_accounts(settings, experiment, store)
        export_totals(metrics, accounting.layout, lambda: accounting.durable)
        hub = Hub(socket, folder.identity, settings_toml(streamed), terms | _end(streamed))
        timeline = Timeline(folder.timeline(), accounting.totals.peaks["elapsed_s"], settings.overload.buffer)
        selector = Selector(
            hub, accounting, store, timeline, _options(streamed, experiment, share, accounting), metrics
        )
        address = reachable(network.listen or host), port
        status_writer = StatusWriter(folder, settings, experiment, selector, metrics, address)
        settle()
        stops = StopRequests()
        stops.install()
        folder.remove(files.SUMMARY, files.TOTALS, files.REPORT)
        publish(folder, network, *address)
        log.info(
            "run in %s, at %s:%d, metrics at http://%s/metrics", folder.path, *address, status_writer.metrics_address
        )
        forecast = DiskForecast(folder.path, settings, selector)
        error = _stream(selector, store, stops, status_writer, forecast)
        if error is None and accounting.interrupted:
            error = forecast.shortfall
        if selector.abandoned and error is None and not accounting.ledger.done:
            error = f"no producer came back to make the rest: finish with --resume --out {folder.path}"
        summary = conclude(folder, settings, experiment, accounting, error)
    supervisor_link.run_is_over()
    if not is_launched():
        print(summary_text(summary, folder.path))
    if summary["error"]:
        raise FlesimError(summary["error"])


def open_accounts(settings: RunSettings, experiment: Experiment, store: Store) -> tuple[RunSettings, Share, Accounting]:
    """With the settings that the roles get, and the slices that follow from them."""
    begun = Checkpoint.read(store.state)
    streamed = scheduled(settings, experiment, begun)
    share = share_of(streamed, experiment)
    accounting = Accounting(
        share, TallyLayout(experiment.tallies()), settings.replay.enabled, begun, settings.overload.policy == "drop"
    )
    accounting.follow(settings.load.model_dump(), settings.load.rate_hz, streamed.events)
    return streamed, share, accounting


def _end(settings: RunSettings) -> dict[str, str]:
    return {} if settings.events is None else {"events": str(settings.events)}


def _options(settings: RunSettings, experiment: Experiment, share: Share, accounting: Accounting) -> SelectorOptions:
    schedule = None
    if settings.load.rate_hz is not None:
        pacing, events = pacing_of(settings, experiment, share), collisions_asked(settings, experiment)
        left_s = settings.duration and settings.duration - accounting.totals.peaks["elapsed_s"]
        schedule = Schedule(pacing, share.partitions, accounting.count_offered(), events, left_s)
    drops = schedule is not None and settings.overload.policy == "drop"
    return SelectorOptions(
        settings.workers, settings.producers, settings.duration, settings.delivery, schedule, drops, is_supervised()
    )


def _stream(
    selector: Selector, store: Store, stops: StopRequests, status_writer: StatusWriter, forecast: DiskForecast
) -> str | None:
    """What stopped it, if that was a failure. Any other exception is a crash: the others then wait for a successor."""

    def on_beat() -> None:
        status_writer.post()
        forecast.update()
        if forecast.shortfall:
            stops.drain()

    failure = None
    try:
        selector.run(stops, on_beat)
    except FlesimError as error:
        failure = str(error)
    with suppress(FlesimError):
        status_writer.finish()  # First, so that the launcher does not restart those who now leave
    selector.dismiss()
    try:
        if failure is None:
            selector.commit_last()
            status_writer.finish()
            store.finish()
    except FlesimError as error:
        failure = str(error)
    return failure


def conclude(
    folder: RunFolder, settings: RunSettings, experiment: Experiment, accounting: Accounting, error: str | None
) -> Summary:
    counted = accounting.durable
    summary = summarise(settings, experiment, counted, "interrupted" if accounting.interrupted else "complete")
    packed = totals.pack(counted)
    try:
        summary["checksums"], summary["store"] = concluded(folder.path, {files.TOTALS: packed})
    except FlesimError as damage:
        error = error or str(damage)
    if error is None and not accounting.ledger.done:
        summary["status"] = "interrupted"
        unresolved = summary["unresolved_slices"]
        if unresolved:
            error = f"stopped with {unresolved} slices unresolved: finish with --resume --out {folder.path}"
    elif error := error or _fault(counted, folder):
        summary["status"] = "failed"
    summary["error"] = error
    try:
        folder.write(files.TOTALS, packed, durable=True)
        folder.write(files.SUMMARY, summary, durable=True)
    except FlesimError as unwritten:
        raise FlesimError(error or str(unwritten)) from None
    folder.remove(files.CONTACT, files.SECRET)
    if settings.report and (unreported := _report(folder)) and error is None:
        summary["status"], summary["error"] = "failed", unreported
        with suppress(FlesimError):
            folder.write(files.SUMMARY, summary, durable=True)
    return summary


def _report(folder: RunFolder) -> str | None:
    """Why there is none. Nothing may escape: it would be taken for a crash, and the finished run started again."""
    try:
        report_own_run(folder.path)
    except Exception as error:
        cause = str(error) if isinstance(error, FlesimError) else repr(error)
        return f"the kept events and counts are safe, but {files.REPORT} was not written: {cause}"
    return None


def _fault(counted: totals.Totals, folder: RunFolder) -> str | None:
    if quarantined := counted.slices["quarantined"]:
        slices = "1 slice" if quarantined == 1 else f"{quarantined} slices"
        return f"{slices} failed three times: each is in {folder.path / 'quarantine'}, with the reason"
    offered, accounted = counted.collisions["offered"], sum(counted.collisions[fate] for fate in FATES)
    if offered != accounted:
        return f"the plan has {offered} collisions, but the source's slices had {accounted}"
    return None
