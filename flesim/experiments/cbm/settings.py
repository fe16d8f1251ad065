"""A CBM run's settings. A threshold among them belongs to the model that was in force where it was set."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

from pydantic import Field, field_validator, model_validator

from flesim.consumers.cbm.settings import FinderSettings, HitFinderSettings, TrackerSettings
from flesim.consumers.menu.lines import Line, Lines
from flesim.experiments.cbm.models import model_paths
from flesim.models import ModelName
from flesim.producers.cbm.settings import Level, SimulationSettings
from flesim.producers.generators.settings import GeneratorSettings
from flesim.settings import ExtraSettings, RunSettings
from flesim.stream.data.channels import CHANNELS, sideband_range
from flesim.stream.data.field import Field as MagneticField
from flesim.stream.data.geometry import Target
from flesim.stream.data.tracks import LONG_SLICE_TRACKS, SLICE_TRACKS
from flesim.stream.errors import BadInput
from flesim.stream.io.column_map import ColumnMap
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.files import file_hash
from flesim.stream.settings import Section

HEAVY_LOAD_HZ = 50e3
LEAST_SLICE_TRACKS = 100
RAW_SLICE_TRACKS = 20_000
"""From digis or hits: 10 MB, of which the overlaps are a twentieth at 10 MHz."""
TYPICAL_COLLISION_TRACKS = 100


class StageSettings(Section):
    """A [function of your own](extending.md#a-stage-of-your-own) that judges candidates after their model."""

    function: str = Field(pattern=r"^([\w.]+:)?\w+$")
    """Its name in `file`, or else `module:name` for a module that Python can import."""
    file: Path | None = None
    """A Python file."""
    channel: str = "lambda"
    """Whose candidates it gets."""
    options: dict[str, bool | int | float | str] = Field(default={})
    """Keyword arguments for it."""

    @model_validator(mode="after")
    def _has_one_home(self) -> Self:
        if (":" in self.function) == (self.file is not None):
            raise ValueError("give `function` as module:name, or as a plain name together with `file`")
        return self


class CbmSettings(RunSettings):
    input: Path | None = None
    """A tracks table, a generator's file, a [recorded beam or a raw run's folder](recording.md)."""
    columns: ColumnMap = Field(default={})
    """The input table's own [names and units](cbm-files.md#other-names-and-units), by flesim's names."""
    level: Level = "tracks"
    """Where producers stop and workers start: at the raw `digis`, at `hits`, or at the fast simulation's `tracks`."""
    check_input: bool = True
    """Refuse an input that cannot be what it is taken for. Turn it off to study a wrong calibration on purpose."""
    model: ModelName = "default"
    """The Λ classifier: `default`, `paper`, `bdt`, `none` (the cuts alone) or a model's path."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """The least score at which a Λ is accepted. By default, the one on the model's card."""
    fitted_to: str | None = None
    """The hash of the model that `threshold` is for. `scan` writes it, and another model is refused."""
    models: dict[str, ModelName] = Field(default={})
    """The other channels' classifiers, by channel. One that is not named has `default`."""
    slice_tracks: int | None = Field(default=None, ge=LEAST_SLICE_TRACKS, le=1_000_000)
    """About how many tracks a slice holds. By default it follows the load and the level, up to 90,000."""
    simulation: SimulationSettings = SimulationSettings()
    generator: GeneratorSettings = GeneratorSettings()
    field: FieldSettings = FieldSettings()
    target: Target | None = None
    hit_finder: HitFinderSettings = HitFinderSettings()
    tracker: TrackerSettings = TrackerSettings()
    finder: FinderSettings = FinderSettings()
    lines: Lines = Field(default={"lambda": Line()})
    """The trigger menu: a table for each line, by its name."""
    stages: dict[str, StageSettings] = Field(default={})
    """Your own stages, in the order in which they run: a table for each, by its name."""

    @property
    def channels(self) -> tuple[str, ...]:
        """What the finder looks for: Λ, the lines' channels, and the V⁰s that their cascades need."""
        named = {"lambda", *(line.channel for line in self.lines.values())}
        needed = named | {CHANNELS[channel].v0 for channel in named}
        return tuple(channel for channel in CHANNELS if channel in needed)

    @property
    def model_names(self) -> dict[str, str | Path]:
        named = self.models | {"lambda": self.model}
        return {channel: named.get(channel, "default") for channel in self.channels}

    @property
    def tracks_in_a_slice(self) -> int:
        """A farm's partitions must agree on it, so there it hangs on nothing that may differ between them."""
        if self.slice_tracks:
            return self.slice_tracks
        if self.partition.count > 1:
            return LONG_SLICE_TRACKS if self.level == "tracks" else RAW_SLICE_TRACKS
        is_heavy = (self.load.rate_hz or HEAVY_LOAD_HZ) >= HEAVY_LOAD_HZ
        usual = LONG_SLICE_TRACKS if is_heavy and self.extra == ExtraSettings() else SLICE_TRACKS
        usual = usual if self.level == "tracks" else RAW_SLICE_TRACKS
        return max(round(min(usual, self.most_slice_rows(TYPICAL_COLLISION_TRACKS))), LEAST_SLICE_TRACKS)

    def for_the_detector[Own: Section](self, settings: Own) -> Own:
        """A stage's settings. One that describes the detector, and is at its default, follows the simulation."""
        detector, fields = self.simulation.detector, type(settings).model_fields
        simulated = {**dict(detector), **dict(detector.front_end)}
        shared = [name for name in fields if name in simulated and getattr(settings, name) == fields[name].default]
        return settings.model_copy(update={name: simulated[name] for name in shared})

    def fixed(self, begun: RunSettings | None) -> Self:
        """A table's target is found once, so that every role has the same."""
        from flesim.experiments.cbm import Cbm

        chosen = begun if isinstance(begun, CbmSettings) and not self.slice_tracks else self
        if isinstance(begun, CbmSettings):
            own = "target_sigma" in self.finder.model_fields_set
            finder = self.finder if own else self.finder.model_copy(update={"target_sigma": begun.finder.target_sigma})
            target = self.target or begun.target
        else:
            placed = Cbm(self).placed
            target, finder = placed.target, placed.finder
        return self.model_copy(update={"slice_tracks": chosen.tracks_in_a_slice, "target": target, "finder": finder})

    def layered(self, layers: Sequence[Mapping[str, Any]]) -> Self:
        return cast(Self, with_threshold_models(self, layers))

    def magnet(self) -> MagneticField:
        """The field of a simulation, with positions counted from the target."""
        return self.field.build(self.target)

    @field_validator("lines")
    @classmethod
    def _lines_have_channels(cls, lines: dict[str, Line]) -> dict[str, Line]:
        for name, line in lines.items():
            if line.channel not in CHANNELS:
                raise ValueError(f"line {name!r} has the channel {line.channel!r}; there are {', '.join(CHANNELS)}")
        return lines

    @field_validator("models")
    @classmethod
    def _models_have_channels(cls, models: dict[str, ModelName]) -> dict[str, ModelName]:
        others = [channel for channel in CHANNELS if channel != "lambda"]
        if unknown := [channel for channel in models if channel not in others]:
            raise ValueError(f"{unknown[0]!r} is none of {', '.join(others)} (the Λ classifier is the setting `model`)")
        return models

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.threshold is not None and self.model == "none":
            raise ValueError("a threshold needs a model: with model = none there is no score")
        if any(self.simulation.embedding.values()) and not self.simulation.truth:
            raise ValueError("simulation.embedding needs simulation.truth, which carries the weights that undo it")
        if self.level != "tracks" and self.for_the_detector(self.tracker).thickness == 0:
            raise ValueError("the track fit needs some material: set tracker.thickness for a detector that has none")
        if self.level != "tracks" and self.extra != ExtraSettings():
            raise ValueError(f"`extra` imitates raw data and tracking, and level = {self.level} has the real ones")
        for name, stage in self.stages.items():
            if not re.fullmatch(r"[a-z0-9_]{1,40}", name):
                raise ValueError(
                    f"the name of the stage {name!r} must be up to 40 small letters, digits or underscores"
                )
            if stage.channel not in self.channels:
                raise ValueError(f"stage {name!r} is for {stage.channel!r}, and the run has {', '.join(self.channels)}")
            if self.device != "cpu":
                raise ValueError(f"stage {name!r} needs device = cpu: on a GPU, candidates are judged on the card")
        sidebands_end = sideband_range("lambda")[1]
        if self.finder.highest_mass < sidebands_end:
            raise ValueError(f"finder.highest_mass must reach the end of the Λ's sidebands, {sidebands_end:.3f} GeV")
        for name, line in self.lines.items():
            channel = CHANNELS[line.channel].up_to(self.finder.highest_mass)
            low, high = max(channel.window[0], sum(channel.daughter_masses)), channel.window[1]
            if line.mass and (line.mass[1] <= low or line.mass[0] >= high):
                raise ValueError(
                    f"line {name!r} can never fire: its candidates have masses of {low:.4g} to {high:g} GeV"
                )
        return self


def model_hash(channel: str, name: str | Path) -> str | None:
    """None for no model, or for a file that is gone."""
    path = Path(name) if isinstance(name, Path) else model_paths({channel: name}).get(channel)
    return file_hash(path)[:16] if path and path.is_file() else None


def _thresholds(settings: CbmSettings) -> Iterator[tuple[str, str, str | None]]:
    """Each one that is set: what its key starts with, its channel, and the hash of its model if that is known."""
    if settings.threshold:
        yield "", "lambda", settings.fitted_to
    for name, line in settings.lines.items():
        if line.threshold:
            yield f"lines.{name}.", line.channel, line.fitted_to


def _updated(settings: CbmSettings, changes: Mapping[str, Mapping[str, Any]]) -> CbmSettings:
    lines = {name: line.model_copy(update=changes.get(f"lines.{name}.")) for name, line in settings.lines.items()}
    return settings.model_copy(update={"lines": lines, **changes.get("", {})})


def with_threshold_models(settings: CbmSettings, layers: Sequence[Mapping[str, Any]]) -> CbmSettings:
    """With each `fitted_to` as it follows from these layers of dotted keys, of which the settings were made."""

    def last_with(key: str) -> int:
        return max((place for place, layer in enumerate(layers) if key in layer), default=-1)

    changes = {}
    for prefix, channel, _ in _thresholds(settings):
        given, key = last_with(f"{prefix}threshold"), "model" if channel == "lambda" else f"models.{channel}"
        if last_with(f"{prefix}fitted_to") < given:
            in_force = next((layer[key] for layer in reversed(layers[: given + 1]) if key in layer), "default")
            changes[prefix] = {"fitted_to": model_hash(channel, in_force) if last_with(key) > given else None}
    return _updated(settings, changes)


def with_own_models(settings: CbmSettings) -> CbmSettings:
    """For thresholds that were just fitted to the settings' models."""
    models = settings.model_names
    return _updated(
        settings,
        {prefix: {"fitted_to": model_hash(channel, models[channel])} for prefix, channel, _ in _thresholds(settings)},
    )


def _foreign(settings: CbmSettings) -> dict[str, str]:
    """The channel of each threshold that was set for another model than that channel has."""
    return {
        prefix: channel
        for prefix, channel, owner in _thresholds(settings)
        if owner and model_hash(channel, settings.model_names[channel]) not in (None, owner)
    }


def check_thresholds(settings: CbmSettings) -> None:
    if foreign := _foreign(settings):
        channel = next(iter(foreign.values()))
        keys = [f"{prefix}threshold" for prefix, own in foreign.items() if own == channel]
        raise BadInput(
            f"{' and '.join(keys)} {'were' if len(keys) > 1 else 'was'} set for another {channel} model than "
            f"{settings.model_names[channel]}, and scores differ from model to model. Fit the menu again with "
            "`flesim scan --budget`. Or give each anew where you name the model, as a number or as `none` for the "
            "model's own, and delete any `fitted_to` that stands beside it there"
        )


def without_foreign_thresholds(settings: CbmSettings) -> CbmSettings:
    """Each goes back to its model's own, as the start of a new fit."""
    foreign = _foreign(settings)
    for prefix in foreign:
        warnings.warn(f"{prefix}threshold was set for another model, so this model's own is used", stacklevel=1)
    return _updated(settings, {prefix: {"threshold": None, "fitted_to": None} for prefix in foreign})
