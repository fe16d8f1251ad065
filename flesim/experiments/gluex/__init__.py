"""GlueX as an experiment: particles from the gun are identified in batches, and events are kept by species."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator

from flesim.analysis.tallies import TallySums, summarise_lines
from flesim.consumers.gluex.cuts import PAPER_CURVES, Curves
from flesim.consumers.gluex.tallies import CONFUSION, FATES, IDENTIFIED, METHODS, TRUTH_TALLIES
from flesim.consumers.menu.lines import Line, Lines, Menu
from flesim.consumers.menu.tallies import Weighting, line_tallies
from flesim.experiments.gluex.models import load_identifier, model_file, read_curves
from flesim.experiments.gluex.scores import Scores
from flesim.models import FOLDER, ModelName, model_path
from flesim.producers.gluex.plan import GunPlan, GunSettings
from flesim.settings import RunSettings
from flesim.stream.data.gluex import CHARGED_CLASSES, CONFIDENCE, KINDS, NO_ID, VERDICTS
from flesim.stream.data.outcome import Counts, Processor, Tally
from flesim.stream.data.timeslice import Plan, Source
from flesim.stream.errors import BadInput
from flesim.stream.io.files import file_hash
from flesim.views.blocks import Chapter
from flesim.views.units import percent

if TYPE_CHECKING:
    from flesim.consumers.gluex.identification import Identifier


class GluexSettings(RunSettings):
    CHANGEABLE = (*RunSettings.CHANGEABLE, "neutral_model", "curves")

    experiment: str = "gluex"
    """`cbm`, `gluex`, or `module:Class` for one of your own."""
    device: Literal["cpu"] = "cpu"
    """GlueX particles are identified on the CPU."""
    model: ModelName = "default"
    """`default`, `paper`, `bdt`, `none` (the cuts), a charged model's file, or a folder from `flesim pid train`."""
    neutral_model: ModelName | None = None
    """The same, for neutral particles. By default it follows `model`, or is `default` where that names a file."""
    threshold: float = Field(CONFIDENCE, ge=0, lt=1)
    """A prediction counts only if its probability is above this."""
    curves: Path | None = None
    """The cuts' dE/dx curves, as `flesim pid train` fits them into curves.json. By default, the paper's."""
    gun: GunSettings = GunSettings()
    lines: Lines = Field(default={"kaon_plus": Line(channel="K+"), "kaon_minus": Line(channel="K-")})
    """The trigger menu. A line's channel is a verdict: p, pbar, K+, K-, e-, e+, pi+, pi-, gamma, KL, n or no_id."""

    def fixed(self, begun: RunSettings | None) -> Self:
        particles = self.gun.slice_particles
        if "slice_particles" in self.gun.model_fields_set:
            return self
        if isinstance(begun, GluexSettings):
            particles = begun.gun.slice_particles
        elif self.partition.count == 1:  # Partitions must agree on it, whatever else differs between them
            particles = max(round(min(particles, self.most_slice_rows(1))), 1)
        return self.model_copy(update={"gun": self.gun.model_copy(update={"slice_particles": particles})})

    @field_validator("lines")
    @classmethod
    def _lines_can_fire(cls, lines: dict[str, Line]) -> dict[str, Line]:
        checked = {}
        for name, line in lines.items():
            if line.at_least == 0 and "channel" not in line.model_fields_set:
                line = line.model_copy(update={"channel": VERDICTS[NO_ID]})  # an unbiased line looks at none
            if line.channel not in VERDICTS:
                raise ValueError(f"line {name!r} has the channel {line.channel!r}; there are {', '.join(VERDICTS)}")
            if line.at_least > 1:
                raise ValueError(f"line {name!r} asks for {line.at_least} particles, and a GlueX event has one")
            if unknown := sorted(line.ranges.keys() - ({"pt"} if line.channel in CHARGED_CLASSES else set())):
                raise ValueError(f"line {name!r} cuts on {unknown[0]}, which is not measured for {line.channel}")
            checked[name] = line
        return checked


class Gluex:
    def __init__(self, settings: GluexSettings) -> None:
        self.settings = settings
        self._menu = Menu(settings.lines)

    def check(self) -> None:
        self._identifier()
        self._curves()

    def fingerprint(self) -> Mapping[str, str]:
        files = {f"the {kind} model": path for kind, path in self._model_files().items()}
        return {name: file_hash(path) for name, path in (files | {"the curves": self.settings.curves}).items() if path}

    def plan(self, collisions: int | None) -> Plan:
        return GunPlan(self.settings.gun, collisions)

    def source(self, collisions: int | None) -> Source:
        from flesim.producers.gluex.gun import GunSource

        return GunSource(GunPlan(self.settings.gun, collisions), self.settings.seed)

    def processor(self) -> Processor:
        from flesim.consumers.gluex.processor import GluexProcessor

        settings = self.settings
        return GluexProcessor(
            self._identifier(),
            self._curves(),
            self._menu,
            settings.store.mode,
            settings.gun.truth,
            settings.replay.enabled,
        )

    def tallies(self) -> Sequence[Tally]:
        return self._tallies

    def summarise(self, totals: Counts, distinct: Counts) -> dict[str, Any]:
        counted = TallySums(self._tallies, totals, distinct)
        identified = dict(zip(VERDICTS, counted.distinct(IDENTIFIED.name).astype(int).tolist(), strict=True))
        methods = {method: scores.summary() for method, scores in self._scores(counted).items()}
        return {"pid": {"identified": identified, **methods}, "lines": summarise_lines(self._menu, counted)}

    def headlines(self, totals: Counts, distinct: Counts) -> Mapping[str, str]:
        counted = TallySums(self._tallies, totals, distinct)
        identified = counted.distinct(IDENTIFIED.name)
        figures = {"no ID": percent(identified[NO_ID] / identified.sum() if identified.any() else None)}
        for method, scores in self._scores(counted).items():
            for kind in scores.kinds:
                figures[f"{kind} accuracy, {method}"] = percent(scores.mean_accuracy(kind))
        return figures

    def report(self, totals: Counts, distinct: Counts) -> Sequence[Chapter]:
        from flesim.experiments.gluex.report import accuracies, selection, verdicts
        from flesim.views.menu_report import menu_chapter

        counted = TallySums(self._tallies, totals, distinct)
        sections = [verdicts(counted.distinct(IDENTIFIED.name)), menu_chapter(self._menu, counted)]
        if not self.settings.gun.truth:
            return sections
        selected = selection(counted.values(FATES.name).astype(np.int64))
        return [*accuracies(self._scores(counted), simulated=True), *sections, selected]

    @cached_property
    def _tallies(self) -> list[Tally]:
        return [IDENTIFIED, *(TRUTH_TALLIES if self.settings.gun.truth else ()), *line_tallies(self._menu, Weighting())]

    def _scores(self, counted: TallySums) -> dict[str, Scores]:
        if CONFUSION.name not in counted:
            return {}
        return {method: Scores(counted.values(CONFUSION.name, method).astype(np.int64)) for method in METHODS}

    def _model_files(self) -> dict[str, Path]:
        charged, neutral = self.settings.model, self.settings.neutral_model
        if charged == "none" and neutral not in (None, "none"):
            raise BadInput("with model = none the cuts decide, and they identify no neutral particle")
        following = "default" if isinstance(charged, Path) and not charged.is_dir() else charged
        files = {}
        for kind, name in zip(KINDS, (charged, neutral or following), strict=True):
            if isinstance(name, Path):
                files[kind] = model_path(model_file(name, kind, "mlp") if name.is_dir() else name)
            elif name != "none":
                files[kind] = model_file(FOLDER, kind, "mlp" if name == "default" else name)
        return files

    def _identifier(self) -> Identifier | None:
        files = self._model_files()
        return load_identifier(files, self.settings.threshold) if files else None

    def _curves(self) -> Curves:
        return read_curves(self.settings.curves) if self.settings.curves else PAPER_CURVES
