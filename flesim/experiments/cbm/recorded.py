"""Inputs that bring their own settings: a recorded beam, and a run's folder."""

import tomllib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flesim.consumers.store import layout
from flesim.experiments.cbm.settings import CbmSettings
from flesim.producers.recording import RecordedBeam, is_beam
from flesim.settings.schema import UNSET
from flesim.stream.data.geometry import ORIGIN
from flesim.stream.errors import BadInput

OF_THE_DATA = ("level", "simulation", "target", "seed")
"""These describe what was recorded, and replace those of a preset or a file. The field comes as a table's does."""
OF_THE_SELECTION = ("hit_finder", "tracker", "finder", "lines", "model", "models", "threshold", "fitted_to", "load")
"""These apply where no preset or file is named. `stages` is not among them: data never make flesim import code."""


def recorded_settings(path: Path) -> dict[str, Any] | None:
    """As TOML has them. None for an input of another kind, or one that is gone."""
    if path.is_dir():
        layout.read_manifest(folder := layout.partitions(path)[0])
        text = layout.read_file(folder / layout.SETTINGS).decode(errors="replace")
    elif is_beam(path):
        text = RecordedBeam(path).settings
    else:
        return None
    try:
        tree = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"the settings that {path} records are damaged: {error}") from None
    if tree.get("experiment") != "cbm":
        raise BadInput(f"{path} is not of a CBM run, so it cannot be the input of one")
    if path.is_dir():  # Stored events have no truth, which carries the weights
        tree.get("simulation", {}).pop("embedding", None)
    return tree


def only(tree: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: tree[key] for key in keys if key in tree}


def check_recorded(settings: CbmSettings, path: Path) -> None:
    """Refuses settings that say something else of the data than the input does. Its truth may be left unused."""
    tree = recorded_settings(path) or {}
    recorded = CbmSettings.model_validate(_without_unset(only(tree, OF_THE_DATA)))
    ours, theirs = settings.simulation, recorded.simulation
    pairs = {
        "level": (settings.level, recorded.level),
        "target": (settings.target or ORIGIN, recorded.target or ORIGIN),
    }
    pairs |= {f"simulation.{key}": (value, getattr(theirs, key)) for key, value in ours if value or key != "truth"}
    if changed := [key for key, (value, other) in pairs.items() if value != other]:
        raise BadInput(
            f"{path} was recorded with another {changed[0]}, which cannot change now: leave that setting out"
        )
    if missing := tree.get("stages", {}).keys() - settings.stages.keys():
        warnings.warn(f"{path} was made with the stage {min(missing)}, which these settings do not name", stacklevel=1)


def _without_unset(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unset(value) if isinstance(value, dict) else None if value == UNSET else value
        for key, value in tree.items()
    }
