"""Puts the selector together, keeps the run's folder up to date while it runs, and concludes the run."""

import logging
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import msgpack

from flesim.consumers.selector import totals
from flesim.consumers.selector.accounting import Accounting, Checkpoint
from flesim.consumers.selector.role import Selector, SelectorOptions
from flesim.consumers.selector.status import STATUS, Process, State, Status, Summary
from flesim.consumers.selector.steering import Steering
from flesim.consumers.selector.timeline import Timeline
from flesim.consumers.selector.totals import export_totals
from flesim.consumers.store.epochs import epoch_path, read_epochs, settle_proposal
from flesim.consumers.store.layout import EPOCH_TOTALS, read_file
from flesim.consumers.store.reading import concluded
from flesim.consumers.store.writing import Store
from flesim.experiment import Experiment
from flesim.experiments import experiment_for
from flesim.launch import folder as files
from flesim.launch.assembly import StreamPlanner, scheduled
from flesim.launch.compatibility import hashes_in, of_sessions, terms_of
from flesim.launch.disk_forecast import DiskForecast
from flesim.launch.epochs import RunEpochs
from flesim.launch.folder import RunFolder, publish, reachable, secret_path, selector_address
from flesim.launch.results import epoch_flow, flow, report_own_run, summarise
from flesim.launch.startup import is_launched, settle
from flesim.launch.supervisor import is_supervised, supervisor_link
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
        epochs: RunEpochs,
        selector: Selector,
        metrics: Metrics,
        address: tuple[str, int],
    ) -> None:
        self.metrics_address = f"{reachable(metrics.host)}:{metrics.port}"
        self._folder, self._settings, self._epochs, self._selector = folder, epochs.settings[0], epochs, selector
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
        state: State = "paused" if selector.paused else "running" if selector.started else "starting"
        status = self._status("draining" if selector.draining else state)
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
        figures, epoch = flow(self._settings, self._epochs.whole, accounting.durable), accounting.offering.epoch
        return {
            "state": state,
            "error": None,
            "time": time.time(),
            "selector": "{}:{}".format(*self._address),
            "processes": processes,
            "end": {"slices": accounting.ledger.end, "duration_s": self._settings.duration},
            "first_unresolved": min(accounting.ledger.unresolved, default=accounting.ledger.reached),
            **figures,
            "epoch": epoch_flow(self._epochs, accounting.last_commit.epochs, epoch, figures["elapsed_s"]),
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
        streamed, planner, epochs, accounting = open_accounts(folder, settings, experiment, store)
        export_totals(metrics, lambda: accounting.last_commit)
        hub = Hub(socket, folder.identity, settings_toml(streamed), of_sessions(terms), epochs.tallies_of)
        steering = Steering(hub, accounting, epochs, folder.path, settings.delivery.slice_timeout)
        timeline = Timeline(folder.timeline(), accounting.totals.peaks["elapsed_s"], settings.overload.buffer)
        selector = Selector(hub, accounting, steering, store, timeline, _options(settings, planner), metrics)
        if accounting.offering.load != settings.load.model_dump() and not accounting.ledger.done:
            log.warning("the run goes on with the load that `flesim control` gave it")
        address = reachable(network.listen or host), port
        status_writer = StatusWriter(folder, epochs, selector, metrics, address)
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
        summary = conclude(folder, epochs, accounting, error)
    supervisor_link.run_is_over()
    if not is_launched():
        print(summary_text(summary, folder.path))
    if summary["error"]:
        raise FlesimError(summary["error"])


def open_accounts(
    folder: RunFolder, settings: RunSettings, experiment: Experiment, store: Store
) -> tuple[RunSettings, StreamPlanner, RunEpochs, Accounting]:
    """With the settings that the roles get, the slices that follow from them, and the changes so far."""
    begun = Checkpoint.read(store.state)
    streamed, planner = scheduled(settings, experiment, begun), StreamPlanner(settings, experiment)
    layout, drops = TallyLayout(experiment.tallies()), settings.overload.policy == "drop"
    accounting = Accounting(planner.share(streamed.events), layout, settings.replay.enabled, begun, drops)
    accounting.start_with(settings.load.model_dump(), streamed.events, begun)
    settle_proposal(folder.path)
    epochs = RunEpochs(settings, experiment, hashes_in(folder.terms))
    for epoch in read_epochs(folder.path, at_least=len(store.epoch_states) - 1):
        epochs.add(epoch, folder.path)
        accounting.add_epoch(epoch.first_slice, *epochs.layouts, store.epoch_states)
    return streamed, planner, epochs, accounting


def _options(settings: RunSettings, planner: StreamPlanner) -> SelectorOptions:
    return SelectorOptions(
        workers=settings.workers,
        producers=settings.producers,
        duration_s=settings.duration,
        delivery=settings.delivery,
        planner=planner,
        events=settings.events,
        may_drop=settings.overload.policy == "drop",
        supervised=is_supervised(),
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


def conclude(folder: RunFolder, epochs: RunEpochs, accounting: Accounting, error: str | None) -> Summary:
    counted, by_epoch, settings = accounting.durable, accounting.last_commit.by_epoch, epochs.settings[0]
    summary = summarise(epochs, counted, "interrupted" if accounting.interrupted else "complete", by_epoch)
    summary["planned_events"] = accounting.events
    packed = {files.TOTALS: totals.pack(counted)}
    if by_epoch:
        packed[EPOCH_TOTALS] = msgpack.packb(list(map(totals.pack, by_epoch)))
    try:
        paths = (epoch_path(folder.path, epoch.number) for epoch in epochs.epochs[1:])
        log_files = {path.relative_to(folder.path).as_posix(): read_file(path) for path in paths}
        summary["checksums"], summary["store"] = concluded(folder.path, packed | log_files)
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
        for name, content in packed.items():
            folder.write(name, content, durable=True)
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
