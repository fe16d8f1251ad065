"""What repeats a run that has ended: its settings, its end, and its changes at the same slices."""

import dataclasses
import warnings
from pathlib import Path

from flesim.consumers.store.epochs import Epoch
from flesim.consumers.store.layout import partitions
from flesim.experiments import experiment_for
from flesim.launch.assembly import scheduled
from flesim.launch.compatibility import hashes_of, lasting, terms_of
from flesim.launch.epochs import changeable
from flesim.launch.folder import SETTINGS, RunFolder
from flesim.launch.request import ENDS, RunRequest
from flesim.settings import RunSettings
from flesim.stream.delivery.hub import differences
from flesim.stream.errors import BadInput

FREE = (*ENDS, "store", "device", "partition")
"""Besides what a resumed run may change."""


def repetition(run: Path, request: RunRequest) -> tuple[RunSettings, list[Epoch]]:
    """The request may change what decides nothing. A load that it gives replaces all of the run's."""
    if request.config is not None:
        raise BadInput(f"--like takes the settings of {run}: leave out {request.config}")
    folders = [RunFolder(path) for path in partitions(run)]
    first, named = folders[0], {key.partition(".")[0] for key in request.given}
    recorded = first.with_moved_files(first.settings())
    usual = ["overload.policy=block", *(["partition.index=0", "partition.count=1"] if len(folders) > 1 else [])]
    network = request.own().network
    request = dataclasses.replace(request, config=str(first.path / SETTINGS), overrides=[*usual, *request.overrides])
    settings = first.with_moved_files(request.settings()).model_copy(update={"network": network})
    if not named & ENDS.keys():
        settings = settings.model_copy(update=_end(recorded, folders))
    history = first.epochs(settings, experiment_for(settings))
    if difference := differences(_deciding(recorded), _deciding(settings), "this command"):
        raise BadInput(f"cannot repeat {run}: {difference}")
    for epoch, experiment in zip(history.epochs, history.experiments, strict=True):
        if difference := differences(epoch.files, hashes_of(experiment), "the disk"):
            raise BadInput(f"cannot repeat epoch {epoch.number} of {run}: {difference}")
    load = changeable(settings)["load"] if "load" in named else None
    return settings, [_repeated(epoch, load) for epoch in history.epochs[1:]]


def _repeated(epoch: Epoch, load: object) -> Epoch:
    """Nobody is there to end a pause, so there is none."""
    update: dict[str, object] = {"paused": False, "time": None}
    if load is not None:
        update["settings"] = epoch.settings | {"load": load}
        update["changes"] = {key: value for key, value in epoch.changes.items() if not key.startswith("load.")}
    return epoch.model_copy(update=update)


def _end(settings: RunSettings, folders: list[RunFolder]) -> dict[str, object]:
    """A run that was stopped ended with a whole slice of a longer stream, which is not how a shorter stream ends."""
    summaries = [folder.summary() for folder in folders]
    offered = [summary["slices"]["offered"] for summary in summaries]
    ends = [
        folder.settings().partition.index + slices * settings.partition.count
        for folder, slices in zip(folders, offered, strict=True)
    ]
    lost = sum(offered) - sum(summary["slices"]["processed"] for summary in summaries)
    if lost or (len(folders) > 1 and min(ends) < sum(offered)):
        cause = f"{lost:,} of its slices were not processed" if lost else "its partitions ended at different slices"
        warnings.warn(f"the digest will not be that of the first run: {cause}", stacklevel=1)
    events = summaries[0].get("planned_events", scheduled(settings, experiment_for(settings), None).events)
    endless = events is None and (settings.duration is not None or settings.until_stopped)
    return {"events": events, "duration": None, "until_stopped": endless, "end_slice": min(ends)}


def _deciding(settings: RunSettings) -> dict[str, str]:
    terms = lasting(terms_of(settings, experiment_for(settings)))
    return {key: value for key, value in terms.items() if key.partition(".")[0] not in FREE}
