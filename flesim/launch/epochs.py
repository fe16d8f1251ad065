"""The settings of each of a run's epochs, the experiment that follows from them, and what a change may be."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flesim.config import changed, dotted, overridden, validated
from flesim.consumers.menu.lines import MAX_LINES, Line
from flesim.consumers.selector.epoch_totals import places_within
from flesim.consumers.store.epochs import Epoch
from flesim.experiment import Experiment
from flesim.experiments import experiment_for
from flesim.launch.compatibility import hashes_of, paths_of
from flesim.settings import RunSettings
from flesim.stream.data.outcome import Tally, TallyLayout
from flesim.stream.delivery.hub import differences
from flesim.stream.delivery.protocol import Change
from flesim.stream.errors import BadInput
from flesim.stream.io.files import find_moved


class RunEpochs:
    def __init__(self, settings: RunSettings, experiment: Experiment, files: Mapping[str, str] | None = None) -> None:
        """`files` are the hashes that the run began with."""
        self.epochs = [
            Epoch(
                number=0,
                first_slice=0,
                changes={},
                paused=False,
                settings=changeable(settings),
                files={**(files or {})},
            )
        ]
        self.settings, self.experiments = [settings], [experiment]
        self.whole = experiment
        """Has the lines of all epochs, each as it last was. The run's totals have its tallies."""

    @property
    def layouts(self) -> tuple[TallyLayout, TallyLayout]:
        """Of the last epoch's tallies, and of the whole run's."""
        return TallyLayout(self.experiments[-1].tallies()), TallyLayout(self.whole.tallies())

    def tallies_of(self, number: int) -> Sequence[Tally] | None:
        return self.experiments[number].tallies() if number < len(self.experiments) else None

    def add(self, epoch: Epoch, folder: Path | None = None) -> None:
        """With a folder, it looks for models that were moved together with that."""
        settings = with_values(self.settings[0], epoch.settings)
        if folder is not None:
            paths = {key: path for key, path in paths_of(settings).items() if key.partition(".")[0] in epoch.settings}
            found = {key: find_moved(path, folder, epoch.files.values()) for key, path in paths.items()}
            settings = settings if found == paths else changed(settings, found)
            epoch = epoch.model_copy(update={"settings": changeable(settings)})
        self.epochs.append(epoch)
        self.settings.append(settings)
        self.experiments.append(self._experiment_for(settings))
        self.whole = self._experiment_for(_with_all_lines(self.settings))

    def revised(self, change: Change, load: dict[str, Any]) -> Epoch | None:
        last, current = self.epochs[-1], with_values(self.settings[-1], {"load": load})
        settings = overridden(current, change.overrides, change.options, Path(change.folder))
        before, after = (dotted(each.model_dump(mode="json", by_alias=True)) for each in (current, settings))
        changes = {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}
        values, paused = changeable(settings), last.paused if change.paused is None else change.paused
        if fixed := [key for key in changes if key.partition(".")[0] not in values]:
            raise BadInput(f"{fixed[0]} cannot change during a run: only {', '.join(values)} can")
        named = [*(text.partition("=")[0].strip() for text in change.overrides), *change.options]
        decides = any(key.partition(".")[0] != "load" for key in named)
        files = self._checked_files(settings) if decides else last.files
        if not changes and paused == last.paused:
            return None
        return Epoch(
            number=last.number + 1,
            first_slice=last.first_slice,
            changes=changes,
            paused=paused,
            settings=values,
            files=files,
            time=time.time(),
        )

    def revision(self, epoch: Epoch) -> str:
        own, first = ([{**each.settings, "load": None}, each.files] for each in (epoch, self.epochs[0]))
        return "" if own == first else json.dumps(own)

    def _checked_files(self, settings: RunSettings) -> dict[str, str]:
        """Of new settings. It refuses what the run's records could not hold, and leaves the rest to the workers."""
        spanning = _with_all_lines([*self.settings, settings])
        if len(_lines(spanning)) > MAX_LINES:
            raise BadInput(f"a run has at most {MAX_LINES} lines, counting those that it has had")
        earlier = _lines(_with_all_lines(self.settings))
        for name, line in _lines(settings).items():
            if (channel := earlier.get(name, line).channel) != line.channel:
                raise BadInput(f"the line {name!r} has counted {channel}: give the one for {line.channel} another name")
        places_within(self.layouts[1], TallyLayout(experiment_for(spanning).tallies()))
        in_use = self.epochs[-1].files
        with suppress(BadInput):  # A model that is gone may still be replaced
            in_use = hashes_of(self.experiments[-1])
        if difference := differences(self.epochs[-1].files, in_use, "the disk"):
            raise BadInput(f"{difference}: restore that file, and give a new model a name of its own")
        return hashes_of(experiment_for(settings))

    def _experiment_for(self, settings: RunSettings) -> Experiment:
        """Shared between epochs that differ in their load alone."""
        known = zip(self.settings, self.experiments, strict=False)
        alike = (each for other, each in known if settings.model_copy(update={"load": other.load}) == other)
        return next(alike, None) or experiment_for(settings)


def changeable(settings: RunSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json", by_alias=True, include=set(settings.CHANGEABLE))


def with_values(settings: RunSettings, values: Mapping[str, Any]) -> RunSettings:
    """A checked copy in which these top-level settings are replaced whole."""
    return validated(type(settings), settings.model_dump(by_alias=True) | dict(values))


def revised_experiment(settings: RunSettings, revision: str) -> Experiment:
    """In a worker. Raises BadInput if it cannot work, or if this machine's files are not the selector's."""
    values, files = json.loads(revision)
    experiment = experiment_for(with_values(settings, values | {"load": settings.load}))
    experiment.check()
    if difference := differences(files, hashes_of(experiment), "the worker"):
        raise BadInput(difference)
    return experiment


def _lines(settings: RunSettings) -> dict[str, Line]:
    lines = getattr(settings, "lines", None)
    return {name: line for name, line in lines.items() if isinstance(line, Line)} if isinstance(lines, dict) else {}


def _with_all_lines(series: Sequence[RunSettings]) -> RunSettings:
    """The last settings, with the lines of all. They are unchecked, and serve only to count and to report."""
    lines = {name: line for settings in series for name, line in _lines(settings).items()}
    return series[-1].model_copy(update={"lines": dict(sorted(lines.items()))}) if lines else series[-1]
