"""A user's own functions of the candidates. They run after the models and before the menu, and see no truth."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.decays.finder import Finder, Found
from flesim.consumers.cbm.scoring import Scoring
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.inference.model import Model
from flesim.stream.data.candidates import TRACK_ROWS, Candidates
from flesim.stream.data.columns import Array
from flesim.stream.errors import BadInput, FlesimError

_OWN_COLUMNS = ("event_row", "v0_row", *TRACK_ROWS, "rival", "score_at_peak", "accepted_at_peak")
"""Rows depend on the slice, so no decision may rest on them. The others serve the estimate of the background."""


class UserStage:
    def __init__(self, name: str, function: str, file: Path | None, channel: str, options: Mapping[str, Any]) -> None:
        """`function` is a name in the `file`, or else `module:name`."""
        self.lap, self.channel, self._title = f"user_{name}", channel, f"the stage {name} ({function})"
        module, _, attribute = function.rpartition(":")
        try:
            names = vars(_module_of(file, f"flesim_stage_{name}") if file else importlib.import_module(module))
        except Exception as error:
            raise BadInput(f"cannot load {self._title}: {_described(error)}") from None
        if not callable(names.get(attribute)):
            raise BadInput(f"cannot load {self._title}: {file or module} has no function {attribute}")
        try:
            inspect.signature(names[attribute]).bind(None, **options)
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self._title} must take the candidates, and its `options` by name: {error}") from None
        self._function: Callable[[pa.Table], Any] = partial(names[attribute], **options)
        self.source = Path(names["__file__"]) if names.get("__file__") else None

    def verdicts(self, candidates: Candidates) -> Array:
        """For each row, whether it may stay, or its new score."""
        # Copies, as the function may keep what it is given, and the columns are written to again
        table = pa.table({name: column.copy() for name, column in candidates.items() if name not in _OWN_COLUMNS})
        try:
            given = self._function(table)
            values = np.asarray(given)
        except (Exception, SystemExit) as error:
            raise FlesimError(f"{self._title} failed: {_described(error)}") from None
        if values.shape != (len(table),) or values.dtype.kind not in "bf":
            raise FlesimError(
                f"{self._title} must return a boolean or a score for each of its {len(table)} candidates, and gave "
                f"{type(given).__name__} of {values.dtype} with the shape {values.shape}"
            )
        if not ((values >= 0) & (values <= 1)).all():
            raise FlesimError(f"{self._title} gave a score that is NaN, or not between 0 and 1")
        return values


def _module_of(file: Path, name: str) -> ModuleType:
    """From the very text that is hashed: an import may take cached bytecode."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def _described(error: BaseException) -> str:
    """With the first line of the user's own that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(("<", importlib.__file__, __file__))]
    return f"{type(error).__name__}: {error}" + (f" ({own[0].filename}, line {own[0].lineno})" if own else "")


class ScoringWithStages(Scoring):
    """The stages also judge the pairs with a rotated daughter, so that those still estimate the background."""

    def __init__(
        self, finder: Finder, models: Mapping[str, Model | None], identifier: Model | None, stages: list[UserStage]
    ) -> None:
        super().__init__(finder, models, identifier)
        self._stages, self.laps = stages, (*self.laps, *(stage.lap for stage in stages))  # type: ignore[assignment]

    def is_blind(self, channel: str) -> bool:
        return super().is_blind(channel) and all(stage.channel != channel for stage in self._stages)

    def run(self, found: Found, times: StageTimes) -> Found:
        # What scoring leaves in `found` are views of these columns
        tables = dict(found.candidates)
        rotated = {channel: table["rotated"] for channel, table in tables.items()}
        found = super().run(found, times)
        for stage in self._stages:
            if len((table := tables[stage.channel])["mass"]):
                known = {"event": found.events.identity[table["event_row"]], "rotated": rotated[stage.channel]}
                self._apply(stage.verdicts(known | table), table, stage.channel)
            times.lap(stage.lap)
        return found

    def _apply(self, verdicts: Array, table: Candidates, channel: str) -> None:
        for suffix in ("", "_at_peak") if "score_at_peak" in table else ("",):
            score, accepted = table[f"score{suffix}"], table[f"accepted{suffix}"]
            if verdicts.dtype == bool:
                score *= verdicts
                accepted &= verdicts
            else:
                score[:] = verdicts
                accepted[:] = score >= np.float32(self.threshold(channel))
