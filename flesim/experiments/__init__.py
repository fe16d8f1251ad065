"""Finds an experiment by name, and imports only that one."""

from pkgutil import resolve_name
from typing import Any

from flesim.experiment import Experiment
from flesim.settings import RunSettings
from flesim.stream.errors import BadInput

BUILT_IN = {"cbm": "flesim.experiments.cbm:Cbm", "gluex": "flesim.experiments.gluex:Gluex"}
"""Each has its settings class beside it, with `Settings` added to the name."""


def settings_class(name: str) -> type[RunSettings]:
    """A user's experiment, `module:Class`, may give its own as the attribute `Settings`."""
    if name in BUILT_IN:
        kind: type[RunSettings] = resolve_name(BUILT_IN[name] + "Settings")
        return kind
    return getattr(_experiment_class(name), "Settings", RunSettings)


def experiment_for(settings: RunSettings) -> Experiment:
    experiment: Experiment = _experiment_class(settings.experiment)(settings)
    return experiment


def _experiment_class(name: str) -> Any:
    if name in BUILT_IN:
        return resolve_name(BUILT_IN[name])
    if ":" not in name:
        raise BadInput(f"unknown experiment {name!r}: it is {', '.join(BUILT_IN)}, or module:Class for your own")
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BadInput(f"cannot load the experiment {name}: {error}") from None
